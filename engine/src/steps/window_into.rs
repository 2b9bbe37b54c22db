//! Putting elements in windows.

use std::sync::Arc;

use crate::exec::chain::{BATCH_SIZE, Output, Receiver, Signal};
use crate::exec::tally::Tally;
use crate::model::batch::Tag;
use crate::{Batch, Element, PCollection, Result, WindowFn, WindowingStrategy};

impl<T: Element> PCollection<T> {
    /// Puts the elements in windows by their event time, and says when the groupings that follow
    /// emit them. What `strategy` leaves unsaid stays as it was.
    pub fn window(&self, strategy: impl Into<WindowingStrategy>) -> PCollection<T> {
        let (strategy, mut windowed) = (strategy.into(), self.clone());
        windowed.traits.windows_are_assigned &= !strategy.sets_windows();
        let strategy = strategy.over(self.traits.strategy.clone());
        if let Err(problem) = strategy.check() {
            self.refuse(&self.step_name(), problem);
        }
        if !self.traits.has_event_time && !strategy.is_global() {
            let problem = format!(
                "{} need an event time, and its output has none; call event_time() first",
                strategy.windows()
            );
            self.refuse(&self.step_name(), problem);
        }
        windowed.traits.strategy = strategy;
        windowed
    }

    /// Has the next grouping merge windows that an earlier one has already merged, as it must
    /// after the keys have changed if sessions are to span them.
    pub fn remerge(&self) -> PCollection<T> {
        let mut remerged = self.clone();
        remerged.traits.strategy = remerged.traits.strategy.remerged();
        remerged
    }

    /// This collection, with each element's window in its batch.
    pub(crate) fn with_windows_assigned(&self) -> PCollection<T> {
        if self.traits.windows_are_assigned {
            return self.clone();
        }
        let windows = self.traits.strategy.windows();
        let mut assigned = self.fuse(&self.unused_name("Window"), move |assembly| {
            let (windows, tally) = (windows.clone(), assembly.tally());
            let step = AssignWindows::<T> { windows, tally, output: assembly.output() };
            assembly.attach(0, step);
            Ok(())
        });
        assigned.traits.windows_are_assigned = true;
        assigned
    }
}

struct AssignWindows<T> {
    windows: Arc<dyn WindowFn>,
    tally: Tally,
    output: Output<T>,
}

impl<T: Clone> Receiver<T> for AssignWindows<T> {
    fn push(&mut self, Batch { values, labels }: Batch<T>) -> Result<()> {
        let (mut assigned, mut windows) = (labels.empty_batch(values.len()), Vec::new());
        assigned.labels.panes.clear();
        self.tally.counts.received += values.len() as u64;
        for (value, tag) in values.into_iter().zip(&labels.tags) {
            self.tally.record = tag.record;
            self.tally.guard(labels.origin.as_ref(), |_| {
                self.windows.assign(tag.timestamp, &mut windows);
                Ok(())
            })?;
            match windows.is_empty() {
                true => self.tally.counts.filtered += 1,
                false => self.tally.counts.consumed += 1,
            }
            self.tally.counts.emitted += windows.len() as u64;
            let pane = labels.moment(*tag).pane;
            for (value, window) in std::iter::repeat_n(value, windows.len()).zip(windows.drain(..))
            {
                let pane = assigned.labels.pane_number(window, pane);
                assigned.push_tagged(value, Tag { pane, ..*tag });
            }
            // Sliding windows can multiply a batch many times over.
            if assigned.len() >= 4 * BATCH_SIZE {
                let mut next = labels.empty_batch(0);
                next.labels.panes.clear();
                self.output.push(std::mem::replace(&mut assigned, next))?;
            }
        }
        self.output.push(assigned)
    }

    fn signal(&mut self, signal: &mut Signal<'_>) -> Result<()> {
        if let Signal::EndEpoch(snapshot) = signal {
            self.tally.end_epoch(snapshot);
        }
        self.output.signal(signal)
    }
}
