//! Steps that take one element at a time, and the fate of each element.

use std::sync::{Arc, Mutex};
use std::time::Duration;

use tidemill::Metric;
use tidemill::prelude::*;
use tidemill::testing::{TestPipeline, at};

#[test]
fn an_unreadable_event_time_is_a_dead_letter_and_leaves_the_watermark_alone() {
    let test = TestPipeline::new().restoring();
    let times = test.stream::<String>("Times");
    let counts = times
        .try_event_time("Time", |text| text.parse::<Timestamp>(), max_delay(millis(0)))
        .window(Fixed::of(millis(10)))
        .map("Key", |_| ('k', ()))
        .combine_per_key("Count", Count);
    let counts = test.watch(&counts);

    times.add_values(["3ms", "noon", "4ms"].map(String::from)).add_values([String::new()]);
    counts.assert_empty();
    times.add_values(["12ms".to_owned()]);
    counts.in_window(at(0), at(10)).assert_values([('k', 2)]);
    let letters = test.dead_letters();
    assert_eq!(
        letters.iter().map(|l| &l.value[..]).collect::<Vec<_>>(),
        [&b"\"noon\""[..], b"\"\""]
    );
    assert_eq!(test.finish().step("Time").map(|c| (c.consumed, c.dead_letters)), Some((3, 2)));
}

/// Sums each bundle, and writes down its life.
#[derive(Clone, Default)]
struct BundleSum {
    life: Arc<Mutex<Vec<&'static str>>>,
    sum: Option<(i64, Moment)>,
}

impl BundleSum {
    fn note(&self, event: &'static str) -> Result<(), Cause> {
        self.life.lock().unwrap().push(event);
        Ok(())
    }
}

impl DoFn<i64> for BundleSum {
    type Output = i64;

    fn setup(&mut self) -> Result<(), Cause> {
        self.note("setup")
    }

    fn start_bundle(&mut self) -> Result<(), Cause> {
        self.note("start")
    }

    fn process(&mut self, number: i64, context: &mut Context<'_, i64>) -> Result<(), Cause> {
        self.sum.get_or_insert((0, context.moment())).0 += number;
        self.note("process")
    }

    fn finish_bundle(&mut self, bundle: &mut BundleContext<i64>) -> Result<(), Cause> {
        if let Some((sum, first)) = self.sum.take() {
            bundle.output(sum, first.timestamp, first.window);
        }
        self.note("finish")
    }

    fn teardown(&mut self) {
        self.note("teardown").unwrap();
    }
}

#[test]
fn a_do_fn_lives_through_its_bundles_and_may_emit_at_their_end() {
    let function = BundleSum::default();
    {
        let test = TestPipeline::new();
        let numbers = test.stream("Numbers");
        let sums =
            test.watch(&numbers.window(Fixed::of(millis(10))).par_do("Sum", function.clone()));
        numbers.add([(1, at(3)), (2, at(4))]).add([(7, at(15))]);
        assert_eq!(test.finish().step("Sum").unwrap().emitted, 2);
        let seen: Vec<_> =
            sums.seen().iter().map(|s| (s.value, s.timestamp, s.window.start)).collect();
        assert_eq!(seen, [(3, at(3), at(0)), (7, at(15), at(10))]);
    }
    let life = function.life.lock().unwrap().join(" ");
    assert_eq!(life, "setup start process process finish start process finish teardown");
}

/// Emits each number at that many milliseconds.
#[derive(Clone)]
struct Stamp;

impl DoFn<i64> for Stamp {
    type Output = i64;

    fn process(&mut self, time: i64, context: &mut Context<'_, i64>) -> Result<(), Cause> {
        context.output_at(time, at(time))
    }

    fn allowed_skew(&self) -> Duration {
        millis(5)
    }
}

#[test]
fn an_explicit_timestamp_may_go_back_only_by_the_allowed_skew() {
    let test = TestPipeline::new().restoring();
    let times = test.stream("Times");
    let stamped = test.watch(&times.par_do("Stamp", Stamp));
    times.add([(15, at(20)), (90, at(20))]);
    assert_eq!(stamped.seen().iter().map(|s| s.timestamp).collect::<Vec<_>>(), [at(15), at(90)]);
    times.add([(14, at(20))]);
    let error = test.try_finish().unwrap_err().to_string();
    assert!(
        error.starts_with("step \"Stamp\"") && error.contains("more than 5ms before"),
        "{error}"
    );
}

#[derive(Clone)]
struct Measure;

impl DoFn<i64> for Measure {
    type Output = ();

    fn process(&mut self, number: i64, context: &mut Context<'_, ()>) -> Result<(), Cause> {
        context.count("total", number);
        context.observe("size", number);
        context.gauge("last", number);
        if number < 0 {
            context.duplicate();
            context.filter();
        }
        Ok(())
    }
}

