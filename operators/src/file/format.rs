//! Refuses a file that is plainly not JSON lines with one message, not a dead letter a line.

use std::fs::File;
use std::io::Read;
use std::path::Path;

use super::{FileError, cannot};
use crate::json::without_byte_order_mark;

const SAMPLE_BYTES: u64 = 16 << 10;

pub(super) fn check(path: &Path) -> Result<(), FileError> {
    let mut sample = Vec::new();
    let read = File::open(path).and_then(|file| file.take(SAMPLE_BYTES).read_to_end(&mut sample));
    read.map_err(cannot("read", path))?;
    match problem(&sample) {
        Some(problem) => Err(FileError::Format { path: path.to_owned(), problem }),
        None => Ok(()),
    }
}

fn problem(sample: &[u8]) -> Option<&'static str> {
    let lines = without_byte_order_mark(sample).split(|byte| *byte == b'\n');
    let mut lines = lines.map(<[u8]>::trim_ascii).filter(|line| !line.is_empty());
    match (sample, lines.next()?, lines.next().unwrap_or_default()) {
        ([0x1f, 0x8b, ..], ..) => Some("is compressed with gzip; unpack it with gunzip"),
        ([0x28, 0xb5, 0x2f, 0xfd, ..], ..) => {
            Some("is compressed with zstd; unpack it with unzstd")
        }
        (
            [0xff, 0xfe, _, 0, ..]
            | [0xfe, 0xff, 0, ..]
            | [b'{', 0, b'"', 0, ..]
            | [0, b'{', 0, b'"', ..],
            ..,
        ) => Some("is in UTF-16; save it as UTF-8"),
        (_, b"[" | [b'[', b'{', .., b','] | b"[{", [b'{' | b'"', ..]) => {
            Some("holds a JSON array, not one record a line; convert it with `jq -c '.[]'`")
        }
        (_, b"{", [b'"', ..]) => {
            Some("holds indented JSON, not one record a line; convert it with `jq -c .`")
        }
        _ => None,
    }
}
