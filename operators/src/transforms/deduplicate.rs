//! Dropping repeats. The first of a kind is emitted at once, and the rest count as duplicates.

use std::time::Duration;

use tidemill_engine::{
    Cause, Data, Element, Key, OrderedListState, PCollection, State, StatefulContext, StatefulDoFn,
    TimeDomain, Timer, Timestamp, ValueState, state,
};

/// Adds steps that drop repeats to collections. Each window is treated apart, and the ledger
/// counts what is dropped as duplicates.
pub trait Deduplicate<T> {
    /// Keeps the first of equal elements in each window. In the global window of an input that
    /// never ends it remembers every element for good; [`deduplicate`](Self::deduplicate) forgets.
    fn distinct(&self, name: &str) -> PCollection<T>
    where
        T: Key;

    /// Drops an element if an equal one was kept no more than `within` from it, by event time or
    /// by processing time. A kept element is remembered until that clock is `within` past it.
    fn deduplicate(&self, name: &str, domain: TimeDomain, within: Duration) -> PCollection<T>
    where
        T: Key;

    /// Like [`deduplicate`](Self::deduplicate), comparing what `id` takes from each element.
    fn deduplicate_by<K: Key>(
        &self,
        name: &str,
        id: impl Fn(&T) -> K + Send + Sync + 'static,
        domain: TimeDomain,
        within: Duration,
    ) -> PCollection<T>;
}

impl<T: Data> Deduplicate<T> for PCollection<T> {
    fn distinct(&self, name: &str) -> Self
    where
        T: Key,
    {
        self.map(&format!("{name}/Key"), |element| (element, ())).par_do_stateful(name, Distinct)
    }

    fn deduplicate(&self, name: &str, domain: TimeDomain, within: Duration) -> Self
    where
        T: Key,
    {
        let keyed = self.map(&format!("{name}/Key"), |element| (element, ()));
        Recent { domain, within, element: |element: &T, ()| element.clone() }.after(&keyed, name)
    }

    fn deduplicate_by<K: Key>(
        &self,
        name: &str,
        id: impl Fn(&T) -> K + Send + Sync + 'static,
        domain: TimeDomain,
        within: Duration,
    ) -> Self {
        let keyed = self.map(&format!("{name}/Key"), move |element| (id(&element), element));
        Recent { domain, within, element: |_, element| element }.after(&keyed, name)
    }
}

#[derive(Clone)]
struct Distinct;

impl<T: Key> StatefulDoFn<T, ()> for Distinct {
    type State = ValueState<()>;
    type Output = T;

    #[inline]
    fn process(
        &mut self,
        (): (),
        seen: &mut ValueState<()>,
        context: &mut StatefulContext<'_, T, T>,
    ) -> Result<(), Cause> {
        if seen.is_empty() {
            seen.set(());
            context.output(context.key().clone());
        } else {
            context.duplicate();
        }
        Ok(())
    }

    fn emits_at_expiry(&self) -> bool {
        false
    }
}

const FORGET: &str = "forget";

#[derive(Clone)]
struct Recent<K, V, T> {
    domain: TimeDomain,
    within: Duration,
    /// Gives back the element that a key and value were made of.
    element: fn(&K, V) -> T,
}

state! {
    /// The times of one key's kept elements. Comparing with these, and not only asking whether the
    /// key is known, keeps the result from depending on how far the watermark lags.
    struct Kept {
        // In milliseconds. Most keys have no other, and so allocate nothing.
        latest: ValueState<i64>,
        earlier: OrderedListState<()>,
    }
}

impl<K: Key, V: Data, T: Element> Recent<K, V, T> {
    fn after(self, keyed: &PCollection<(K, V)>, name: &str) -> PCollection<T> {
        if self.domain == TimeDomain::EventTime && !keyed.has_event_time() {
            let cure = "call event_time() first, or use TimeDomain::ProcessingTime";
            keyed.refuse(name, format!("its input has no event time; {cure}"));
        }
        keyed.par_do_stateful(name, self)
    }
}

impl<K: Key, V: Data, T: Element> StatefulDoFn<K, V> for Recent<K, V, T> {
    type State = Kept;
    type Output = T;

    #[inline]
    fn process(
        &mut self,
        value: V,
        kept: &mut Kept,
        context: &mut StatefulContext<'_, K, T>,
    ) -> Result<(), Cause> {
        let (time, clock) = match self.domain {
            TimeDomain::EventTime => (context.moment().timestamp, context.watermark()),
            TimeDomain::ProcessingTime => (context.processing_time(), context.processing_time()),
        };
        let mut latest = time;
        if let Some(before) = kept.latest.get().copied().map(Timestamp::from_millis) {
            let near = time - self.within..=time + self.within;
            if near.contains(&before) || kept.earlier.range(near).next().is_some() {
                context.duplicate();
                return Ok(());
            }
            kept.earlier.clear_range(..clock - self.within);
            kept.earlier.add(time.min(before), ());
            latest = time.max(before);
        }
        kept.latest.set(latest.millis());
        context.output((self.element)(context.key(), value));
        let (until, expiry) = (latest.max(clock) + self.within, context.window_expiry());
        let (timer, until) = match self.domain {
            TimeDomain::EventTime => (context.event_timer(FORGET), until.min(expiry)),
            TimeDomain::ProcessingTime => (context.processing_timer(FORGET), until),
        };
        timer.no_output_timestamp().set(until)
    }

    fn on_timer(
        &mut self,
        _: &Timer,
        kept: &mut Kept,
        _: &mut StatefulContext<'_, K, T>,
    ) -> Result<(), Cause> {
        kept.clear();
        Ok(())
    }

    fn on_window_expiry(
        &mut self,
        _: &mut Kept,
        context: &mut StatefulContext<'_, K, T>,
    ) -> Result<(), Cause> {
        context.processing_timer(FORGET).clear();
        Ok(())
    }

    fn emits_at_expiry(&self) -> bool {
        false
    }
}
