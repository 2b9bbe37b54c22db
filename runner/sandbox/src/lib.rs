//! Local stand-ins for the cloud services that Tidemill connects to.
//!
//! Each speaks its service's wire protocol on a loopback port, is strict where the service is, and
//! can be told to misbehave in the ways the service does. Start with [`Sandbox`].
//!
//! This crate depends on no other part of Tidemill, so that it cannot share a connector's mistake.

mod auth;
pub mod bigquery;
mod clock;
mod decimal;
mod directory;
mod error;
mod faults;
mod host;
#[cfg(feature = "kafka")]
pub mod kafka;
pub mod pubsub;
mod remote;
mod sandbox;
pub mod snowflake;
mod sqlite;

pub use error::{Error, Result};
pub use faults::When;
pub use remote::Remote;
pub use sandbox::{Sandbox, serve};
/// A gRPC status code, as faults and refusals carry it.
pub use tonic::Code;
