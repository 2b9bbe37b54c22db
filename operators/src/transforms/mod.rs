//! The standard transforms, each thin over the engine's own steps.

mod create;
mod totals;

pub use create::Create;
pub use totals::{Count, Sum, Summand};
