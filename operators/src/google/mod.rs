//! What the Google Cloud connectors share: endpoints, credentials, and which failures pass.
//!
//! Credentials that are worth stealing never travel in plaintext. An emulator's address turns
//! the search for them off.

mod auth;
mod credentials;
mod endpoint;

pub(crate) use auth::Auth;
pub use credentials::Credentials;
pub(crate) use endpoint::Endpoint;
use tonic::{Code, Status};

/// Whether a call that failed so may succeed if it is made again. tonic reports a broken
/// connection under several of these codes.
pub(crate) fn is_transient(status: &Status) -> bool {
    use Code::*;
    matches!(
        status.code(),
        Unavailable
            | DeadlineExceeded
            | Internal
            | Aborted
            | ResourceExhausted
            | Unknown
            | Cancelled
    )
}

/// A status as people read it: without its headers, and with the cause of a broken connection.
pub(crate) fn describe(status: &Status) -> String {
    let (code, message) = (status.code(), status.message());
    match std::error::Error::source(status).map(tidemill_engine::with_causes) {
        Some(cause) if cause.contains(message) => format!("{cause} ({code:?})"),
        Some(cause) => format!("{message}: {cause} ({code:?})"),
        None => format!("{message} ({code:?})"),
    }
}
