//! Runs Apache Beam's trigger transcripts, and scenarios in the same style, on the engine.

use std::path::PathBuf;
use std::process::ExitCode;

use clap::Parser;
use tidemill_tests::script::Mode;
use tidemill_tests::transcript::{Document, Verdict};

/// Runs every case on one worker, on three, and restoring at every step.
#[derive(Parser)]
struct Arguments {
    /// YAML files with one case in each document
    #[arg(required = true, value_name = "FILE.yaml")]
    files: Vec<PathBuf>,
    /// Run only on this many workers, and in any other mode that is named
    #[arg(long, value_name = "N", value_parser = clap::value_parser!(u8).range(1..))]
    workers: Vec<u8>,
    /// Run only in the restoring mode, and in any other mode that is named
    #[arg(long)]
    restoring: bool,
}

fn main() -> ExitCode {
    let Arguments { files, workers, restoring } = Arguments::parse();
    let mut modes: Vec<_> = workers.into_iter().map(|count| Mode::Workers(count.into())).collect();
    modes.extend(restoring.then_some(Mode::Restoring));
    if modes.is_empty() {
        modes = vec![Mode::Workers(1), Mode::Workers(3), Mode::Restoring];
    }
    // The test kit's panics on this thread become verdicts, and would otherwise be shown twice.
    let (show_panic, this_thread) = (std::panic::take_hook(), std::thread::current().id());
    std::panic::set_hook(Box::new(move |panic| {
        if std::thread::current().id() != this_thread {
            show_panic(panic);
        }
    }));

    let (mut passed, mut failed) = (0, 0);
    for file in &files {
        let yaml = std::fs::read_to_string(file).map_err(|error| error.to_string());
        let documents = yaml.and_then(|yaml| Document::all_in(&yaml)).unwrap_or_else(|problem| {
            failed += 1;
            println!("FAILED {}: {problem}", file.display());
            Vec::new()
        });
        for (place, document) in (1..).zip(documents) {
            let case = format!("{} (case {place} of {})", document.name(), file.display());
            match document.judge(&modes) {
                Verdict::Passed => passed += 1,
                Verdict::Skipped(reason) => println!("skipped {case}: {reason}"),
                Verdict::Failed(problem) => {
                    failed += 1;
                    println!("FAILED {case}\n  {problem}");
                }
            }
        }
    }
    println!("{passed} passed, {failed} failed");
    ExitCode::from(u8::from(failed > 0))
}
