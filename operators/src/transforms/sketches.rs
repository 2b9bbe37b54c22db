//! Estimates in bounded memory, by Apache DataSketches. Checkpoints hold the sketches in that
//! project's own formats, which it keeps stable.

use bytes::Bytes;
use datasketches::common::{NonNanFloat, SearchCriteria};
use datasketches::hash::value::raw_bytes;
use datasketches::hll::{HllSketch, HllType, HllUnion};
use datasketches::kll::KllSketch;
use serde::{Deserialize, Deserializer, Serialize, Serializer, de};
use tidemill_engine::{Cause, CombineFn};

use super::Summand;

/// Estimates how many different values there are, with HyperLogLog.
#[derive(Debug, Clone, Copy)]
pub struct ApproximateDistinct {
    precision: u8,
}

impl Default for ApproximateDistinct {
    fn default() -> Self {
        Self { precision: 14 }
    }
}

impl ApproximateDistinct {
    /// Has a standard error of 0.8%, in at most 16 KiB for each key and window.
    pub fn new() -> Self {
        Self::default()
    }

    /// Takes at most two to the power `precision` bytes, which is from 4 to 21. Two more halve
    /// the error. The default is 14.
    pub fn precision(self, precision: u8) -> Self {
        Self { precision }
    }
}

#[derive(Clone)]
pub struct Registers(HllUnion);

impl Serialize for Registers {
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        serializer.serialize_bytes(&self.0.serialize(HllType::Hll8))
    }
}

impl<'de> Deserialize<'de> for Registers {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        let stored = Bytes::deserialize(deserializer)?;
        let sketch = HllSketch::deserialize(&stored).map_err(de::Error::custom)?;
        let mut union = HllUnion::new(sketch.lg_config_k()).map_err(de::Error::custom)?;
        union.update(&sketch);
        Ok(Self(union))
    }
}

impl<V: Serialize> CombineFn<V> for ApproximateDistinct {
    type Accumulator = Registers;
    type Output = u64;

    fn create(&self) -> Registers {
        Registers(HllUnion::new(self.precision).expect("the precision has been checked"))
    }

    /// What a type's own `Hash` writes may differ between machines and releases of Rust, and a
    /// restored sketch would then count old values again.
    fn add(&self, registers: &mut Registers, value: V) {
        let encoded = rmp_serde::to_vec(&value).expect("a value to count must serialise");
        registers.0.update_value(raw_bytes::from_vec(encoded));
    }

    fn merge(&self, registers: &mut Registers, other: Registers) {
        registers.0.update(&other.0.to_sketch(HllType::Hll8));
    }

    /// The sketch's other estimator depends on the order of the values.
    fn extract(&self, registers: Registers) -> Result<u64, Cause> {
        Ok(registers.0.composite_estimate().round() as u64)
    }

    fn description(&self) -> String {
        format!("an approximate distinct count of precision {}", self.precision)
    }

    fn check(&self) -> Result<(), String> {
        let problem = |_| format!("a precision of {} cannot be used; give 4 to 21", self.precision);
        HllUnion::new(self.precision).map(drop).map_err(problem)
    }
}

/// Estimates quantiles of numbers, with a KLL sketch. Each is one of the values, whose rank is
/// within about 1.3% of the one asked for. A NaN is left out, and no values give an empty list.
#[derive(Debug, Clone)]
pub struct ApproximateQuantiles {
    ranks: Vec<f64>,
}

impl ApproximateQuantiles {
    /// Gives one value for each of `ranks`, where 0 is the minimum, 0.5 the median and 1 the
    /// maximum.
    pub fn at(ranks: impl IntoIterator<Item = f64>) -> Self {
        Self { ranks: ranks.into_iter().collect() }
    }
}

#[derive(Clone, Default)]
pub struct Distribution(KllSketch<NonNanFloat<f64>>);

impl Serialize for Distribution {
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        serializer.serialize_bytes(&self.0.serialize())
    }
}

impl<'de> Deserialize<'de> for Distribution {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        let stored = Bytes::deserialize(deserializer)?;
        KllSketch::deserialize(&stored).map(Self).map_err(de::Error::custom)
    }
}

impl<V: Summand> CombineFn<V> for ApproximateQuantiles {
    type Accumulator = Distribution;
    type Output = Vec<f64>;

    fn create(&self) -> Distribution {
        Distribution::default()
    }

    fn add(&self, distribution: &mut Distribution, value: V) {
        if let Ok(number) = NonNanFloat::<f64>::new(V::approximate(value.widen())) {
            distribution.0.update(number);
        }
    }

    fn merge(&self, distribution: &mut Distribution, other: Distribution) {
        distribution.0.merge(&other.0);
    }

    fn extract(&self, Distribution(sketch): Distribution) -> Result<Vec<f64>, Cause> {
        let (sorted, mut quantiles) = (sketch.sorted_view(), Vec::new());
        for &rank in &self.ranks {
            // The sketch may have dropped the extremes from its sample, and keeps them apart.
            let quantile = match rank {
                0.0 => sketch.min_item().copied(),
                1.0 => sketch.max_item().copied(),
                _ => sorted.quantile(rank, SearchCriteria::Inclusive)?,
            };
            quantiles.extend(quantile.map(|number| *number));
        }
        Ok(quantiles)
    }

    fn description(&self) -> String {
        "approximate quantiles".to_owned()
    }

    fn check(&self) -> Result<(), String> {
        match self.ranks.iter().find(|rank| !(0.0..=1.0).contains(*rank)) {
            Some(rank) => Err(format!("the rank {rank} is not from 0 to 1; the median is 0.5")),
            None => Ok(()),
        }
    }
}
