//! The lanes that some writers share, so that the number of streams need not grow with both
//! the tables and the workers.
//!
//! Writers end an epoch at different moments. What an early one sends next is kept back until
//! the last has ended it too, so that no receipt covers a row of a later epoch.

use std::sync::Arc;

use foldhash::HashMap;
use futures::future::try_join_all;
use parking_lot::Mutex;
use tidemill_engine::Cause;
use tidemill_engine::connector::{BoxFuture, Prepared};
use tokio::sync::{mpsc, oneshot};

use super::Receipt;
use super::appender::Outcome;
use super::lane::{self, Order};
use super::names::TableName;
use super::packer::Work;
use super::table::Table;

pub(super) struct Hub {
    writers: usize,
    state: Mutex<State>,
}

#[derive(Default)]
struct State {
    lanes: HashMap<TableName, Entrance>,
    /// How many epochs all the writers have ended.
    round: u64,
    /// How many writers have ended one more.
    ahead: usize,
    /// What those have sent since. Its permits bound it.
    kept_back: Vec<(Arc<Table>, Work)>,
}

struct Entrance {
    orders: mpsc::UnboundedSender<Order>,
    is_used: bool,
}

impl Hub {
    pub fn new(writers: usize) -> Arc<Self> {
        Arc::new(Self { writers, state: Mutex::default() })
    }

    /// Takes work from a writer that has ended `round` epochs.
    pub fn send(&self, round: u64, table: &Arc<Table>, work: Work) {
        let mut state = self.state.lock();
        if round > state.round {
            state.kept_back.push((table.clone(), work));
        } else {
            state.deliver(table, work);
        }
    }

    /// Ends one writer's epoch. The last to do so gets the outcome for them all.
    pub fn end_epoch(&self) -> BoxFuture<'static, Result<Prepared<Receipt>, Cause>> {
        let (mut state, mut answers) = (self.state.lock(), Vec::new());
        state.ahead += 1;
        if state.ahead == self.writers {
            for lane in state.lanes.values_mut().filter(|lane| lane.is_used) {
                let (answer, answered) = oneshot::channel();
                lane.orders.send(Order::EndEpoch(answer)).ok();
                lane.is_used = false;
                answers.push(outcome_of(answered));
            }
            (state.round, state.ahead) = (state.round + 1, 0);
            for (table, work) in std::mem::take(&mut state.kept_back) {
                state.deliver(&table, work);
            }
        }
        Box::pin(async move {
            let (mut prepared, mut flushes) = (Prepared::default(), Vec::new());
            for outcome in try_join_all(answers).await? {
                prepared.rows += outcome.rows;
                prepared.rejected.extend(outcome.rejected);
                flushes.extend(outcome.flushes);
            }
            prepared.receipt = (!flushes.is_empty()).then_some(Receipt { flushes });
            Ok(prepared)
        })
    }
}

impl State {
    fn deliver(&mut self, table: &Arc<Table>, work: Work) {
        let open = || Entrance { orders: lane::spawn(table.clone()), is_used: false };
        let lane = self.lanes.entry(table.name.clone()).or_insert_with(open);
        lane.is_used = true;
        // If the lane has died, the end of the epoch says so.
        lane.orders.send(Order::Write(work)).ok();
    }
}

async fn outcome_of(answer: oneshot::Receiver<Result<Outcome, Cause>>) -> Result<Outcome, Cause> {
    answer.await.map_err(|_| "the task that appends to BigQuery has died")?
}
