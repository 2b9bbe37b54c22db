//! What a program measures for itself, beside the ledger's own counts.

use serde::{Deserialize, Serialize};

use super::Timestamp;

/// A named figure of one step. It is checkpointed with the ledger, so it is exact after a crash.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "lowercase")]
pub enum Metric {
    /// A running total.
    Counter(i64),
    /// A summary of observed values.
    Distribution {
        /// How many there were.
        count: u64,
        /// Their sum.
        sum: i64,
        /// The least.
        min: i64,
        /// The greatest.
        max: i64,
    },
    /// The value that was set last.
    Gauge {
        /// The value.
        value: i64,
        /// The processing time at which it was set.
        at: Timestamp,
    },
}

impl Metric {
    /// Folds in a later reading. One of another kind replaces this one.
    #[inline]
    pub(crate) fn absorb(&mut self, later: Self) {
        *self = match (*self, later) {
            (Self::Counter(total), Self::Counter(more)) => {
                Self::Counter(total.saturating_add(more))
            }
            (
                Self::Distribution { count, sum, min, max },
                Self::Distribution { count: n, sum: s, min: low, max: high },
            ) => Self::Distribution {
                count: count + n,
                sum: sum.saturating_add(s),
                min: min.min(low),
                max: max.max(high),
            },
            (Self::Gauge { at, .. }, Self::Gauge { at: other, .. }) if other < at => *self,
            _ => later,
        };
    }
}
