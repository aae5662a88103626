//! Converts between protobuf and the domain types, and serves the batched calls.

pub mod batch;
mod convert;
pub mod grpc;
mod usage;
mod work;
