//! The file source: each file is a split, and each line a message.

use std::collections::HashMap;
use std::path::{Path, PathBuf};

use tidemill_engine::connector::{
    JobContext, ReadLimit, Source, Split, SplitContext, SplitReader, async_trait,
};
use tidemill_engine::{BadSetting, Cause, Message};

use super::reader::Reader;
use super::sink::is_written_by;
use super::{absolute, format, listing};

/// With more files than this, each is opened anew for every read, to stay within `ulimit -n`.
const MOST_OPEN_FILES: usize = 64;

/// Reads the lines of a file, of every file under a folder, or of those that a glob matches.
///
/// Blank lines are skipped. So are files and folders whose names start with `.` or `_`.
pub fn lines(path: impl AsRef<Path>) -> Lines {
    Lines { pattern: path.as_ref().to_owned(), files: HashMap::new() }
}

/// A source of lines. Made by [`lines`].
pub struct Lines {
    pattern: PathBuf,
    /// By split name: the path, and the size at which this run stops.
    files: HashMap<String, (PathBuf, u64)>,
}

#[async_trait]
impl Source for Lines {
    type Item = Message;

    fn identity(&self, _: Option<&str>) -> Result<String, Cause> {
        Ok(format!("file:{}", absolute(&self.pattern)?.display()))
    }

    fn is_bounded(&self) -> bool {
        true
    }

    fn has_event_time(&self) -> bool {
        false
    }

    fn keeps_order(&self) -> bool {
        false
    }

    async fn open(&mut self, job: &JobContext) -> Result<Vec<Split>, Cause> {
        if let ReadLimit::Time(time) = job.limit {
            let problem =
                "lines of files have no time of their own; use --until-end, or filter them";
            return Err(BadSetting::new("--until", time, problem).into());
        }
        let mut splits = Vec::new();
        for (path, size) in listing::list(&self.pattern)? {
            // The job's output folder may lie within its input.
            if is_written_by(job, &path) {
                continue;
            }
            format::check(&path)?;
            // Names that are not UTF-8 are escaped, so that no two files share a split.
            let name = path.to_str().map_or_else(|| format!("{path:?}"), str::to_owned);
            splits.push(Split { name: name.clone(), bytes: Some(size) });
            self.files.insert(name, (path, size));
        }
        Ok(splits)
    }

    fn reader(&self, split: SplitContext<'_>) -> Result<Box<dyn SplitReader<Message>>, Cause> {
        let (path, size) = &self.files[split.name];
        let stays_open = self.files.len() <= MOST_OPEN_FILES;
        Ok(Box::new(Reader::resume(path, *size, stays_open, &split)?))
    }
}
