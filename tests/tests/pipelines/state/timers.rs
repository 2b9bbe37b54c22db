//! When timers fire, in which order, and with which timestamps.

use super::*;

/// Sets one event-time timer for each element's value.
fn alarm() -> Parts<()> {
    on_element(|value, (), call| call.event_timer("t").set(at(value)))
}

#[test]
fn a_timer_fires_once_its_clock_is_past_it_and_setting_it_again_replaces_it() {
    let rig = Rig::new(Global, alarm());
    assert_eq!(rig.add([(10, 0)]).add([(30, 0)]).watermark(30).news(), "");
    assert_eq!(rig.watermark(31).stamps(), [30]);
    assert_eq!(rig.add([(90, 31), (40, 31)]).watermark(100).news(), "t@40");
    assert_eq!(rig.add([(7, 100)]).news(), "t@7");
    assert_eq!(rig.add((200..2000).rev().map(|time| (time, 100))).watermark(5000).news(), "t@200");
}

#[test]
fn tags_tell_timers_apart_and_all_fire_by_ascending_time() {
    let function = on_element(|value, (), call| {
        let (time, tag) = (call.moment().timestamp, value.abs().to_string());
        let timer = call.event_timer("t").tag(if value == 0 { "" } else { &tag });
        if value >= 0 {
            return timer.set(time);
        }
        timer.clear();
        Ok(())
    });
    let rig = Rig::new(Global, function);
    rig.add([(1, 50), (2, 20), (3, 30), (0, 25)]).add([(1, 10), (-3, 0), (-4, 0)]);
    assert_eq!(rig.watermark(11).news(), "t1@10");
    assert_eq!(rig.watermark(99).news(), "t2@20 t@25");
}

#[test]
fn a_key_s_timers_fire_in_order_across_its_windows() {
    let function =
        on_element(|value, (), call| call.event_timer("t").tag(&value.to_string()).set(at(value)));
    let rig = Rig::new(Fixed::of(millis(10)), function);
    assert_eq!(
        rig.add([(1, 15), (3, 15), (2, 5), (4, 5)]).watermark(50).news(),
        "t1@1 t2@2 t3@3 t4@4"
    );
}

#[test]
fn what_a_callback_does_to_timers_counts_within_the_same_jump() {
    let function = Parts {
        timer: |timer, (), call| {
            if timer.id() == "a" {
                call.event_timer("b").clear();
                call.event_timer("c").set(at(60))?;
                call.event_timer("e").set(at(5))?;
            }
            report(timer, call)
        },
        ..on_element(|_, (), call| {
            let timers = [("a", 10), ("b", 20), ("c", 30), ("d", 40)];
            timers.into_iter().try_for_each(|(id, time)| call.event_timer(id).set(at(time)))
        })
    };
    assert_eq!(Rig::new(Global, function).add([(0, 0)]).watermark(99).news(), "a@10 e@5 d@40 c@60");
}

#[test]
fn a_relative_timer_counts_from_the_watermark_and_stops_at_the_expiry() {
    let function =
        on_element(|value, (), call| call.event_timer("t").set_relative(millis(value as u64)));
    let rig = Rig::new(Fixed::of(millis(100)), function);
    assert_eq!(rig.watermark(10).add([(5, 70)]).watermark(16).news(), "t@15");
    assert_eq!(rig.add([(500, 70)]).watermark(100).news(), "t@99");
}

#[test]
fn an_aligned_timer_goes_to_the_next_multiple_less_the_offset() {
    let function = on_element(|offset, (), call| {
        call.event_timer("t")
            .tag(&offset.to_string())
            .set_aligned(millis(10), millis(offset as u64))
    });
    let rig = Rig::new(Global, function);
    assert_eq!(
        rig.watermark(-13).add([(0, 0), (3, 0), (4, 0)]).watermark(9).news(),
        "t3@-13 t0@-10 t4@-4"
    );
}

#[test]
fn timers_and_output_timestamps_out_of_bounds_end_the_job() {
    let failure = |function| Rig::new(Fixed::of(millis(10)), function).add([(10, 5)]).failure();
    assert!(failure(alarm()).contains("the time of the timer \"t\""));
    let after =
        on_element(|_, (), call| call.processing_timer("t").output_timestamp(at(10)).set(at(0)));
    assert!(failure(after).contains("the output timestamp of the timer \"t\""));
    let before = on_element(|_, (), call| call.event_timer("t").output_timestamp(at(4)).set(at(8)));
    assert!(failure(before).contains("allowed_skew"));
    let unheld = on_element(|_, (), call| call.event_timer("t").no_output_timestamp().set(at(8)));
    assert!(failure(unheld).contains("step \"Step\": key \"k\": an output has no timestamp"));
}

