//! Putting elements in windows.

use std::sync::Arc;

use crate::exec::chain::{Output, Receiver, Signal};
use crate::exec::tally::Tally;
use crate::{Batch, Element, PCollection, Pane, Result, WindowFn, WindowingStrategy};

impl<T: Element> PCollection<T> {
    /// Puts the elements in windows by their event time, for the groupings that follow.
    pub fn window(&self, strategy: impl Into<WindowingStrategy>) -> PCollection<T> {
        let strategy = strategy.into();
        if let Err(problem) = strategy.windows.check() {
            self.refuse(&self.step_name(), problem);
        }
        if !self.traits.has_event_time && !strategy.is_global() {
            let problem = format!(
                "{} need an event time, and its output has none; call event_time() first",
                strategy.windows
            );
            self.refuse(&self.step_name(), problem);
        }
        let mut windowed = self.clone();
        windowed.traits.strategy = strategy;
        windowed.traits.windows_are_assigned = false;
        windowed.traits.windows_follow_time = true;
        windowed
    }

    /// This collection, with each element's window in its batch.
    pub(crate) fn with_windows_assigned(&self) -> PCollection<T> {
        if self.traits.windows_are_assigned {
            return self.clone();
        }
        let windows = self.traits.strategy.windows.clone();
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
    fn push(&mut self, mut batch: Batch<T>) -> Result<()> {
        let labels = &mut batch.labels;
        labels.panes.clear();
        for index in 0..labels.tags.len() {
            let window = self.windows.assign(labels.tags[index].timestamp);
            labels.tags[index].pane = labels.pane_number(window, Pane::UNKNOWN);
        }
        let (counts, elements) = (&mut self.tally.counts, batch.len() as u64);
        counts.received += elements;
        counts.consumed += elements;
        counts.emitted += elements;
        self.output.push(batch)
    }

    fn signal(&mut self, signal: &mut Signal<'_>) -> Result<()> {
        if let Signal::EndEpoch(snapshot) = signal {
            self.tally.end_epoch(snapshot);
        }
        self.output.signal(signal)
    }
}
