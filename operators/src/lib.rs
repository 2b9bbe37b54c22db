//! Tidemill's JSON steps, expressions, transforms and connectors.
