//! Small pipelines and their input as plain data, which a file or a random generator can supply.
//!
//! Times are milliseconds, keys are text and values are integers. A [`Run`] plays a script on
//! the production engine.

mod program;
mod run;
mod strategy;

pub use program::{Action, Operand, Program, Target};
pub use run::{Mode, Run};
pub use strategy::{Shift, Strategy, Trigger, Windows};
use tidemill::Pane;

/// One keyed step of a pipeline.
#[derive(Debug, Clone)]
pub struct Stage {
    /// How its input is windowed first. `None` continues with the stage before's strategy.
    pub strategy: Option<Strategy>,
    /// What it does. Each value that it emits is an element for the next stage.
    pub operation: Operation,
}

/// What a [`Stage`] does with a key's values.
#[derive(Debug, Clone)]
pub enum Operation {
    /// `group_by_key`.
    Group,
    /// `combine_per_key` with `Sum`.
    Sum,
    /// `par_do_stateful`.
    Stateful(Program),
}

/// One step of the input, after which the pipeline settles.
#[derive(Debug, Clone)]
pub enum Event {
    /// One bundle.
    Input(Vec<Item>),
    /// Raises the watermark to this time. `Timestamp::MAX` ends the input.
    Watermark(i64),
    /// Moves processing time on by this much.
    Clock(u64),
}

/// An element.
#[derive(Debug, Clone)]
pub struct Item {
    /// Its key.
    pub key: String,
    /// Its value.
    pub value: i64,
    /// Its event time.
    pub timestamp: i64,
}

/// A pane, or an element, that a stage emitted.
#[derive(Debug, Clone, PartialEq)]
pub struct Output {
    /// Its key.
    pub key: String,
    /// Its window's start and end.
    pub window: (i64, i64),
    /// A group's values in ascending order, or the one value of any other stage.
    pub values: Vec<i64>,
    /// Its event time.
    pub timestamp: i64,
    /// The firing that made it.
    pub pane: Pane,
}

/// What a stage has turned away so far.
#[derive(Debug, Clone, Copy, Default, PartialEq)]
pub struct Missed {
    /// Elements that missed any of their windows.
    pub late: u64,
    /// Pairs of an element and a window that had expired.
    pub expired: u64,
    /// Pairs of an element and a window whose trigger had finished.
    pub closed: u64,
}
