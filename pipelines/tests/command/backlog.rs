//! Windows over a Pub/Sub backlog that comes in no order.

use std::collections::BTreeMap;
use std::time::Duration;

use serde_json::{Value, json};
use tidemill::sandbox::pubsub::{Fault, Message};
use tidemill::sandbox::{Sandbox, When};
use tidemill::{Timestamp, millis, minutes};

use crate::support::{Scratch, wait_until};

const TOPIC: &str = "projects/shop/topics/clicks";
const SUBSCRIPTION: &str = "projects/shop/subscriptions/clicks";

/// It takes over a minute, because it waits for the default watermark to close the windows.
#[test]
fn nothing_in_a_shuffled_hour_of_backlog_is_late_after_a_kill() {
    let (mut scratch, sandbox) = (Scratch::new(), Sandbox::start().unwrap());
    scratch.env = sandbox.env();
    let broker = sandbox.pubsub();
    broker.create_topic(TOPIC).unwrap();
    broker.create_subscription(SUBSCRIPTION, TOPIC).unwrap();
    broker.inject(Fault::Shuffle, When::Always);
    // A cap on what is outstanding stretches the backlog over many checkpoints.
    broker.inject(Fault::HiddenCap(500), When::Always);
    let click = |time: Timestamp| Message::new(json!({"at": time}).to_string());
    let start = Timestamp::from_millis(Timestamp::now().millis() / 60_000 * 60_000) - minutes(65);
    broker.publish_all(TOPIC, (0..12_000).map(|n| click(start + millis(n * 300)))).unwrap();

    let words = format!(
        "aggregate --from pubsub:{SUBSCRIPTION} --to out --time at --window fixed:60s --state state --report report.json"
    );
    let spawn = || scratch.spawn(&words, &["--select", "count(*) AS n"]);
    let killed = spawn();
    wait_until("a third is acknowledged", || broker.counts(SUBSCRIPTION).unwrap().acked > 4000);
    drop(killed);
    assert!(broker.counts(SUBSCRIPTION).unwrap().acked < 12_000);

    let mut job = spawn();
    wait_until("live clicks have closed the hour's windows", || {
        broker.publish(TOPIC, click(Timestamp::now())).unwrap();
        std::thread::sleep(Duration::from_millis(200));
        scratch.lines("out").len() >= 60
    });
    job.signal("TERM");
    assert!(job.0.wait().unwrap().success(), "{}", scratch.log());

    let row = |line: &String| {
        let row: Value = serde_json::from_str(line).unwrap();
        (row["window_start"].as_str().unwrap().parse().unwrap(), row["n"].as_u64().unwrap())
    };
    let counts: BTreeMap<Timestamp, u64> = scratch.lines("out").iter().map(row).take(60).collect();
    assert_eq!(counts, (0..60).map(|minute| (start + minutes(minute), 200)).collect());
    assert_eq!(scratch.report()[3], 0);
}
