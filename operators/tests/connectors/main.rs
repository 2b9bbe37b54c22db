//! Whole pipelines through the cloud connectors, against the sandbox.

#[cfg(feature = "pubsub")]
mod pubsub;
