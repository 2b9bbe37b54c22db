//! The files of a state: where they go, and how each is sealed.
//!
//! A file is `TDML`, a format version (u16), the xxh3 of its body (u64), then the body in the
//! engine's codec. Numbers are little-endian.

use std::fs::{self, File, TryLockError};
use std::io;
use std::path::{Path, PathBuf};
use std::sync::Arc;

use bytes::{Buf, Bytes};
use futures::TryStreamExt;
use object_store::local::LocalFileSystem;
use object_store::memory::InMemory;
use object_store::{ObjectStore, ObjectStoreExt, PutMode, PutPayload};
use serde::Serialize;
use serde::de::DeserializeOwned;
use xxhash_rust::xxh3::xxh3_64;

use super::StateError;
use crate::{Cause, codec};

const MAGIC: &[u8; 4] = b"TDML";
const FORMAT: u16 = 1;
const HEADER_BYTES: usize = 14;

pub(super) const LOG: &str = "log";
pub(super) const DELTAS: &str = "deltas";
pub(super) const RECEIPTS: &str = "receipts";
pub(super) const DEAD_LETTERS: &str = "dead-letters";
const LOCK: &str = "tidemill.lock";

#[derive(Clone)]
pub(crate) struct Store {
    folder: PathBuf,
    objects: Arc<dyn ObjectStore>,
    /// Held while the job runs. The system releases it however the process ends.
    _lock: Option<Arc<File>>,
}

impl Store {
    /// Opens the state for a job, making the folder if need be.
    pub fn claim(folder: &Path) -> Result<Self, StateError> {
        let failed = |cause: io::Error| refusal("use", folder.to_owned(), cause);
        make_private_folder(folder).map_err(failed)?;
        if !folder.join(LOCK).exists() && holds_visible_files(folder).map_err(failed)? {
            return Err(StateError::Occupied(folder.to_owned()));
        }
        let lock = File::create(folder.join(LOCK)).map_err(failed)?;
        match lock.try_lock() {
            Ok(()) => {}
            Err(TryLockError::WouldBlock) => return Err(StateError::InUse(folder.to_owned())),
            Err(TryLockError::Error(cause)) => return Err(failed(cause)),
        }
        for part in [LOG, DELTAS, RECEIPTS, DEAD_LETTERS] {
            make_private_folder(&folder.join(part)).map_err(failed)?;
        }
        if !folder.join(".gitignore").exists() {
            fs::write(folder.join(".gitignore"), "*\n").map_err(failed)?;
        }
        Ok(Self { _lock: Some(Arc::new(lock)), ..Self::inspect(folder)? })
    }

    /// Opens the state only to read it, whether or not its job is running.
    pub fn inspect(folder: &Path) -> Result<Self, StateError> {
        if !folder.join(LOG).is_dir() {
            return Err(StateError::Absent(folder.to_owned()));
        }
        let files = LocalFileSystem::new_with_prefix(folder)
            .map_err(|cause| refusal("open", folder.to_owned(), cause))?;
        let objects = Arc::new(files.with_fsync(true));
        Ok(Self { folder: folder.to_owned(), objects, _lock: None })
    }

    pub fn in_memory() -> Self {
        Self { folder: "(memory)".into(), objects: Arc::new(InMemory::new()), _lock: None }
    }

    pub fn folder(&self) -> PathBuf {
        self.folder.clone()
    }

    /// Writes a file that must not exist yet, durably, and returns its size.
    pub(super) async fn create<T: Serialize>(
        &self,
        name: &str,
        value: &T,
    ) -> Result<u64, StateError> {
        let body = codec::encode(value)
            .map_err(|cause| refusal("write", self.folder.join(name), cause))?;
        self.create_encoded(name, body.into()).await
    }

