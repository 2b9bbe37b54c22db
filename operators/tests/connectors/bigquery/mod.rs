//! Appending to BigQuery.

mod faults;
mod rig;
mod schemas;
mod settings;
mod tables;
mod values;
