//! Tidemill's pipeline model, and its execution on timely dataflow. It knows no service.
//!
//! Programs use it through the `tidemill` crate. To read the code, start at [`Pipeline`] and
//! [`PCollection`], which build a graph, and then [`Job`], which runs one.
//!
//! | Folder | Its job |
//! |---|---|
//! | `model` | elements, time, windows, the ledger and dead letters |
//! | `windowing` | window functions |
//! | `pipeline` | the graph and its typed handles |
//! | `steps` | each kind of step: its method, and what a worker runs for it |
//! | `connector` | the source and sink traits |
//! | `exec` | workers, ticks, shuffles and the shell of stateful operators |
//! | `checkpoint` | state at rest |
//! | `job` | the start, the cycle of checkpoints and commits, and the stop |

mod checkpoint;
mod codec;
pub mod connector;
mod error;
mod exec;
mod job;
mod model;
mod pipeline;
mod steps;
mod windowing;

pub use checkpoint::{DeadLetters, StateError};
pub use error::{BadSetting, Cause, Error, Result, with_causes};
pub use job::{Job, JobConfig, JobControl, Status};
pub use model::{
    BadTimestamp, Batch, Counts, Data, DeadLetter, Element, Envelope, Key, Ledger, Message, Moment,
    Origin, Pane, Provenance, Rejection, StepAccount, StepKind, Timestamp, Timing, Window, days,
    hours, millis, minutes, seconds,
};
pub use pipeline::{PCollection, Pipeline};
pub use steps::combine::CombineFn;
pub use steps::event_time::{WatermarkPolicy, max_delay};
pub use steps::par_do::{Context, DoFn};
pub use windowing::{Fixed, Global, WindowFn, WindowingStrategy};
