//! How elements are divided by event time.

mod fixed;
mod strategy;

use std::fmt::Display;

pub use fixed::{Fixed, Global};
pub use strategy::WindowingStrategy;

use crate::{Timestamp, Window};

/// Divides event time into windows.
///
/// Its `Display` text, such as `fixed windows of 1m`, names it in messages and is recorded in
/// the state, so it must show every parameter.
pub trait WindowFn: Display + Send + Sync + 'static {
    /// The window that holds `timestamp`.
    fn assign(&self, timestamp: Timestamp) -> Window;

    /// Says what is wrong with its parameters, if anything is.
    fn check(&self) -> Result<(), String> {
        Ok(())
    }
}
