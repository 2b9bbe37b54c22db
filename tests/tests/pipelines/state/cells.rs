//! Every kind of state against plain collections, under random changes and across restores.

use std::collections::{BTreeMap, BTreeSet, HashMap};

use rand::rngs::StdRng;
use rand::{RngExt, SeedableRng};

use super::*;

state! {
    struct Cells {
        value: ValueState<i64>,
        bag: BagState<i64>,
        total: CombiningState<Sum, i64>,
        map: MapState<String, i64>,
        set: SetState<i64>,
        multimap: MultimapState<i64, i64>,
        list: OrderedListState<i64>,
    }
}

#[derive(Default)]
struct Plain {
    value: Option<i64>,
    bag: Vec<i64>,
    total: i64,
    map: BTreeMap<String, i64>,
    set: BTreeSet<i64>,
    multimap: BTreeMap<i64, Vec<i64>>,
    list: Vec<(Timestamp, i64)>,
}

/// What to do, to which entry, and with which value.
type Change = (u8, i64, i64);

const SHOW: u8 = 16;
const CLEAR: u8 = 17;

#[derive(Clone)]
struct Apply;

impl StatefulDoFn<u8, Change> for Apply {
    type State = Cells;
    type Output = (u8, String);

    fn process(
        &mut self,
        (what, n, value): Change,
        cells: &mut Cells,
        call: &mut StatefulContext<'_, u8, Self::Output>,
    ) -> Outcome {
        let shown = |answer: &dyn std::fmt::Debug| format!("{answer:?}");
        let answer = match what {
            0 => shown(&cells.value.set(value)),
            1 => shown(&cells.value.get_mut().map(|old| *old += value)),
            2 => shown(&cells.value.take()),
            3 => shown(&(cells.bag.add(value), cells.total.add(&Sum, value))),
            4 => shown(&(cells.bag.take(), cells.total.take(&Sum)?)),
            5 => shown(&cells.map.insert(n.to_string(), value)),
            6 => {
                shown(&std::mem::replace(cells.map.get_or_insert_with(n.to_string(), || 7), value))
            }
            7 => shown(&(cells.map.remove(&n.to_string()), cells.set.remove(&n))),
            8 => shown(&cells.set.insert(n)),
            9 | 10 => shown(&cells.multimap.add(n, value)),
            11 => shown(&cells.multimap.remove(&n)),
            12 | 13 => shown(&cells.list.add(at(n), value)),
            14 => shown(&cells.list.take_range(at(n)..at(n + value % 3 - 1))),
            15 => shown(&cells.list.pop_first()),
            SHOW => shown(&(
                (cells.value.get(), cells.bag.values(), cells.total.read(&Sum)?),
                (cells.map.iter().collect::<Vec<_>>(), cells.set.iter().collect::<Vec<_>>()),
                (cells.multimap.iter().collect::<Vec<_>>(), cells.multimap.get(&n)),
                cells.list.range(..).collect::<Vec<_>>(),
                (cells.map.count(), cells.set.count(), cells.list.count()),
            )),
            _ => shown(&cells.clear()),
        };
        call.output((*call.key(), answer));
        Ok(())
    }
}

impl Plain {
    fn apply(&mut self, (what, n, value): Change) -> String {
        use std::mem::take;
        let shown = |answer: &dyn std::fmt::Debug| format!("{answer:?}");
        self.list.sort_by_key(|(time, _)| *time);
        match what {
            0 => shown(&self.value.replace(value)),
            1 => shown(&self.value.as_mut().map(|old| *old += value)),
            2 => shown(&self.value.take()),
            3 => shown(&(self.bag.push(value), self.total += value)),
            4 => shown(&(take(&mut self.bag), take(&mut self.total))),
            5 => shown(&self.map.insert(n.to_string(), value)),
            6 => shown(&self.map.insert(n.to_string(), value).unwrap_or(7)),
            7 => shown(&(self.map.remove(&n.to_string()), self.set.remove(&n))),
            8 => shown(&self.set.insert(n)),
            9 | 10 => shown(&self.multimap.entry(n).or_default().push(value)),
            11 => shown(&self.multimap.remove(&n).unwrap_or_default()),
            12 | 13 => shown(&self.list.push((at(n), value))),
            14 => {
                let range = at(n)..at(n + value % 3 - 1);
                shown(&self.list.extract_if(.., |item| range.contains(&item.0)).collect::<Vec<_>>())
            }
            15 => shown(&(!self.list.is_empty()).then(|| self.list.remove(0))),
            SHOW => shown(&(
                (self.value, &self.bag, self.total),
                (Vec::from_iter(&self.map), Vec::from_iter(&self.set)),
                (Vec::from_iter(&self.multimap), self.multimap.get(&n).unwrap_or(&Vec::new())),
                &self.list,
                (self.map.len(), self.set.len(), self.list.len()),
            )),
            _ => shown(&drop(take(self))),
        }
    }
}

#[test]
fn cells_agree_with_plain_collections() {
    for seed in 0..12 {
        let mut random = StdRng::seed_from_u64(seed);
        let test = TestPipeline::new().restoring();
        let changes = test.stream("Changes");
        let answers = test.watch(&changes.par_do_stateful("Apply", Apply));
        let (mut plain, entries) = (HashMap::<u8, Plain>::new(), [3, 100][seed as usize % 2]);
        for step in 0..15 {
            // Long bundles grow the cells, and short ones then change a small part of them.
            let length = if random.random_bool(0.3) { 900 } else { random.random_range(0..40) };
            let mut bundle: Vec<(u8, Change)> = (0..3).map(|key| (key, (SHOW, 0, 0))).collect();
            for _ in 0..length {
                let what =
                    if random.random_bool(0.003) { CLEAR } else { random.random_range(0..SHOW) };
                let change = (what, random.random_range(-1..entries), random.random_range(0..1000));
                bundle.push((random.random_range(0..3), change));
            }
            let answer =
                |&(key, change): &(u8, Change)| (key, plain.entry(key).or_default().apply(change));
            let mut expected: Vec<_> = bundle.iter().map(answer).collect();
            changes.add_values(bundle);
            let mut seen: Vec<_> = answers.take().into_iter().map(|seen| seen.value).collect();
            expected.sort_by_key(|(key, _)| *key);
            seen.sort_by_key(|(key, _)| *key);
            assert_eq!(seen, expected, "seed {seed}, step {step}");
        }
        test.finish();
    }
}
