//! The life of a `StreamingPull`.

use tidemill_sandbox::pubsub::{Call, Ending};

use super::*;

type Edit = fn(&mut StreamingPullRequest);

#[tokio::test]
async fn the_first_request_needs_a_subscription_and_a_deadline_in_range() {
    let rig = Rig::new();
    let cases: [(Edit, Code); 6] = [
        (|first| first.subscription.clear(), Code::InvalidArgument),
        (|first| first.subscription = "loader".into(), Code::InvalidArgument),
        (|first| first.subscription.push('x'), Code::NotFound),
        (|first| first.stream_ack_deadline_seconds = 0, Code::InvalidArgument),
        (|first| first.stream_ack_deadline_seconds = 9, Code::InvalidArgument),
        (|first| first.stream_ack_deadline_seconds = 601, Code::InvalidArgument),
    ];
    for (edit, expected) in cases {
        let mut first = first_request();
        edit(&mut first);
        assert_eq!(rig.stream_with(first.clone()).await.end().await, expected, "{first:?}");
    }
    let shortest = StreamingPullRequest { stream_ack_deadline_seconds: 10, ..first_request() };
    rig.stream_with(shortest).await.assert_idle().await;
}

#[tokio::test]
async fn a_bad_later_request_aborts_the_stream() {
    let rig = Rig::new();
    rig.publish("a");
    let ids = ack_ids(&rig.pull().await);
    let cases: [Edit; 10] = [
        |later| later.subscription = SUBSCRIPTION.into(),
        |later| later.max_outstanding_messages = 5,
        |later| later.max_outstanding_bytes = 5,
        |later| later.protocol_version = 1,
        |later| later.stream_ack_deadline_seconds = 5,
        |later| later.modify_deadline_seconds.clear(),
        |later| later.modify_deadline_seconds[0] = -1,
        |later| later.modify_deadline_seconds[0] = 601,
        |later| later.modify_deadline_ack_ids[0].truncate(199),
        |later| later.ack_ids = vec!["nonsense".into()],
    ];
    for edit in cases {
        let mut later = StreamingPullRequest {
            modify_deadline_ack_ids: ids.clone(),
            modify_deadline_seconds: vec![600],
            ..Default::default()
        };
        let mut stream = rig.stream().await;
        stream.send(later.clone()).await;
        stream.assert_idle().await;
        edit(&mut later);
        stream.send(later.clone()).await;
        assert_eq!(stream.end().await, Code::InvalidArgument, "{later:?}");
    }
}

#[tokio::test]
async fn a_stream_ends_when_its_subscription_is_detached_or_deleted() {
    let rig = Rig::new();
    let mut stream = rig.stream().await;
    rig.publish("a");
    stream.take(1).await;
    let detach = api::DetachSubscriptionRequest { subscription: SUBSCRIPTION.into() };
    rig.publisher().detach_subscription(detach).await.unwrap();
    assert_eq!(stream.end().await, Code::FailedPrecondition);
    rig.publish("b");
    assert_eq!(rig.counts().unacked, 0);
    assert_eq!(code(rig.pull_from(SUBSCRIPTION).await), Code::FailedPrecondition);

    let rig = Rig::new();
    let mut stream = rig.stream().await;
    stream.assert_idle().await;
    rig.pubsub.delete_subscription(SUBSCRIPTION).unwrap();
    rig.pubsub.create_subscription(SUBSCRIPTION, TOPIC).unwrap();
    assert_eq!(stream.end().await, Code::NotFound);
}

#[tokio::test]
async fn only_the_current_token_is_accepted() {
    let rig = Rig::new();
    let get = async |token: Option<&str>| {
        let mut request = tonic::Request::new(api::GetTopicRequest { topic: TOPIC.into() });
        if let Some(token) = token {
            request.metadata_mut().insert("authorization", token.parse().unwrap());
        }
        code(rig.publisher().get_topic(request).await)
    };
    rig.sandbox.require_token(Some("one"));
    assert_eq!(get(None).await, Code::Unauthenticated);
    assert_eq!(get(Some("Bearer one")).await, Code::Ok);
    rig.sandbox.require_token(Some("two"));
    assert_eq!(get(Some("Bearer one")).await, Code::Unauthenticated);
    rig.sandbox.require_token(None);
    assert_eq!(get(None).await, Code::Ok);
}

