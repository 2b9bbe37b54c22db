//! Writes checkpoints: first the files, then the manifest that names them, then the clean-up.

use std::collections::HashSet;

use bytes::Bytes;
use futures::future::try_join_all;

use super::compaction::Compaction;
use super::manifest::{DeltaFile, LetterRun, StoredReceipt};
use super::store::{DEAD_LETTERS, DELTAS, RECEIPTS};
use super::{Log, Manifest, Section, StateError, StoredState};
use crate::DeadLetter;
use crate::connector::Epoch;

/// A larger receipt gets a file, since every manifest until its commit would repeat it.
const INLINE_RECEIPT_BYTES: usize = 8 << 10;

pub(crate) struct Journal {
    log: Log,
    /// The next checkpoint, as it is being put together.
    pub draft: Manifest,
    /// Dead letters that the draft counts and no file holds yet.
    pub letters: Vec<DeadLetter>,
    /// Keyed state that the draft covers and no file holds yet.
    pub sections: Vec<Section>,
    /// Receipts that the draft names, and whose files are yet to be written.
    receipts: Vec<(String, Bytes)>,
    durable: Option<Manifest>,
    files_made: u64,
    compaction: Option<Compaction>,
}

impl Journal {
    pub fn new(log: Log, durable: Option<Manifest>) -> Self {
        let draft = durable.clone().unwrap_or_else(Manifest::new);
        let (letters, sections, receipts) = Default::default();
        Self { log, draft, letters, sections, receipts, durable, files_made: 0, compaction: None }
    }

    pub fn generation(&self) -> u64 {
        self.log.generation()
    }

    pub fn durable(&self) -> Option<&Manifest> {
        self.durable.as_ref()
    }

    pub async fn load_tables(&self) -> Result<StoredState, StateError> {
        StoredState::load(self.log.store(), &self.draft.deltas).await
    }

    /// Takes an encoded receipt for the next checkpoint, and gives what the draft should hold.
    pub fn keep_receipt(&mut self, encoded: Bytes) -> StoredReceipt {
        if encoded.len() <= INLINE_RECEIPT_BYTES {
            return StoredReceipt::Inline(encoded);
        }
        let name = self.file_name(RECEIPTS);
        self.receipts.push((name.clone(), encoded));
        StoredReceipt::File(name)
    }

    pub async fn load_receipt(&self, receipt: &StoredReceipt) -> Result<Bytes, StateError> {
        let store = self.log.store();
        match receipt {
            StoredReceipt::Inline(encoded) => Ok(encoded.clone()),
            StoredReceipt::File(name) => {
                store.find_encoded(name).await?.ok_or_else(|| store.damaged(name, "is missing"))
            }
        }
    }

    /// Makes the draft durable as the checkpoint of `epoch`. If nothing has changed, the last
    /// checkpoint already stands for it and nothing is written.
    pub async fn commit(&mut self, epoch: Epoch) -> Result<(), StateError> {
        if self.compaction.as_ref().is_some_and(Compaction::is_finished) {
            self.await_compaction().await?;
        }
        self.write_letters().await?;
        self.write_sections().await?;
        self.write_receipts().await?;
        if self.durable.as_ref() == Some(&self.draft) {
            return Ok(());
        }
        self.draft.epoch = epoch;
        self.log.commit(&self.draft).await?;

        let replaced = self.durable.replace(self.draft.clone());
        for name in replaced.iter().flat_map(Manifest::passing_files) {
            if !self.draft.passing_files().any(|kept| kept == name) {
                self.log.store().discard(name).await;
            }
        }
        if let Some(first) =
            Compaction::due(&self.draft.deltas).filter(|_| self.compaction.is_none())
        {
            let (store, name) = (self.log.store().clone(), self.file_name(DELTAS));
            self.compaction = Some(Compaction::start(store, &self.draft.deltas, first, name));
        }
        Ok(())
    }

    /// Waits for a compaction that is under way, and puts its result in the draft.
    pub async fn await_compaction(&mut self) -> Result<(), StateError> {
        match self.compaction.take() {
            Some(compaction) => compaction.apply(&mut self.draft.deltas).await,
            None => Ok(()),
        }
    }

    /// Removes what earlier generations wrote and no checkpoint came to name.
    pub async fn sweep(&self) -> Result<(), StateError> {
        let Some(manifest) = &self.durable else { return Ok(()) };
        let letters = manifest.letters.iter().flat_map(LetterRun::file_names);
        let named: HashSet<String> = manifest.passing_files().cloned().chain(letters).collect();
        let store = self.log.store();
        for part in [DELTAS, RECEIPTS, DEAD_LETTERS] {
            for name in store.list(part).await? {
                let generation = name.split(['/', '-']).find_map(|word| word.parse::<u64>().ok());
                if generation.is_some_and(|g| g < self.generation()) && !named.contains(&name) {
                    store.discard(&name).await;
                }
            }
        }
        self.log.sweep().await
    }

    async fn write_letters(&mut self) -> Result<(), StateError> {
        if self.letters.is_empty() {
            return Ok(());
        }
        let (state_id, generation) = (self.draft.state_id.clone(), self.generation());
        let runs = &mut self.draft.letters;
        let current = runs.pop_if(|run| run.generation == generation && run.state_id == state_id);
        let run = current.unwrap_or(LetterRun { state_id, generation, files: 0 });
        let letters = std::mem::take(&mut self.letters);
        self.log.store().create(&run.file_name(run.files), &letters).await?;
        runs.push(LetterRun { files: run.files + 1, ..run });
        Ok(())
    }

    async fn write_sections(&mut self) -> Result<(), StateError> {
        if self.sections.is_empty() {
            return Ok(());
        }
        let (name, sections) = (self.file_name(DELTAS), std::mem::take(&mut self.sections));
        let bytes = self.log.store().create(&name, &sections).await?;
        self.draft.deltas.push(DeltaFile { name, bytes });
        Ok(())
    }

    async fn write_receipts(&mut self) -> Result<(), StateError> {
        let store = self.log.store();
        let write =
            async |(name, encoded): (String, Bytes)| store.create_encoded(&name, encoded).await;
        try_join_all(self.receipts.drain(..).map(write)).await.map(drop)
    }

    fn file_name(&mut self, part: &str) -> String {
        self.files_made += 1;
        format!("{part}/{}-{}", self.generation(), self.files_made)
    }
}