    /// Like [`create`](Self::create), for a value that is already encoded.
    pub(super) async fn create_encoded(&self, name: &str, body: Bytes) -> Result<u64, StateError> {
        let header = [&MAGIC[..], &FORMAT.to_le_bytes(), &xxh3_64(&body).to_le_bytes()].concat();
        let size = (header.len() + body.len()) as u64;
        let file = PutPayload::from_iter([header.into(), body]);
        let written = self.objects.put_opts(&name.into(), file, PutMode::Create.into()).await;
        written.map(|_| size).map_err(|cause| refusal("write", self.folder.join(name), cause))
    }

    /// Reads a file, or gives `None` if there is none.
    pub(super) async fn find<T: DeserializeOwned>(
        &self,
        name: &str,
    ) -> Result<Option<T>, StateError> {
        let decode = |body: Bytes| {
            codec::decode(&body).map_err(|_| self.damaged(name, "holds something else"))
        };
        self.find_encoded(name).await?.map(decode).transpose()
    }

    /// Like [`find`](Self::find), but leaves the value encoded.
    pub(super) async fn find_encoded(&self, name: &str) -> Result<Option<Bytes>, StateError> {
        let fetched = async { self.objects.get(&name.into()).await?.bytes().await };
        let file = match fetched.await {
            Ok(file) => file,
            Err(object_store::Error::NotFound { .. }) => return Ok(None),
            Err(cause) => return Err(refusal("read", self.folder.join(name), cause)),
        };
        let Some(mut body) = file.strip_prefix(MAGIC).filter(|_| file.len() >= HEADER_BYTES) else {
            return Err(self.damaged(name, "has no Tidemill header"));
        };
        let version = body.get_u16_le();
        if version > FORMAT {
            return Err(StateError::Newer { file: self.folder.join(name), version });
        }
        if body.get_u64_le() != xxh3_64(body) {
            return Err(self.damaged(name, "fails its checksum"));
        }
        Ok(Some(file.slice(HEADER_BYTES..)))
    }

    /// Reads a file that a checkpoint names.
    pub(super) async fn read<T: DeserializeOwned>(&self, name: &str) -> Result<T, StateError> {
        self.find(name).await?.ok_or_else(|| self.damaged(name, "is missing"))
    }

    /// The names of the files in one of the state's folders.
    pub(super) async fn list(&self, part: &str) -> Result<Vec<String>, StateError> {
        let names = self.objects.list(Some(&part.into())).map_ok(|file| file.location.to_string());
        names.try_collect().await.map_err(|cause| refusal("list", self.folder.join(part), cause))
    }

    /// Removes a file that nothing names. A failure only leaves it to the next start's sweep.
    pub(super) async fn discard(&self, name: &str) {
        if let Err(cause) = self.objects.delete(&name.into()).await {
            tracing::debug!("cannot remove {name} from the state: {cause}");
        }
    }

    pub(super) fn damaged(&self, name: &str, problem: &str) -> StateError {
        StateError::Damaged { file: self.folder.join(name), problem: problem.to_owned() }
    }
}

fn refusal(action: &'static str, file: PathBuf, cause: impl Into<Cause>) -> StateError {
    StateError::Store { action, file, cause: cause.into() }
}

fn make_private_folder(folder: &Path) -> io::Result<()> {
    let mut builder = fs::DirBuilder::new();
    #[cfg(unix)]
    std::os::unix::fs::DirBuilderExt::mode(&mut builder, 0o700);
    builder.recursive(true).create(folder)
}

fn holds_visible_files(folder: &Path) -> io::Result<bool> {
    for entry in fs::read_dir(folder)? {
        let name = entry?.file_name();
        // The root of a fresh volume has `lost+found`, and a copied state may have lost its lock.
        let expected = ["lost+found", LOCK].iter().any(|known| name == *known);
        if !expected && !name.as_encoded_bytes().starts_with(b".") {
            return Ok(!folder.join(LOG).is_dir() || !folder.join(DELTAS).is_dir());
        }
    }
    Ok(false)
}
