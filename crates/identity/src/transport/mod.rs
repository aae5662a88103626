//! Converts between protobuf and the domain types.

mod convert;
pub mod grpc;
