//! The kinds of step. Each file adds its methods to `PCollection`, and holds what a worker runs.

mod element_wise;
pub(crate) mod event_time;
pub(crate) mod grouping;
pub(crate) mod par_do;
pub(crate) mod read;
mod splits;
mod spread;
pub(crate) mod stateful;
mod window_into;
pub(crate) mod write;
