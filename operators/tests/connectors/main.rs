//! Whole pipelines through the cloud connectors, against the sandbox.

#[cfg(feature = "bigquery")]
mod bigquery;
#[cfg(feature = "kafka")]
mod kafka;
#[cfg(any(feature = "bigquery", feature = "snowflake"))]
mod lines;
#[cfg(feature = "pubsub")]
mod pubsub;
#[cfg(feature = "snowflake")]
mod snowflake;
#[cfg(any(feature = "google", feature = "kafka", feature = "snowflake"))]
mod support;
