//! Keyed state folded from its deltas, for a restore or a compaction.

use std::collections::BTreeMap;
use std::ops::Range;

use bytes::{Bytes, BytesMut};
use foldhash::HashMap;

use super::changes::{Change, replay};
use super::manifest::DeltaFile;
use super::{Changes, Scope, Section, StateError, Store, TableId};
use crate::exec::key_group::KeyGroup;

/// One entry of a step's tables, as a checkpoint holds it.
#[derive(Debug, Clone, Copy)]
pub struct StoredEntry<'a> {
    /// Its table.
    pub table: TableId,
    /// Its key.
    pub key: &'a [u8],
    /// Its value, with all that was appended.
    pub value: &'a [u8],
    pub(crate) group: KeyGroup,
}

#[derive(Default)]
pub(crate) struct StoredState(HashMap<Scope, StoredTables>);

#[derive(Clone, Default)]
pub(crate) struct StoredTables(BTreeMap<TableId, Table>);

#[derive(Clone, Default)]
struct Table {
    /// Kept for deltas older than those folded here.
    cleared: Vec<Range<KeyGroup>>,
    slots: HashMap<(KeyGroup, Bytes), Slot>,
}

#[derive(Clone, Default)]
struct Slot {
    /// `None` once deleted.
    value: Option<Bytes>,
    /// Whether what older deltas hold for the key is void. If not, `value` goes after it.
    replaces: bool,
}

impl StoredState {
    pub(super) async fn load(store: &Store, files: &[DeltaFile]) -> Result<Self, StateError> {
        let mut state = Self::default();
        for file in files {
            for section in store.read::<Vec<Section>>(&file.name).await? {
                state.apply(section).ok_or_else(|| store.damaged(&file.name, "is malformed"))?;
            }
        }
        Ok(state)
    }

    fn apply(&mut self, Section { scope, changes }: Section) -> Option<()> {
        let tables = &mut self.0.entry(scope).or_default().0;
        replay(changes, |table, change| tables.entry(table).or_default().apply(change))
    }

    pub fn tables(&self, step: &str, split: Option<&str>) -> &StoredTables {
        static NONE: StoredTables = StoredTables(BTreeMap::new());
        let scope = Scope { step: step.to_owned(), split: split.map(str::to_owned) };
        self.0.get(&scope).unwrap_or(&NONE)
    }

    /// The fewest changes with the same effect. With nothing older, removals need no record.
    pub(super) fn into_sections(self, has_older: bool) -> Vec<Section> {
        let section = |(scope, tables): (Scope, StoredTables)| {
            let mut changes = Changes::default();
            for (id, table) in tables.0 {
                for groups in table.cleared.into_iter().filter(|_| has_older) {
                    changes.clear_groups(id, groups);
                }
                for ((group, key), slot) in table.slots {
                    match slot.value {
                        Some(value) if slot.replaces => changes.put(id, group, &key, &value),
                        Some(more) => changes.append(id, group, &key, &more),
                        None if has_older => changes.delete(id, group, &key),
                        None => {}
                    }
                }
            }
            changes.take(&scope.step, scope.split.as_deref())
        };
        self.0.into_iter().filter_map(section).collect()
    }
}

impl StoredTables {
    pub fn entries(&self) -> impl Iterator<Item = StoredEntry<'_>> {
        self.0.iter().flat_map(|(id, table)| {
            table.slots.iter().filter_map(|((group, key), slot)| {
                Some(StoredEntry { table: *id, key, value: slot.value.as_ref()?, group: *group })
            })
        })
    }
}

impl Table {
    fn apply(&mut self, change: Change) {
        match change {
            Change::Clear(groups) => {
                self.slots.retain(|(group, _), _| !groups.contains(group));
                self.slots.shrink_to_fit();
                if !self.cleared.contains(&groups) {
                    self.cleared.push(groups);
                }
            }
            Change::Put(group, key, value) => self.replace(group, key, Some(value)),
            Change::Delete(group, key) => self.replace(group, key, None),
            Change::Append(group, key, more) => {
                let slot = self.slots.entry((group, key)).or_default();
                // This copies only the first time, while the value is still a slice of a file.
                let mut value = BytesMut::from(slot.value.take().unwrap_or_default());
                value.extend_from_slice(&more);
                slot.value = Some(value.freeze());
            }
        }
    }

    fn replace(&mut self, group: KeyGroup, key: Bytes, value: Option<Bytes>) {
        self.slots.insert((group, key), Slot { value, replaces: true });
    }
}

#[cfg(test)]
mod tests {
    use rand::rngs::StdRng;
    use rand::{RngExt, SeedableRng};

    use super::*;

    type Plain = BTreeMap<(TableId, KeyGroup, Vec<u8>), Vec<u8>>;

    fn random_delta(random: &mut StdRng, plain: &mut Plain) -> Section {
        let mut changes = Changes::default();
        for _ in 0..random.random_range(1..12) {
            let (table, group) = (random.random_range(-1..2), random.random_range(0..3));
            let (key, value) = (vec![random.random_range(0..3)], vec![random.random()]);
            match random.random_range(0..8) {
                0 => {
                    changes.clear_groups(table, 0..group);
                    plain.retain(|(t, g, _), _| *t != table || *g >= group);
                }
                1 | 2 => {
                    changes.delete(table, group, &key);
                    plain.remove(&(table, group, key));
                }
                3 | 4 => {
                    changes.put(table, group, &key, &value);
                    plain.insert((table, group, key), value);
                }
                _ => {
                    changes.append(table, group, &key, &value);
                    plain.entry((table, group, key)).or_default().extend(value);
                }
            }
        }
        changes.take("step", None).unwrap()
    }

    fn fold(sections: Vec<Section>) -> StoredState {
        let mut state = StoredState::default();
        sections.into_iter().for_each(|section| state.apply(section).unwrap());
        state
    }

    #[test]
    fn compacting_the_newest_deltas_never_changes_what_is_restored() {
        for seed in 0..200 {
            let mut random = StdRng::seed_from_u64(seed);
            let (mut plain, mut deltas) = (Plain::new(), Vec::new());
            for _ in 0..20 {
                deltas.push(random_delta(&mut random, &mut plain));
                if random.random_bool(0.3) {
                    let from = random.random_range(0..deltas.len());
                    let compacted = fold(deltas.split_off(from)).into_sections(from > 0);
                    deltas.extend(compacted);
                }
            }
            let state = fold(deltas);
            let entries = state.tables("step", None).entries();
            let restored: Plain =
                entries.map(|e| ((e.table, e.group, e.key.to_vec()), e.value.to_vec())).collect();
            assert_eq!(restored, plain, "seed {seed}");
        }
    }
}
