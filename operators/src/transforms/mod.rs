//! The standard transforms, each thin over the engine's own steps.

mod totals;

pub use totals::{Count, Sum, Summand};
