//! Gathering each key's values into batches.

use std::time::Duration;

use tidemill_engine::{
    BagState, Cause, Data, Key, PCollection, StatefulContext, StatefulDoFn, Timer,
};

/// Adds [`group_into_batches`](Self::group_into_batches) to collections of keys and values.
pub trait GroupIntoBatches<K, V> {
    /// Emits each key's values in each window `size` at a time. A smaller batch is emitted once its
    /// first value has waited `max_wait` in processing time, and when its window expires.
    fn group_into_batches(
        &self,
        name: &str,
        size: usize,
        max_wait: Option<Duration>,
    ) -> PCollection<(K, Vec<V>)>;
}

impl<K: Key, V: Data> GroupIntoBatches<K, V> for PCollection<(K, V)> {
    fn group_into_batches(
        &self,
        name: &str,
        size: usize,
        max_wait: Option<Duration>,
    ) -> PCollection<(K, Vec<V>)> {
        if size == 0 {
            self.refuse(name, "a batch of 0 values cannot be made; use a size of 1 or more");
        }
        self.par_do_stateful(name, Batches { size, max_wait })
    }
}

const WAITED: &str = "waited";

#[derive(Clone)]
struct Batches {
    size: usize,
    max_wait: Option<Duration>,
}

type Context<'a, K, V> = StatefulContext<'a, K, (K, Vec<V>)>;

fn flush<K: Key, V>(batch: &mut BagState<V>, context: &mut Context<'_, K, V>) -> Result<(), Cause> {
    context.processing_timer(WAITED).clear();
    context.output((context.key().clone(), batch.take()));
    Ok(())
}

impl<K: Key, V: Data> StatefulDoFn<K, V> for Batches {
    type State = BagState<V>;
    type Output = (K, Vec<V>);

    #[inline]
    fn process(
        &mut self,
        value: V,
        batch: &mut BagState<V>,
        context: &mut Context<'_, K, V>,
    ) -> Result<(), Cause> {
        batch.add(value);
        match (batch.values().len(), self.max_wait) {
            (count, _) if count >= self.size => flush(batch, context),
            (1, Some(wait)) => context.processing_timer(WAITED).set_relative(wait),
            _ => Ok(()),
        }
    }

    fn on_timer(
        &mut self,
        _: &Timer,
        batch: &mut BagState<V>,
        context: &mut Context<'_, K, V>,
    ) -> Result<(), Cause> {
        flush(batch, context)
    }

    fn on_window_expiry(
        &mut self,
        batch: &mut BagState<V>,
        context: &mut Context<'_, K, V>,
    ) -> Result<(), Cause> {
        flush(batch, context)
    }
}
