//! Tidemill's pipeline model and its execution on timely dataflow.
