//! Converts between protobuf and the domain types.

pub mod grpc;
