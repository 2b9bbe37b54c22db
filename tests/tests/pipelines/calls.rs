//! The asynchronous map.

use std::sync::Arc;
use std::sync::atomic::{AtomicUsize, Ordering};

use tidemill::prelude::*;
use tidemill::testing::{TestPipeline, at};
use tokio::sync::Barrier;
use tokio::time::sleep;

#[test]
fn results_keep_their_order_and_failures_are_dead_letters() {
    let test = TestPipeline::new().restoring();
    let numbers = test.stream::<u64>("Numbers");
    let halves = numbers.map_async("Halve", concurrency(4), |number| async move {
        sleep(millis(number)).await;
        if number % 2 == 0 { Ok(number / 2) } else { Err("odd") }
    });
    let halves = test.watch(&halves);
    numbers.add([(20, at(1)), (3, at(2)), (2, at(3))]).add([(4, at(4))]);

    let seen: Vec<_> = halves.seen().iter().map(|seen| (seen.value, seen.timestamp)).collect();
    assert_eq!(seen, [(10, at(1)), (1, at(3)), (2, at(4))]);
    let [letter] = &test.dead_letters()[..] else { panic!("one call failed") };
    assert_eq!((&*letter.reason, &letter.value[..]), ("odd", &b"3"[..]));
    test.finish();
}

#[test]
fn a_call_that_never_answers_times_out() {
    let test = TestPipeline::new();
    let limits = concurrency(1).timeout(millis(10));
    let never = |_| std::future::pending::<Result<(), String>>();
    test.values("Numbers", [1, 2]).map_async("Call", limits, never).discard();
    assert_eq!(test.finish().dead_letters, 2);
    assert_eq!(test.dead_letters()[0].reason, "no answer within 10ms");
}

#[test]
fn the_workers_together_make_exactly_as_many_calls_at_once_as_allowed() {
    let test = TestPipeline::new().workers(3);
    let counters = Arc::new((AtomicUsize::new(0), AtomicUsize::new(0), Barrier::new(5)));
    let shared = counters.clone();
    let called = test.values("Numbers", 0..60).reshuffle("Deal").map_async(
        "Call",
        concurrency(5),
        move |number| {
            let shared = shared.clone();
            async move {
                let (running, most, five) = &*shared;
                most.fetch_max(running.fetch_add(1, Ordering::SeqCst) + 1, Ordering::SeqCst);
                five.wait().await;
                sleep(millis(1)).await;
                running.fetch_sub(1, Ordering::SeqCst);
                Ok::<_, String>(number)
            }
        },
    );
    test.watch(&called).assert_values(0..60);
    assert_eq!(counters.1.load(Ordering::SeqCst), 5);
}

#[test]
fn limits_that_allow_no_call_are_refused() {
    for (limits, problem) in
        [(concurrency(0), "concurrency of 0"), (concurrency(1).timeout(millis(0)), "0s")]
    {
        let test = TestPipeline::new();
        test.values("Numbers", [1])
            .map_async("Call", limits, |n| async move { Ok::<_, String>(n) })
            .discard();
        assert!(test.try_finish().unwrap_err().to_string().contains(problem));
    }
}