#[tokio::test]
async fn opening_a_stream_can_be_denied() {
    let rig = Rig::new();
    rig.inject_once(Fault::Fail(Call::StreamingPull, Code::PermissionDenied));
    let opened = rig.subscriber().streaming_pull(tokio_stream::once(first_request())).await;
    assert_eq!(code(opened), Code::PermissionDenied);
    rig.stream().await.assert_idle().await;
}

#[tokio::test]
async fn a_stream_can_be_ended_with_any_code_or_cleanly() {
    use Code::*;
    let rig = Rig::new();
    let retryable = [Unavailable, DeadlineExceeded, Internal, Aborted, ResourceExhausted, Unknown];
    let others = [Cancelled, PermissionDenied, Unauthenticated];
    let endings = retryable.into_iter().chain(others).map(|code| (Ending::Status(code), code));
    for (ending, expected) in endings.chain([(Ending::Clean, Ok)]) {
        let mut stream = rig.stream().await;
        stream.assert_idle().await;
        rig.pubsub.end_streams(ending);
        assert_eq!(stream.end().await, expected);
    }
}

#[tokio::test]
async fn a_reset_is_an_error_of_the_transport() {
    let rig = Rig::new();
    let mut stream = rig.stream().await;
    stream.assert_idle().await;
    rig.pubsub.end_streams(Ending::Reset);
    let error = stream.next().await.unwrap_err();
    assert!(error.message().contains("h2 protocol error"), "{error:?}");
}

#[tokio::test]
async fn a_stream_can_end_before_or_after_a_reply_that_was_leased() {
    let rig = Rig::new();
    let ending = Ending::Status(Code::Unavailable);
    rig.inject_once(Fault::EndBeforeReply(ending));
    rig.inject_once(Fault::EndAfterReply(ending));
    rig.publish("a");
    assert_eq!(rig.stream().await.end().await, Code::Unavailable);
    assert_eq!(rig.counts().leased, 1);

    let mut stream = rig.stream().await;
    stream.assert_idle().await;
    rig.sandbox.advance_clock(LEASE);
    assert_eq!(words(&stream.take(1).await), "a");
    assert_eq!(stream.end().await, Code::Unavailable);
}

#[tokio::test]
async fn pings_are_answered_only_from_protocol_version_one() {
    let rig = Rig::new();
    let mut old =
        rig.stream_with(StreamingPullRequest { protocol_version: 0, ..first_request() }).await;
    old.send(StreamingPullRequest::default()).await;
    assert_pending(old.next()).await;

    let mut stream = rig.stream().await;
    stream.assert_idle().await;
    rig.inject_once(Fault::IgnorePing);
    stream.send(StreamingPullRequest::default()).await;
    stream.assert_idle().await;
    assert_pending(stream.next()).await;
    assert_eq!(rig.pubsub.strikes(Fault::IgnorePing), 1);
}

#[tokio::test]
async fn a_silent_stream_stays_open_and_does_nothing() {
    let rig = Rig::new();
    let mut stream = rig.stream().await;
    rig.publish("a");
    let held = stream.take(1).await;
    rig.pubsub.end_streams(Ending::Silence);
    rig.publish("b");
    stream.ack(&held).await;
    stream.send(StreamingPullRequest::default()).await;
    assert_pending(stream.next()).await;
    assert_eq!((rig.counts().unacked, rig.counts().delivered), (2, 1));
}

#[tokio::test]
async fn a_stream_that_stops_pinging_can_be_closed() {
    let rig = Rig::new();
    rig.inject_once(Fault::CloseWhenQuiet(Duration::from_secs(1000)));
    let mut stream = rig.stream().await;
    for _ in 0..3 {
        stream.assert_idle().await;
        rig.advance(600);
    }
    rig.advance(600);
    assert_eq!(stream.end().await, Code::Unavailable);
}

#[tokio::test]
async fn headers_can_be_held_until_the_first_request() {
    let rig = Rig::new();
    rig.inject_once(Fault::HoldHeaders);
    let (requests, queue) = mpsc::channel(1);
    let mut subscriber = rig.subscriber();
    let mut opening = Box::pin(subscriber.streaming_pull(ReceiverStream::new(queue)));
    assert_pending(&mut opening).await;
    requests.send(first_request()).await.unwrap();
    let replies = patiently(opening).await.unwrap().into_inner();
    Stream { requests, replies }.assert_idle().await;
}
