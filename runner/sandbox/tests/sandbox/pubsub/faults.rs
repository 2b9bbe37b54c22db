//! Lost calls, duplicates and disorder.

use tidemill_sandbox::pubsub::Call;

use super::*;

const HOUR: Duration = Duration::from_secs(3600);

#[tokio::test]
async fn a_call_can_fail_hang_or_lose_its_reply() {
    let rig = Rig::new();
    rig.publish("a");
    let held = rig.pull().await;
    rig.inject_once(Fault::Fail(Call::Acknowledge, Code::Aborted));
    rig.extend(&held, 600).await.unwrap();
    assert_eq!(code(rig.ack(&held).await), Code::Aborted);
    assert_eq!(rig.counts().unacked, 1);

    rig.inject_once(Fault::LoseReply(Call::Acknowledge));
    assert_eq!(code(rig.ack(&held).await), Code::Unavailable);
    assert_eq!(rig.counts().unacked, 0);

    rig.inject_once(Fault::Hang(Call::Acknowledge));
    assert_pending(rig.ack(&held)).await;
}

#[tokio::test]
async fn a_publish_can_be_stored_and_its_reply_lost() {
    let rig = Rig::new();
    rig.inject_once(Fault::LoseReply(Call::Publish));
    let message = api::PubsubMessage { data: "a".into(), ..Default::default() };
    let request = api::PublishRequest { topic: TOPIC.into(), messages: vec![message] };
    assert_eq!(code(rig.publisher().publish(request.clone()).await), Code::Unavailable);
    rig.publisher().publish(request).await.unwrap();
    assert_eq!(words(&rig.pull().await), "a a");
}

#[tokio::test]
async fn an_ack_can_be_forgotten() {
    let rig = Rig::new();
    rig.inject_once(Fault::ForgetAck);
    rig.publish("a b");
    rig.ack(&rig.pull().await).await.unwrap();
    rig.sandbox.advance_clock(LEASE);
    assert_eq!(words(&rig.pull().await), "a");
}

#[tokio::test]
async fn a_message_can_come_again_during_its_lease() {
    for fault in [Fault::Duplicate, Fault::DuplicateWithNewPublishTime] {
        let rig = Rig::new();
        rig.pubsub.inject(fault, When::Always);
        rig.publish("a");
        let mut stream = rig.stream().await;
        let both = stream.take(2).await;
        stream.assert_idle().await;
        let (first, copy) = (body(&both[0]), body(&both[1]));
        assert_eq!(first.message_id, copy.message_id);
        assert_ne!(both[0].ack_id, both[1].ack_id);
        assert_eq!(first.publish_time == copy.publish_time, fault == Fault::Duplicate);
    }
}

#[tokio::test]
async fn a_message_can_come_again_on_another_stream() {
    let rig = Rig::new();
    rig.pubsub.inject(Fault::DuplicateOnAnotherStream, When::Always);
    let mut streams = [rig.stream().await, rig.stream().await];
    for stream in &mut streams {
        stream.assert_idle().await;
    }
    rig.publish("a b");
    for stream in &mut streams {
        assert_eq!(words(&stream.take(2).await), "a b");
        stream.assert_idle().await;
    }
}

#[tokio::test]
async fn a_message_can_come_again_after_its_ack() {
    let rig = Rig::new();
    rig.inject_once(Fault::DuplicateAfterAck(HOUR));
    rig.publish("a");
    let first = rig.pull().await;
    rig.ack(&first).await.unwrap();
    assert_eq!((rig.counts().acked, rig.pull().await.len()), (1, 0));
    rig.sandbox.advance_clock(HOUR);
    assert_eq!(rig.pull().await[0].message, first[0].message);
}

#[tokio::test]
async fn a_payload_can_be_published_again_under_another_id() {
    for delay in [Duration::ZERO, HOUR] {
        let rig = Rig::new();
        rig.pubsub.inject(Fault::PublishTwice(delay), When::Always);
        let mut stream = rig.stream().await;
        rig.pubsub.publish(TOPIC, Message::new("a").attribute("id", "7")).unwrap();
        let mut both = Vec::new();
        if delay == HOUR {
            both = stream.take(1).await;
            rig.ack(&both).await.unwrap();
            stream.assert_idle().await;
            rig.sandbox.advance_clock(HOUR);
        }
        both.extend(stream.take(2 - both.len()).await);
        let (first, again) = (body(&both[0]), body(&both[1]));
        assert_eq!((&first.data, &first.attributes), (&again.data, &again.attributes));
        assert_ne!(first.message_id, again.message_id);
        let gap = again.publish_time.unwrap().seconds - first.publish_time.unwrap().seconds;
        assert!(gap >= delay.as_secs() as i64);
    }
}

#[tokio::test]
async fn an_old_message_can_be_withheld_while_newer_ones_flow() {
    let rig = Rig::new();
    rig.inject_once(Fault::Withhold(Duration::from_secs(300)));
    rig.publish("old new");
    let mut stream = rig.stream().await;
    assert_eq!(words(&stream.take(1).await), "new");
    stream.assert_idle().await;
    rig.advance(300);
    assert_eq!(words(&stream.take(1).await), "old");
}

#[tokio::test]
async fn delivery_can_be_shuffled() {
    let rig = Rig::new();
    rig.pubsub.inject(Fault::Shuffle, When::Always);
    let in_order = "a b c d e f g h i j k l";
    rig.publish(in_order);
    let mut received = rig.pull().await;
    assert_ne!(words(&received), in_order);
    received.sort_by_key(|message| body(message).data.clone());
    assert_eq!(words(&received), in_order);
}

#[tokio::test]
async fn a_seed_picks_the_same_occasions_every_time() {
    let survivors = async |seed| {
        let rig = Rig::new();
        let fault = Fault::Withhold(HOUR);
        rig.pubsub.inject(fault, When::chance(0.25, seed));
        rig.pubsub.publish_all(TOPIC, (0..400).map(|n| Message::new(n.to_string()))).unwrap();
        let received = rig.pull().await;
        assert_eq!(rig.pubsub.strikes(fault), 400 - received.len() as u64);
        assert!((250..350).contains(&received.len()));
        words(&received)
    };
    assert_eq!(survivors(1).await, survivors(1).await);
    assert_ne!(survivors(1).await, survivors(2).await);
}
