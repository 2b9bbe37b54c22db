//! What the general operator keeps for a window: an accumulator, or the values themselves.

use std::sync::Arc;

use serde::Serialize;

use crate::{Cause, CombineFn, Data, Element};

pub(super) trait Reducer<V>: 'static {
    type Buffer: Data;
    type Output: Element;

    fn create(&self) -> Self::Buffer;
    fn add(&self, buffer: &mut Self::Buffer, value: V);
    fn merge(&self, buffer: &mut Self::Buffer, other: Self::Buffer);
    fn extract(&self, buffer: Self::Buffer) -> Result<Self::Output, Cause>;

    /// What a checkpoint that holds the first `stored` values lacks, encoded as a buffer is,
    /// and how many it will then hold. A buffer that cannot grow by parts is given whole, with 0.
    fn unsaved<'a>(&self, buffer: &'a Self::Buffer, stored: usize) -> (impl Serialize + 'a, usize);
}

pub(super) struct Collecting;

impl<V: Data> Reducer<V> for Collecting {
    type Buffer = Vec<V>;
    type Output = Vec<V>;

    fn create(&self) -> Vec<V> {
        Vec::new()
    }

    #[inline]
    fn add(&self, values: &mut Vec<V>, value: V) {
        values.push(value);
    }

    fn merge(&self, values: &mut Vec<V>, mut other: Vec<V>) {
        // A long session is extended over and over, and must not be copied each time.
        if values.len() < other.len() {
            std::mem::swap(values, &mut other);
        }
        values.append(&mut other);
    }

    fn extract(&self, values: Vec<V>) -> Result<Vec<V>, Cause> {
        Ok(values)
    }

    fn unsaved<'a>(&self, values: &'a Vec<V>, stored: usize) -> (impl Serialize + 'a, usize) {
        (&values[stored..], values.len())
    }
}

pub(super) struct Combining<C>(pub Arc<C>);

impl<V, C: CombineFn<V>> Reducer<V> for Combining<C> {
    type Buffer = C::Accumulator;
    type Output = C::Output;

    #[inline]
    fn create(&self) -> C::Accumulator {
        self.0.create()
    }

    #[inline]
    fn add(&self, accumulator: &mut C::Accumulator, value: V) {
        self.0.add(accumulator, value);
    }

    #[inline]
    fn merge(&self, accumulator: &mut C::Accumulator, other: C::Accumulator) {
        self.0.merge(accumulator, other);
    }

    fn extract(&self, accumulator: C::Accumulator) -> Result<C::Output, Cause> {
        self.0.extract(accumulator)
    }

    fn unsaved<'a>(
        &self,
        accumulator: &'a C::Accumulator,
        _: usize,
    ) -> (impl Serialize + 'a, usize) {
        (accumulator, 0)
    }
}
