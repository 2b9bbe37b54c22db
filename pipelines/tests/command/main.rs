//! The `tidemill` command, run as users run it.

mod files;
mod state;
mod support;
