//! Looking at what a collection has emitted, by window and pane.

use std::fmt::{Debug, Write};
use std::rc::Rc;
use std::sync::Arc;

use parking_lot::Mutex;
use tidemill_engine::connector::{
    BoxFuture, Epoch, JobContext, Prepared, Sink, SinkWriter, WriterContext, async_trait,
};
use tidemill_engine::{
    Batch, Cause, Element, Moment, PCollection, Pane, Rejection, Timestamp, Timing, Window,
};

use super::Harness;

/// An element that a watched collection emitted.
#[derive(Debug, Clone, PartialEq)]
pub struct Seen<T> {
    /// The element.
    pub value: T,
    /// Its event time.
    pub timestamp: Timestamp,
    /// Its window.
    pub window: Window,
    /// The firing that made it.
    pub pane: Pane,
}

type Selector<T> = Rc<dyn Fn(&Seen<T>) -> bool>;

/// What a collection has emitted so far, or the part of it that selectors have picked.
#[derive(Clone)]
pub struct Watch<T> {
    log: Log<T>,
    /// Each with the words that describe it in a failure.
    selectors: Vec<(String, Selector<T>)>,
    harness: Rc<Harness>,
}

impl<T: Element> Watch<T> {
    pub(super) fn new(collection: &PCollection<T>, harness: Rc<Harness>) -> Self {
        let log = Log(Arc::default());
        harness.watches.update(|watches| watches + 1);
        collection.write(&format!("Watch {}", harness.watches.get()), log.clone());
        Self { log, selectors: Vec::new(), harness }
    }

    /// Only the window from `start` up to `end`.
    pub fn in_window(&self, start: Timestamp, end: Timestamp) -> Self {
        let window = Window::new(start, end);
        self.select(format!("in {}", span(window)), move |seen| seen.window == window)
    }

    /// Only early panes.
    pub fn early(&self) -> Self {
        self.select("early", |seen| seen.pane.timing == Timing::Early)
    }

    /// Only on-time panes.
    pub fn on_time(&self) -> Self {
        self.select("on time", |seen| seen.pane.timing == Timing::OnTime)
    }

    /// Only late panes.
    pub fn late(&self) -> Self {
        self.select("late", |seen| seen.pane.timing == Timing::Late)
    }

    /// All but late panes.
    pub fn not_late(&self) -> Self {
        self.select("not late", |seen| seen.pane.timing != Timing::Late)
    }

    /// Only panes that are marked as their window's last.
    pub fn final_pane(&self) -> Self {
        self.select("in a final pane", |seen| seen.pane.is_last)
    }

    /// Only panes with this index, counted from 0.
    pub fn pane(&self, index: u32) -> Self {
        self.select(format!("in pane {index}"), move |seen| seen.pane.index == index)
    }

    fn select(
        &self,
        words: impl Into<String>,
        selector: impl Fn(&Seen<T>) -> bool + 'static,
    ) -> Self {
        let mut narrowed = self.clone();
        narrowed.selectors.push((words.into(), Rc::new(selector)));
        narrowed
    }

    fn picks(&self, seen: &Seen<T>) -> bool {
        self.selectors.iter().all(|(_, selector)| selector(seen))
    }

    /// The elements, in the order in which they were emitted.
    #[track_caller]
    pub fn seen(&self) -> Vec<Seen<T>> {
        self.harness.look(|_| {
            Ok(self.log.0.lock().iter().filter(|seen| self.picks(seen)).cloned().collect())
        })
    }

    /// Like [`seen`](Self::seen), and forgets them, so that the next look shows only what is new.
    #[track_caller]
    pub fn take(&self) -> Vec<Seen<T>> {
        self.harness
            .look(|_| Ok(self.log.0.lock().extract_if(.., |seen| self.picks(seen)).collect()))
    }

    /// The elements' values alone.
    #[track_caller]
    pub fn values(&self) -> Vec<T> {
        self.seen().into_iter().map(|seen| seen.value).collect()
    }
}

impl<T: Element + Debug> Watch<T> {
    /// Checks that the values are exactly these, in any order.
    #[track_caller]
    pub fn assert_values(&self, expected: impl IntoIterator<Item = T>)
    where
        T: PartialEq,
    {
        let (mut unexpected, mut problem) = (self.values(), String::new());
        for value in expected {
            match unexpected.iter().position(|seen| *seen == value) {
                Some(place) => drop(unexpected.remove(place)),
                None => problem += &format!("  missing:    {value:?}\n"),
            }
        }
        problem.extend(unexpected.iter().map(|value| format!("  unexpected: {value:?}\n")));
        self.verify(problem.is_empty(), &format!("are not as expected:\n{problem}"));
    }

