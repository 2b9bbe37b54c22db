//! Client properties: the user's, over Tidemill's defaults and under what its guarantees need.
//!
//! Any value may be a secret, so none is ever shown.

use std::collections::BTreeMap;
use std::convert::Infallible;
use std::str::FromStr;
use std::{fmt, fs};

use rdkafka::ClientConfig;
use rdkafka::error::KafkaError;
use serde::Deserialize;
use tidemill_engine::BadSetting;

use super::Options;

type Table = &'static [(&'static str, &'static str)];

/// What the guarantees rest on. The user may repeat these, but not change them.
const FIXED: Table = &[
    ("acks", "all"),
    ("allow.auto.create.topics", "false"),
    ("auto.offset.reset", "error"),
    ("delivery.report.only.error", "false"),
    ("enable.auto.commit", "false"),
    ("enable.auto.offset.store", "false"),
    ("enable.idempotence", "true"),
    ("enable.partition.eof", "false"),
    ("isolation.level", "read_committed"),
];

/// What the user may not set, and what to do instead.
const RESERVED: Table = &[
    ("auto.commit.enable", "the job keeps its offsets in its checkpoints"),
    ("auto.offset.reset", "use --start and --skip-lost-records"),
    ("bootstrap.servers", "the address names the brokers"),
    ("metadata.broker.list", "the address names the brokers"),
    ("request.required.acks", "transactions need every replica's answer"),
    ("statistics.interval.ms", "the job uses the statistics to follow its partitions"),
    ("transactional.id", "the job makes its own, which begin with `tidemill-`"),
];

const DEFAULTS: Table = &[
    ("client.id", "tidemill"),
    ("socket.keepalive.enable", "true"),
    ("reconnect.backoff.max.ms", "2000"),
    // These bound a consumer's memory, since all its partitions share one queue.
    ("fetch.max.bytes", "4194304"),
    ("queued.max.messages.kbytes", "8192"),
    ("queued.min.messages", "50000"),
    // A partition that found the queue full waits out both of these.
    ("fetch.queue.backoff.ms", "5"),
    ("fetch.wait.max.ms", "100"),
    ("check.crcs", "true"),
    ("compression.type", "lz4"),
    // Java's producers place keys so.
    ("partitioner", "murmur2_random"),
    ("queue.buffering.max.kbytes", "16384"),
];

/// Names that librdkafka takes for the same property. Setting both would leave it to chance.
const ALIASES: Table =
    &[("compression.codec", "compression.type"), ("sasl.mechanisms", "sasl.mechanism")];

/// A client property, written `NAME=VALUE`.
#[derive(Clone, PartialEq, Eq, Deserialize)]
#[serde(transparent)]
pub struct Property(String);

impl Property {
    /// The property `name`, with `value`.
    pub fn new(name: &str, value: &str) -> Self {
        Self(format!("{name}={value}"))
    }

    fn parts(&self) -> Option<(&str, &str)> {
        let is_name =
            |name: &str| name.chars().all(|c| c.is_ascii_alphanumeric() || "._".contains(c));
        let (name, value) = self.0.split_once('=')?;
        is_name(name.trim()).then_some((name.trim(), value.trim()))
    }
}

impl FromStr for Property {
    /// A parser's refusal would quote the text, so it is checked later.
    type Err = Infallible;

    fn from_str(text: &str) -> Result<Self, Infallible> {
        Ok(Self(text.to_owned()))
    }
}

impl fmt::Debug for Property {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{}=…", self.parts().map_or("", |(name, _)| name))
    }
}

#[derive(Clone, Copy, PartialEq)]
pub(super) enum End {
    Source,
    Sink,
}

