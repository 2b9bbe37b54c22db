//! State and timers, each rule with its right value.

mod cells;
mod stored;
mod timers;
mod transforms;

use tidemill::prelude::*;
use tidemill::testing::{TestPipeline, TestStream, Watch, at};
use tidemill::{DROPPED_TIMERS, Ledger, Metric, WindowingStrategy};

type Outcome = Result<(), Cause>;
type Call<'a> = StatefulContext<'a, char, String>;

/// A stateful function put together from closures.
struct Parts<S> {
    element: fn(i64, &mut S, &mut Call<'_>) -> Outcome,
    timer: fn(&Timer, &mut S, &mut Call<'_>) -> Outcome,
    expiry: fn(&mut S, &mut Call<'_>) -> Outcome,
    skew: u64,
    sorts: bool,
}

/// Unless told otherwise, a timer emits its id, tag and time, and an expiry does nothing.
fn on_element<S>(element: fn(i64, &mut S, &mut Call<'_>) -> Outcome) -> Parts<S> {
    Parts {
        element,
        timer: |timer, _, call| report(timer, call),
        expiry: |_, _| Ok(()),
        skew: 0,
        sorts: false,
    }
}

fn say(call: &mut Call<'_>, text: impl ToString) -> Outcome {
    call.output(text.to_string());
    Ok(())
}

fn report(timer: &Timer, call: &mut Call<'_>) -> Outcome {
    say(call, format!("{}{}@{}", timer.id(), timer.tag(), timer.time().millis()))
}

impl<S> Clone for Parts<S> {
    fn clone(&self) -> Self {
        Self { ..*self }
    }
}

impl<S: State> StatefulDoFn<char, i64> for Parts<S> {
    type State = S;
    type Output = String;

    fn process(&mut self, value: i64, state: &mut S, call: &mut Call<'_>) -> Outcome {
        (self.element)(value, state, call)
    }

    fn on_timer(&mut self, timer: &Timer, state: &mut S, call: &mut Call<'_>) -> Outcome {
        (self.timer)(timer, state, call)
    }

    fn on_window_expiry(&mut self, state: &mut S, call: &mut Call<'_>) -> Outcome {
        (self.expiry)(state, call)
    }

    fn allowed_skew(&self) -> std::time::Duration {
        millis(self.skew)
    }

    fn requires_time_sorted_input(&self) -> bool {
        self.sorts
    }
}

struct Rig {
    test: TestPipeline,
    input: TestStream<(char, i64)>,
    output: PCollection<String>,
    watch: Watch<String>,
}

impl Rig {
    fn new<S: State>(windows: impl Into<WindowingStrategy>, function: Parts<S>) -> Self {
        let test = TestPipeline::new().restoring();
        let input = test.stream("Input");
        let output = input.window(windows).par_do_stateful("Step", function);
        Self { watch: test.watch(&output), test, input, output }
    }

    /// Sends one bundle of values, each with its timestamp, under one key.
    fn add(&self, elements: impl IntoIterator<Item = (i64, i64)>) -> &Self {
        self.input.add(elements.into_iter().map(|(value, time)| (('k', value), at(time))));
        self
    }

    fn watermark(&self, time: i64) -> &Self {
        self.input.advance_watermark_to(at(time));
        self
    }

    fn clock(&self, by: u64) -> &Self {
        self.test.advance_clock(millis(by));
        self
    }

    /// What was emitted since the last look, in order.
    fn news(&self) -> String {
        self.watch.take().into_iter().map(|seen| seen.value).collect::<Vec<_>>().join(" ")
    }

    /// The timestamps of the same.
    fn stamps(&self) -> Vec<i64> {
        self.watch.take().iter().map(|seen| seen.timestamp.millis()).collect()
    }

    /// Counts the outputs in windows of 10 ms, which close when the output watermark lets them.
    fn downstream(&self) -> Watch<((), u64)> {
        let keyed =
            self.output.window(Fixed::of(millis(10)).discarding()).map("Key", |text| ((), text));
        self.test.watch(&keyed.combine_per_key("Count", Count))
    }

    fn failure(&self) -> String {
        self.test.try_finish().expect_err("the job should fail").to_string()
    }
}

fn dropped_timers(ledger: &Ledger) -> Option<Metric> {
    ledger.metric("Step", DROPPED_TIMERS)
}

fn totals() -> Parts<CombiningState<Sum, i64>> {
    Parts {
        expiry: |total: &mut CombiningState<Sum, i64>, call| {
            say(call, format!("{}={}", call.key(), total.read(&Sum)?))
        },
        ..on_element(|value, total: &mut CombiningState<_, _>, _| {
            total.add(&Sum, value);
            Ok(())
        })
    }
}

#[test]
fn state_belongs_to_one_key_and_one_window() {
    let rig = Rig::new(Sliding::of(millis(20)).every(millis(10)), totals());
    rig.input.add([(('a', 1), at(5)), (('b', 2), at(5))]).add([(('a', 4), at(15))]);
    rig.test.finish();
    let texts = |texts: &[&str]| texts.iter().map(|text| text.to_string()).collect::<Vec<_>>();
    rig.watch.in_window(at(-10), at(10)).assert_values(texts(&["a=1", "b=2"]));
    rig.watch.in_window(at(0), at(20)).assert_values(texts(&["a=5", "b=2"]));
    rig.watch.in_window(at(10), at(30)).assert_values(texts(&["a=4"]));
}

#[test]
fn a_window_takes_elements_until_it_expires_and_its_last_output_is_not_late() {
    let rig = Rig::new(Fixed::of(millis(10)).allowed_lateness(millis(5)).discarding(), totals());
    let downstream = rig.downstream();
    rig.add([(1, 3)]).watermark(14).add([(2, 4)]).watermark(15).add([(4, 5)]);
    assert_eq!(rig.news(), "");
    rig.watermark(16);
    assert_eq!(rig.watch.single(), "k=3");
    assert_eq!(rig.stamps(), [9]);
    downstream.on_time().assert_values([((), 1)]);
    let [letter] = &rig.test.dead_letters()[..] else { panic!("one element was too late") };
    assert_eq!((&*letter.reason, &letter.value[..]), ("late", &br#"["k",4]"#[..]));
    assert_eq!(rig.test.finish().late, 1);
}

#[test]
fn late_elements_can_be_taken_as_an_output() {
    let test = TestPipeline::new().restoring();
    let input = test.stream("Input");
    let (output, late) =
        input.window(Fixed::of(millis(10))).par_do_stateful_with_late("Step", totals());
    let (output, late) = (test.watch(&output), test.watch(&late));
    input.advance_watermark_to(at(10)).add([(('a', 1), at(9)), (('a', 2), at(10))]);
    assert_eq!(test.finish().late, 1);
    assert_eq!((output.single(), late.single()), ("a=2".to_owned(), ('a', 1)));
    assert!(test.dead_letters().is_empty());
}

#[test]
fn merging_windows_are_refused() {
    let failure = Rig::new(Sessions::with_gap(seconds(1)), totals()).failure();
    assert!(failure.contains("\"Step\"") && failure.contains("which merge"), "{failure}");
}

#[test]
fn each_element_has_one_fate_and_metrics_are_kept() {
    let function = on_element(|value, (), call| {
        call.count("seen", 1);
        call.observe("values", value);
        call.gauge("last", value);
        match value {
            1 => call.duplicate(),
            2 => call.reject(Rejection::of("even", &value)),
            _ => {}
        }
        if value < 4 {
            call.filter();
        }
        Ok(())
    });
    let rig = Rig::new(Global, function);
    rig.add([(1, 0), (2, 0)]).add([(3, 0), (4, 0)]);
    let ledger = rig.test.finish();
    let step = ledger.step("Step").unwrap();
    assert_eq!([step.duplicates, step.dead_letters, step.filtered, step.consumed], [1; 4]);
    let metrics = ["seen", "values", "last"].map(|name| ledger.metric("Step", name).unwrap());
    let values = Metric::Distribution { count: 4, sum: 10, min: 1, max: 4 };
    assert_eq!(metrics, [Metric::Counter(4), values, Metric::Gauge { value: 4, at: at(0) }]);
}

#[test]
fn an_explicit_timestamp_may_go_back_only_by_the_skew() {
    let stamp = on_element(|value, (), call| call.output_at(String::new(), at(value)));
    let rig = Rig::new(Global, Parts { skew: 5, ..stamp });
    assert_eq!(rig.add([(99, 20), (15, 20)]).stamps(), [99, 15]);
    assert!(rig.add([(14, 20)]).failure().contains("allowed_skew"));
}

#[test]
fn sorted_input_comes_in_order_among_the_timers() {
    let function = on_element(|value, (), call| {
        call.event_timer("t").set(at(20))?;
        say(call, value)
    });
    let rig = Rig::new(Global, Parts { sorts: true, ..function });
    assert_eq!(rig.add([(4, 20), (2, 12)]).add([(3, 12), (1, 5)]).watermark(12).news(), "1");
    assert_eq!(rig.add([(9, 11)]).watermark(21).news(), "2 3 4 t@20");
    assert_eq!(rig.test.finish().late, 1);
}

#[test]
fn sorted_input_waits_out_the_lateness_and_holds_the_watermark() {
    let echo = on_element(|value, (), call| say(call, value));
    let rig = Rig::new(Global.allowed_lateness(millis(20)), Parts { sorts: true, ..echo });
    let downstream = rig.downstream();
    assert_eq!(rig.add([(2, 5)]).watermark(23).add([(1, 3)]).news(), "");
    assert_eq!(rig.watermark(26).news(), "1 2");
    downstream.on_time().assert_values([((), 2)]);
}
