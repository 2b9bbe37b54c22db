//! Tidemill's whole-pipeline tests and benchmarks.
