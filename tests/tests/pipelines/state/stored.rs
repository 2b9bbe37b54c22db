//! Stateful jobs on files: what their state folders hold, and what a later build can resume.

use std::collections::BTreeSet;
use std::fs;
use std::path::PathBuf;
use std::sync::Arc;
use std::sync::atomic::{AtomicUsize, Ordering};

use tempfile::TempDir;

use super::*;

/// A job that is run again and again, each time on one more file of numbers.
struct Folder {
    root: TempDir,
    runs: usize,
    drains: bool,
}

impl Folder {
    fn new() -> Self {
        let root = tempfile::tempdir().unwrap();
        fs::create_dir(root.path().join("in")).unwrap();
        Self { root, runs: 0, drains: false }
    }

    fn run(
        &mut self,
        numbers: impl IntoIterator<Item = i64>,
        function: impl StatefulDoFn<char, i64, Output = String>,
    ) -> tidemill::Result<Ledger> {
        self.runs += 1;
        let lines: String = numbers.into_iter().map(|number| format!("{number}\n")).collect();
        fs::write(self.path("in").join(format!("{}.jsonl", self.runs)), lines).unwrap();
        let pipeline = Pipeline::new();
        pipeline
            .read("Read", file::lines(self.path("in")))
            .parse_json::<i64>("Parse")
            .map("Key", |number| ('k', number))
            .par_do_stateful("Step", function)
            .write("Store", file::folder(self.path("out")));
        let options = JobOptions::with_state(self.path("state"));
        JobOptions { workers: Some(2), until_end: true, drain: self.drains, ..options }
            .start(pipeline)?
            .wait()
    }

    fn path(&self, name: &str) -> PathBuf {
        self.root.path().join(name)
    }

    fn files(&self, folder: &str) -> BTreeSet<PathBuf> {
        fs::read_dir(self.path(folder)).unwrap().map(|file| file.unwrap().path()).collect()
    }
}

fn text_of<'a>(files: impl IntoIterator<Item = &'a PathBuf>) -> String {
    let text = |file| String::from_utf8_lossy(&fs::read(file).unwrap()).into_owned();
    files.into_iter().map(text).collect()
}

state! {
    struct Growing {
        bag: BagState<String>,
        map: MapState<i64, String>,
        multimap: MultimapState<u8, String>,
        list: OrderedListState<String>,
    }
}

#[test]
fn a_checkpoint_holds_only_a_bag_s_appends_and_a_map_s_changed_entries() {
    let grow = on_element(|number, state: &mut Growing, call| {
        state.bag.add(format!("<bag {number}>"));
        state.map.insert(number % 1000, format!("<map {number}>"));
        state.multimap.add(0, format!("<multimap {number}>"));
        state.list.add(at(number), format!("<list {number}>"));
        say(call, state.bag.values().len())
    });
    let mut folder = Folder::new();
    folder.run(0..1000, grow.clone()).unwrap();
    let before = folder.files("state/deltas");
    folder.run([5007], grow).unwrap();
    let added = text_of(folder.files("state/deltas").difference(&before));
    for cell in ["bag", "map", "multimap", "list"] {
        assert!(added.contains(&format!("<{cell} 5007>")), "{cell}");
        assert_eq!(added.matches(&format!("<{cell} ")).count(), 1, "{cell}");
    }
    assert!(text_of(&folder.files("out")).contains("\"1001\""));
}

#[test]
fn a_key_that_has_been_emptied_leaves_nothing_in_the_store() {
    let fill_or_clear = on_element(|number, state: &mut Growing, call| {
        call.event_timer("t").set(at(0))?;
        call.event_timer("t").tag("x").set(at(0))?;
        state.bag.add(String::new());
        state.map.insert(number, String::new());
        if number == 0 {
            state.clear();
            call.event_timer("t").clear();
            call.event_timer("t").tag("x").clear();
        }
        Ok(())
    });
    // This can restore no cell, and would be called at the end for any timer.
    let stateless =
        || Parts { expiry: |(), call| say(call, "left"), ..on_element(|_, (), _| Ok(())) };
    let (mut full, mut emptied) = (Folder::new(), Folder::new());
    full.run([1], fill_or_clear.clone()).unwrap();
    assert!(full.run([1], stateless()).unwrap_err().to_string().contains("another kind"));
    emptied.run([1], fill_or_clear.clone()).unwrap();
    emptied.run([0], fill_or_clear).unwrap();
    emptied.drains = true;
    assert_eq!(emptied.run([1], stateless()).unwrap().written, 0);
}

#[test]
fn a_later_build_may_add_a_cell_and_is_refused_if_it_drops_one() {
    state! { struct Old { last: ValueState<i64> } }
    state! { struct New { all: BagState<i64>, last: ValueState<i64> } }
    let old = on_element(|number, state: &mut Old, _| Ok(_ = state.last.set(number)));
    let new = on_element(|number, state: &mut New, call| {
        state.all.add(number);
        say(call, format!("{:?} {:?}", state.last.get(), state.all.values()))
    });
    let mut folder = Folder::new();
    folder.run([1], old.clone()).unwrap();
    folder.run([2], new).unwrap();
    assert_eq!(text_of(&folder.files("out")), "\"Some(1) [2]\"\n");
    let refusal = folder.run([3], old).unwrap_err().to_string();
    assert!(refusal.contains("step \"Step\": the stored state has a cell \"all\""), "{refusal}");
}

#[test]
fn a_panic_names_the_step_and_the_source_position() {
    let fragile = on_element(|number, (), call| say(call, 6 / number));
    let failure = Folder::new().run([3, 0], fragile).unwrap_err().to_string();
    assert!(failure.starts_with("step \"Step\"") && failure.contains("1.jsonl:2"), "{failure}");
}

#[test]
fn each_worker_s_clone_is_set_up_first_and_torn_down_last() {
    #[derive(Clone)]
    struct Lifetime(bool, Arc<AtomicUsize>);

    impl StatefulDoFn<char, i64> for Lifetime {
        type State = ();
        type Output = String;

        fn setup(&mut self) -> Outcome {
            self.0 = true;
            Ok(())
        }

        fn process(&mut self, _: i64, (): &mut (), call: &mut Call<'_>) -> Outcome {
            say(call, self.0)
        }

        fn teardown(&mut self) {
            self.1.fetch_add(1, Ordering::Relaxed);
        }
    }

    let (mut folder, teardowns) = (Folder::new(), Arc::default());
    folder.run([1], Lifetime(false, Arc::clone(&teardowns))).unwrap();
    assert_eq!(text_of(&folder.files("out")), "\"true\"\n");
    assert_eq!(teardowns.load(Ordering::Relaxed), 2);
}
