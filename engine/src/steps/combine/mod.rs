//! Combining each key's values, window by window.
//!
//! The combine is lifted: each worker folds its own elements into partial results, and only
//! those cross the shuffle.

mod key_table;
mod lift;
mod tables;
mod tuples;

use std::sync::Arc;

use serde::{Deserialize, Serialize};

use crate::model::origin::Trace;
use crate::model::time::as_millis;
use crate::pipeline::graph::Role;
use crate::{Cause, Data, Element, Key, PCollection, Timestamp};

/// Folds values into a result, in any order and in any grouping.
///
/// It must be associative and commutative, because the engine folds parts on different workers
/// and merges them.
pub trait CombineFn<V>: Send + Sync + 'static {
    /// A result in the making. It is stored in checkpoints.
    type Accumulator: Data;
    /// The result.
    type Output: Element;

    /// The accumulator of no values.
    fn create(&self) -> Self::Accumulator;
    /// Folds in one value.
    fn add(&self, accumulator: &mut Self::Accumulator, value: V);
    /// Folds in another accumulator.
    fn merge(&self, accumulator: &mut Self::Accumulator, other: Self::Accumulator);
    /// The result. An error, such as an overflow, ends the job.
    fn extract(&self, accumulator: Self::Accumulator) -> Result<Self::Output, Cause>;
}

/// What crosses the shuffle.
#[derive(Serialize, Deserialize)]
enum Contribution<K, V, A> {
    /// Partial results for the window that holds `within`. They are never late.
    Partials {
        #[serde(with = "as_millis")]
        within: Timestamp,
        entries: Vec<(K, A)>,
    },
    /// Elements whose window the sender's watermark has passed. The receiver's may not have.
    Stragglers(Vec<Straggler<K, V>>),
}

#[derive(Serialize, Deserialize)]
struct Straggler<K, V> {
    element: (K, V),
    #[serde(with = "as_millis")]
    timestamp: Timestamp,
    trace: Trace,
}

impl<K: Key, V: Data> PCollection<(K, V)> {
    /// Combines the values of each key in each window, and emits the result when the watermark
    /// passes the window's end. An element that comes after that is a dead letter.
    pub fn combine_per_key<C: CombineFn<V>>(
        &self,
        name: &str,
        combine: C,
    ) -> PCollection<(K, C::Output)> {
        let windows = self.traits.strategy.windows.clone();
        if self.traits.strategy.is_global() && !self.traits.is_bounded {
            self.refuse(
                name,
                "its input never ends, so the global window would never close; call window() first",
            );
        }
        if !self.traits.windows_follow_time {
            self.refuse(
                name,
                "event times were changed after the windows were set; call window() again",
            );
        }
        let description = format!("combines in {windows}");
        let combine = Arc::new(combine);
        let build = Box::new(move |assembly: &mut crate::exec::assembly::Assembly<'_>| {
            let lift = lift::Lift::<K, V, C>::new(assembly, combine.clone(), windows.clone());
            assembly.attach(0, lift);
            let tables =
                tables::Tables::<K, V, C>::restore(assembly, combine.clone(), windows.clone())?;
            assembly.host(tables);
            Ok(())
        });
        let mut combined = self.then(name, Role::Stateful { description, build });
        combined.traits.windows_are_assigned = true;
        combined
    }
}
