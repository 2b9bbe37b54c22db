//! An Apache Beam-style streaming engine: exactly once, in one small program.
