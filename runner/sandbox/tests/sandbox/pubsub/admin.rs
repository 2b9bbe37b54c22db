//! Topics, subscriptions and publishing.

use super::*;

fn subscription(name: &str, topic: &str) -> api::Subscription {
    api::Subscription { name: name.into(), topic: topic.into(), ..Default::default() }
}

#[tokio::test]
async fn each_subscription_gets_its_own_copy_of_what_follows_its_creation() {
    let rig = Rig::new();
    let later = "projects/other/subscriptions/later";
    rig.publish("before");
    rig.subscriber().create_subscription(subscription(later, TOPIC)).await.unwrap();
    rig.publish("after");
    let received = rig.pull().await;
    rig.ack(&received).await.unwrap();
    assert_eq!(words(&received), "before after");
    assert_eq!(words(&rig.pull_from(later).await.unwrap()), "after");
}

#[tokio::test]
async fn names_are_checked_and_taken_once() {
    let rig = Rig::new();
    let (longest, too_long) = ("a".repeat(255), "a".repeat(256));
    let good = ["abc", "A-_.~+%9", &longest].map(|id| (id, Code::Ok));
    let bad = ["ab", "1abc", "google", "a b c", "año", "a/bc", &too_long]
        .map(|id| (id, Code::InvalidArgument));
    for (id, expected) in good.into_iter().chain(bad).chain([("abc", Code::AlreadyExists)]) {
        let topic = api::Topic { name: format!("projects/p/topics/{id}"), ..Default::default() };
        assert_eq!(code(rig.publisher().create_topic(topic).await), expected, "{id}");
        let new = subscription(&format!("projects/p/subscriptions/{id}"), TOPIC);
        assert_eq!(code(rig.subscriber().create_subscription(new).await), expected, "{id}");
    }
    let orphan = subscription("projects/p/subscriptions/orphan", "projects/p/topics/missing");
    assert_eq!(code(rig.subscriber().create_subscription(orphan).await), Code::NotFound);
}

#[tokio::test]
async fn settings_get_their_defaults_and_are_checked() {
    let rig = Rig::new();
    let plain = subscription("projects/p/subscriptions/plain", TOPIC);
    let day = |days: i64| Some(prost_types::Duration { seconds: days * 86_400, nanos: 0 });
    for (new, expected) in [
        (api::Subscription { ack_deadline_seconds: 601, ..plain.clone() }, Code::InvalidArgument),
        (
            api::Subscription { message_retention_duration: day(32), ..plain.clone() },
            Code::InvalidArgument,
        ),
        (api::Subscription { filter: "attributes:x".into(), ..plain.clone() }, Code::Unimplemented),
        (plain.clone(), Code::Ok),
    ] {
        assert_eq!(code(rig.subscriber().create_subscription(new).await), expected);
    }
    let get = api::GetSubscriptionRequest { subscription: plain.name };
    let made = rig.subscriber().get_subscription(get.clone()).await.unwrap().into_inner();
    assert_eq!((made.ack_deadline_seconds, made.message_retention_duration), (10, day(7)));

    rig.publisher().delete_topic(api::DeleteTopicRequest { topic: TOPIC.into() }).await.unwrap();
    let left = rig.subscriber().get_subscription(get.clone()).await.unwrap().into_inner();
    assert_eq!(left.topic, "_deleted-topic_");
    let delete = api::DeleteSubscriptionRequest { subscription: left.name };
    rig.subscriber().delete_subscription(delete).await.unwrap();
    assert_eq!(code(rig.subscriber().get_subscription(get).await), Code::NotFound);
}

