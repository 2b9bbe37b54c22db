//! When keys are next due. With a timer for each of many sessions, a heap would spend its time
//! on cache misses, and the order within one move of the watermark does not matter.

use std::collections::BTreeMap;

use crate::Timestamp;

/// A bucket spans 256 ms.
const BUCKET_BITS: u32 = 8;

#[derive(Default)]
pub(super) struct Wakes(BTreeMap<i64, Vec<(Timestamp, u32)>>);

impl Wakes {
    #[inline]
    pub fn push(&mut self, after: Timestamp, place: u32) {
        self.0.entry(after.millis() >> BUCKET_BITS).or_default().push((after, place));
    }

    /// Takes out those that `watermark` has passed.
    pub fn take_due(&mut self, watermark: Timestamp) -> Vec<(Timestamp, u32)> {
        let (last, mut due) = (watermark.millis() >> BUCKET_BITS, Vec::new());
        while let Some(bucket) = self.0.first_entry().filter(|bucket| *bucket.key() < last) {
            due.append(&mut bucket.remove());
        }
        if let Some(bucket) = self.0.get_mut(&last) {
            due.extend(bucket.extract_if(.., |(after, _)| *after < watermark));
        }
        due
    }
}
