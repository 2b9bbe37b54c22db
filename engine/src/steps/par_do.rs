//! The general element-wise step, on which `map`, `filter` and the like are built.

use crate::exec::chain::{Output, Receiver, Signal};
use crate::exec::tally::Tally;
use crate::model::batch::{Labels, Tag};
use crate::{Batch, Cause, Element, Moment, PCollection, Rejection, Result};

/// A function from one element to any number of outputs. Each worker runs its own clone.
pub trait DoFn<T>: Clone + Send + Sync + 'static {
    /// What it gives.
    type Output: Element;

    /// Handles one element. An error ends the job: for a bad record, call
    /// [`Context::reject`] instead.
    fn process(&mut self, element: T, context: &mut Context<'_, Self::Output>)
    -> Result<(), Cause>;
}

/// A [`DoFn`]'s view of one element, and where its outputs go.
pub struct Context<'a, U> {
    input: &'a Labels,
    tag: Tag,
    values: &'a mut Vec<U>,
    tags: &'a mut Vec<Tag>,
    tally: &'a mut Tally,
    has_fate: bool,
}

impl<U> Context<'_, U> {
    /// Emits a value with the element's timestamp, window and pane.
    #[inline]
    pub fn output(&mut self, value: U) {
        self.values.push(value);
        self.tags.push(self.tag);
    }

    /// The element's timestamp, window and pane.
    #[inline]
    pub fn moment(&self) -> Moment {
        self.input.moment(self.tag)
    }

    /// Counts the element as dropped on purpose.
    #[inline]
    pub fn filter(&mut self) {
        if !std::mem::replace(&mut self.has_fate, true) {
            self.tally.counts.filtered += 1;
        }
    }

    /// Keeps the element as a dead letter, with its event time and source position.
    #[cold]
    pub fn reject(&mut self, rejection: Rejection) {
        if !std::mem::replace(&mut self.has_fate, true) {
            let provenance = self.input.provenance(self.tag);
            self.tally.reject(rejection.from(&provenance).event_time(self.tag.timestamp));
        }
    }
}

impl<T: Element> PCollection<T> {
    /// Runs `function` on each element.
    pub fn par_do<F: DoFn<T>>(&self, name: &str, function: F) -> PCollection<F::Output> {
        self.with_windows_assigned().par_do_blind(name, function)
    }

    /// For a function that never looks at windows, so that they need not be assigned yet.
    pub(crate) fn par_do_blind<F: DoFn<T>>(
        &self,
        name: &str,
        function: F,
    ) -> PCollection<F::Output> {
        self.fuse(name, move |assembly| {
            let (function, tally) = (function.clone(), assembly.tally());
            let step = ParDo { function, tally, output: assembly.output() };
            assembly.attach::<T>(0, step);
            Ok(())
        })
    }
}

struct ParDo<F, U> {
    function: F,
    tally: Tally,
    output: Output<U>,
}

impl<T, F: DoFn<T>> Receiver<T> for ParDo<F, F::Output> {
    fn push(&mut self, batch: Batch<T>) -> Result<()> {
        let Batch { values: elements, labels } = batch;
        let (mut values, mut tags) =
            (Vec::with_capacity(elements.len()), Vec::with_capacity(elements.len()));
        self.tally.counts.received += elements.len() as u64;
        self.tally.guard(labels.origin.as_ref(), |tally| {
            let mut consumed = 0;
            for (element, &tag) in elements.into_iter().zip(&labels.tags) {
                tally.record = tag.record;
                let (values, tags) = (&mut values, &mut tags);
                let mut context =
                    Context { input: &labels, tag, values, tags, tally, has_fate: false };
                self.function.process(element, &mut context)?;
                consumed += u64::from(!context.has_fate);
            }
            tally.counts.consumed += consumed;
            Ok(())
        })?;
        self.tally.counts.emitted += values.len() as u64;
        self.output.push(Batch { values, labels: Labels { tags, ..labels } })
    }

    fn signal(&mut self, signal: &mut Signal<'_>) -> Result<()> {
        if let Signal::EndEpoch(snapshot) = signal {
            self.tally.end_epoch(snapshot);
        }
        self.output.signal(signal)
    }
}
