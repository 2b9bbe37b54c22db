//! Stops, crashes and the runs after them.

use tidemill_engine::connector::ReadLimit;
use tidemill_engine::{Job, millis, seconds};
use tidemill_sandbox::When;
use tidemill_sandbox::pubsub::{Call, EventKind, Fault};
use tonic::Code;

use super::rig::{Rig, each, wait_for};

/// Starts a job that stores 50 messages and cannot acknowledge them.
fn store_without_acks(rig: &Rig) -> Job {
    rig.service().inject(Fault::Fail(Call::Acknowledge, Code::Unavailable), When::Always);
    rig.publish(0..50);
    let job = rig.start(rig.source());
    wait_for("the rows", || job.control().status().ledger.written == 50);
    job
}

#[test]
fn a_stop_under_load_leaves_nothing_leased_and_the_next_run_goes_on() {
    let mut rig = Rig::new();
    rig.publish(0..20_000);
    let job = rig.start(rig.source().max_outstanding_messages(2_000));
    wait_for("some rows", || job.control().status().ledger.written > 0);
    let first = job.stop().unwrap();
    assert_eq!((rig.counts().leased, rig.counts().acked), (0, first.written));

    (rig.config.workers, rig.config.limit) = (3, ReadLimit::End);
    let ledger = rig.start(rig.source()).wait().unwrap();
    rig.assert_stored(0..20_000, &ledger);
    assert_eq!((ledger.duplicates, rig.events(EventKind::Lapsed)), (0, 0));
}

#[test]
fn ids_outlive_a_clean_stop() {
    let rig = Rig::new().until_end();
    rig.service().inject(Fault::ForgetAck, When::Next(20));
    rig.publish(0..50);
    rig.start(rig.source()).wait().unwrap();
    rig.sandbox.advance_clock(seconds(11));
    let ledger = rig.start(rig.source()).wait().unwrap();
    rig.assert_stored(0..50, &ledger);
    assert_eq!(ledger.duplicates, 20);
}

#[test]
fn a_run_after_a_crash_waits_for_the_dead_runs_leases_before_it_ends() {
    let rig = Rig::new().until_end();
    rig.start(rig.source()).wait().unwrap();
    rig.sink.stall(true);
    rig.publish(0..50);
    let job = rig.start(rig.source());
    wait_for("the messages", || job.control().status().read == 50);
    rig.crash(job);
    rig.sink.stall(false);

    // A short clean run in between must not make it forget them.
    let job = rig.start(rig.source());
    wait_for("the streams", || job.control().status().is_running && rig.counts().streams == 2);
    job.stop().unwrap();
    rig.assert_stored(0..50, &rig.start(rig.source()).wait().unwrap());
}

#[test]
fn ids_with_unconfirmed_acks_outlive_the_horizon() {
    each(["crash", "stop in an outage"], |ending| {
        let rig = Rig::new();
        let job = store_without_acks(&rig);
        match ending {
            "crash" => rig.crash(job),
            _ => assert_eq!(job.stop().unwrap().written, 50),
        }
        rig.service().clear_faults();

        // Many horizons pass, over two runs, while the old messages are still leased.
        let source = || rig.source().dedup_horizon(millis(1));
        let job = rig.start(source());
        for number in 50..55 {
            rig.publish(number..number + 1);
            wait_for("its row", || job.control().status().ledger.written == number + 1);
        }
        job.stop().unwrap();
        let job = rig.start(source());
        rig.settle(&job, true);
        let ledger = job.stop().unwrap();
        rig.assert_stored(0..55, &ledger);
        assert!(ledger.duplicates >= 50);
    });
}

#[test]
fn the_id_attribute_cannot_change_while_acks_are_owed() {
    let rig = Rig::new();
    rig.crash(store_without_acks(&rig));
    let error = rig.start(rig.source().id_attribute("n")).wait().unwrap_err();
    assert!(error.is_usage() && error.to_string().contains("without it"), "{error}");
}

#[test]
fn repeated_crashes_under_faults_store_each_message_once() {
    let mut rig = Rig::new();
    for (seed, fault) in
        (0..).zip([Fault::Duplicate, Fault::ForgetAck, Fault::LoseReply(Call::Acknowledge)])
    {
        rig.service().inject(fault, When::chance(0.1, seed));
    }
    rig.service().inject(Fault::Shuffle, When::Always);
    for round in 0..6 {
        rig.config.workers = 1 + round as usize % 3;
        rig.publish(round * 1_000..(round + 1) * 1_000);
        let job = rig.start(rig.source().max_outstanding_messages(300));
        wait_for("some reading", || job.control().status().read > 100 * (round + 1));
        rig.crash(job);
        rig.sandbox.advance_clock(seconds(11));
    }
    let job = rig.start(rig.source());
    rig.settle(&job, true);
    rig.assert_stored(0..6_000, &job.stop().unwrap());
}
