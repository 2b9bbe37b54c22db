//! For sinks that keep their rows in their receipts.

use super::{JobContext, Permit};

/// The account of what one writer has buffered for its next receipt.
///
/// A sink whose service cannot hide rows until a commit stages them: its writer buffers, and
/// puts the buffers in its [`Receipt`](super::Sink::Receipt) as `Bytes`. This keeps such
/// buffers within the job's [`Budget`](super::Budget), by asking for a checkpoint early enough
/// that reading can go on while it is written and committed.
pub struct Staging {
    job: JobContext,
    permit: Permit,
}

impl Staging {
    /// An empty account.
    pub fn new(job: &JobContext) -> Self {
        Self { job: job.clone(), permit: job.budget.hold(0) }
    }

    /// Counts `bytes` more. Call it once for a batch, not for each row.
    pub fn add(&mut self, bytes: usize) {
        self.permit.grow(bytes);
        if self.job.budget.stage(bytes) {
            self.job.request_checkpoint();
        }
    }

    /// Starts the next epoch's account, in [`prepare`](super::SinkWriter::prepare). Keep the
    /// permit until the receipt is made; from then on the job counts the receipt itself.
    pub fn take(&mut self) -> Permit {
        self.job.budget.restart_staging();
        std::mem::replace(&mut self.permit, self.job.budget.hold(0))
    }
}
