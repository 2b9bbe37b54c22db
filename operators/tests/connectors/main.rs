//! Whole pipelines through the cloud connectors, against the sandbox.

#[cfg(feature = "bigquery")]
mod bigquery;
#[cfg(feature = "kafka")]
mod kafka;
#[cfg(feature = "pubsub")]
mod pubsub;
#[cfg(any(feature = "google", feature = "kafka"))]
mod support;
