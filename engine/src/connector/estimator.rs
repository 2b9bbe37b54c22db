//! A watermark for a split that delivers in no order.

use std::collections::VecDeque;
use std::time::Duration;

use super::Disorder;
use crate::Timestamp;

/// The least timestamp seen within a trailing stretch of a split's healthy time.
///
/// It rests on one assumption, that the oldest undelivered record shows up at least once in
/// every such stretch. So it gives no estimate until it has watched for a whole one.
#[derive(Debug, Default)]
pub struct TrailingMinimum {
    /// Seen since the last estimate, and dated by the next so that it never expires early.
    undated: Option<Timestamp>,
    /// Rising in both fields: a sample that a later, lower one outlives is of no use.
    samples: VecDeque<(Duration, Timestamp)>,
    started: Option<Duration>,
}

impl TrailingMinimum {
    /// Notes a record's timestamp.
    #[inline]
    pub fn observe(&mut self, timestamp: Timestamp) {
        self.undated = Some(self.undated.map_or(timestamp, |least| least.min(timestamp)));
    }

    /// The least timestamp of the trailing stretch, capped at the wall clock.
    ///
    /// It is [`Timestamp::MIN`] during the first stretch, and `None` after a silent one.
    pub fn estimate(&mut self, Disorder { clock, horizon }: Disorder) -> Option<Timestamp> {
        if let Some(timestamp) = self.undated.take() {
            while self.samples.back().is_some_and(|(_, newest)| *newest >= timestamp) {
                self.samples.pop_back();
            }
            if self.samples.back().is_none_or(|(seen, _)| *seen < clock) {
                self.samples.push_back((clock, timestamp));
            }
        }
        while self.samples.front().is_some_and(|(seen, _)| *seen + horizon < clock) {
            self.samples.pop_front();
        }
        if clock < *self.started.get_or_insert(clock) + horizon {
            return Some(Timestamp::MIN);
        }
        self.samples.front().map(|(_, least)| Timestamp::now().min(*least))
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::seconds;

    #[test]
    fn an_old_record_holds_the_estimate_for_one_horizon() {
        let mut minimum = TrailingMinimum::default();
        let mut step = |clock, seen: &[i64]| {
            seen.iter().for_each(|millis| minimum.observe(Timestamp::from_millis(*millis)));
            let disorder = Disorder { clock: seconds(clock), horizon: seconds(60) };
            minimum.estimate(disorder).map(Timestamp::millis)
        };
        assert_eq!(step(0, &[500]), Some(Timestamp::MIN.millis()));
        assert_eq!(step(30, &[900, 100]), Some(Timestamp::MIN.millis()));
        assert_eq!(step(60, &[700]), Some(100));
        assert_eq!(step(90, &[800]), Some(100));
        assert_eq!(step(91, &[]), Some(700));
        assert_eq!(step(151, &[]), None);
    }
}