#[tokio::test]
async fn lists_are_paged_and_keep_to_their_project() {
    let rig = Rig::new();
    let elsewhere = "projects/p2/subscriptions/elsewhere";
    for topic in ["projects/p/topics/aaa", "projects/p/topics/zzz", "projects/p2/topics/aaa"] {
        rig.pubsub.create_topic(topic).unwrap();
    }
    rig.pubsub.create_subscription(elsewhere, TOPIC).unwrap();

    let mut list =
        api::ListTopicsRequest { project: "projects/p".into(), page_size: 2, ..Default::default() };
    for expected in [&["projects/p/topics/aaa", TOPIC][..], &["projects/p/topics/zzz"]] {
        let page = rig.publisher().list_topics(list.clone()).await.unwrap().into_inner();
        assert_eq!(page.topics.iter().map(|topic| &topic.name).collect::<Vec<_>>(), expected);
        list.page_token = page.next_page_token;
    }
    assert_eq!(list.page_token, "");

    let list =
        api::ListSubscriptionsRequest { project: "projects/p2".into(), ..Default::default() };
    let page = rig.subscriber().list_subscriptions(list).await.unwrap().into_inner();
    assert_eq!(page.subscriptions.iter().map(|s| &s.name).collect::<Vec<_>>(), [elsewhere]);
    let list = api::ListTopicSubscriptionsRequest { topic: TOPIC.into(), ..Default::default() };
    let page = rig.publisher().list_topic_subscriptions(list).await.unwrap().into_inner();
    assert_eq!(page.subscriptions, [SUBSCRIPTION, elsewhere]);
}

#[tokio::test]
async fn a_publish_past_a_limit_stores_nothing() {
    let rig = Rig::new();
    let sized = |bytes| api::PubsubMessage { data: vec![b'x'; bytes].into(), ..Default::default() };
    let keyed = |bytes| api::PubsubMessage { ordering_key: "k".repeat(bytes), ..sized(1) };
    let attributed = |count: usize, name: usize, value: usize| api::PubsubMessage {
        attributes: (0..count).map(|n| (format!("{n:0name$}"), "v".repeat(value))).collect(),
        ..sized(0)
    };
    let publish = async |topic: &str, messages| {
        code(rig.publisher().publish(api::PublishRequest { topic: topic.into(), messages }).await)
    };
    for messages in [
        vec![],
        vec![sized(1); 1001],
        vec![sized(1), sized(0)],
        vec![sized(10_000_001)],
        vec![sized(5_000_001); 2],
        vec![keyed(1025)],
        vec![attributed(101, 3, 1)],
        vec![attributed(1, 257, 1)],
        vec![attributed(1, 1, 1025)],
    ] {
        assert_eq!(publish(TOPIC, messages).await, Code::InvalidArgument);
    }
    assert_eq!(publish(TOPIC, vec![keyed(1), keyed(2)]).await, Code::FailedPrecondition);
    assert_eq!(publish("projects/p/topics/missing", vec![sized(1)]).await, Code::NotFound);
    assert_eq!(rig.counts().unacked, 0);
    for messages in [vec![sized(1); 1000], vec![keyed(1024)], vec![attributed(100, 256, 1024)]] {
        assert_eq!(publish(TOPIC, messages).await, Code::Ok);
    }
}

#[tokio::test]
async fn message_ids_are_unique_only_within_a_topic() {
    let (rig, other) = (Rig::new(), "projects/p/topics/other");
    rig.pubsub.create_topic(other).unwrap();
    let publish = |rig: &Rig, topic| rig.pubsub.publish(topic, Message::new("a")).unwrap();
    let first = publish(&rig, TOPIC);
    assert_eq!(publish(&rig, other), first);
    assert_ne!(publish(&rig, TOPIC), first);
    assert_ne!(publish(&Rig::new(), TOPIC), first, "a new sandbox repeats no id");
}

#[tokio::test]
async fn other_methods_are_refused_by_name() {
    let rig = Rig::new();
    let seek = rig.subscriber().seek(api::SeekRequest::default()).await.unwrap_err();
    assert_eq!(seek.code(), Code::Unimplemented);
    assert_eq!(seek.message(), "the sandbox does not implement google.pubsub.v1.Subscriber/Seek");
    let mut schemas = api::schema_service_client::SchemaServiceClient::new(rig.channel.clone());
    let other = schemas.get_schema(api::GetSchemaRequest::default()).await.unwrap_err();
    assert!(other.message().ends_with("SchemaService/GetSchema"), "{other:?}");
}

#[tokio::test]
async fn dropping_the_sandbox_ends_its_streams() {
    let rig = Rig::new();
    let mut stream = rig.stream().await;
    stream.assert_idle().await;
    drop(rig.sandbox);
    assert!(!matches!(stream.next().await, Ok(Some(_))));
}
