//! Whole pipelines through the cloud connectors, against the sandbox.

#[cfg(feature = "bigquery")]
mod bigquery;
#[cfg(feature = "pubsub")]
mod pubsub;
#[cfg(feature = "google")]
mod support;
