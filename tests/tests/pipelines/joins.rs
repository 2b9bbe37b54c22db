//! Steps that bring collections, or all of one, together.

use tidemill::prelude::*;
use tidemill::testing::{TestPipeline, TestStream, at};

type Pairs = TestStream<(char, i64)>;

fn two_streams() -> (TestPipeline, Pairs, Pairs) {
    let test = TestPipeline::new().restoring();
    let (left, right) = (test.stream("Left"), test.stream("Right"));
    (test, left, right)
}

fn tens() -> Fixed {
    Fixed::of(millis(10))
}

#[test]
fn a_flatten_waits_for_its_slowest_input_and_leaves_windows_to_the_combine() {
    let (test, left, right) = two_streams();
    let windows = Sliding::of(millis(20)).every(millis(10));
    let both = left.window(windows).flatten("Both", [&right.window(windows)]);
    let totals = test.watch(&both.combine_per_key("Total", Sum));

    left.add([(('a', 1), at(1))]).end();
    right.add([(('a', 2), at(12))]);
    totals.assert_empty();
    right.advance_watermark_to(at(20));
    totals.assert_values([('a', 1), ('a', 3)]);
    let ledger = test.finish();
    assert_eq!(ledger.step("Total").unwrap().received, 2, "no element is copied for each window");
}

#[test]
fn a_flatten_joins_a_grouping_s_panes_with_raw_elements_and_may_repeat_an_input() {
    let (test, left, right) = two_streams();
    let (totals, raw) = (left.window(tens()).combine_per_key("Total", Sum), right.window(tens()));
    let all = test.watch(&totals.flatten("All", [&raw, &raw]).combine_per_key("Again", Sum));
    left.add([(('a', 1), at(1)), (('a', 2), at(2))]);
    right.add([(('a', 10), at(3)), (('a', 100), at(13))]);
    assert_eq!(test.finish().late, 0);
    all.in_window(at(0), at(10)).assert_values([('a', 23)]);
    all.in_window(at(10), at(20)).assert_values([('a', 200)]);
}

#[test]
fn flattened_sessions_keep_their_own_gaps() {
    let (test, left, right) = two_streams();
    let long = right.window(Sessions::with_gap(millis(50)));
    let both = left.window(Sessions::with_gap(millis(5))).flatten("Both", [&long]);
    let sessions = test.watch(&both.combine_per_key("Total", Sum));
    left.add([(('a', 1), at(40))]);
    right.add([(('a', 2), at(0))]);
    test.finish();
    sessions.in_window(at(0), at(50)).assert_values([('a', 3)]);
}

#[test]
fn inputs_that_do_not_fit_are_refused() {
    type Other = fn(&Pairs) -> PCollection<(char, i64)>;
    let cases: [(Other, &str); 3] = [
        (|right| right.window(Fixed::of(millis(20))), "fixed windows of 20ms"),
        (
            |right| right.window(tens().trigger(Never).allowed_lateness(millis(0)).discarding()),
            "Default() and Never()",
        ),
        (|_| Pipeline::new().read("Other", Create::of([])), "step \"Both\""),
    ];
    for (other, problem) in cases {
        let (test, left, right) = two_streams();
        left.window(tens()).flatten("Both", [&other(&right)]).discard();
        right.discard();
        let error = test.try_finish().unwrap_err().to_string();
        assert!(error.contains(problem), "{error}");
    }
    let test = TestPipeline::new();
    let foreign = Pipeline::new().read("Other", Create::of([1]));
    test.values("Own", [2]).flatten("Both", [&foreign]).discard();
    assert!(test.try_finish().unwrap_err().to_string().contains("different pipelines"));
}

#[test]
fn a_reshuffle_uses_every_worker_and_keeps_each_element_s_place_in_time() {
    let test = TestPipeline::new().workers(3);
    let numbers = test.stream("Numbers");
    let worker = |_| format!("{:?}", std::thread::current().id());
    let shuffled = numbers.window(tens()).map_windowed("Assigned", |n: i64, _| n).reshuffle("Deal");
    let (workers, shuffled) = (test.watch(&shuffled.map("Worker", worker)), test.watch(&shuffled));
    numbers.advance_watermark_to(at(500)).add((0..30).map(|number| (number, at(number))));

    assert_eq!(workers.values().into_iter().collect::<std::collections::HashSet<_>>().len(), 3);
    shuffled.assert_values(0..30);
    for seen in shuffled.seen() {
        assert_eq!((seen.timestamp, seen.window.start), (at(seen.value), at(seen.value / 10 * 10)));
    }
    test.finish();
}

