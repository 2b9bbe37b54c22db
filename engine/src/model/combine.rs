//! Functions that fold many values into one.

use super::{Data, Element};
use crate::Cause;

/// Folds values into a result, in any order and in any grouping.
///
/// It must be associative and commutative, because the engine folds parts on different workers
/// and merges them. A tuple of combine functions is one too, and gives each value to all of them.
pub trait CombineFn<V>: Send + Sync + 'static {
    /// A result in the making. It is stored in checkpoints.
    type Accumulator: Data;
    /// The result.
    type Output: Element;

    /// The accumulator of no values.
    fn create(&self) -> Self::Accumulator;
    /// Folds in one value.
    fn add(&self, accumulator: &mut Self::Accumulator, value: V);
    /// Folds in another accumulator.
    fn merge(&self, accumulator: &mut Self::Accumulator, other: Self::Accumulator);
    /// The result. An error, such as an overflow, ends the job.
    fn extract(&self, accumulator: Self::Accumulator) -> Result<Self::Output, Cause>;

    /// What its accumulators mean, such as `the 3 largest`. A job refuses state that was made
    /// under another description, so include each parameter that shapes an accumulator.
    fn description(&self) -> String {
        "values".to_owned()
    }

    /// Says what is wrong with its parameters, if anything is.
    fn check(&self) -> Result<(), String> {
        Ok(())
    }
}

macro_rules! tuple_combine {
    ($($function:ident $index:tt),+) => {
        impl<V: Clone, $($function: CombineFn<V>),+> CombineFn<V> for ($($function,)+) {
            type Accumulator = ($($function::Accumulator,)+);
            type Output = ($($function::Output,)+);

            #[inline]
            fn create(&self) -> Self::Accumulator {
                ($(self.$index.create(),)+)
            }

            #[inline]
            fn add(&self, accumulator: &mut Self::Accumulator, value: V) {
                $(self.$index.add(&mut accumulator.$index, value.clone());)+
            }

            #[inline]
            fn merge(&self, accumulator: &mut Self::Accumulator, other: Self::Accumulator) {
                $(self.$index.merge(&mut accumulator.$index, other.$index);)+
            }

            #[inline]
            fn extract(&self, accumulator: Self::Accumulator) -> Result<Self::Output, Cause> {
                Ok(($(self.$index.extract(accumulator.$index)?,)+))
            }

            fn description(&self) -> String {
                format!("({})", [$(self.$index.description()),+].join(", "))
            }

            fn check(&self) -> Result<(), String> {
                $(self.$index.check()?;)+
                Ok(())
            }
        }
    };
}

tuple_combine!(A 0, B 1);
tuple_combine!(A 0, B 1, C 2);
tuple_combine!(A 0, B 1, C 2, D 3);
tuple_combine!(A 0, B 1, C 2, D 3, E 4);
