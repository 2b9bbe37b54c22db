//! `tidemill demo`: a whole job against the sandbox, through the real connectors.

use std::io::{self, Write};

use tidemill::prelude::*;
use tidemill::sandbox::{self, Sandbox};
use tidemill::{DeadLetters, Ledger};

use crate::dead_letters;

#[derive(Clone, Copy, Default, clap::ValueEnum)]
pub enum Demo {
    /// Pub/Sub to BigQuery, with a filter and a malformed message
    #[default]
    Transactions,
}

const TOPIC: &str = "projects/my-project/topics/transacciones";
const SUBSCRIPTION: &str = "projects/my-project/subscriptions/transacciones-sub";
const TABLE: &str = "my-project:dataset_streaming.transacciones";

const TRANSACTIONS: [&str; 6] = [
    r#"{"id": "tx-1001", "monto": 150.50, "timestamp": "2023-10-25T12:00:00Z"}"#,
    r#"{"id": "tx-1002", "monto": -20.00, "timestamp": "2023-10-25T12:00:01Z"}"#,
    r#"{"id": "tx-1003", "monto": 89.99, "timestamp": "2023-10-25T12:00:02Z"}"#,
    r#"{"id": "tx-1004", "monto": 0, "timestamp": "2023-10-25T12:00:03Z"}"#,
    r#"{"id": "tx-1005", "monto": 12.75, "timesta"#,
    r#"{"id": "tx-1006", "monto": 1200, "timestamp": "2023-10-25T12:00:05Z"}"#,
];

#[derive(Clone, Serialize, Deserialize)]
struct Transaction {
    id: String,
    monto: f64,
    timestamp: String,
}

impl Demo {
    pub fn run(self) -> Result<(), Cause> {
        let (sandbox, folder) = (Sandbox::start()?, tempfile::tempdir()?);
        let (pipeline, rows) = match self {
            Self::Transactions => (
                transactions(&sandbox)?,
                "SELECT * FROM dataset_streaming.transacciones ORDER BY id",
            ),
        };
        let state = folder.path().join("state");
        let options = JobOptions { until_end: true, ..JobOptions::with_state(&state) };
        let ledger = options.start(pipeline)?.wait()?;

        let mut out = io::stdout().lock();
        writeln!(out, "\n{rows}")?;
        sandbox.bigquery().query_lines(rows)?.iter().try_for_each(|row| writeln!(out, "{row}"))?;
        writeln!(out, "\nDead letters")?;
        for letter in DeadLetters::open(&state)? {
            dead_letters::print(&letter?, &mut out)?;
        }
        Ok(print_ledger(&ledger, &mut out)?)
    }
}

fn transactions(sandbox: &Sandbox) -> Result<Pipeline, Cause> {
    let (broker, warehouse) = (sandbox.pubsub(), sandbox.bigquery());
    broker.create_topic(TOPIC)?;
    broker.create_subscription(SUBSCRIPTION, TOPIC)?;
    broker.publish_all(TOPIC, TRANSACTIONS.map(sandbox::pubsub::Message::new))?;
    let mut out = io::stdout().lock();
    writeln!(out, "Published to {TOPIC}, in a sandbox on this machine")?;
    TRANSACTIONS.iter().try_for_each(|message| writeln!(out, "{message}"))?;
    writeln!(out, "\nKeeping monto > 0, and appending to {TABLE}")?;

    let source = pubsub::subscription(SUBSCRIPTION)
        .endpoint(format!("http://{}", broker.endpoint()))
        .quiet_time(seconds(1));
    let sink = bigquery::table(TABLE)
        .schema("id:STRING, monto:FLOAT, timestamp:STRING")
        .endpoint(warehouse.rest_endpoint())
        .storage_endpoint(warehouse.storage_endpoint());
    let pipeline = Pipeline::new();
    pipeline
        .read("Read", source)
        .parse_json::<Transaction>("Parse")
        .filter("Positive", |t| t.monto > 0.0)
        .write("Store", sink);
    Ok(pipeline)
}

fn print_ledger(ledger: &Ledger, out: &mut impl Write) -> io::Result<()> {
    writeln!(out, "\nLedger: {ledger}")?;
    writeln!(out, "step        received  consumed  filtered  duplicates  dead letters")?;
    for step in &ledger.steps {
        let tidemill::Counts { received, consumed, filtered, duplicates, dead_letters, .. } =
            step.counts;
        writeln!(
            out,
            "{:<10}{received:>10}{consumed:>10}{filtered:>10}{duplicates:>12}{dead_letters:>14}",
            step.name
        )?;
    }
    Ok(())
}
