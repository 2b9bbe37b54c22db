//! How a running job is doing.

use parking_lot::Mutex;

use crate::Ledger;
use crate::pipeline::graph::{Graph, Role};

/// How a running job is doing.
#[derive(Debug, Clone, Default)]
#[non_exhaustive]
pub struct Status {
    /// The counts as of the last checkpoint.
    pub ledger: Ledger,
    /// Whether the job has passed its checks and restored its state.
    pub is_running: bool,
    /// Records read in this run, whether or not a checkpoint holds them yet.
    pub read: u64,
    /// Their size.
    pub read_bytes: u64,
    /// Bytes left to read, if every source is bounded and has been heard from.
    pub backlog_bytes: Option<u64>,
    /// Whether reading waits for a sink or a checkpoint.
    pub is_paused: bool,
}

/// One worker's readings at its last tick.
#[derive(Clone, Copy, Default)]
pub(crate) struct Gauges {
    pub read: u64,
    pub read_bytes: u64,
    pub backlog_bytes: u64,
    pub is_paused: bool,
}

pub(crate) struct Monitor {
    is_bounded: bool,
    ledger: Mutex<Ledger>,
    workers: Vec<Mutex<Option<Gauges>>>,
}

impl Monitor {
    pub(super) fn new(workers: usize, graph: &Graph) -> Self {
        let is_unbounded =
            |role: &Role| matches!(role, Role::Source(source) if !source.is_bounded());
        let is_bounded = !graph.nodes.iter().any(|node| is_unbounded(&node.role));
        Self {
            is_bounded,
            ledger: Mutex::default(),
            workers: (0..workers).map(|_| Mutex::default()).collect(),
        }
    }

    pub fn update(&self, worker: usize, gauges: Gauges) {
        *self.workers[worker].lock() = Some(gauges);
    }

    pub(super) fn publish(&self, ledger: Ledger) {
        *self.ledger.lock() = ledger;
    }

    pub(super) fn status(&self) -> Status {
        let heard: Vec<Gauges> = self.workers.iter().filter_map(|gauges| *gauges.lock()).collect();
        let is_running = heard.len() == self.workers.len();
        let backlog = heard.iter().map(|gauges| gauges.backlog_bytes).sum();
        Status {
            ledger: self.ledger.lock().clone(),
            is_running,
            read: heard.iter().map(|gauges| gauges.read).sum(),
            read_bytes: heard.iter().map(|gauges| gauges.read_bytes).sum(),
            backlog_bytes: (is_running && self.is_bounded).then_some(backlog),
            is_paused: heard.iter().any(|gauges| gauges.is_paused),
        }
    }
}
