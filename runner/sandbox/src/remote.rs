//! A client for a sandbox that runs in another process.

use std::collections::BTreeMap;
use std::path::{Path, PathBuf};

use crate::host::Runtime;
use crate::{Error, Result, directory};

/// A client for the sandbox that [`serve`](crate::serve) runs in a folder.
#[derive(Debug)]
pub struct Remote {
    dir: PathBuf,
    variables: BTreeMap<String, String>,
    runtime: Runtime,
}

impl Remote {
    /// Finds the sandbox in `dir`, or fails with [`Error::NotRunning`].
    pub fn open(dir: impl AsRef<Path>) -> Result<Self> {
        let dir = dir.as_ref().to_owned();
        Ok(Self { variables: directory::announced(&dir)?, runtime: Runtime::start()?, dir })
    }

    /// The value that the sandbox announced for a variable.
    pub(crate) fn variable(&self, name: &str) -> Result<&str> {
        let value = self.variables.get(name).map(String::as_str);
        value.ok_or_else(|| Error::NotRunning(self.dir.clone()))
    }

    /// Runs a call to the sandbox to its end.
    pub(crate) fn block_on<T: Send>(&self, call: impl Future<Output = T> + Send) -> T {
        self.runtime.block_on(call)
    }
}
