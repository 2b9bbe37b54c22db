//! Views, and the elements that wait for them.

use std::sync::atomic::{AtomicUsize, Ordering};

use tidemill::WindowingStrategy;
use tidemill::prelude::*;
use tidemill::testing::{TestPipeline, TestStream, at};

fn main_and_side() -> (TestPipeline, TestStream<i64>, TestStream<i64>) {
    let test = TestPipeline::new().restoring();
    let (main, side) = (test.stream("Main"), test.stream("Side"));
    (test, main, side)
}

fn fixed(size: u64) -> Fixed {
    Fixed::of(millis(size))
}

fn each_bundle(windows: impl Windowing) -> WindowingStrategy {
    windows.trigger(Repeatedly::forever(AfterCount::of(1))).allowed_lateness(millis(0)).discarding()
}

#[test]
fn an_element_waits_for_its_side_window_and_holds_the_watermark() {
    let (test, main, side) = main_and_side();
    let factor = side.window(fixed(100)).as_singleton_or("Factor", -1);
    let scaled =
        main.window(fixed(10)).map_with("Scale", &factor, |number, factor| number * factor);
    let totals = test.watch(&scaled.combine_globally_without_defaults("Total", Sum));
    let scaled = test.watch(&scaled);

    main.add([(1, at(5)), (2, at(150)), (3, at(95))])
        .add([(4, at(6))])
        .advance_watermark_to(at(300));
    side.add([(10, at(50))]).advance_watermark_to(at(99));
    scaled.assert_empty();
    side.advance_watermark_to(at(100));
    scaled.assert_values([10, 30, 40]);
    totals.on_time().assert_values([50, 30]);
    side.advance_watermark_to(at(200));
    totals.in_window(at(150), at(160)).on_time().assert_values([-2]);
    assert_eq!(test.finish().late, 0);
    scaled.assert_values([10, 30, 40, -2]);
}

#[test]
fn a_step_reads_several_kinds_of_view() {
    let test = TestPipeline::new().restoring();
    let (main, prices) = (test.stream::<char>("Main"), test.values("Prices", [('a', 1), ('b', 2)]));
    let tags = test.values("Tags", [('a', 5), ('a', 6)]);
    let sides = (prices.as_map("Map"), tags.as_multimap("Multimap"), tags.as_list("List"));
    let found = main.par_do_with("Look up", &sides, |key, (prices, tags, list), context| {
        match prices.get(&key) {
            Some(price) => context.output((*price, tags.get(&key).map_or(0, Vec::len), list.len())),
            None => context.reject(Rejection::of("no price", &key)),
        }
        Ok(())
    });
    let found = test.watch(&found);
    main.add_values(['a', 'z']).add_values(['b']);
    found.assert_values([(1, 2, 2), (2, 0, 2)]);
    assert_eq!(test.finish().dead_letters, 1);
}

#[test]
fn a_view_outlives_its_main_window_while_an_element_waits_for_another() {
    let (test, main, side) = main_and_side();
    let slow = test.stream::<i64>("Slow");
    let sides =
        (side.window(fixed(10)).as_singleton("A"), slow.window(fixed(20)).as_singleton("B"));
    let sums = test.watch(&main.window(fixed(10)).map_with("Add", &sides, |n, (a, b)| n + a + b));
    main.add([(1, at(5))]).advance_watermark_to(at(500));
    side.add([(10, at(5))]).advance_watermark_to(at(500));
    slow.add([(100, at(15))]);
    sums.assert_empty();
    slow.advance_watermark_to(at(20));
    sums.assert_values([111]);
    test.finish();
}

#[test]
fn a_later_pane_replaces_a_slowly_changing_global_view() {
    let (test, main, side) = main_and_side();
    let rate = side.window(each_bundle(Global)).as_singleton("Rate");
    let scaled = test.watch(&main.window(fixed(10)).map_with("Scale", &rate, |n, rate| n * rate));
    main.add([(1, at(1))]);
    scaled.assert_empty();
    side.add_values([10]);
    main.add([(2, at(2))]).advance_watermark_to(at(1000));
    side.add_values([100]).end();
    main.add([(3, at(3))]);
    scaled.assert_values([10, 20, 300]);
    test.finish();
}

#[test]
fn a_trigger_that_ignores_the_watermark_makes_a_window_empty_only_at_the_end() {
    let (test, main, side) = main_and_side();
    let list = side.window(each_bundle(fixed(10))).as_list("List");
    let sizes = test.watch(&main.window(fixed(10)).map_with("Size", &list, |_, list| list.len()));
    main.add([(1, at(1))]);
    side.advance_watermark_to(at(1000));
    sizes.assert_empty();
    side.end();
    sizes.assert_values([0]);
    test.finish();
}

