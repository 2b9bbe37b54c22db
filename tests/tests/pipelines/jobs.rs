//! Windowed jobs on files, with real ticks and a state folder, against a plain count.

use std::collections::BTreeMap;
use std::fs;
use std::path::Path;
use std::time::Duration;

use rand::rngs::StdRng;
use rand::{RngExt, SeedableRng};
use tidemill::prelude::*;
use tidemill::{DeadLetters, FAR_FUTURE_TIMES, Ledger, Metric, WindowingStrategy};

const START: i64 = 1_700_000_000_000;

#[derive(Clone, Serialize, Deserialize)]
struct Reading {
    key: u32,
    at: i64,
}

/// By key, start and end of the window.
type Counts = BTreeMap<(u32, i64, i64), u64>;

fn write(folder: &Path, name: &str, readings: &[Reading]) {
    fs::create_dir_all(folder.join("in")).unwrap();
    let lines: String =
        readings.iter().map(|reading| serde_json::to_string(reading).unwrap() + "\n").collect();
    fs::write(folder.join("in").join(name), lines).unwrap();
}

fn counting(folder: &Path, windows: impl Into<WindowingStrategy>) -> Pipeline {
    let pipeline = Pipeline::new();
    pipeline
        .read("Read", file::lines(folder.join("in")))
        .parse_json::<Reading>("Parse")
        .event_time("Time", |reading| Timestamp::from_millis(reading.at), max_delay(seconds(2)))
        .window(windows)
        .map("Key", |reading| (reading.key, ()))
        .combine_per_key("Count", Count)
        .map_windowed("Row", |(key, count), at| {
            ((key, at.window.start.millis(), at.window.end.millis()), count)
        })
        .write("Store", file::folder(folder.join("out")));
    pipeline
}

fn options(folder: &Path, workers: usize, until_end: bool) -> JobOptions {
    let checkpoint_every = Some(Duration::from_millis(2));
    JobOptions {
        workers: Some(workers),
        until_end,
        checkpoint_every,
        ..JobOptions::with_state(folder.join("state"))
    }
}

fn run(
    folder: &Path,
    windows: impl Into<WindowingStrategy>,
    until_end: bool,
) -> tidemill::Result<Ledger> {
    options(folder, 2, until_end).start(counting(folder, windows))?.wait()
}

fn results(folder: &Path) -> Counts {
    let mut counts = Counts::new();
    for file in fs::read_dir(folder.join("out")).unwrap() {
        for line in fs::read_to_string(file.unwrap().path()).unwrap().lines() {
            let (window, count) = serde_json::from_str(line).unwrap();
            assert_eq!(counts.insert(window, count), None, "{window:?} was written twice");
        }
    }
    counts
}

fn readings(random: &mut StdRng, count: i64) -> Vec<Reading> {
    let reading = |n| Reading {
        key: random.random_range(0..300),
        at: START + n * 10 + random.random_range(0..2000),
    };
    (0..count).map(reading).collect()
}

fn plain_sliding(readings: &[Reading], size: i64, period: i64) -> Counts {
    let mut counts = Counts::new();
    for Reading { key, at } in readings {
        let starts = (0..=size / period).map(|back| at / period * period - back * period);
        starts
            .filter(|start| start + size > *at)
            .for_each(|start| *counts.entry((*key, start, start + size)).or_default() += 1);
    }
    counts
}

fn plain_sessions(readings: &[Reading], gap: i64) -> Counts {
    let mut sorted: Vec<_> = readings.iter().map(|reading| (reading.key, reading.at)).collect();
    sorted.sort_unstable();
    let sessions = sorted.chunk_by(|a, b| a.0 == b.0 && b.1 - a.1 < gap);
    sessions
        .map(|run| ((run[0].0, run[0].1, run[run.len() - 1].1 + gap), run.len() as u64))
        .collect()
}

