//! The standard combine functions, with their accumulators stored and merged between bundles.

use std::collections::BTreeSet;

use tidemill::prelude::*;
use tidemill::testing::{TestPipeline, at};
use tidemill::{Data, Element};

/// The one result for `values`, which come in three bundles and two slices of a window.
fn combined<V: Data, C: CombineFn<V>>(combine: C, values: &[V]) -> C::Output {
    let test = TestPipeline::new().restoring();
    let stream = test.stream::<((), V)>("Values");
    let windows = Sliding::of(millis(20)).every(millis(10));
    let results = test.watch(&stream.window(windows).combine_per_key("Combine", combine));
    for (bundle, time) in values.chunks(values.len().div_ceil(3)).zip([5, 15, 5]) {
        stream.add(bundle.iter().map(|value| (((), value.clone()), at(time))));
    }
    test.finish();
    let [((), result)] = results.in_window(at(0), at(20)).values().try_into().ok().unwrap();
    result
}

fn refusal<C: CombineFn<u32, Output: Element>>(combine: C) -> String {
    let test = TestPipeline::new();
    test.values("Values", [((), 1)]).combine_per_key("Combine", combine).discard();
    test.try_finish().unwrap_err().to_string()
}

#[test]
fn extremes_means_and_reductions() {
    let functions = (Min, Max, Mean, CountDistinct, reduce(|a: i64, b| a * b));
    assert_eq!(
        combined(functions, &[3, -2, 9, 3, 2]),
        (Some(-2), Some(9), Some(3.0), 4, Some(-324))
    );
    assert_eq!(combined(Mean, &[u64::MAX; 3]), Some(u64::MAX as f64));
    assert_eq!(combined((Min, Max), &[0.5, -1.5, 2.0]), (Some(-1.5), Some(2.0)));
    assert_eq!(combined(Min, &[None, Some(1), Some(2)]), Some(None));
}

#[test]
fn a_nan_has_the_same_effect_wherever_it_comes() {
    for place in 0..4 {
        let mut values = vec![2.0, 3.0, 1.0];
        values.insert(place, f64::NAN);
        let functions = (Min, Max, Top::largest(2), Top::smallest(3));
        let (min, max, largest, smallest) = combined(functions, &values);
        assert!(min.unwrap().is_nan() && max.unwrap().is_nan());
        assert_eq!((largest, smallest), (vec![3.0, 2.0], vec![1.0, 2.0, 3.0]));
    }
}

#[test]
fn top_agrees_with_sorting() {
    let values: Vec<i32> = (0..200).map(|n| n * 37 % 101).collect();
    let mut sorted = values.clone();
    sorted.sort();
    let functions =
        (Top::smallest(7), Top::smallest(500), Top::largest(0), Top::largest(5).by(|n: &i32| -n));
    let (few, all, none, reversed) = combined(functions, &values);
    assert_eq!((&few[..], &all, &reversed[..]), (&sorted[..7], &sorted, &sorted[..5]));
    assert!(none.is_empty());
}

#[test]
fn projections_take_different_fields() {
    type Sale = (String, i64);
    let sales = [("a", 5), ("b", 7), ("a", 1)].map(|(shop, cents)| (shop.to_owned(), cents));
    let shops = project(|sale: &Sale| sale.0.clone(), CountDistinct);
    assert_eq!(combined((Count, shops, project(|sale: &Sale| sale.1, Sum)), &sales), (3, 2, 13));
}

#[test]
fn a_sample_favours_no_bundle() {
    let values: Vec<u32> = (0..3000).collect();
    let (sample, all) = combined((Sample::of(900), Sample::of(5000)), &values);
    assert_eq!((BTreeSet::from_iter(&sample).len(), all.len()), (900, 3000));
    for bundle in 0..3 {
        // The band is more than eight standard deviations wide on each side.
        let share = sample.iter().filter(|value| **value / 1000 == bundle).count();
        assert!((200..400).contains(&share), "{share}");
    }
}

#[test]
fn approximate_distinct_is_close_whatever_the_order() {
    let mut values: Vec<String> = (0..30_000).map(|n| format!("user {}", n % 20_000)).collect();
    let estimate = combined(ApproximateDistinct::new(), &values);
    assert!(estimate.abs_diff(20_000) < 500, "{estimate}");
    // Another figure means another hash, under which stored sketches would count values twice.
    assert_eq!(estimate, 20_077);
    values.reverse();
    assert_eq!(combined(ApproximateDistinct::new(), &values), estimate);
    assert_eq!(combined(ApproximateDistinct::new(), &[1, 2, 1, 3, 2, 1]), 3);
}

#[test]
fn approximate_quantiles_are_close() {
    let values: Vec<u32> = (0..10_007).map(|n| n * 7919 % 10_007).collect();
    let quantiles = combined(ApproximateQuantiles::at([0.0, 0.5, 0.9, 1.0]), &values);
    assert_eq!((quantiles[0], quantiles[3]), (0.0, 10_006.0));
    assert!((quantiles[1] - 5003.0).abs() < 400.0 && (quantiles[2] - 9006.0).abs() < 400.0);
    assert_eq!(combined(ApproximateQuantiles::at([0.5]), &[3.0, f64::NAN, 1.0, 2.0]), [2.0]);
}

#[test]
fn impossible_parameters_are_refused() {
    assert!(refusal((Count, ApproximateQuantiles::at([0.5, 99.0]))).contains("the rank 99"));
    let too_fine = project(|n: &u32| *n, ApproximateDistinct::new().precision(30));
    assert!(refusal(too_fine).contains("a precision of 30"));
}

#[test]
fn an_empty_pane_has_a_result() {
    let test = TestPipeline::new().restoring();
    let stream = test.stream::<((), u32)>("Values");
    let trigger = AfterWatermark::new().early(AfterCount::of(1));
    let windows = Fixed::of(millis(10)).trigger(trigger).allowed_lateness(millis(0)).discarding();
    let sketches = (ApproximateDistinct::new(), ApproximateQuantiles::at([0.0, 0.5]));
    let results = test.watch(&stream.window(windows).combine_per_key("All", (Min, Mean, sketches)));
    stream.add([(((), 4), at(1))]).advance_watermark_to(at(10));
    results.early().assert_values([((), (Some(4), Some(4.0), (1, vec![4.0, 4.0])))]);
    results.on_time().assert_values([((), (None, None, (0, vec![])))]);
}

#[test]
fn the_shorthands_work_by_key() {
    let test = TestPipeline::new().restoring();
    let stream = test.stream::<(char, i32)>("Values");
    let windowed = stream.window(Fixed::of(millis(10)));
    let counts = test.watch(&windowed.count_per_key("Count"));
    let sums = test.watch(&windowed.sum_per_key("Sum"));
    let latest = test.watch(&windowed.latest_per_key("Latest"));
    let repeats = test.watch(&windowed.count_per_element("Repeats"));
    stream.add([(('a', 1), at(1)), (('a', 5), at(8)), (('b', 2), at(2))]).add([(('a', 1), at(4))]);
    test.finish();
    counts.assert_values([('a', 3), ('b', 1)]);
    sums.assert_values([('a', 7), ('b', 2)]);
    latest.assert_values([('a', Some(5)), ('b', Some(2))]);
    repeats.assert_values([(('a', 1), 2), (('a', 5), 1), (('b', 2), 1)]);
}
