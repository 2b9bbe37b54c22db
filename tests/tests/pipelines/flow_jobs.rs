//! What only a job with its own ticks shows: backpressure, work in flight, and panics.

use std::path::Path;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};
use std::time::Instant;

use tempfile::tempdir;
use tidemill::prelude::*;
use tidemill::testing::at;
use tidemill::{Job, JobConfig};
use tokio::time::sleep;

fn start(pipeline: Pipeline, folder: &Path, workers: usize) -> Job {
    let mut config = JobConfig::new("flow", folder.join("state"));
    (config.workers, config.checkpoint_every) = (workers, millis(50));
    Job::start(pipeline, config).unwrap()
}

fn numbers_from_file(folder: &Path, count: u64) -> (Pipeline, PCollection<u64>) {
    let (pipeline, path) = (Pipeline::new(), folder.join("numbers.jsonl"));
    if !path.exists() {
        std::fs::write(&path, (1..=count).map(|n| format!("{n}\n")).collect::<String>()).unwrap();
    }
    let numbers = pipeline.read("Read", file::lines(path)).parse_json("Parse");
    (pipeline, numbers)
}

#[derive(Clone, Debug, Serialize, Deserialize, PartialEq, Eq, PartialOrd, Ord)]
struct Row {
    number: u64,
}

fn store(numbers: &PCollection<u64>, folder: &Path) {
    numbers.map("Row", |number| Row { number }).write("Store", file::folder(folder.join("out")));
}

fn stored(folder: &Path) -> Vec<u64> {
    let files = std::fs::read_dir(folder.join("out")).unwrap().map(Result::unwrap);
    let visible = files.filter(|file| !file.file_name().to_string_lossy().starts_with('.'));
    let text: String = visible.map(|file| std::fs::read_to_string(file.path()).unwrap()).collect();
    let mut numbers: Vec<u64> =
        text.lines().map(|line| serde_json::from_str::<Row>(line).unwrap().number).collect();
    numbers.sort_unstable();
    numbers
}

#[track_caller]
fn await_that(holds: impl Fn() -> bool) {
    let deadline = Instant::now() + minutes(2);
    while !holds() {
        assert!(Instant::now() < deadline, "it never happened");
        std::thread::sleep(millis(5));
    }
}

fn not_seven(number: u64) -> u64 {
    assert!(number != 7, "unlucky");
    number
}

#[test]
fn a_panic_in_any_function_names_its_step_and_record_and_ends_every_worker() {
    type Step = fn(&PCollection<u64>) -> PCollection<u64>;
    let steps: [Step; 6] =
        [
            |numbers| numbers.reshuffle("Deal").map("Fault", not_seven),
            |numbers| numbers.flatten("Twice", [numbers]).map("Fault", not_seven),
            |numbers| numbers.partition::<1>("Fault", |n| not_seven(*n) as usize / 1000)[0].clone(),
            |numbers| {
                let time = |n: &u64| Ok::<_, String>(at(not_seven(*n) as i64));
                numbers.try_event_time("Fault", time, max_delay(millis(0)))
            },
            |numbers| numbers.map_with("Fault", &numbers.as_list("All"), |n, _| not_seven(n)),
            |numbers| {
                numbers.map_async("Fault", concurrency(3), |n| async move {
                    Ok::<_, String>(not_seven(n))
                })
            },
        ];
    for step in steps {
        let folder = tempdir().unwrap();
        let (pipeline, numbers) = numbers_from_file(folder.path(), 20);
        step(&numbers).combine_globally("Total", Sum).discard();
        let error = start(pipeline, folder.path(), 3).wait().unwrap_err().to_string();
        let parts = ["step \"Fault\"", "numbers.jsonl:7", "panicked: unlucky"];
        assert!(parts.iter().all(|part| error.contains(part)), "{error}");
    }
}

#[test]
fn calls_in_flight_at_a_crash_give_their_results_exactly_once() {
    let (folder, count) = (tempdir().unwrap(), 60_000);
    let run = |crashes_at: u64, workers| {
        let (pipeline, numbers) = numbers_from_file(folder.path(), count);
        let called = numbers.map_async("Call", concurrency(500), move |number| async move {
            sleep(millis(1)).await;
            assert!(number != crashes_at, "crash");
            Ok::<_, String>(number)
        });
        store(&called, folder.path());
        start(pipeline, folder.path(), workers).wait()
    };
    run(25_000, 2).unwrap_err();
    run(50_000, 3).unwrap_err();
    assert_eq!(run(0, 1).unwrap().written, count);
    assert!(stored(folder.path()).into_iter().eq(1..=count));
}

