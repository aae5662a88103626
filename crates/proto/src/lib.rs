//! The internal gRPC APIs, and their conversions to and from the domain types.

mod codec;
pub mod convert;
pub mod segment;

#[allow(clippy::large_enum_variant)]
mod generated {
    tonic::include_proto!("hub.v1");
}

pub use generated::*;
