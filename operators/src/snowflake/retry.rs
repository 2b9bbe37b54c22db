//! Why a call failed, and whether to make it again.

use std::fmt;
use std::sync::atomic::Ordering;
use std::time::Instant;

use serde_json::Value;
use tidemill_engine::connector::Backoff;

use super::client::Client;

/// For how many timeouts a running job waits for its access to come back.
const DENIAL_TIMEOUTS: u32 = 5;

#[derive(Debug)]
pub(super) struct Failure {
    /// `None` if no usable answer came.
    pub status: Option<u16>,
    pub code: String,
    pub message: String,
}

impl Failure {
    pub fn unanswered(message: impl Into<String>) -> Self {
        Self { status: None, code: String::new(), message: message.into() }
    }

    pub fn with_status(status: u16, message: impl Into<String>) -> Self {
        Self { status: Some(status), ..Self::unanswered(message) }
    }

    pub fn of_answer(status: u16, body: &[u8]) -> Self {
        let body: Value = serde_json::from_slice(body).unwrap_or_default();
        let text =
            |key: &str| body[key].as_str().unwrap_or_default().replace(char::is_control, " ");
        Self { status: Some(status), code: text("code"), message: text("message") }
    }

    /// Whether the call may have taken effect.
    pub fn is_unknown(&self) -> bool {
        matches!(self.status, None | Some(408 | 500..))
    }

    /// Whether the table or the pipe is missing, as opposed to a channel or a route.
    pub fn lacks_target(&self) -> bool {
        ["ERR_PIPE_DOES_NOT_EXIST", "ERR_TABLE_DOES_NOT_EXIST"]
            .iter()
            .any(|code| self.code.starts_with(code))
    }
}

impl fmt::Display for Failure {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self.status {
            Some(status) if self.code.is_empty() => write!(f, "{} (HTTP {status})", self.message),
            Some(status) => write!(f, "{} (HTTP {status}, {})", self.message, self.code),
            None => f.write_str(&self.message),
        }
    }
}

/// A failure that trying again will not mend.
#[derive(Debug, thiserror::Error)]
#[error("cannot {action}: {failure}{}", cure(.failure))]
pub(super) struct Refusal {
    action: String,
    pub failure: Failure,
}

fn cure(failure: &Failure) -> &'static str {
    match failure.status {
        Some(401) => "; check the account, the user, and the key or token",
        Some(403) => "; check the role's grants and the network policy",
        Some(404) => "; check the account's URL and the names, and that the role may use them",
        _ => "",
    }
}

/// The tries of one operation.
pub(super) struct Retry<'a> {
    client: &'a Client,
    action: String,
    pub backoff: Backoff,
    denied_since: Option<Instant>,
    missing_since: Option<Instant>,
}

impl<'a> Retry<'a> {
    pub fn new(client: &'a Client, action: String) -> Self {
        let backoff = Backoff::new(action.clone());
        Self { client, action, backoff, denied_since: None, missing_since: None }
    }

    pub fn succeeded(&mut self) {
        self.backoff.reset();
        (self.denied_since, self.missing_since) = (None, None);
    }

    /// Waits before the next try, unless there should be none.
    pub async fn after(&mut self, failure: Failure) -> Result<(), Refusal> {
        let timeout = self.client.settings.timeout;
        let is_running = self.client.is_running.load(Ordering::Relaxed);
        let may_pass = match failure.status {
            _ if failure.lacks_target() => false,
            None | Some(408..=410 | 429 | 500..) => true,
            Some(401 | 403) => {
                let is_first = self.denied_since.is_none();
                let lasted = self.denied_since.get_or_insert_with(Instant::now).elapsed();
                is_first || (is_running && lasted < timeout * DENIAL_TIMEOUTS)
            }
            Some(404) => {
                let is_first = self.missing_since.is_none();
                let lasted = self.missing_since.get_or_insert_with(Instant::now).elapsed();
                is_first || (is_running && lasted < timeout)
            }
            Some(_) => false,
        };
        if !may_pass {
            return Err(Refusal { action: self.action.clone(), failure });
        }
        self.backoff.wait(failure.to_string()).await;
        Ok(())
    }
}
