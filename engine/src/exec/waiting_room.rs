//! Backpressure from the elements that wait for a side input.
//!
//! While they take too much memory, sources pause. But only more side input can release them,
//! so a source that feeds any side input never pauses for this, and once all those have ended
//! nobody does.

use std::sync::Arc;
use std::sync::atomic::{AtomicUsize, Ordering};

use futures::future::BoxFuture;

use super::chain::Snapshot;
use crate::Result;
use crate::connector::{Budget, Epoch, Permit, Waker};
use crate::job::status::Gauges;
use crate::steps::read::Feed;

const MOST_WAITING_BYTES: usize = 32 << 20;

#[derive(Clone)]
pub(crate) struct WaitingRoom {
    budget: Budget,
    /// How many feeds of side inputs may yet read more.
    open_sides: Arc<AtomicUsize>,
}

impl Default for WaitingRoom {
    fn default() -> Self {
        Self { budget: Budget::new(MOST_WAITING_BYTES), open_sides: Arc::default() }
    }
}

impl WaitingRoom {
    pub fn hold(&self, bytes: usize) -> Permit {
        self.budget.hold(bytes)
    }

    pub(super) fn gate(&self, feed: Box<dyn Feed>, feeds_side_input: bool) -> Box<dyn Feed> {
        self.open_sides.fetch_add(usize::from(feeds_side_input), Ordering::Relaxed);
        self.budget.wake_when_freed(Waker::current());
        let part = if feeds_side_input { Part::OpenSide } else { Part::Main };
        Box::new(Gated { feed, part, room: self.clone() })
    }

    fn is_closed(&self) -> bool {
        self.budget.is_spent() && self.open_sides.load(Ordering::Relaxed) > 0
    }
}

#[derive(PartialEq)]
enum Part {
    Main,
    OpenSide,
    EndedSide,
}

struct Gated {
    feed: Box<dyn Feed>,
    part: Part,
    room: WaitingRoom,
}

impl Gated {
    fn is_paused(&self) -> bool {
        self.part == Part::Main && self.room.is_closed()
    }
}

impl Feed for Gated {
    fn read(&mut self) -> Result<Option<usize>> {
        if self.is_paused() { Ok(None) } else { self.feed.read() }
    }

    fn is_exhausted(&self) -> bool {
        self.feed.is_exhausted()
    }

    fn report(&mut self, gauges: &mut Gauges) -> Result<()> {
        // Here, because a worker that has run out of splits still reports and no longer reads.
        if self.part == Part::OpenSide && self.feed.is_exhausted() {
            self.part = Part::EndedSide;
            self.room.open_sides.fetch_sub(1, Ordering::Relaxed);
        }
        gauges.is_paused |= self.is_paused();
        self.feed.report(gauges)
    }

    fn close_windows(&mut self) -> Result<()> {
        self.feed.close_windows()
    }

    fn end_epoch(&mut self, snapshot: &mut Snapshot) -> Result<()> {
        self.feed.end_epoch(snapshot)
    }

    fn durable(&mut self, epoch: Epoch, committed: Epoch) {
        self.feed.durable(epoch, committed);
    }

    fn close(&mut self) -> Vec<BoxFuture<'static, Result<()>>> {
        self.feed.close()
    }
}
