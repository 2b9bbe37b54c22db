//! A query as a step of a running job.

use std::fs;

use tidemill_engine::{DeadLetters, Job, JobConfig, Pipeline};

use super::Query;
use crate::file;

#[test]
fn every_record_is_written_filtered_or_kept_as_a_dead_letter() {
    let folder = tempfile::tempdir().unwrap();
    let [input, output, state] = ["in.jsonl", "out", "state"].map(|name| folder.path().join(name));
    let lines = [
        r#"{"id": "tx-1", "monto": 150.50}"#,
        r#"{"id": "tx-2", "monto": -3}"#,
        r#"{"id": "tx-3", "monto": null}"#,
        r#"{"id": "tx-4"}"#,
        r#"{"id": "tx-5", "monto": "#,
    ];
    fs::write(&input, lines.join("\n") + "\n").unwrap();

    let pipeline = Pipeline::new();
    pipeline
        .read("Read", file::lines(&input))
        .par_do("Query", Query::new(Some("monto > 0"), Some("id, monto")).unwrap())
        .write("Store", file::folder(&output));
    let ledger = Job::start(pipeline, JobConfig::new("query", &state)).unwrap().wait().unwrap();

    assert_eq!((ledger.read, ledger.written, ledger.filtered, ledger.dead_letters), (5, 1, 2, 2));
    let files = glob::glob(output.join("*.jsonl").to_str().unwrap()).unwrap();
    let rows: String = files.map(|path| fs::read_to_string(path.unwrap()).unwrap()).collect();
    assert_eq!(rows, "{\"id\":\"tx-1\",\"monto\":150.50}\n");
    let letters = DeadLetters::open(&state).unwrap().map(|letter| letter.unwrap().value);
    assert_eq!(letters.collect::<Vec<_>>(), lines[3..]);
}
