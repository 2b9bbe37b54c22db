//! A tuple of combine functions is one: it gives each value to all of them.

use super::CombineFn;
use crate::Cause;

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
        }
    };
}

tuple_combine!(A 0, B 1);
tuple_combine!(A 0, B 1, C 2);
tuple_combine!(A 0, B 1, C 2, D 3);
tuple_combine!(A 0, B 1, C 2, D 3, E 4);
