//! Whole pipelines on the public API. They share one binary, which keeps the build quick.

mod combining;
mod element_wise;
mod jobs;
mod staging;
mod state;
mod transcripts;
mod watermarks;
mod windows;
