//! Which files a path names.

use std::ffi::OsStr;
use std::path::{Path, PathBuf};

use tidemill_engine::{BadSetting, Cause};
use walkdir::WalkDir;

use super::{FileError, absolute, cannot};

/// Writers mark unfinished files and their own notes so, as in Hadoop and Beam.
pub(super) fn is_hidden(name: &OsStr) -> bool {
    matches!(name.as_encoded_bytes().first(), Some(b'.' | b'_'))
}

/// The files at `pattern` with their sizes: a file, all those under a folder, or a glob's.
pub(super) fn list(pattern: &Path) -> Result<Vec<(PathBuf, u64)>, Cause> {
    let roots = match pattern.exists() {
        true => vec![pattern.to_owned()],
        false => expand(pattern)?,
    };
    if roots.is_empty() {
        return Err(FileError::NoMatch(pattern.to_owned()).into());
    }
    let mut files = Vec::new();
    for root in roots {
        let walk = WalkDir::new(absolute(&root)?).follow_links(true).into_iter();
        for entry in walk.filter_entry(|entry| entry.depth() == 0 || !is_hidden(entry.file_name()))
        {
            let path = entry?.into_path();
            let metadata = path.metadata().map_err(cannot("read", &path))?;
            if metadata.is_file() {
                files.push((path, metadata.len()));
            } else if !metadata.is_dir() {
                return Err(FileError::Irregular(path).into());
            }
        }
    }
    files.sort();
    files.dedup();
    Ok(files)
}

fn expand(pattern: &Path) -> Result<Vec<PathBuf>, Cause> {
    let options =
        glob::MatchOptions { require_literal_leading_dot: true, ..glob::MatchOptions::new() };
    let matches = glob::glob_with(&pattern.to_string_lossy(), options)
        .map_err(|error| BadSetting::new("path", pattern.display(), error))?;
    let wants_hidden = pattern.file_name().is_some_and(is_hidden);
    let mut paths = matches.collect::<Result<Vec<_>, _>>()?;
    paths.retain(|path| wants_hidden || !path.file_name().is_some_and(is_hidden));
    Ok(paths)
}