#[test]
fn a_processing_time_timer_keeps_its_setter_s_timestamp_and_holds_the_watermark_there() {
    let function = on_element(|_, (), call| call.processing_timer("p").set_relative(millis(100)));
    let rig = Rig::new(Global, function);
    let downstream = rig.downstream();
    assert_eq!(rig.clock(7).add([(0, 3)]).watermark(50).clock(100).news(), "");
    assert_eq!(rig.clock(1).watch.single(), "p@107");
    assert_eq!(rig.stamps(), [3]);
    downstream.in_window(at(0), at(10)).on_time().assert_values([((), 1)]);
}

#[test]
fn an_output_timestamp_holds_the_watermark_until_its_timer_fires_or_is_cleared() {
    let function = on_element(|value, (), call| {
        let time = call.moment().timestamp;
        match value {
            0 => call.event_timer("t").tag("x").clear(),
            1 => call.event_timer("t").tag("x").output_timestamp(time).set(at(100))?,
            _ => call.processing_timer("free").no_output_timestamp().set(at(100))?,
        }
        say(call, value)
    });
    let rig = Rig::new(Global, function);
    let downstream = rig.downstream();
    rig.add([(1, 3), (2, 3)]).watermark(50);
    downstream.assert_empty();
    rig.add([(0, 55)]);
    downstream.assert_values([((), 2)]);
    assert_eq!(rig.add([(1, 65)]).watermark(101).stamps(), [3, 3, 55, 65, 65]);
    downstream.in_window(at(60), at(70)).assert_values([((), 2)]);
}

#[test]
fn the_expiry_follows_the_last_timer_and_discards_those_of_processing_time() {
    let function = Parts {
        expiry: |(), call| say(call, "expired"),
        ..on_element(|_, (), call| {
            call.processing_timer("p").set(at(5))?;
            call.event_timer("t").set(at(9))
        })
    };
    let rig = Rig::new(Fixed::of(millis(10)), function);
    assert_eq!(rig.add([(0, 0)]).watermark(10).clock(6).news(), "t@9");
    assert_eq!(rig.watermark(11).news(), "expired");
    assert_eq!(dropped_timers(&rig.test.finish()), Some(Metric::Counter(1)));
}

/// Sets a timer that repeats every 10 ms, as long as its window allows.
fn heartbeat() -> Parts<()> {
    Parts {
        timer: |timer, (), call| {
            let next = timer.time() + millis(10);
            if next <= call.window_expiry() {
                call.event_timer("t").set(next)?;
            }
            report(timer, call)
        },
        ..alarm()
    }
}

#[test]
fn at_the_end_of_the_input_a_repeating_timer_runs_to_its_window_s_end() {
    let rig = Rig::new(Fixed::of(seconds(5)), heartbeat());
    assert_eq!(dropped_timers(&rig.add([(0, 0)]).test.finish()), None);
    assert_eq!(rig.stamps(), (0..5000).step_by(10).collect::<Vec<_>>());
}

#[test]
fn with_no_end_to_run_to_a_repeating_timer_stops_a_hundred_firings_past_the_data() {
    let ended = Rig::new(Global, heartbeat());
    let drained = Rig::new(Fixed::of(days(1000)), heartbeat());
    let ledgers = [ended.add([(0, 3000)]).test.finish(), drained.add([(0, 3000)]).test.drain()];
    for ((rig, is_partial), ledger) in [(ended, false), (drained, true)].into_iter().zip(ledgers) {
        assert!(rig.watch.seen().iter().all(|seen| seen.pane.is_partial == is_partial));
        assert_eq!(rig.stamps(), (0..=4000).step_by(10).collect::<Vec<_>>());
        assert_eq!(dropped_timers(&ledger), Some(Metric::Counter(1)));
    }
}

#[test]
fn a_relative_timer_that_repeats_fires_once_at_the_expiry() {
    let function = Parts {
        timer: |timer, (), call| {
            call.event_timer("t").set_relative(millis(30))?;
            report(timer, call)
        },
        ..alarm()
    };
    let rig = Rig::new(Fixed::of(millis(100)), function);
    assert_eq!(rig.add([(10, 0)]).watermark(20).watermark(500).news(), "t@10 t@50 t@99");
}

#[test]
fn a_drain_ends_a_repeating_processing_time_timer_and_lets_the_function_flush() {
    let function = Parts {
        timer: |timer, _, call| {
            call.processing_timer("p").set_relative(millis(10))?;
            report(timer, call)
        },
        expiry: |bag: &mut BagState<i64>, call| say(call, format!("{:?}", bag.values())),
        ..on_element(|value, bag: &mut BagState<i64>, call| {
            bag.add(value);
            call.processing_timer("p").set_relative(millis(10))
        })
    };
    let rig = Rig::new(Global, function);
    let ledger = rig.add([(1, 0)]).clock(11).add([(2, 0)]).test.drain();
    assert_eq!(rig.news(), "p@10 [1, 2]");
    assert_eq!(dropped_timers(&ledger), Some(Metric::Counter(1)));
}
