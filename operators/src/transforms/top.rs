//! Combine functions that keep a few values.

use std::cmp::Ordering;

use tidemill_engine::{Cause, CombineFn, Data};

use super::reduce::is_unordered;

/// The largest or smallest few values, best first. A NaN comes after every number.
///
/// ```
/// # use tidemill_operators::transforms::Top;
/// let best_scores = Top::largest(3);
/// let cheapest_offers = Top::smallest(5).by(|offer: &(String, f64)| offer.1);
/// ```
#[derive(Debug, Clone, Copy)]
pub struct Top<R = ByValue> {
    count: usize,
    /// How a value compares with those that it comes before.
    side: Ordering,
    ranking: R,
}

/// What [`Top`] compares.
pub trait Ranking<V>: Send + Sync + 'static {
    fn precedes(&self, a: &V, b: &V, side: Ordering) -> bool;
}

#[derive(Debug, Clone, Copy)]
pub struct ByValue;

impl<V: PartialOrd> Ranking<V> for ByValue {
    #[inline]
    fn precedes(&self, a: &V, b: &V, side: Ordering) -> bool {
        a.partial_cmp(b).map_or_else(|| !is_unordered(a), |order| order == side)
    }
}

impl<V, K: PartialOrd, F: Fn(&V) -> K + Send + Sync + 'static> Ranking<V> for F {
    #[inline]
    fn precedes(&self, a: &V, b: &V, side: Ordering) -> bool {
        ByValue.precedes(&self(a), &self(b), side)
    }
}

impl Top {
    /// The `count` largest, from the largest down.
    pub fn largest(count: usize) -> Self {
        Self { count, side: Ordering::Greater, ranking: ByValue }
    }

    /// The `count` smallest, from the smallest up.
    pub fn smallest(count: usize) -> Self {
        Self { count, side: Ordering::Less, ranking: ByValue }
    }

    /// Compares what `key` gives in place of the values. Equal keys come in no set order.
    pub fn by<V, K: PartialOrd, F: Fn(&V) -> K>(self, key: F) -> Top<F> {
        Top { count: self.count, side: self.side, ranking: key }
    }
}

impl<V: Data, R: Ranking<V>> CombineFn<V> for Top<R> {
    type Accumulator = Vec<V>;
    type Output = Vec<V>;

    fn create(&self) -> Vec<V> {
        Vec::new()
    }

    #[inline]
    fn add(&self, best: &mut Vec<V>, value: V) {
        let beats = |kept: &V| self.ranking.precedes(&value, kept, self.side);
        if best.len() < self.count || best.pop_if(|last| beats(last)).is_some() {
            let place = best.partition_point(|kept| !beats(kept));
            best.insert(place, value);
        }
    }

    fn merge(&self, best: &mut Vec<V>, other: Vec<V>) {
        other.into_iter().for_each(|value| self.add(best, value));
    }

    fn extract(&self, best: Vec<V>) -> Result<Vec<V>, Cause> {
        Ok(best)
    }

    fn description(&self) -> String {
        format!("the {} {}", self.count, if self.side.is_gt() { "largest" } else { "smallest" })
    }
}

/// A few values picked at random, each as likely as any other.
#[derive(Debug, Clone, Copy)]
pub struct Sample(usize);

impl Sample {
    /// `count` values, or all if there are fewer.
    pub fn of(count: usize) -> Self {
        Self(count)
    }

    /// Each value draws a ticket, and the lowest win. That stays fair however parts are merged.
    fn winners<V: Data>(self) -> impl CombineFn<(u64, V), Accumulator = Vec<(u64, V)>> {
        Top::smallest(self.0).by(|(ticket, _): &(u64, V)| *ticket)
    }
}

impl<V: Data> CombineFn<V> for Sample {
    type Accumulator = Vec<(u64, V)>;
    type Output = Vec<V>;

    fn create(&self) -> Self::Accumulator {
        Vec::new()
    }

    #[inline]
    fn add(&self, drawn: &mut Self::Accumulator, value: V) {
        self.winners().add(drawn, (rand::random(), value));
    }

    fn merge(&self, drawn: &mut Self::Accumulator, other: Self::Accumulator) {
        self.winners().merge(drawn, other);
    }

    fn extract(&self, drawn: Self::Accumulator) -> Result<Vec<V>, Cause> {
        Ok(drawn.into_iter().map(|(_, value)| value).collect())
    }

    fn description(&self) -> String {
        format!("a sample of {}", self.0)
    }
}
