"""Google's Python Pub/Sub client against the sandbox.

Where Google's emulator has the feature, the same test runs against it, so that the two must agree.
"""

import contextlib
import queue
import uuid

import pytest
from google.api_core import exceptions
from google.auth.credentials import AnonymousCredentials
from google.cloud import pubsub_v1
from google.cloud.pubsub_v1.subscriber.exceptions import AcknowledgeStatus

WAIT_SECONDS = 60

on_both = pytest.mark.parametrize(
    "pubsub", ["sandbox", "pubsub_emulator"], indirect=True
)


class PubSub:
    """Google's clients, with a topic and a subscription's name in a project of their own."""

    def __init__(self):
        self.project = f"projects/p{uuid.uuid4().hex[:12]}"
        self.topic = f"{self.project}/topics/orders"
        self.subscription = f"{self.project}/subscriptions/loader"
        self.publisher = pubsub_v1.PublisherClient(
            credentials=AnonymousCredentials(),
            publisher_options=pubsub_v1.types.PublisherOptions(
                enable_message_ordering=True
            ),
        )
        self.subscriber = pubsub_v1.SubscriberClient(credentials=AnonymousCredentials())
        self.publisher.create_topic(name=self.topic)

    def subscribe(self, **settings):
        request = {"name": self.subscription, "topic": self.topic, **settings}
        return self.subscriber.create_subscription(request=request)

    def publish(self, payloads, **attributes):
        sent = [
            self.publisher.publish(self.topic, data, **attributes) for data in payloads
        ]
        return [future.result(WAIT_SECONDS) for future in sent]

    def pull(self):
        reply = self.subscriber.pull(subscription=self.subscription, max_messages=100)
        return list(reply.received_messages)

    def ack(self, received):
        ids = [message.ack_id for message in received]
        self.subscriber.acknowledge(subscription=self.subscription, ack_ids=ids)

    def nack(self, received):
        ids = [message.ack_id for message in received]
        self.subscriber.modify_ack_deadline(
            subscription=self.subscription, ack_ids=ids, ack_deadline_seconds=0
        )

    @contextlib.contextmanager
    def streaming(self):
        """Gives a function that waits for the next message of a streaming pull."""
        arrived = queue.Queue()
        stream = self.subscriber.subscribe(self.subscription, arrived.put)
        try:
            yield lambda: arrived.get(timeout=WAIT_SECONDS)
        finally:
            stream.cancel()
            stream.result(WAIT_SECONDS)


@pytest.fixture
def pubsub(request, monkeypatch):
    server = request.getfixturevalue(getattr(request, "param", "sandbox"))
    monkeypatch.setenv("PUBSUB_EMULATOR_HOST", server.env["PUBSUB_EMULATOR_HOST"])
    clients = PubSub()
    with clients.subscriber:
        yield clients
    clients.publisher.stop()


@on_both
def test_topics_and_subscriptions_are_made_listed_and_deleted(pubsub):
    made = pubsub.subscribe()
    assert (made.ack_deadline_seconds, made.message_retention_duration.days) == (10, 7)
    with pytest.raises(exceptions.AlreadyExists):
        pubsub.subscribe()
    with pytest.raises(exceptions.InvalidArgument):
        pubsub.publisher.create_topic(name=f"{pubsub.project}/topics/1st")
    topics = pubsub.publisher.list_topics(project=pubsub.project)
    assert [topic.name for topic in topics] == [pubsub.topic]
    attached = pubsub.publisher.list_topic_subscriptions(topic=pubsub.topic)
    assert list(attached) == [pubsub.subscription]

    pubsub.publisher.delete_topic(topic=pubsub.topic)
    (left,) = pubsub.subscriber.list_subscriptions(project=pubsub.project)
    assert left.topic == "_deleted-topic_"
    pubsub.subscriber.delete_subscription(subscription=pubsub.subscription)
    with pytest.raises(exceptions.NotFound):
        pubsub.pull()