/// The configuration that all of one end's clients start from.
pub(super) fn configure(
    brokers: &str,
    options: &Options,
    end: End,
) -> Result<ClientConfig, BadSetting> {
    let given = given(options, end)?;
    let mut config = ClientConfig::new();
    config.extend(DEFAULTS.iter().map(|(name, value)| ((*name).into(), (*value).into())));
    if given.contains_key("sasl.username") {
        config.set("security.protocol", "sasl_ssl").set("sasl.mechanism", "SCRAM-SHA-512");
    }
    // A mock broker writes transaction markers with no checksum.
    if std::env::var("TIDEMILL_KAFKA_WITHOUT_CRC").is_ok_and(|named| named == brokers) {
        config.set("check.crcs", "false");
    }
    // The OpenSSL that is built in does not know where this system keeps its certificates.
    if !given.contains_key("ssl.ca.pem") {
        let bundle = std::env::var("SSL_CERT_FILE").ok().filter(|path| !path.is_empty());
        config.set("ssl.ca.location", bundle.unwrap_or_else(|| "probe".to_owned()));
    }
    for (name, value) in given {
        match (look_up(FIXED, &name), look_up(RESERVED, &name)) {
            (Some(fixed), _) if fixed.eq_ignore_ascii_case(&value) => {}
            (_, Some(cure)) => return Err(refusal(&name, format!("leave it out: {cure}"))),
            (Some(fixed), _) => {
                return Err(refusal(
                    &name,
                    format!("leave it out: the job needs it to be {fixed}"),
                ));
            }
            (None, None) => drop(config.set(name, value)),
        }
    }
    config.extend(FIXED.iter().map(|(name, value)| ((*name).into(), (*value).into())));
    config.set("bootstrap.servers", brokers);
    match config.create_native_config() {
        Ok(_) => Ok(config),
        Err(KafkaError::ClientConfig(_, problem, name, _)) => Err(refusal(&name, problem)),
        Err(_) => Err(refusal("…", "a property holds a zero byte; take it out".to_owned())),
    }
}

/// The file's properties, then the flags', then those for this end alone; the last wins.
fn given(options: &Options, end: End) -> Result<BTreeMap<String, String>, BadSetting> {
    let mut all = Vec::new();
    if let Some(path) = &options.kafka_config {
        let refuse = |problem: String| BadSetting::new("--kafka-config", path.display(), problem);
        let text = fs::read_to_string(path).map_err(|error| refuse(error.to_string()))?;
        for (index, line) in text.trim_start_matches('\u{feff}').lines().map(str::trim).enumerate()
        {
            if !line.is_empty() && !line.starts_with(['#', '!']) {
                let property = Property(line.to_owned());
                property
                    .parts()
                    .ok_or_else(|| refuse(format!("line {} is not NAME=VALUE", index + 1)))?;
                all.push(property);
            }
        }
    }
    all.extend(options.kafka.iter().flatten().cloned());

    let (mut shared, mut own) = (BTreeMap::new(), BTreeMap::new());
    for property in &all {
        let (name, value) =
            property.parts().ok_or_else(|| refusal("…", "write NAME=VALUE".into()))?;
        let (table, name) = match (name.split_once('.'), end) {
            (Some(("source", name)), End::Source) | (Some(("sink", name)), End::Sink) => {
                (&mut own, name)
            }
            (Some(("source" | "sink", _)), _) => continue,
            _ => (&mut shared, name),
        };
        // librdkafka takes a topic's properties with this prefix too.
        let name = name
            .strip_prefix("topic.")
            .filter(|rest| !rest.starts_with("metadata.") && *rest != "blacklist")
            .unwrap_or(name);
        table.insert(look_up(ALIASES, name).unwrap_or(name).to_owned(), value.to_owned());
    }
    shared.append(&mut own);
    Ok(shared)
}

fn look_up(table: Table, name: &str) -> Option<&'static str> {
    table.iter().find(|(known, _)| *known == name).map(|(_, value)| *value)
}

fn refusal(name: &str, problem: String) -> BadSetting {
    BadSetting::new("--kafka", name, problem)
}
