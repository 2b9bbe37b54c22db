//! Exactly-once delivery and ordering.

use std::collections::{BTreeMap, HashMap};

use googleapis_tonic_google_rpc::google::rpc;
use prost::Message as _;
use rand::rngs::Xoshiro256PlusPlus;
use rand::{RngExt, SeedableRng};

use super::*;

const INVALID: &str = "PERMANENT_FAILURE_INVALID_ACK_ID";

fn exactly_once() -> Rig {
    Rig::with(Settings { exactly_once: true, ..Settings::default() })
}

fn ordered() -> Rig {
    Rig::with(Settings { ordering: true, ..Settings::default() })
}

/// The ack ids that failed, with the reasons.
fn failures(result: Result<(), Status>) -> HashMap<String, String> {
    let status = rpc::Status::decode(result.unwrap_err().details()).unwrap();
    assert_eq!(status.details[0].type_url, "type.googleapis.com/google.rpc.ErrorInfo");
    rpc::ErrorInfo::decode(&status.details[0].value[..]).unwrap().metadata
}

fn only(message: &ReceivedMessage, reason: &str) -> HashMap<String, String> {
    HashMap::from([(message.ack_id.clone(), reason.to_owned())])
}

#[tokio::test]
async fn replies_say_which_mode_the_subscription_is_in() {
    let cases =
        [(Rig::new(), (false, false)), (exactly_once(), (true, false)), (ordered(), (false, true))];
    for (rig, expected) in cases {
        rig.publish("a");
        let flags = rig.stream().await.reply().await.subscription_properties.unwrap();
        assert_eq!((flags.exactly_once_delivery_enabled, flags.message_ordering_enabled), expected);
    }
}

#[tokio::test]
async fn exactly_once_takes_only_the_newest_unexpired_ack_id() {
    let rig = exactly_once();
    rig.publish("a b");
    let stale = rig.pull().await;
    rig.sandbox.advance_clock(LEASE);
    assert_eq!(failures(rig.ack(&stale[..1]).await), only(&stale[0], INVALID));
    let fresh = rig.pull().await;
    assert_eq!(failures(rig.extend(&stale[..1], 60).await), only(&stale[0], INVALID));

    let mixed = [stale[0].clone(), fresh[1].clone()];
    assert_eq!(failures(rig.ack(&mixed).await), only(&stale[0], INVALID));
    assert_eq!(rig.counts().acked, 1);
    rig.ack(&fresh).await.unwrap();
    assert_eq!(failures(rig.ack(&stale[1..]).await), only(&stale[1], INVALID));
    assert_eq!(rig.counts().unacked, 0);
}

#[tokio::test]
async fn exactly_once_never_resends_after_a_good_ack() {
    let rig = exactly_once();
    for fault in [Fault::ForgetAck, Fault::Duplicate, Fault::DuplicateAfterAck(Duration::ZERO)] {
        rig.pubsub.inject(fault, When::Always);
    }
    rig.publish("a");
    rig.ack(&rig.pull().await).await.unwrap();
    rig.sandbox.advance_clock(LEASE);
    assert_eq!(words(&rig.pull().await), "");
}

#[tokio::test]
async fn exactly_once_can_fail_some_ids_transiently() {
    let rig = exactly_once();
    rig.inject_once(Fault::FailAckId);
    rig.publish("a b");
    let held = rig.pull().await;
    let failed = failures(rig.ack(&held).await);
    assert_eq!(failed.len(), 1);
    assert!(failed[&held[0].ack_id].starts_with("TRANSIENT_"));
    rig.ack(&held[..1]).await.unwrap();
    assert_eq!(rig.counts().acked, 2);
}

#[tokio::test]
async fn exactly_once_confirms_acks_on_the_stream() {
    let rig = exactly_once();
    rig.publish("a b c");
    let held = rig.pull().await;
    rig.extend(&held[2..], 0).await.unwrap();
    let mut stream = rig.stream().await;
    stream.take(1).await;
    rig.inject_once(Fault::FailAckId);
    stream.ack(&held).await;
    let sorted = stream.reply().await.acknowledge_confirmation.unwrap();
    let found = [sorted.temporary_failed_ack_ids, sorted.ack_ids, sorted.invalid_ack_ids];
    assert_eq!(found, [0, 1, 2].map(|n| vec![held[n].ack_id.clone()]));
}

