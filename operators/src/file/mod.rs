//! Local files of JSON lines.

mod format;
mod listing;
mod reader;
mod sink;
mod source;
mod spool;

use std::io;
use std::path::{Path, PathBuf};

pub use sink::{Folder, folder};
pub use source::{Lines, lines};
use tidemill_engine::BadSetting;

/// Why a file or folder cannot be used.
#[derive(Debug, thiserror::Error)]
enum FileError {
    #[error("cannot {action} {path}: {cause}")]
    Io { action: &'static str, path: PathBuf, cause: io::Error },
    #[error("there is no file at {0}; check the path")]
    NoMatch(PathBuf),
    #[error("{0} is not a regular file, so it cannot be read again after a crash; save it as one")]
    Irregular(PathBuf),
    #[error("{path} {problem}")]
    Format { path: PathBuf, problem: &'static str },
    #[error(
        "{0} has changed since the job read it, other than by growing; put it back as it was, or start over with --fresh"
    )]
    Changed(PathBuf),
    #[error(
        "{folder} already holds {example}, from another job or an earlier state; choose an empty folder, or give --append to add to it"
    )]
    Occupied { folder: PathBuf, example: String },
    #[error(
        "{0} was in the last checkpoint and is gone; put it back or, if its rows were taken on purpose, make an empty file of that name"
    )]
    Vanished(PathBuf),
}

fn cannot(action: &'static str, path: &Path) -> impl FnOnce(io::Error) -> FileError {
    move |cause| FileError::Io { action, path: path.to_owned(), cause }
}

/// One spelling of `path`, whatever the working folder, `.` parts and last slash.
fn absolute(path: &Path) -> Result<PathBuf, BadSetting> {
    let absolute =
        std::path::absolute(path).map_err(|e| BadSetting::new("path", path.display(), e))?;
    Ok(absolute.components().collect())
}
