//! Fraud alerts with state and timers. A thief tries a card with a small payment before making a
//! large one, so this reports each large payment that follows a small one within a minute.
//!
//! ```sh
//! cat > payments.jsonl <<'END'
//! {"account":"ana","cents":50,"at":"2026-10-25T12:00:00Z"}
//! {"account":"ana","cents":90000,"at":"2026-10-25T12:00:40Z"}
//! END
//! cargo run --example fraud_alerts -- payments.jsonl alerts
//! cat alerts/*.jsonl
//! ```

use std::path::PathBuf;

use clap::Parser;
use tidemill::prelude::*;

const SMALL_CENTS: i64 = 100;
const LARGE_CENTS: i64 = 50_000;

/// Reports large payments that closely follow small ones.
#[derive(Parser)]
struct Arguments {
    /// JSON lines with account, cents and at
    payments: PathBuf,
    /// The folder that gets the alerts
    alerts: PathBuf,
    #[command(flatten)]
    job: JobOptions,
}

#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
struct Payment {
    account: String,
    cents: i64,
    at: Timestamp,
}

#[derive(Debug, Clone, PartialEq, Serialize)]
struct Alert {
    small: Payment,
    large: Payment,
}

#[derive(Clone)]
struct DetectFraud;

impl StatefulDoFn<String, Payment> for DetectFraud {
    /// The account's last small payment, while it is recent.
    type State = ValueState<Payment>;
    type Output = Alert;

    fn process(
        &mut self,
        payment: Payment,
        small: &mut Self::State,
        context: &mut StatefulContext<'_, String, Alert>,
    ) -> Result<(), Cause> {
        if (0..=SMALL_CENTS).contains(&payment.cents) {
            context.event_timer("forget").set(payment.at + minutes(1))?;
            small.set(payment);
        } else if let Some(small) = small.get().filter(|_| payment.cents >= LARGE_CENTS) {
            context.output(Alert { small: small.clone(), large: payment });
        }
        Ok(())
    }

    fn on_timer(
        &mut self,
        _: &Timer,
        small: &mut Self::State,
        _: &mut StatefulContext<'_, String, Alert>,
    ) -> Result<(), Cause> {
        small.clear();
        Ok(())
    }

    /// "Follows" is about when payments were made, not when they arrived.
    fn requires_time_sorted_input(&self) -> bool {
        true
    }
}

fn detect(payments: &PCollection<Payment>) -> PCollection<Alert> {
    payments
        .map("By account", |payment| (payment.account.clone(), payment))
        .par_do_stateful("Detect", DetectFraud)
}

fn pipeline(arguments: &Arguments) -> Pipeline {
    let pipeline = Pipeline::new();
    let payments = pipeline
        .read("Read", file::lines(&arguments.payments))
        .parse_json::<Payment>("Parse")
        .event_time("Paid at", |payment| payment.at, max_delay(seconds(10)));
    detect(&payments).write("Store", file::folder(&arguments.alerts));
    pipeline
}

fn main() -> tidemill::Result<()> {
    let arguments = Arguments::parse();
    tidemill::run_with(pipeline(&arguments), &arguments.job).map(drop)
}

#[cfg(test)]
mod tests {
    use std::fs;

    use tidemill::testing::{TestPipeline, at};

    use super::*;

    fn pay(account: &str, cents: i64, second: i64) -> Payment {
        Payment { account: account.into(), cents, at: at(second * 1000) }
    }

    /// The alerts for `payments`, which arrive one by one in this order.
    fn alerts(payments: &[Payment]) -> Vec<Alert> {
        let test = TestPipeline::new().restoring();
        let stream = test.stream("Payments");
        let alerts = test.watch(&detect(&stream));
        for payment in payments {
            stream.add([(payment.clone(), payment.at)]);
        }
        stream.advance_watermark_to(at(1_000_000));
        alerts.values()
    }

    #[test]
    fn a_large_payment_is_reported_up_to_a_minute_after_a_small_one() {
        let (small, large) = (pay("ana", 50, 0), pay("ana", 90_000, 60));
        let others = [pay("ana", 2_000, 10), pay("bo", 90_000, 20), pay("ana", 90_000, 61)];
        let payments = [&[small.clone(), large.clone()], &others[..]].concat();
        assert_eq!(alerts(&payments), [Alert { small, large }]);
    }

    #[test]
    fn another_small_payment_starts_the_minute_again() {
        let (small, large) = (pay("ana", 70, 50), pay("ana", 90_000, 100));
        let payments = [pay("ana", 50, 0), small.clone(), large.clone()];
        assert_eq!(alerts(&payments), [Alert { small, large }]);
    }

    #[test]
    fn the_order_of_payment_counts_and_not_that_of_arrival() {
        let (small, large) = (pay("ana", 50, 5), pay("ana", 90_000, 8));
        assert_eq!(alerts(&[large.clone(), small.clone()]), [Alert { small, large }]);
        assert_eq!(alerts(&[pay("ana", 50, 8), pay("ana", 90_000, 5)]), []);
    }

    #[test]
    fn the_program_runs_on_files() {
        let folder = tempfile::tempdir().unwrap();
        let [payments, alerts, state] = ["in", "out", "state"].map(|name| folder.path().join(name));
        let (small, large) = (pay("ana", 50, 0), pay("ana", 90_000, 40));
        let lines = [&small, &large].map(|payment| serde_json::to_string(payment).unwrap());
        fs::write(&payments, lines.join("\n")).unwrap();

        let arguments = Arguments { payments, alerts, job: JobOptions::with_state(state) };
        arguments.job.start(pipeline(&arguments)).unwrap().wait().unwrap();
        let files = fs::read_dir(&arguments.alerts).unwrap();
        let written: String =
            files.map(|file| fs::read_to_string(file.unwrap().path()).unwrap()).collect();
        assert_eq!(written, serde_json::to_string(&Alert { small, large }).unwrap() + "\n");
    }
}