@on_both
def test_empty_and_malformed_requests_are_refused(pubsub):
    pubsub.subscribe()
    name = {"subscription": pubsub.subscription}
    for request in [
        lambda: pubsub.publish([b""]),
        lambda: pubsub.publish([b""], ordering_key="key"),
        lambda: pubsub.ack([]),
        lambda: pubsub.nack([]),
        lambda: pubsub.subscriber.acknowledge(**name, ack_ids=["nonsense"]),
        lambda: pubsub.subscriber.pull(**name, max_messages=0),
    ]:
        with pytest.raises(exceptions.InvalidArgument):
            request()


@on_both
def test_an_older_ack_id_has_no_effect(pubsub):
    pubsub.subscribe(ack_deadline_seconds=600)
    pubsub.publish([b"a"])
    older = pubsub.pull()
    pubsub.nack(older)
    newer = pubsub.pull()
    pubsub.ack(older)
    pubsub.nack(newer)
    assert [each.message.data for each in pubsub.pull()] == [b"a"]


@on_both
def test_a_stream_gets_what_was_published(pubsub):
    pubsub.subscribe()
    # More than the client's flow control allows at once, so that its acks have to work.
    payloads = [b"", b"\xff\xfe", *(b"%d" % n for n in range(1500))]
    published = dict(zip(pubsub.publish(payloads, origin="año"), payloads, strict=True))
    received = {}
    with pubsub.streaming() as next_message:
        while len(received) < len(published):
            message = next_message()
            assert dict(message.attributes) == {"origin": "año"}
            assert message.delivery_attempt is None
            received[message.message_id] = message.data
            message.ack()
    assert received == published


@on_both
def test_a_nacked_message_returns(pubsub):
    pubsub.subscribe()
    pubsub.publish([b"a"])
    with pubsub.streaming() as next_message:
        first = next_message()
        first.nack()
        again = next_message()
    assert (again.message_id, again.publish_time) == (
        first.message_id,
        first.publish_time,
    )
    assert again.ack_id != first.ack_id


@on_both
def test_an_acked_message_does_not_return(pubsub):
    pubsub.subscribe(ack_deadline_seconds=600)
    pubsub.publish([b"a", b"b"])
    received = pubsub.pull()
    pubsub.ack([each for each in received if each.message.data == b"a"])
    pubsub.nack(received)
    assert [each.message.data for each in pubsub.pull()] == [b"b"]


@on_both
def test_each_key_arrives_in_order(pubsub):
    pubsub.subscribe(enable_message_ordering=True)
    payloads = [b"%d" % n for n in range(20)]
    received = {"a": [], "b": [], "c": []}
    for key in received:
        pubsub.publish(payloads, ordering_key=key)
    with pubsub.streaming() as next_message:
        for _ in range(len(received) * len(payloads)):
            message = next_message()
            received[message.ordering_key].append(message.data)
            message.ack()
    assert received == dict.fromkeys(received, payloads)


def test_exactly_once_acks_are_confirmed(pubsub):
    pubsub.subscribe(enable_exactly_once_delivery=True)
    ids = pubsub.publish([b"a", b"b", b"c"])
    with pubsub.streaming() as next_message:
        messages = [next_message() for _ in ids]
        for message in messages:
            assert (
                message.ack_with_response().result(WAIT_SECONDS)
                == AcknowledgeStatus.SUCCESS
            )
    assert sorted(message.message_id for message in messages) == sorted(ids)


def test_exactly_once_tells_the_client_of_a_stale_ack(pubsub):
    pubsub.subscribe(enable_exactly_once_delivery=True)
    pubsub.publish([b"a"])
    with pubsub.streaming() as next_message:
        stale = next_message()
        pubsub.nack([stale])
        fresh = next_message()
        refusal = stale.ack_with_response().exception(WAIT_SECONDS)
        assert refusal.error_code == AcknowledgeStatus.INVALID_ACK_ID
        assert (
            fresh.ack_with_response().result(WAIT_SECONDS) == AcknowledgeStatus.SUCCESS
        )