    /// Checks that there are no elements.
    #[track_caller]
    pub fn assert_empty(&self) {
        self.verify(self.seen().is_empty(), "should be none\n");
    }

    /// Checks that `predicate` holds of the values.
    #[track_caller]
    pub fn assert_satisfies(&self, predicate: impl FnOnce(&[T]) -> bool) {
        self.verify(predicate(&self.values()), "do not satisfy the predicate\n");
    }

    /// Checks that each element's window fired once and for all, and gives the same selection.
    #[track_caller]
    pub fn only_pane(&self) -> Self {
        let is_only = |seen: &Seen<T>| seen.pane.is_first() && seen.pane.is_last;
        self.verify(self.seen().iter().all(is_only), "are not all in their window's only pane\n");
        self.clone()
    }

    /// Checks that there is exactly one element, and gives it.
    #[track_caller]
    pub fn single(&self) -> T {
        let mut values = self.values();
        self.verify(values.len() == 1, &format!("should be one, and are {}\n", values.len()));
        values.remove(0)
    }

    #[track_caller]
    fn verify(&self, holds: bool, problem: &str) {
        if holds {
            return;
        }
        let words: String = self.selectors.iter().map(|(words, _)| format!(" {words}")).collect();
        let mut report =
            format!("the elements{words} {problem}emitted so far (* marks those selected):\n");
        for seen in self.log.0.lock().iter() {
            let (mark, Pane { timing, index, is_last, .. }) =
                (if self.picks(seen) { '*' } else { ' ' }, seen.pane);
            let (window, last) = (span(seen.window), if is_last { ", last" } else { "" });
            writeln!(
                report,
                "  {mark} {window}, pane {index} ({timing:?}{last}): {:?}",
                seen.value
            )
            .ok();
        }
        panic!("{report}");
    }
}

/// Tests mostly count milliseconds from 1970, and dates would hide those.
fn span(window: Window) -> String {
    let time = |time: Timestamp| match time.millis().abs() < 1_000_000_000 {
        true => time.millis().to_string(),
        false => time.to_string(),
    };
    match window {
        Window::GLOBAL => "the global window".to_owned(),
        _ => format!("[{}, {})", time(window.start), time(window.end)),
    }
}

/// A sink that needs no receipts, because a test never stops in the middle of a step.
#[derive(Clone)]
struct Log<T>(Arc<Mutex<Vec<Seen<T>>>>);

#[async_trait]
impl<T: Element> Sink<T> for Log<T> {
    type Receipt = ();

    fn identity(&self, _: Option<&str>) -> Result<String, Cause> {
        Ok("a test's watch".to_owned())
    }

    async fn open(&mut self, _: &JobContext) -> Result<(), Cause> {
        Ok(())
    }

    async fn begin(&self, _: &JobContext) -> Result<(), Cause> {
        Ok(())
    }

    fn writer(&self, _: WriterContext<'_>) -> Result<Box<dyn SinkWriter<T, ()>>, Cause> {
        Ok(Box::new(Writer { log: self.clone(), rows: 0 }))
    }

    async fn commit(&self, (): ()) -> Result<Vec<Rejection>, Cause> {
        Ok(Vec::new())
    }
}

struct Writer<T> {
    log: Log<T>,
    rows: u64,
}

impl<T: Element> SinkWriter<T, ()> for Writer<T> {
    fn write(&mut self, batch: &Batch<T>, _: &mut Vec<Rejection>) -> Result<(), Cause> {
        self.rows += batch.values().len() as u64;
        self.log.0.lock().extend(batch.values().iter().cloned().enumerate().map(
            |(index, value)| {
                let Moment { timestamp, window, pane } = batch.moment(index);
                Seen { value, timestamp, window, pane }
            },
        ));
        Ok(())
    }

    fn prepare(&mut self, _: Epoch) -> BoxFuture<'static, Result<Prepared<()>, Cause>> {
        let rows = std::mem::take(&mut self.rows);
        Box::pin(async move { Ok(Prepared { rows, ..Prepared::default() }) })
    }
}
