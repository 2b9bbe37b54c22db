//! The Pub/Sub source.

mod delivery;
mod faults;
mod recovery;
mod rig;
mod settings;
mod time;
