//! Leases, acks, retention and the log.

use tidemill_sandbox::pubsub::EventKind;

use super::*;

#[tokio::test]
async fn a_lapsed_message_returns_with_its_id_and_a_new_ack_id() {
    let rig = Rig::new();
    rig.publish("a");
    let mut stream = rig.stream().await;
    let first = stream.take(1).await;
    rig.advance(400);
    stream.assert_idle().await;
    rig.advance(200);
    let second = stream.take(1).await;
    assert_eq!(first[0].message, second[0].message);
    assert_ne!(first[0].ack_id, second[0].ack_id);
    assert_eq!(second[0].delivery_attempt, 0);

    rig.ack(&first).await.unwrap();
    assert_eq!(rig.counts().unacked, 1, "a stale id is accepted, to no effect");
    rig.ack(&second).await.unwrap();
    assert_eq!(rig.counts().unacked, 0);
}

#[tokio::test]
async fn a_stream_can_change_its_deadline() {
    let rig = Rig::new();
    let mut stream = rig.stream().await;
    stream
        .send(StreamingPullRequest { stream_ack_deadline_seconds: 300, ..Default::default() })
        .await;
    stream.reply().await;
    rig.publish("a");
    stream.take(1).await;
    rig.advance(300);
    stream.take(1).await;
}

#[tokio::test]
async fn an_extension_counts_from_now_and_zero_is_a_nack() {
    let rig = Rig::new();
    rig.publish("long short nacked");
    let held = rig.pull().await;
    assert_eq!(code(rig.extend(&held, 601).await), Code::InvalidArgument);
    assert_eq!(code(rig.extend(&held, -1).await), Code::InvalidArgument);
    rig.advance(200);
    rig.extend(&held[..1], 600).await.unwrap();
    rig.extend(&held[1..2], 200).await.unwrap();
    rig.extend(&held[2..], 0).await.unwrap();
    for (seconds, returned) in [(0, "nacked"), (200, "short"), (200, ""), (200, "long")] {
        rig.advance(seconds);
        let messages = rig.pull().await;
        assert_eq!(words(&messages), returned);
        if !messages.is_empty() {
            rig.ack(&messages).await.unwrap();
        }
    }
}

#[tokio::test]
async fn a_lease_still_lapses_after_very_many_extensions() {
    let rig = Rig::new();
    rig.publish(&["a"; 1000].join(" "));
    let held = rig.pull().await;
    for _ in 0..75 {
        rig.extend(&held, 600).await.unwrap();
    }
    assert_eq!(rig.counts().leased, 1000);
    rig.sandbox.advance_clock(LEASE);
    assert_eq!(rig.pull().await.len(), 1000);
}

#[tokio::test]
async fn ack_requests_over_512_kilobytes_are_refused_whole() {
    let rig = Rig::new();
    rig.publish(&["a"; 3000].join(" "));
    let mut stream = rig.stream().await;
    let held = stream.take(3000).await;
    assert_eq!(held[0].ack_id.len(), 200);
    assert_eq!(code(rig.ack(&held).await), Code::InvalidArgument);
    assert_eq!(code(rig.extend(&held, 0).await), Code::InvalidArgument);
    stream.ack(&held).await;
    assert_eq!(stream.end().await, Code::InvalidArgument);
    assert_eq!(code(rig.ack(&[]).await), Code::InvalidArgument);
    assert_eq!(rig.counts().leased, 3000);
    rig.ack(&held[..2500]).await.unwrap();
    assert_eq!(rig.counts().leased, 500);
}

#[tokio::test]
async fn a_dead_clients_ack_ids_work_elsewhere_and_its_leases_run_on() {
    let rig = Rig::new();
    rig.publish("a b c");
    let held = rig.stream().await.take(3).await;
    rig.until_streams_are(0).await;

    let mut next = rig.stream().await;
    next.ack(&held[..1]).await;
    next.assert_idle().await;
    assert_eq!(rig.counts().acked, 1);
    rig.ack(&held[..2]).await.unwrap();
    assert_eq!((rig.counts().acked, rig.counts().leased), (2, 1));
    rig.sandbox.advance_clock(LEASE);
    assert_eq!(words(&next.take(1).await), "c");
}

#[tokio::test]
async fn an_ack_id_is_useless_on_a_subscription_made_again() {
    let rig = Rig::new();
    rig.publish("old");
    let old = rig.pull().await;
    rig.pubsub.delete_subscription(SUBSCRIPTION).unwrap();
    rig.pubsub.create_subscription(SUBSCRIPTION, TOPIC).unwrap();
    rig.publish("new");
    rig.pull().await;
    rig.ack(&old).await.unwrap();
    assert_eq!(rig.counts().unacked, 1);
}

#[tokio::test]
async fn a_dead_clients_messages_can_return_at_once() {
    let rig = Rig::new();
    rig.inject_once(Fault::ReleaseOnDisconnect);
    rig.publish("a b");
    rig.stream().await.take(2).await;
    rig.until_streams_are(0).await;
    assert_eq!(words(&rig.pull().await), "a b");
}

#[tokio::test]
async fn retention_drops_old_messages_whether_leased_or_not() {
    for ordering in [false, true] {
        let retention = Some(Duration::from_secs(900));
        let rig = Rig::with(Settings { retention, ordering, ..Settings::default() });
        rig.publish("k:leased");
        rig.advance(500);
        rig.pull().await;
        rig.publish("k:waiting");
        rig.advance(400);
        assert_eq!((rig.counts().unacked, rig.counts().leased), (1, 0));
        rig.publish("k:new");
        rig.advance(500);
        assert_eq!(words(&rig.pull().await), "k:new");
    }
}

#[tokio::test]
async fn a_dead_letter_policy_counts_attempts_and_then_forwards() {
    let rig = Rig::on(Sandbox::start().unwrap());
    let (dead, graveyard) = ("projects/p/topics/dead", "projects/p/subscriptions/dead");
    for topic in [TOPIC, dead] {
        rig.pubsub.create_topic(topic).unwrap();
    }
    rig.pubsub.create_subscription(graveyard, dead).unwrap();
    let settings = Settings { dead_letter: Some((dead.into(), 5)), ..Settings::default() };
    rig.pubsub.create_subscription_with(SUBSCRIPTION, TOPIC, settings).unwrap();
    rig.publish("poison");
    for attempt in 1..=5 {
        let held = rig.pull().await;
        assert_eq!(held[0].delivery_attempt, attempt);
        rig.extend(&held, 0).await.unwrap();
    }
    assert_eq!(rig.counts().unacked, 0);
    assert_eq!(words(&rig.pull_from(graveyard).await.unwrap()), "poison");
}

#[tokio::test]
async fn the_log_is_opt_in_and_tells_each_messages_story() {
    use EventKind::*;
    let rig = Rig::new();
    assert!(rig.pubsub.log(SUBSCRIPTION).is_err());
    rig.pubsub.start_log();
    let id = rig.pubsub.publish(TOPIC, Message::new("a")).unwrap();
    rig.extend(&rig.pull().await, 0).await.unwrap();
    rig.extend(&rig.pull().await, 300).await.unwrap();
    rig.advance(300);
    rig.ack(&rig.pull().await).await.unwrap();

    let log = rig.pubsub.log(SUBSCRIPTION).unwrap();
    let kinds: Vec<_> = log.iter().map(|event| event.kind).collect();
    assert_eq!(kinds, [Delivered, Nacked, Delivered, Extended, Lapsed, Delivered, Acked]);
    assert!(log.iter().all(|event| event.message_id == id && event.data == "a"));
    assert!((log[6].time - log[0].time).num_seconds() >= 300);
}
