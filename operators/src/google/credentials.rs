//! The setting that says who a job is to Google Cloud.

use std::convert::Infallible;
use std::fmt;
use std::path::PathBuf;
use std::str::FromStr;

use serde::Deserialize;
use tidemill_engine::BadSetting;

use super::Endpoint;

/// Who a job is to Google Cloud.
///
/// As a flag or a job-file key it is `default`, `anonymous` or the path of a key file. A token
/// has no such form, since command lines are not private.
#[derive(Clone, Default, PartialEq, Eq, Deserialize)]
#[serde(from = "String")]
#[non_exhaustive]
pub enum Credentials {
    /// Google's default credentials: the file that `GOOGLE_APPLICATION_CREDENTIALS` names, then
    /// the gcloud login, then the machine's service account. For an emulator, none.
    #[default]
    Default,
    /// A service account's key, or any other credentials file that Google's tools write.
    KeyFile(PathBuf),
    /// An OAuth access token, which is never renewed.
    Token(String),
    /// No credentials.
    Anonymous,
}

impl Credentials {
    /// Refuses, offline, to send a secret over a network in plaintext.
    pub(crate) fn check(&self, endpoint: &Endpoint) -> Result<(), BadSetting> {
        let would_leak = match self {
            Self::KeyFile(_) => endpoint.is_plaintext(),
            Self::Token(_) => endpoint.is_plaintext() && !endpoint.is_loopback(),
            Self::Default | Self::Anonymous => false,
        };
        if would_leak {
            let problem = format!(
                "{endpoint} is not encrypted; give an https:// endpoint, or no credentials for an emulator"
            );
            return Err(BadSetting::new("credentials", self, problem));
        }
        Ok(())
    }
}

impl From<String> for Credentials {
    fn from(text: String) -> Self {
        match text.as_str() {
            "default" => Self::Default,
            "anonymous" => Self::Anonymous,
            _ => Self::KeyFile(text.into()),
        }
    }
}

impl FromStr for Credentials {
    type Err = Infallible;

    fn from_str(text: &str) -> Result<Self, Infallible> {
        Ok(text.to_owned().into())
    }
}

impl fmt::Display for Credentials {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Default => f.write_str("Google's default credentials"),
            // People paste the key itself where its path belongs.
            Self::KeyFile(path) if path.to_string_lossy().contains('{') => {
                f.write_str("JSON text in place of a key file's path")
            }
            Self::KeyFile(path) => write!(f, "the key file {}", path.display()),
            Self::Token(_) => f.write_str("a fixed token"),
            Self::Anonymous => f.write_str("no credentials"),
        }
    }
}

// Not derived, so that a token cannot reach a log.
impl fmt::Debug for Credentials {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        fmt::Display::fmt(self, f)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_secret_never_crosses_a_network_in_plaintext() {
        let allows = |credentials: &Credentials, address| {
            credentials.check(&Endpoint::parse("endpoint", address, "http").unwrap()).is_ok()
        };
        let (key, token) =
            (Credentials::KeyFile("key.json".into()), Credentials::Token("t".into()));
        assert!(
            allows(&key, "https://service.invalid") && allows(&token, "https://service.invalid")
        );
        assert!(!allows(&key, "service.invalid:8085") && !allows(&token, "service.invalid:8085"));
        assert!(!allows(&key, "127.0.0.1:8085") && allows(&token, "127.0.0.1:8085"));
    }

    #[test]
    fn a_secret_is_never_printed() {
        let pasted = Credentials::from(r#"{"private_key": "hunter2"}"#.to_owned());
        for credentials in [Credentials::Token("hunter2".into()), pasted] {
            assert!(!format!("{credentials} {credentials:?}").contains("hunter2"));
        }
    }
}
