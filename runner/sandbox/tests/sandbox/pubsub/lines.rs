//! Publishing lines from another process.

use std::io::{self, BufRead, BufReader, Read, Write};

use tempfile::TempDir;
use tidemill_sandbox::Remote;
use tidemill_sandbox::pubsub::{PublishOptions, Published};

use super::*;

struct Served {
    rig: Rig,
    remote: Remote,
    _dir: TempDir,
}

impl Served {
    fn new() -> Self {
        let dir = tempfile::tempdir().unwrap();
        let rig = Rig::on(Sandbox::start_shared(dir.path()).unwrap());
        Self { rig, remote: Remote::open(dir.path()).unwrap(), _dir: dir }
    }

    fn publish(&self, keyed: bool, input: impl BufRead) -> tidemill_sandbox::Result<Published> {
        let options = PublishOptions { subscription: Some("loader".into()), keyed };
        self.remote.publish(&format!("pubsub:{TOPIC}"), &options, input)
    }
}

#[tokio::test]
async fn each_line_is_sent_as_it_is() {
    let served = Served::new();
    let published = served.publish(false, &b"\xef\xbb\xbf a\tb \r\n\n\xff\xfe\nlast"[..]).unwrap();
    assert_eq!((published.messages, published.skipped), (3, 1));
    let received = served.rig.pull().await;
    let data: Vec<_> = received.iter().map(|message| &body(message).data[..]).collect();
    assert_eq!(data, [&b" a\tb "[..], b"\xff\xfe", b"last"]);
}

#[tokio::test]
async fn keyed_lines_carry_ordering_keys_and_tombstones() {
    let served = Served::new();
    served.publish(true, &b"a\t1\tx\nb\t2\na\t\nb\n"[..]).unwrap();
    let reply = served.rig.stream().await.reply().await;
    assert!(reply.subscription_properties.unwrap().message_ordering_enabled);
    let messages = reply.received_messages.iter().map(body);
    let found: Vec<_> =
        messages.map(|m| (&m.ordering_key[..], &m.data[..], m.attributes.len())).collect();
    assert_eq!(found, [("a", &b"1\tx"[..], 0), ("b", b"2", 0), ("a", b"", 1), ("b", b"", 1)]);
}

#[tokio::test]
async fn long_input_is_batched_within_the_limits() {
    let served = Served::new();
    let input = "small\n".repeat(2500) + &("x".repeat(10_000_000) + "\r\nsmall\n").repeat(2);
    assert_eq!(served.publish(false, input.as_bytes()).unwrap().messages, 2504);
    assert_eq!(served.rig.counts().unacked, 2504);
}

#[tokio::test]
async fn an_endless_line_is_refused_by_number_after_those_before_it() {
    let served = Served::new();
    let input = BufReader::new(b"a\nb\n".chain(io::repeat(b'x')));
    let error = served.publish(false, input).unwrap_err().to_string();
    assert!(error.contains("line 3") && error.contains("10000000 bytes"), "{error}");
    assert_eq!(words(&served.rig.pull().await), "a b");
}

#[tokio::test]
async fn a_line_is_sent_without_waiting_for_the_next() {
    let served = Served::new();
    served.publish(false, io::empty()).unwrap();
    let mut stream = served.rig.stream().await;
    let (reader, mut writer) = io::pipe().unwrap();
    let publishing =
        std::thread::spawn(move || served.publish(false, BufReader::new(reader)).unwrap().messages);
    writer.write_all(b"a\n").unwrap();
    assert_eq!(words(&stream.take(1).await), "a");
    drop(writer);
    assert_eq!(publishing.join().unwrap(), 1);
}

#[tokio::test]
async fn a_subscription_is_reused_only_for_its_own_topic() {
    let served = Served::new();
    served.publish(false, &b"a"[..]).unwrap();
    let options = PublishOptions { subscription: Some(SUBSCRIPTION.into()), keyed: false };
    let publish = |address| served.remote.publish(address, &options, &b"b"[..]);
    publish(TOPIC).unwrap();
    assert_eq!(words(&served.rig.pull().await), "a b");
    for (address, advice) in [
        ("pubsub:projects/p/topics/other", "already reads projects/p/topics/orders"),
        ("pubsub:projects/p/subscriptions/loader", "projects/PROJECT/topics/ID"),
    ] {
        let error = publish(address).unwrap_err().to_string();
        assert!(error.contains(advice), "{error}");
    }
}
