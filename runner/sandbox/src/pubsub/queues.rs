//! Two containers that keep a backlog's work per message constant.

use std::collections::{BTreeMap, VecDeque};

use super::Time;

/// Values numbered in order of arrival, which may leave in any order.
#[derive(Debug)]
pub(super) struct Numbered<T> {
    first: u64,
    /// The front slot is never empty.
    slots: VecDeque<Option<T>>,
}

impl<T> Numbered<T> {
    pub fn new() -> Self {
        Self { first: 0, slots: VecDeque::new() }
    }

    pub fn push(&mut self, value: T) -> u64 {
        self.slots.push_back(Some(value));
        self.first + self.slots.len() as u64 - 1
    }

    pub fn get(&self, number: u64) -> Option<&T> {
        self.slots.get(number.checked_sub(self.first)? as usize)?.as_ref()
    }

    pub fn get_mut(&mut self, number: u64) -> Option<&mut T> {
        self.slots.get_mut(number.checked_sub(self.first)? as usize)?.as_mut()
    }

    /// The values, oldest first.
    pub fn iter(&self) -> impl Iterator<Item = (u64, &T)> {
        (self.first..).zip(&self.slots).filter_map(|(number, slot)| Some((number, slot.as_ref()?)))
    }

    /// Removes a value that is present.
    pub fn remove(&mut self, number: u64) {
        self.slots[(number - self.first) as usize] = None;
        while let Some(None) = self.slots.front() {
            self.slots.pop_front();
            self.first += 1;
        }
    }
}

/// Values that fall due. Those of one request share a time, so the tree stays small.
#[derive(Debug)]
pub(super) struct Timers<T> {
    due: BTreeMap<Time, Vec<T>>,
    len: usize,
}

impl<T> Default for Timers<T> {
    fn default() -> Self {
        Self { due: BTreeMap::new(), len: 0 }
    }
}

impl<T> Timers<T> {
    pub fn set(&mut self, time: Time, value: T) {
        self.due.entry(time).or_default().push(value);
        self.len += 1;
    }

    pub fn len(&self) -> usize {
        self.len
    }

    pub fn next(&self) -> Option<Time> {
        self.due.first_key_value().map(|(time, _)| *time)
    }

    /// The earliest values, if they are due.
    pub fn pop(&mut self, now: Time) -> Option<(Time, Vec<T>)> {
        let (time, values) = self.due.first_entry().filter(|e| *e.key() <= now)?.remove_entry();
        self.len -= values.len();
        Some((time, values))
    }

    pub fn retain(&mut self, keep: impl Fn(Time, &T) -> bool) {
        self.due.retain(|time, values| {
            values.retain(|value| keep(*time, value));
            !values.is_empty()
        });
        self.len = self.due.values().map(Vec::len).sum();
    }
}
