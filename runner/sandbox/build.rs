//! Generates the gRPC server stubs.

fn main() {}
