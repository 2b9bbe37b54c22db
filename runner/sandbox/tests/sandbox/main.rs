//! Drives the sandbox from outside, over its wire protocols.

mod bigquery;
mod pubsub;
mod shell;
mod snowflake;
