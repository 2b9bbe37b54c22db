//! What is delivered, and how much of it at a time.

use std::collections::HashSet;
use std::time::SystemTime;

use super::*;

fn limited(messages: i64, bytes: i64) -> StreamingPullRequest {
    StreamingPullRequest {
        max_outstanding_messages: messages,
        max_outstanding_bytes: bytes,
        ..first_request()
    }
}

#[tokio::test]
async fn delivery_pauses_at_the_message_limit_until_an_ack_or_a_nack() {
    let rig = Rig::new();
    rig.publish("a b c d");
    let mut stream = rig.stream_with(limited(2, 0)).await;
    let held = stream.take(2).await;
    stream.assert_idle().await;
    stream.ack(&held[..1]).await;
    assert_eq!(words(&stream.take(1).await), "c");
    stream.assert_idle().await;
    rig.extend(&held[1..], 0).await.unwrap();
    assert_eq!(words(&stream.take(1).await), "d");
    stream.assert_idle().await;
    assert_eq!((rig.counts().unacked, rig.counts().leased), (3, 2));
}

#[tokio::test]
async fn delivery_pauses_once_the_byte_limit_is_reached() {
    let rig = Rig::new();
    rig.publish("aaaa bbbb cccc dddd");
    let mut stream = rig.stream_with(limited(0, 5)).await;
    let held = stream.take(2).await;
    stream.assert_idle().await;
    rig.ack(&held[..1]).await.unwrap();
    assert_eq!(words(&stream.take(1).await), "cccc");
    stream.assert_idle().await;
}

#[tokio::test]
async fn a_limit_can_be_overshot_by_one_reply_or_secretly_lowered() {
    let rig = Rig::new();
    rig.pubsub.inject(Fault::Overshoot, When::Always);
    rig.publish("a b c d");
    let mut stream = rig.stream_with(limited(2, 0)).await;
    stream.take(4).await;
    rig.publish("e f g");
    stream.assert_idle().await;

    rig.pubsub.clear_faults();
    rig.inject_once(Fault::HiddenCap(1));
    let mut capped = rig.stream_with(limited(100, 0)).await;
    capped.take(1).await;
    capped.assert_idle().await;
}

#[tokio::test]
async fn replies_pass_four_mebibytes_only_for_one_big_message_or_on_demand() {
    let rig = Rig::new();
    let mut stream = rig.stream().await;
    let quarter_mebibytes = || (0..24).map(|_| Message::new(vec![b'x'; 1 << 18]));
    rig.pubsub.publish_all(TOPIC, quarter_mebibytes()).unwrap();
    assert_eq!(stream.reply().await.received_messages.len(), 4);
    stream.take(20).await;

    rig.inject_once(Fault::LargeReply);
    rig.pubsub.publish_all(TOPIC, quarter_mebibytes()).unwrap();
    assert_eq!(stream.reply().await.received_messages.len(), 24);

    let biggest = api::PubsubMessage { data: vec![b'x'; 10_000_000].into(), ..Default::default() };
    let request = api::PublishRequest { topic: TOPIC.into(), messages: vec![biggest] };
    rig.publisher().publish(request).await.unwrap();
    assert_eq!(body(&stream.take(1).await[0]).data.len(), 10_000_000);
}

#[tokio::test]
async fn awkward_messages_arrive_as_they_were_published() {
    let rig = Rig::new();
    let stamps = ["yesterday", "0", "9999-12-31T23:59:59Z"];
    let stamped = stamps.map(|stamp| Message::new("").attribute("at", stamp));
    rig.pubsub.publish_all(TOPIC, stamped).unwrap();
    let ancient = Message::new(&b"\xff\xfe"[..]).publish_time(SystemTime::UNIX_EPOCH);
    let id = rig.pubsub.publish(TOPIC, ancient).unwrap();

    let received = rig.pull().await;
    for (message, stamp) in received.iter().map(body).zip(stamps) {
        assert_eq!((message.data.len(), message.attributes["at"].as_str()), (0, stamp));
    }
    let last = body(&received[3]);
    assert_eq!((&last.data[..], &last.message_id), (&b"\xff\xfe"[..], &id));
    assert_eq!(last.publish_time.unwrap().seconds, 0);
}

#[tokio::test]
async fn a_pull_waits_for_a_message_but_not_for_ever() {
    let rig = Rig::new();
    let pull = |max_messages| {
        let request = api::PullRequest {
            subscription: SUBSCRIPTION.into(),
            max_messages,
            ..Default::default()
        };
        let mut subscriber = rig.subscriber();
        async move { subscriber.pull(request).await.map(|reply| reply.into_inner().received_messages) }
    };
    assert_eq!(code(pull(0).await), Code::InvalidArgument);
    assert_eq!(words(&patiently(pull(1)).await.unwrap()), "");
    rig.publish("a b c");
    assert_eq!(words(&pull(2).await.unwrap()), "a b");
}

#[tokio::test]
async fn a_hundred_thousand_messages_each_arrive_once() {
    const COUNT: usize = 100_000;
    let rig = Rig::new();
    rig.pubsub.publish_all(TOPIC, (0..COUNT).map(|n| Message::new(n.to_string()))).unwrap();
    let mut stream = rig.stream_with(limited(5_000, 0)).await;
    let mut seen = HashSet::new();
    while seen.len() < COUNT {
        let messages = stream.reply().await.received_messages;
        assert!(messages.iter().all(|message| seen.insert(body(message).data.to_vec())));
        rig.extend(&messages, 600).await.unwrap();
        rig.ack(&messages).await.unwrap();
    }
    let counts = rig.counts();
    assert_eq!((counts.unacked, counts.delivered, counts.acked), (0, 100_000, 100_000));
}
