//! Ordering keys: which message of each key goes next, and to whom.
//!
//! A key's line starts at its oldest unacked message. While any of the line has been sent, the key
//! belongs to the receiver that got it, and nobody else is given more of it.

use std::collections::{BTreeSet, HashMap, VecDeque};

/// Who may hold a key: a streaming client, or one reply.
pub(super) type Owner = u64;

const NOBODY: Owner = 0;

#[derive(Debug, Default)]
pub(super) struct Keys {
    lines: HashMap<String, Line>,
    /// The next message of every line that has one to send, by who may have it.
    sendable: BTreeSet<(Owner, u64)>,
}

#[derive(Debug, Default)]
struct Line {
    sequences: VecDeque<u64>,
    sent: usize,
    owner: Owner,
}

impl Line {
    fn sendable(&self) -> Option<(Owner, u64)> {
        let owner = if self.sent == 0 { NOBODY } else { self.owner };
        Some((owner, *self.sequences.get(self.sent)?))
    }
}

impl Keys {
    pub fn push(&mut self, key: &str, sequence: u64) {
        if !self.lines.contains_key(key) {
            self.lines.insert(key.to_owned(), Line::default());
        }
        self.edit(key, |line| line.sequences.push_back(sequence));
    }

    /// The oldest message that `owner` may be sent.
    pub fn next_for(&self, owner: Owner) -> Option<u64> {
        self.next_held_by(NOBODY).into_iter().chain(self.next_held_by(owner)).min()
    }

    /// The oldest message to send among the keys that `owner` holds.
    pub fn next_held_by(&self, owner: Owner) -> Option<u64> {
        let mut held = self.sendable.range((owner, 0)..=(owner, u64::MAX));
        held.next().map(|&(_, sequence)| sequence)
    }

    /// Notes that the key's next message went to `owner`.
    pub fn sent(&mut self, key: &str, owner: Owner) {
        self.edit(key, |line| {
            line.sent += 1;
            line.owner = owner;
        });
    }

    /// Goes back to a message that was sent. Returns it and all that were sent after it.
    pub fn rewind(&mut self, key: &str, sequence: u64) -> Vec<u64> {
        self.edit(key, |line| {
            let place = line.sequences.partition_point(|&earlier| earlier < sequence);
            let again = line.sequences.range(place..line.sent).copied().collect();
            line.sent = place;
            again
        })
    }

    pub fn oldest(&self, key: &str) -> Option<u64> {
        self.lines.get(key)?.sequences.front().copied()
    }

    pub fn remove_oldest(&mut self, key: &str) {
        let emptied = self.edit(key, |line| {
            line.sequences.pop_front();
            line.sent = line.sent.saturating_sub(1);
            line.sequences.is_empty()
        });
        if emptied {
            self.lines.remove(key);
        }
    }

    fn edit<T>(&mut self, key: &str, change: impl FnOnce(&mut Line) -> T) -> T {
        let line = self.lines.get_mut(key).expect("a key has a line while it has messages");
        let before = line.sendable();
        let result = change(line);
        let after = line.sendable();
        if before != after {
            if let Some(before) = before {
                self.sendable.remove(&before);
            }
            self.sendable.extend(after);
        }
        result
    }
}