#[test]
fn windows_are_whole_through_stops_and_changes_of_worker_count() {
    let mut random = StdRng::seed_from_u64(1);
    let parts = [readings(&mut random, 40_000), readings(&mut random, 25_000)];
    let all = parts.concat();
    let cases: [(WindowingStrategy, Counts); 3] = [
        (Fixed::of(seconds(60)).into(), plain_sliding(&all, 60_000, 60_000)),
        (Sliding::of(seconds(50)).every(seconds(20)).into(), plain_sliding(&all, 50_000, 20_000)),
        (Sessions::with_gap(seconds(3)).into(), plain_sessions(&all, 3000)),
    ];
    for (windows, expected) in cases {
        let folder = tempfile::tempdir().unwrap();
        let folder = folder.path();
        parts
            .iter()
            .enumerate()
            .for_each(|(part, readings)| write(folder, &part.to_string(), readings));
        for workers in [1, 3, 2] {
            let job =
                options(folder, workers, false).start(counting(folder, windows.clone())).unwrap();
            while job.control().status().read < 3000 && !job.has_ended() {
                std::thread::sleep(Duration::from_millis(1));
            }
            job.stop().unwrap();
        }
        let ledger = run(folder, windows, false).unwrap();
        assert!(results(folder) == expected);
        assert!(ledger.balances() && ledger.late == 0 && ledger.read == 65_000, "{ledger}");
    }
}

#[test]
fn deltas_are_compacted_and_still_restore() {
    let folder = tempfile::tempdir().unwrap();
    let (folder, mut all) = (folder.path(), Vec::new());
    let windows = Fixed::of(days(1));
    for round in 0..40 {
        let more: Vec<_> = (0..50).map(|n| Reading { key: round * 7 + n, at: START }).collect();
        write(folder, &round.to_string(), &more);
        all.extend(more);
        options(folder, 1 + round as usize % 3, true)
            .start(counting(folder, windows))
            .unwrap()
            .wait()
            .unwrap();
    }
    assert!(fs::read_dir(folder.join("state/deltas")).unwrap().count() < 25);
    run(folder, windows, false).unwrap();
    assert_eq!(results(folder), plain_sliding(&all, 86_400_000, 86_400_000));
}

#[test]
fn a_record_behind_an_earlier_run_s_watermark_is_a_late_dead_letter() {
    let folder = tempfile::tempdir().unwrap();
    let (folder, second) = (folder.path(), Fixed::of(seconds(1)));
    write(folder, "a", &[Reading { key: 1, at: START }, Reading { key: 1, at: START + 3000 }]);
    assert_eq!(run(folder, second, true).unwrap().written, 1);
    write(
        folder,
        "b",
        &[Reading { key: 1, at: START + 999 }, Reading { key: 1, at: START + 1000 }],
    );
    let ledger = run(folder, second, false).unwrap();
    assert_eq!((ledger.written, ledger.late, ledger.dead_letters), (3, 1, 0));
    let letter = DeadLetters::open(folder.join("state")).unwrap().next().unwrap().unwrap();
    assert!(letter.reason == "late" && letter.position.unwrap().ends_with("/b:1"));

    run(folder, second, false).unwrap();
    write(folder, "c", &[Reading { key: 1, at: START + 9000 }]);
    assert!(run(folder, second, false).unwrap_err().to_string().contains("--fresh"));
    let other_windows = run(folder, Fixed::of(seconds(2)), false).unwrap_err().to_string();
    assert!(other_windows.contains(
        "\"Count\" combines a count in fixed windows of 1s, and here it combines a count in fixed windows of 2s"
    ));
}

#[test]
fn a_time_days_ahead_makes_no_honest_record_late() {
    let honest = readings(&mut StdRng::seed_from_u64(2), 30_000);
    let outlier = Reading { key: 999, at: START + 3 * 86_400_000 };
    for place in [0, 10_000, 15_000] {
        let folder = tempfile::tempdir().unwrap();
        let (folder, minute) = (folder.path(), Fixed::of(minutes(1)));
        let mut first = honest[..15_000].to_vec();
        first.insert(place, outlier.clone());
        write(folder, "a", &first);
        assert!(run(folder, minute, true).unwrap().written > 0);
        write(folder, "b", &honest[15_000..]);
        let ledger = run(folder, minute, false).unwrap();

        assert_eq!(ledger.late, 0);
        assert!(
            results(folder) == plain_sliding(&[&first, &honest[15_000..]].concat(), 60_000, 60_000)
        );
        assert_eq!(ledger.metric("Time", FAR_FUTURE_TIMES), Some(Metric::Counter(1)), "at {place}");
    }
}

#[test]
fn a_real_leap_in_time_is_believed() {
    let folder = tempfile::tempdir().unwrap();
    let (folder, month) = (folder.path(), 30 * 86_400_000);
    let times = [0, month, month + 60_000, month + 120_000, month + 180_000];
    write(folder, "a", &times.map(|offset| Reading { key: 1, at: START + offset }));
    let ledger = run(folder, Fixed::of(seconds(1)), true).unwrap();
    assert_eq!((ledger.written, ledger.metric("Time", FAR_FUTURE_TIMES)), (2, None));
}
