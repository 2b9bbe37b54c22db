//! Short names for the commonest combines.

use tidemill_engine::{Data, Key, PCollection};

use super::{Count, Latest, Sum, Summand};

/// Adds the commonest combines to collections of keys and values.
pub trait PerKey<K, V> {
    /// Counts the values of each key in each window.
    fn count_per_key(&self, name: &str) -> PCollection<(K, u64)>;

    /// Adds up the values of each key in each window, as [`Sum`] does.
    fn sum_per_key(&self, name: &str) -> PCollection<(K, V)>
    where
        V: Summand;

    /// Keeps the value with the latest event time for each key in each window.
    fn latest_per_key(&self, name: &str) -> PCollection<(K, Option<V>)>;
}

impl<K: Key, V: Data> PerKey<K, V> for PCollection<(K, V)> {
    fn count_per_key(&self, name: &str) -> PCollection<(K, u64)> {
        self.combine_per_key(name, Count)
    }

    fn sum_per_key(&self, name: &str) -> Self
    where
        V: Summand,
    {
        self.combine_per_key(name, Sum)
    }

    fn latest_per_key(&self, name: &str) -> PCollection<(K, Option<V>)> {
        self.map_windowed(&format!("{name}/Time"), |(key, value), at| (key, (at.timestamp, value)))
            .combine_per_key(name, Latest)
    }
}

/// Adds [`count_per_element`](Self::count_per_element) to collections.
pub trait CountPerElement<T> {
    /// Counts how often each element occurs in each window.
    fn count_per_element(&self, name: &str) -> PCollection<(T, u64)>;
}

impl<T: Key> CountPerElement<T> for PCollection<T> {
    fn count_per_element(&self, name: &str) -> PCollection<(T, u64)> {
        self.map(&format!("{name}/Key"), |element| (element, ())).count_per_key(name)
    }
}
