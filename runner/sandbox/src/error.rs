//! The crate's error type.

use std::io;
use std::path::{Path, PathBuf};

use tonic::{Code, Status};

/// The result of a call to the sandbox.
pub type Result<T, E = Error> = std::result::Result<T, E>;

/// Why the sandbox could not do what was asked. Each message is complete, its cause included.
#[derive(Debug, thiserror::Error)]
#[non_exhaustive]
pub enum Error {
    /// The operating system refused something.
    #[error("cannot {action}: {cause}")]
    Io {
        /// What the sandbox was doing.
        action: String,
        /// The system's answer.
        cause: io::Error,
    },
    /// Another sandbox is using the folder.
    #[error("a sandbox is already running in {}; stop it, or choose another folder", .0.display())]
    AlreadyRunning(PathBuf),
    /// No live sandbox has announced itself in the folder.
    #[error("no sandbox is running in {dir}; start one with `tidemill sandbox serve --dir {dir}`", dir = .0.display())]
    NotRunning(PathBuf),
    /// A service refused the request, as the real one would.
    #[error("{message}")]
    Refused {
        /// The kind of refusal.
        code: Code,
        /// The service's explanation.
        message: String,
    },
}

impl Error {
    /// For `map_err`: names the action that an I/O error interrupted.
    pub(crate) fn io(action: impl Into<String>) -> impl FnOnce(io::Error) -> Self {
        move |cause| Self::Io { action: action.into(), cause }
    }

    /// A warehouse's database could not be opened.
    pub(crate) fn opening(file: Option<&Path>, cause: String) -> Self {
        let place = file.unwrap_or(Path::new("a database in memory"));
        Self::io(format!("open {}", place.display()))(io::Error::other(cause))
    }
}

impl From<Status> for Error {
    fn from(status: Status) -> Self {
        Self::Refused { code: status.code(), message: status.message().to_owned() }
    }
}
