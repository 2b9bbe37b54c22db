//! Combine functions that keep one value. Each gives `None` for a pane with no values.

use tidemill_engine::{Cause, CombineFn, Data, Timestamp};

/// The smallest value. Among floats, one NaN makes the result NaN.
#[derive(Debug, Clone, Copy)]
pub struct Min;

/// The largest value. Among floats, one NaN makes the result NaN.
#[derive(Debug, Clone, Copy)]
pub struct Max;

/// Of pairs of a time and a value, the value with the latest time, or any of those that share
/// it. [`latest_per_key`](super::PerKey::latest_per_key) takes the times from the elements.
#[derive(Debug, Clone, Copy)]
pub struct Latest;

/// Made by [`reduce`].
#[derive(Debug, Clone, Copy)]
pub struct Reduce<F>(F);

/// Combines values two at a time with `function`, which must be associative and commutative.
///
/// ```
/// # use tidemill_engine::PCollection;
/// # use tidemill_operators::transforms::reduce;
/// fn all_flags(flags: &PCollection<(String, u32)>) -> PCollection<(String, Option<u32>)> {
///     flags.combine_per_key("Flags", reduce(|a, b| a | b))
/// }
/// ```
pub fn reduce<V, F: Fn(V, V) -> V>(function: F) -> Reduce<F> {
    Reduce(function)
}

/// Whether `value` has no place in its type's order, as a NaN has none.
#[inline]
pub(super) fn is_unordered<V: PartialOrd>(value: &V) -> bool {
    value.partial_cmp(value).is_none()
}

/// The methods that follow from how two values become one. The value is kept in a tuple, or
/// one that is itself stored as null would be restored as no value.
macro_rules! keeps_one {
    ($value:ty, $description:literal, |$this:pat_param, $a:ident, $b:ident| $joined:expr) => {
        type Accumulator = Option<($value,)>;

        fn create(&self) -> Self::Accumulator {
            None
        }

        #[inline]
        fn add(&self, kept: &mut Self::Accumulator, $b: $value) {
            let $this = self;
            let value = match kept.take() {
                Some(($a,)) => $joined,
                None => $b,
            };
            *kept = Some((value,));
        }

        #[inline]
        fn merge(&self, kept: &mut Self::Accumulator, other: Self::Accumulator) {
            other.into_iter().for_each(|(value,)| self.add(kept, value));
        }

        fn description(&self) -> String {
            $description.to_owned()
        }
    };
}

impl<V: Data + PartialOrd> CombineFn<V> for Min {
    type Output = Option<V>;

    keeps_one!(V, "a minimum", |_, a, b| if b < a || is_unordered(&b) { b } else { a });

    fn extract(&self, kept: Self::Accumulator) -> Result<Option<V>, Cause> {
        Ok(kept.map(|(least,)| least))
    }
}

impl<V: Data + PartialOrd> CombineFn<V> for Max {
    type Output = Option<V>;

    keeps_one!(V, "a maximum", |_, a, b| if b > a || is_unordered(&b) { b } else { a });

    fn extract(&self, kept: Self::Accumulator) -> Result<Option<V>, Cause> {
        Ok(kept.map(|(greatest,)| greatest))
    }
}

impl<V: Data> CombineFn<(Timestamp, V)> for Latest {
    type Output = Option<V>;

    keeps_one!((Timestamp, V), "the latest value", |_, a, b| if b.0 >= a.0 { b } else { a });

    fn extract(&self, kept: Self::Accumulator) -> Result<Option<V>, Cause> {
        Ok(kept.map(|((_, latest),)| latest))
    }
}

impl<V: Data, F: Fn(V, V) -> V + Send + Sync + 'static> CombineFn<V> for Reduce<F> {
    type Output = Option<V>;

    keeps_one!(V, "a reduction", |Self(function), a, b| function(a, b));

    fn extract(&self, kept: Self::Accumulator) -> Result<Option<V>, Cause> {
        Ok(kept.map(|(result,)| result))
    }
}
