//! All that a collection's groupings need to know about time.

use std::sync::Arc;

use super::{Global, WindowFn};

/// How a collection is windowed. Any [`WindowFn`] converts into one.
#[derive(Clone)]
pub struct WindowingStrategy {
    pub(crate) windows: Arc<dyn WindowFn>,
}

impl WindowingStrategy {
    pub(crate) fn is_global(&self) -> bool {
        self.windows.to_string() == Global.to_string()
    }
}

impl Default for WindowingStrategy {
    fn default() -> Self {
        Global.into()
    }
}

impl<W: WindowFn> From<W> for WindowingStrategy {
    fn from(windows: W) -> Self {
        Self { windows: Arc::new(windows) }
    }
}
