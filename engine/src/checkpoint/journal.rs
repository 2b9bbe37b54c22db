//! Writes checkpoints: first the files, then the manifest that names them, then the clean-up.

use std::collections::HashSet;

use super::compaction::Compaction;
use super::manifest::{DeltaFile, LetterRun};
use super::store::{DEAD_LETTERS, DELTAS};
use super::{Log, Manifest, Section, StateError, StoredState};
use crate::DeadLetter;
use crate::connector::Epoch;

pub(crate) struct Journal {
    log: Log,
    /// The next checkpoint, as it is being put together.
    pub draft: Manifest,
    /// Dead letters that the draft counts and no file holds yet.
    pub letters: Vec<DeadLetter>,
    /// Keyed state that the draft covers and no file holds yet.
    pub sections: Vec<Section>,
    durable: Option<Manifest>,
    deltas_made: u64,
    compaction: Option<Compaction>,
}

impl Journal {
    pub fn new(log: Log, durable: Option<Manifest>) -> Self {
        let draft = durable.clone().unwrap_or_else(Manifest::new);
        let (letters, sections) = (Vec::new(), Vec::new());
        Self { log, draft, letters, sections, durable, deltas_made: 0, compaction: None }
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

    /// Makes the draft durable as the checkpoint of `epoch`. If nothing has changed, the last
    /// checkpoint already stands for it and nothing is written.
    pub async fn commit(&mut self, epoch: Epoch) -> Result<(), StateError> {
        if let Some(compaction) = self.compaction.take_if(|running| running.is_finished()) {
            compaction.apply(&mut self.draft.deltas).await?;
        }
        self.write_letters().await?;
        self.write_sections().await?;
        if self.durable.as_ref() == Some(&self.draft) {
            return Ok(());
        }
        self.draft.epoch = epoch;
        self.log.commit(&self.draft).await?;

        let replaced = self.durable.replace(self.draft.clone());
        for file in replaced.iter().flat_map(|manifest| &manifest.deltas) {
            if !self.draft.deltas.contains(file) {
                self.log.store().discard(&file.name).await;
            }
        }
        if let Some(first) =
            Compaction::due(&self.draft.deltas).filter(|_| self.compaction.is_none())
        {
            let (store, name) = (self.log.store().clone(), self.delta_name());
            self.compaction = Some(Compaction::start(store, &self.draft.deltas, first, name));
        }
        Ok(())
    }

    /// Removes what earlier generations wrote and no checkpoint came to name.
    pub async fn sweep(&self) -> Result<(), StateError> {
        let Some(manifest) = &self.durable else { return Ok(()) };
        let deltas = manifest.deltas.iter().map(|file| file.name.clone());
        let letters = manifest.letters.iter().flat_map(LetterRun::file_names);
        let named: HashSet<String> = deltas.chain(letters).collect();
        let store = self.log.store();
        for part in [DELTAS, DEAD_LETTERS] {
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
        let (name, sections) = (self.delta_name(), std::mem::take(&mut self.sections));
        let bytes = self.log.store().create(&name, &sections).await?;
        self.draft.deltas.push(DeltaFile { name, bytes });
        Ok(())
    }

    fn delta_name(&mut self) -> String {
        self.deltas_made += 1;
        format!("{DELTAS}/{}-{}", self.generation(), self.deltas_made)
    }
}
