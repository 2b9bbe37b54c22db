//! Merges runs of deltas in the background, so that a restore reads few files.
//!
//! A delta is rewritten only once the newer ones together are as large as it. So each byte is
//! rewritten a logarithmic number of times, and a small change never rewrites a large state.

use std::ops::Range;

use tokio::task::JoinHandle;

use super::manifest::DeltaFile;
use super::{StateError, Store, StoredState};

const FEWEST_FILES: usize = 12;

pub(super) struct Compaction {
    /// Deltas are only appended meanwhile, so these places in the manifest stay valid.
    inputs: Range<usize>,
    task: JoinHandle<Result<DeltaFile, StateError>>,
}

impl Compaction {
    /// The place of the oldest delta that is due to be merged with all newer ones.
    pub fn due(deltas: &[DeltaFile]) -> Option<usize> {
        let mut newer: u64 = deltas.iter().map(|file| file.bytes).sum();
        let first = deltas.iter().position(|file| {
            newer -= file.bytes;
            file.bytes <= newer
        })?;
        (deltas.len() - first >= FEWEST_FILES).then_some(first)
    }

    pub fn start(store: Store, deltas: &[DeltaFile], first: usize, name: String) -> Self {
        let files = deltas[first..].to_vec();
        let merge = async move {
            let sections = StoredState::load(&store, &files).await?.into_sections(first > 0);
            Ok(DeltaFile { bytes: store.create(&name, &sections).await?, name })
        };
        // Folding is long CPU work, which must not hold up the threads that do I/O.
        let runtime = tokio::runtime::Handle::current();
        let task = tokio::task::spawn_blocking(move || runtime.block_on(merge));
        Self { inputs: first..deltas.len(), task }
    }

    pub fn is_finished(&self) -> bool {
        self.task.is_finished()
    }

    /// Puts the merged file in place of its inputs.
    pub async fn apply(self, deltas: &mut Vec<DeltaFile>) -> Result<(), StateError> {
        let merged = self.task.await.unwrap_or_else(|e| std::panic::resume_unwind(e.into_panic()));
        deltas.splice(self.inputs, [merged?]);
        Ok(())
    }
}
