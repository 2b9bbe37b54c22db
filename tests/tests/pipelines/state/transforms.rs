//! The standard transforms that are built on state and timers.

use super::*;

#[test]
fn distinct_emits_at_once_in_each_window_and_holds_nothing_back() {
    let test = TestPipeline::new().restoring();
    let letters = test.stream("Letters");
    let windows = Fixed::of(millis(10)).allowed_lateness(hours(1)).discarding();
    let distinct = letters.window(windows).distinct("Step");
    let (counts, distinct) =
        (test.watch(&distinct.count_per_element("Count")), test.watch(&distinct));
    letters.add([('a', at(1)), ('a', at(2)), ('b', at(3))]).add([('b', at(9)), ('a', at(10))]);
    distinct.in_window(at(0), at(10)).assert_values(['a', 'b']);
    distinct.in_window(at(10), at(20)).assert_values(['a']);
    letters.advance_watermark_to(at(10)).add([('a', at(4))]);
    counts.assert_values([('a', 1), ('b', 1)]);
    assert_eq!(test.finish().duplicates, 3);
}

#[test]
fn deduplicating_by_event_time_compares_timestamps_and_then_forgets() {
    let test = TestPipeline::new().restoring();
    let events = test.stream::<(char, u8)>("Events");
    let unique = events.deduplicate_by("Step", |event| event.0, TimeDomain::EventTime, millis(10));
    let unique = test.watch(&unique);
    events.add([(('a', 1), at(20)), (('a', 2), at(30)), (('b', 3), at(30))]);
    events.add([(('a', 4), at(50))]).add([(('a', 5), at(10)), (('a', 6), at(9))]);
    events.advance_watermark_to(at(60)).add([(('a', 7), at(50))]);
    events.advance_watermark_to(at(61)).add([(('a', 8), at(50))]).add([(('a', 9), at(50))]);
    assert_eq!(test.finish().duplicates, 4);
    unique.assert_values([('a', 1), ('b', 3), ('a', 4), ('a', 6), ('a', 8)]);
}

#[test]
fn deduplicating_by_processing_time_counts_from_the_element_that_was_kept() {
    let test = TestPipeline::new().restoring();
    let letters = test.stream("Letters");
    let unique = test.watch(&letters.deduplicate("Step", TimeDomain::ProcessingTime, seconds(10)));
    for (wait, kept) in [(0, 1), (10_000, 0), (1, 1), (5_000, 0)] {
        test.advance_clock(millis(wait));
        letters.add_values(['a']);
        assert_eq!(unique.take().len(), kept, "after {wait} ms");
    }
    let ledger = test.finish();
    assert_eq!((ledger.duplicates, dropped_timers(&ledger)), (2, None));
}

#[test]
fn a_batch_is_emitted_when_it_is_full_has_waited_or_is_drained() {
    let test = TestPipeline::new().restoring();
    let input = test.stream("Input");
    let batches = test.watch(&input.group_into_batches("Step", 3, Some(seconds(10))));
    let news = || batches.take().into_iter().map(|seen| seen.value).collect::<Vec<_>>();
    input.add_values([('a', 1), ('a', 2)]);
    test.advance_clock(seconds(6));
    input.add_values([('a', 3), ('a', 4)]);
    assert_eq!(news(), [('a', vec![1, 2, 3])]);
    test.advance_clock(seconds(10));
    input.add_values([('a', 5)]);
    assert_eq!(news(), []);
    test.advance_clock(millis(1));
    assert_eq!(news(), [('a', vec![4, 5])]);
    input.add_values([('b', 6)]);
    assert_eq!(dropped_timers(&test.drain()), None);
    assert_eq!(news(), [('b', vec![6])]);
}

#[test]
fn a_window_s_last_batch_is_emitted_at_its_expiry_and_is_never_empty() {
    let test = TestPipeline::new().restoring();
    let input = test.stream("Input");
    let batches =
        test.watch(&input.window(Fixed::of(millis(10))).group_into_batches("Step", 2, None));
    input.add([(('a', 1), at(1)), (('b', 2), at(2)), (('b', 3), at(3)), (('a', 4), at(15))]);
    input.advance_watermark_to(at(11));
    batches.assert_values([('a', vec![1]), ('b', vec![2, 3])]);
}

#[test]
fn impossible_transforms_are_refused() {
    let refusal = |step: fn(&PCollection<(char, i64)>)| {
        let test = TestPipeline::new();
        step(&test.values("Input", [('a', 1)]));
        test.try_finish().unwrap_err().to_string()
    };
    assert!(
        refusal(|input| input.group_into_batches("Step", 0, None).discard()).contains("0 values")
    );
    let untimed =
        refusal(|input| input.deduplicate("Step", TimeDomain::EventTime, hours(1)).discard());
    let unsorted =
        refusal(|input| input.par_do_stateful("Step", Parts { sorts: true, ..totals() }).discard());
    assert!(untimed.contains("no event time") && unsorted.contains("no event time"));
}