#[test]
fn a_sliding_side_gives_the_first_window_to_end_and_an_empty_one_its_default() {
    let (test, main, side) = main_and_side();
    let windows = Sliding::of(millis(30)).every(millis(10));
    let total = side.window(windows).combine_globally_as_view("Total", Sum);
    let totals =
        test.watch(&main.window(fixed(10)).map_with("Read", &total, |n, total| (n, *total)));
    side.add([(1, at(5)), (2, at(15)), (4, at(25)), (8, at(35))]);
    main.add([(25, at(25)), (31, at(31)), (90, at(90))]);
    test.finish();
    totals.assert_values([(25, 7), (31, 14), (90, 0)]);
}

static LIVE: AtomicUsize = AtomicUsize::new(0);
static MADE: AtomicUsize = AtomicUsize::new(0);

/// Counts the copies that are decoded, and those of them that still exist.
#[derive(Clone, Serialize, Deserialize)]
#[serde(from = "()", into = "()")]
struct Counted(Option<std::sync::Arc<Alive>>);

struct Alive;

impl From<()> for Counted {
    fn from((): ()) -> Self {
        LIVE.fetch_add(1, Ordering::SeqCst);
        MADE.fetch_add(1, Ordering::SeqCst);
        Self(Some(Alive.into()))
    }
}

impl From<Counted> for () {
    fn from(counted: Counted) {
        drop(counted.0);
    }
}

impl Drop for Alive {
    fn drop(&mut self) {
        LIVE.fetch_sub(1, Ordering::SeqCst);
    }
}

#[test]
fn a_view_is_built_once_and_freed_when_its_main_windows_expire() {
    let test = TestPipeline::new().workers(2);
    let (main, side) = (test.stream::<i64>("Main"), test.stream("Side"));
    let view = side.window(fixed(10)).as_list("View");
    let windows = fixed(10).allowed_lateness(millis(5)).discarding();
    let sizes = test.watch(&main.window(windows).map_with("Read", &view, |_, view| view.len()));
    side.add([(Counted(None), at(1))]).advance_watermark_to(at(10));
    let made = MADE.load(Ordering::SeqCst);

    main.add([(1, at(1))]).advance_watermark_to(at(14)).add([(2, at(2))]);
    assert_eq!((MADE.load(Ordering::SeqCst), LIVE.load(Ordering::SeqCst)), (made, 2));
    main.advance_watermark_to(at(15));
    assert_eq!(LIVE.load(Ordering::SeqCst), 0);

    main.add([(3, at(3))]);
    sizes.assert_values([1, 1]);
    assert_eq!(test.finish().late, 1, "a freed view is not mistaken for an empty one");
}

#[test]
fn a_view_that_cannot_be_read_is_named() {
    type Read = fn(&PCollection<i64>, &PCollection<i64>) -> PCollection<i64>;
    let cases: [(Read, &str); 5] = [
        (|main, side| main.map_with("Use", &side.as_singleton("V"), |n, _| n), "has 2 values"),
        (
            |main, side| {
                main.map_with("Use", &side.filter("No", |_| false).as_singleton("V"), |n, _| n)
            },
            "has no value",
        ),
        (
            |main, side| main.map_with("Use", &side.key_by("Key", |_| 'k').as_map("V"), |n, _| n),
            "the key \"k\" twice",
        ),
        (
            |main, side| main.map_with("Use", &side.window(fixed(10)).as_list("V"), |n, _| n),
            "from the global window",
        ),
        (
            |main, side| {
                let sessions = side.window(Sessions::with_gap(millis(5))).as_list("V");
                main.window(fixed(10)).map_with("Use", &sessions, |n, _| n)
            },
            "windows that merge",
        ),
    ];
    for (read, problem) in cases {
        let test = TestPipeline::new();
        let numbers = test.read("Numbers", Create::timestamped([(1, at(1)), (2, at(2))]));
        read(&numbers, &numbers).discard();
        let error = test.try_finish().unwrap_err().to_string();
        assert!(
            ["step \"Use\"", "\"V\"", problem].iter().all(|part| error.contains(part)),
            "{error}"
        );
    }
}

#[test]
fn periodic_impulses_keep_their_schedule_across_restores() {
    let test = TestPipeline::new().restoring();
    let schedule = PeriodicImpulse::every(millis(10));
    let all = test.read("All", schedule.until(at(50)));
    let counts =
        test.watch(&all.window(fixed(20)).combine_globally_without_defaults("Count", Count));
    let latest = test.watch(&test.read("Latest", schedule.starting_at(at(5)).skip_missed()));
    let all = test.watch(&all);

    test.advance_clock(millis(9));
    all.assert_values([at(0)]);
    test.advance_clock(millis(1));
    counts.assert_values([2]);
    test.advance_clock(millis(67));
    all.assert_values([0, 10, 20, 30, 40].map(at));
    counts.assert_values([2, 2, 1]);
    latest.assert_values([at(5), at(75)]);
    test.finish();
}
