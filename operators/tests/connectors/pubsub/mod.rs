//! The Pub/Sub source and sink.

mod delivery;
mod faults;
mod recovery;
mod rig;
mod settings;
mod sink;
mod time;