#[tokio::test]
async fn exactly_once_with_ordering_wants_acks_in_order() {
    let rig = Rig::with(Settings { exactly_once: true, ordering: true, ..Settings::default() });
    rig.publish("k:1 k:2");
    let mut held = rig.pull().await;
    let unordered = only(&held[1], "TRANSIENT_FAILURE_UNORDERED_ACK_ID");
    assert_eq!(failures(rig.ack(&held[1..]).await), unordered);
    held.reverse();
    rig.ack(&held).await.unwrap();
    assert_eq!(rig.counts().unacked, 0);
}

#[tokio::test]
async fn a_redelivery_replays_the_keys_later_messages_acked_or_not() {
    let rig = ordered();
    rig.publish("a:1 a:2 b:1 plain a:3 a:4");
    let mut stream = rig.stream().await;
    let held = stream.take(6).await;
    assert_eq!(words(&held), "a:1 a:2 b:1 plain a:3 a:4");
    rig.ack(&held[4..5]).await.unwrap();
    rig.extend(&held[1..2], 0).await.unwrap();
    assert_eq!(words(&stream.take(3).await), "a:2 a:3 a:4");
    stream.assert_idle().await;
}

#[tokio::test]
async fn a_key_stays_with_its_client_while_it_has_messages_outstanding() {
    let rig = ordered();
    let named = StreamingPullRequest { client_id: "one".into(), ..first_request() };
    rig.publish("a:1");
    let mut held = rig.stream_with(named.clone()).await.take(1).await;
    rig.until_streams_are(0).await;

    rig.publish("a:2 b:1");
    let mut other = rig.stream().await;
    assert_eq!(words(&other.take(1).await), "b:1");
    held.extend(rig.stream_with(named).await.take(1).await);
    assert_eq!(words(&held), "a:1 a:2");
    rig.until_streams_are(1).await;

    rig.publish("a:3");
    other.assert_idle().await;
    rig.ack(&held).await.unwrap();
    assert_eq!(words(&other.take(1).await), "a:3");
}

#[tokio::test]
async fn a_key_has_one_batch_outstanding_in_a_pull_or_on_demand() {
    let rig = ordered();
    rig.publish("a:1 a:2");
    let held = rig.pull().await;
    rig.publish("a:3");
    assert_eq!(words(&rig.pull().await), "");

    rig.pubsub.inject(Fault::OneBatchPerKey, When::Always);
    let mut stream = rig.stream().await;
    rig.ack(&held).await.unwrap();
    let held = stream.take(1).await;
    rig.publish("a:4");
    stream.assert_idle().await;
    stream.ack(&held).await;
    assert_eq!(words(&stream.take(1).await), "a:4");
}

#[tokio::test]
async fn no_mix_of_acks_nacks_and_faults_loses_a_message_or_skips_one_of_a_key() {
    for seed in 0..8 {
        let rig = ordered();
        let faults = [Fault::ForgetAck, Fault::Duplicate, Fault::Shuffle, Fault::Withhold(LEASE)];
        for fault in faults {
            rig.pubsub.inject(fault, When::chance(0.2, seed));
        }
        let mut random = Xoshiro256PlusPlus::seed_from_u64(seed);
        // How far each key has been delivered without a gap. The empty key is unordered.
        let mut reached = BTreeMap::from(["", "a", "b", "c"].map(|key| (key.to_owned(), 0)));
        let mut unkeyed = [false; 10];
        for n in 0..10 {
            rig.publish(&format!("a:{n} b:{n} :{n} c:{n}"));
        }
        while rig.counts().unacked > 0 {
            for message in rig.pull().await.chunks(1) {
                let word = words(message);
                let (key, n) = word.split_once(':').unwrap();
                let (n, next) = (n.parse::<usize>().unwrap(), reached.get_mut(key).unwrap());
                unkeyed[n] |= key.is_empty();
                assert!(
                    key.is_empty() || n <= *next,
                    "seed {seed}: {word} came before {key}:{next}"
                );
                *next = n + 1;
                match random.random_range(0..10) {
                    0 => rig.extend(message, 0).await.unwrap(),
                    1 => {}
                    _ => rig.ack(message).await.unwrap(),
                }
            }
            rig.sandbox.advance_clock(LEASE);
        }
        assert_eq!([reached["a"], reached["b"], reached["c"]], [10; 3], "seed {seed}");
        assert_eq!(unkeyed, [true; 10], "seed {seed}");
    }
}