#[test]
fn metrics_and_fates_add_up_across_restores() {
    let test = TestPipeline::new().restoring();
    let numbers = test.stream("Numbers");
    numbers.par_do("Measure", Measure).discard();
    numbers.add_values([9, -2]);
    test.advance_clock(millis(7));
    numbers.add_values([4]);

    let ledger = test.finish();
    let metric = |name| ledger.metric("Measure", name).unwrap();
    assert_eq!(metric("total"), Metric::Counter(11));
    assert_eq!(metric("size"), Metric::Distribution { count: 3, sum: 11, min: -2, max: 9 });
    assert_eq!(metric("last"), Metric::Gauge { value: 4, at: at(7) });
    assert_eq!((ledger.duplicates, ledger.filtered), (1, 0));
}

/// An element that fails the test if it is copied.
#[derive(Debug)]
struct Unique(i64);

impl Clone for Unique {
    fn clone(&self) -> Self {
        panic!("{self:?} was cloned")
    }
}

#[test]
fn several_outputs_are_neither_cloned_nor_filtered() {
    let test = TestPipeline::new().restoring();
    let texts = test.stream::<String>("Texts");
    let (numbers, words) = texts
        .map("Read", |text| text.parse().map_or(Either::Right(text), |n| Either::Left(Unique(n))))
        .split("Kinds");
    let [even, odd] = numbers.partition("Parity", |number| number.0 as usize % 2);
    let even = test.watch(&even.map("Even", |number| number.0));
    let (odd, words) = (test.watch(&odd.map("Odd", |number| number.0)), test.watch(&words));

    texts.add(["1", "two", "4", "5"].map(|text| (text.to_owned(), at(text.len() as i64))));
    assert_eq!(test.finish().filtered, 0);
    even.assert_values([4]);
    odd.assert_values([1, 5]);
    assert_eq!(
        words.seen().iter().map(|s| (&*s.value, s.timestamp)).collect::<Vec<_>>(),
        [("two", at(3))]
    );
}

#[test]
fn a_part_that_goes_nowhere_or_does_not_exist_is_reported() {
    for (discards, problem) in [(false, "goes nowhere"), (true, "no part 2; give a number below 2")]
    {
        let test = TestPipeline::new();
        let [first, second] = test.values("Numbers", [2]).partition("Parts", |number| *number);
        first.discard();
        if discards {
            second.discard();
        }
        let error = test.try_finish().unwrap_err().to_string();
        assert!(error.starts_with("step \"Parts") && error.contains(problem), "{error}");
    }
}

#[test]
fn dead_letters_can_be_taken_as_a_collection_and_are_still_counted() {
    let test = TestPipeline::new().restoring();
    let texts = test.stream::<String>("Texts");
    let numbers = texts.try_map("Parse", |text| text.parse::<i64>());
    let letters = numbers.dead_letters();
    let by_window = letters.window(Fixed::of(millis(10))).key_by("By step", |l| l.step.clone());
    let counts = test.watch(&by_window.combine_per_key("Count", Count));
    let (numbers, values) =
        (test.watch(&numbers), test.watch(&letters.map("Value", |l| l.value.to_vec())));

    texts.add([("1".to_owned(), at(1)), ("x".to_owned(), at(2))]).add([("y".to_owned(), at(3))]);
    texts.advance_watermark_to(at(10));
    numbers.assert_values([1]);
    values.assert_values([b"\"x\"".to_vec(), b"\"y\"".to_vec()]);
    counts.in_window(at(0), at(10)).assert_values([("Parse".to_owned(), 2)]);
    assert_eq!(test.dead_letters(), []);
    assert_eq!(test.finish().dead_letters, 2);
}

#[test]
fn pairs_are_taken_apart_and_put_together() {
    let (test, looked) = (TestPipeline::new(), Arc::new(Mutex::new(Vec::new())));
    let log = looked.clone();
    let pairs = test
        .values("Numbers", [1, 2])
        .inspect("Look", move |number| log.lock().unwrap().push(*number))
        .key_by("Key", |number| number * 10)
        .map_values("Negate", |number: i32| -number)
        .swap("Swap");
    let (keys, values) = (test.watch(&pairs.keys("Keys")), test.watch(&pairs.values("Values")));
    keys.assert_values([-1, -2]);
    values.assert_values([10, 20]);
    assert_eq!(*looked.lock().unwrap(), [1, 2]);
}

struct Times(i64);

impl PTransform<i64> for Times {
    type Output = PCollection<i64>;

    fn expand(self, numbers: &PCollection<i64>) -> PCollection<i64> {
        numbers.map_windowed("Multiply", move |number, _| number * self.0)
    }
}

#[test]
fn a_composite_nests_its_steps_names_and_can_be_used_twice() {
    let test = TestPipeline::new().restoring();
    let numbers = test.stream("Numbers");
    let six_times = |numbers: &PCollection<i64>| {
        numbers.apply("Twice", Times(2)).window(Fixed::of(millis(10))).apply("Thrice", Times(3))
    };
    let results = test.watch(&numbers.apply("A", six_times).apply("B", six_times));
    numbers.add([(1, at(0))]);
    results.assert_values([36]);
    let ledger = test.finish();
    for step in ["A/Twice/Multiply", "A/Thrice/Multiply", "B/Twice/Multiply", "Watch 1"] {
        assert_eq!(ledger.step(step).map(|counts| counts.consumed), Some(1), "{step}");
    }
}
