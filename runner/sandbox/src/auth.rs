//! The bearer-token check. It is off until a test names a token.

use std::sync::Arc;

use axum::http::{HeaderMap, header};
use parking_lot::Mutex;

/// A handle to the token that Google's services demand, if any.
#[derive(Clone, Debug, Default)]
pub struct Auth {
    token: Arc<Mutex<Option<String>>>,
}

impl Auth {
    /// Accepts only this token from now on, or any request for `None`.
    pub fn require(&self, token: Option<&str>) {
        *self.token.lock() = token.map(str::to_owned);
    }

    /// Checks a request's headers, and says what is wrong with them.
    pub fn check(&self, headers: &HeaderMap) -> Result<(), &'static str> {
        let Some(token) = &*self.token.lock() else {
            return Ok(());
        };
        let header = headers.get(header::AUTHORIZATION);
        match header.and_then(|value| value.as_bytes().strip_prefix(b"Bearer ")) {
            Some(given) if given == token.as_bytes() => Ok(()),
            Some(_) => Err("the request's bearer token is wrong or has expired"),
            None => Err("the request has no bearer token"),
        }
    }
}