#[test]
fn a_co_group_gives_a_list_for_each_input() {
    let (test, left, right) = two_streams();
    let names = test.stream::<(char, String)>("Names");
    let (a, b, c) = (left.window(tens()), right.window(tens()), names.window(tens()));
    let two = test.watch(&a.co_group_by_key("Two", &c));
    let three = test.watch(&a.co_group_three_by_key("Three", &b, &c));
    left.add([(('a', 1), at(1))]).add([(('a', 2), at(2))]);
    right.add([(('b', 3), at(3))]);
    names.add([(('a', "ana".to_owned()), at(4))]);
    test.finish();
    two.assert_values([('a', (vec![1, 2], vec!["ana".to_owned()]))]);
    three.assert_values([
        ('a', (vec![1, 2], vec![], vec!["ana".to_owned()])),
        ('b', (vec![], vec![3], vec![])),
    ]);
}

#[test]
fn joins_pair_values_within_a_window() {
    let (test, left, right) = two_streams();
    let (a, b) = (left.window(tens()), right.window(tens()));
    let (inner, full) =
        (test.watch(&a.inner_join("Inner", &b)), test.watch(&a.full_join("Full", &b)));
    let lefts = test.watch(&a.left_join("Lefts", &b));
    let rights = test.watch(&a.right_join("Rights", &b));
    left.add([(('a', 1), at(1)), (('a', 2), at(2)), (('b', 3), at(3))]);
    right.add([(('a', 7), at(4)), (('a', 8), at(5)), (('b', 9), at(13))]);
    assert_eq!(test.finish().step("Inner/Pair").unwrap().filtered, 2);

    let matched = || [(1, 7), (1, 8), (2, 7), (2, 8)].into_iter();
    inner.assert_values(matched().map(|pair| ('a', pair)));
    lefts.assert_values(matched().map(|(l, r)| ('a', (l, Some(r)))).chain([('b', (3, None))]));
    rights.assert_values(matched().map(|(l, r)| ('a', (Some(l), r))).chain([('b', (None, 9))]));
    let unmatched = [('b', (Some(3), None)), ('b', (None, Some(9)))];
    full.assert_values(matched().map(|(l, r)| ('a', (Some(l), Some(r)))).chain(unmatched));
}

#[test]
fn a_join_s_late_element_is_a_letter_that_names_its_input() {
    let (test, left, right) = two_streams();
    let joined = left.window(tens()).inner_join("Join", &right.window(tens()));
    let text = |letter: DeadLetter| {
        format!("{} {}", letter.reason, String::from_utf8_lossy(&letter.value))
    };
    let letters = test.watch(&joined.dead_letters().map("Text", text));
    joined.discard();
    left.advance_watermark_to(at(10));
    right.advance_watermark_to(at(10)).add([(('a', 7), at(4))]);
    letters.assert_values([r#"late ["a",{"right":7}]"#.to_owned()]);
    assert_eq!(test.finish().late, 1);
}

#[test]
fn a_global_combine_gives_its_default_once_and_only_for_no_input() {
    for (numbers, total) in [(vec![], 0), (vec![2, 3], 5)] {
        let test = TestPipeline::new().restoring();
        let totals =
            test.watch(&test.values::<i64>("Numbers", numbers).combine_globally("Total", Sum));
        test.advance_clock(millis(1)).advance_clock(millis(1)).finish();
        totals.only_pane().assert_values([total]);
    }
}

#[test]
fn a_windowed_global_combine_has_no_defaults() {
    let test = TestPipeline::new().restoring();
    let numbers = test.stream::<i64>("Numbers");
    let totals =
        test.watch(&numbers.window(tens()).combine_globally_without_defaults("Total", Sum));
    numbers.add([(1, at(1)), (2, at(2)), (4, at(25))]);
    test.finish();
    totals.assert_values([3, 4]);

    let test = TestPipeline::new();
    test.stream::<i64>("Numbers").window(tens()).combine_globally("Total", Sum).discard();
    assert!(test.try_finish().unwrap_err().to_string().contains("_without_defaults()"));
}
