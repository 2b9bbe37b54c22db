//! What Tidemill's conformance tests and test programs share.

pub mod script;
pub mod transcript;