#[test]
fn a_watermark_never_overtakes_a_call() {
    let (folder, pipeline) = (tempdir().unwrap(), Pipeline::new());
    let start_at = Timestamp::now().millis() / 100 * 100;
    let schedule =
        PeriodicImpulse::every(millis(10)).starting_at(at(start_at)).until(at(start_at + 400));
    let counts = pipeline
        .read("Ticks", schedule)
        .map_async("Call", concurrency(100), |tick| async move {
            sleep(millis(150)).await;
            Ok::<_, String>(tick)
        })
        .window(Fixed::of(millis(100)))
        .combine_globally_without_defaults("Count", Count);
    store(&counts, folder.path());
    let mut config = JobConfig::new("flow", folder.path().join("state"));
    (config.workers, config.checkpoint_every) = (2, minutes(10));
    assert_eq!(Job::start(pipeline, config).unwrap().wait().unwrap().late, 0);
    assert_eq!(stored(folder.path()), [10; 4]);
}

/// Lets `job` run into `gate`, checks that it has paused short of `count` records, and opens it.
fn check_pause(job: &Job, gate: &AtomicBool, count: u64) {
    await_that(|| job.control().status().is_paused);
    std::thread::sleep(millis(300));
    let read = job.control().status().read;
    gate.store(true, Ordering::SeqCst);
    assert!(read < count, "{read} records were read");
}

#[test]
fn slow_calls_pause_the_source() {
    let (folder, pipeline, gate) =
        (tempdir().unwrap(), Pipeline::new(), Arc::new(AtomicBool::new(false)));
    let is_open = gate.clone();
    let call = move |number: u64| {
        let is_open = is_open.clone();
        async move {
            while !is_open.load(Ordering::SeqCst) {
                sleep(millis(5)).await;
            }
            Ok::<_, String>(number)
        }
    };
    pipeline.read("Read", Create::of(0..20_000)).map_async("Call", concurrency(8), call).discard();
    let job = start(pipeline, folder.path(), 2);
    check_pause(&job, &gate, 10_000);
    assert_eq!(job.wait().unwrap().step("Call").unwrap().consumed, 20_000);
}

#[test]
fn waiting_elements_pause_their_source_and_not_the_side_input_s() {
    let (folder, pipeline, gate) =
        (tempdir().unwrap(), Pipeline::new(), Arc::new(AtomicBool::new(false)));
    let is_open = gate.clone();
    let side = pipeline
        .read("Ticks", PeriodicImpulse::every(millis(20)))
        .filter("Gate", move |_| is_open.load(Ordering::SeqCst))
        .window(Global.trigger(Repeatedly::forever(AfterCount::of(1))).discarding())
        .as_list("Side");
    let large = pipeline.read("Read", Create::of(0..40_000)).map("Large", |_| "x".repeat(4000));
    large.map_with("Wait", &side, |text, _| text.len()).discard();
    let job = start(pipeline, folder.path(), 2);
    check_pause(&job, &gate, 30_000);
    await_that(|| {
        job.control().status().ledger.step("Wait").is_some_and(|step| step.emitted == 40_000)
    });
    assert!(job.stop().unwrap().balances());
}

#[test]
fn taken_letters_fail_a_job_only_if_every_record_was_rejected() {
    for (accepted, fails) in [(2, false), (0, true)] {
        let folder = tempdir().unwrap();
        let (pipeline, numbers) = numbers_from_file(folder.path(), 4);
        let checked =
            numbers.try_map("Check", move |n| if *n <= accepted { Ok(*n) } else { Err("large") });
        checked.discard();
        // Half of the records, each rejected twice, are as many letters as there are records.
        let letters = checked.dead_letters();
        letters.try_map("Retry", |_| Err::<(), _>("still large")).discard();
        if fails {
            store(&letters.map("Length", |letter| letter.value.len() as u64), folder.path());
        }
        match start(pipeline, folder.path(), 2).wait() {
            Ok(ledger) => assert_eq!((fails, ledger.dead_letters), (false, 4)),
            Err(error) => assert!(
                fails && error.to_string().contains("every record was rejected (4 of"),
                "{error}"
            ),
        }
    }
}
