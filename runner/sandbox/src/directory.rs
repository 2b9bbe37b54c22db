//! A sandbox's folder: `lock` keeps a second sandbox out, and `env` tells others where this one is.
//!
//! The sandbox holds a file lock on both for as long as it lives. The system releases those even
//! after a kill, so an `env` that can be locked is stale.

use std::collections::BTreeMap;
use std::fs::{self, File, TryLockError};
use std::io::{self, Write};
use std::path::{Path, PathBuf};

use crate::{Error, Result};

const ENV: &str = "env";
/// The first line of `env`, which tells it from a user's own file of that name.
const HEADING: &str = "export TIDEMILL_SANDBOX=1\n";

/// The sole use of a folder, until dropped.
#[derive(Debug)]
pub(crate) struct Directory {
    path: PathBuf,
    env: Option<File>,
    _lock: File,
}

impl Directory {
    pub(crate) fn claim(path: &Path) -> Result<Self> {
        let failed = || Error::io(format!("keep a sandbox in {}", path.display()));
        fs::create_dir_all(path).map_err(failed())?;
        let lock = File::options().create(true).append(true).open(path.join("lock"));
        let lock = lock.map_err(failed())?;
        match lock.try_lock() {
            Ok(()) => {}
            Err(TryLockError::WouldBlock) => return Err(Error::AlreadyRunning(path.to_owned())),
            Err(TryLockError::Error(cause)) => return Err(failed()(cause)),
        }
        remove_stale_env(&path.join(ENV))?;
        Ok(Self { path: path.to_owned(), env: None, _lock: lock })
    }

    /// Writes `env`, which appears whole or not at all.
    pub(crate) fn announce(&mut self, variables: &[(String, String)]) -> Result<()> {
        let (draft, env) = (self.path.join(".env.new"), self.path.join(ENV));
        let write = || {
            let mut file = File::create(&draft)?;
            file.lock()?;
            file.write_all(HEADING.as_bytes())?;
            for (name, value) in variables {
                let value = shlex::try_quote(value).map_err(io::Error::other)?;
                writeln!(file, "export {name}={value}")?;
            }
            fs::rename(&draft, &env)?;
            Ok(file)
        };
        self.env = Some(write().map_err(Error::io(format!("write {}", env.display())))?);
        Ok(())
    }
}

impl Drop for Directory {
    fn drop(&mut self) {
        if self.env.is_some() {
            // If this fails, the file is unlocked all the same, and so is known to be stale.
            let _ = fs::remove_file(self.path.join(ENV));
        }
    }
}

/// Removes what a killed sandbox left, since scripts take the file's presence to mean "ready".
/// A file of that name that no sandbox wrote is somebody's own, and is left alone.
fn remove_stale_env(env: &Path) -> Result<()> {
    let removed = match fs::read_to_string(env) {
        Err(error) if error.kind() == io::ErrorKind::NotFound => Ok(()),
        Err(error) => Err(error),
        Ok(text) if text.starts_with(HEADING) => fs::remove_file(env),
        Ok(_) => Err(io::Error::other("no sandbox wrote it; move it, or choose another folder")),
    };
    removed.map_err(Error::io(format!("replace {}", env.display())))
}

/// The variables that the sandbox living in `path` announced.
pub(crate) fn announced(path: &Path) -> Result<BTreeMap<String, String>> {
    let env = path.join(ENV);
    let failed = || Error::io(format!("read {}", env.display()));
    let file = match File::open(&env) {
        Err(error) if error.kind() == io::ErrorKind::NotFound => {
            return Err(Error::NotRunning(path.to_owned()));
        }
        opened => opened.map_err(failed())?,
    };
    match file.try_lock_shared() {
        Ok(()) => return Err(Error::NotRunning(path.to_owned())),
        Err(TryLockError::WouldBlock) => {}
        Err(TryLockError::Error(cause)) => return Err(failed()(cause)),
    }
    let text = io::read_to_string(file).map_err(failed())?;
    let assignments = shlex::Shlex::new(&text).filter_map(|word| {
        let (name, value) = word.split_once('=')?;
        Some((name.to_owned(), value.to_owned()))
    });
    Ok(assignments.collect())
}
