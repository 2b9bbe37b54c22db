//! Tidemill's ready-made pipelines and the tidemill command.
