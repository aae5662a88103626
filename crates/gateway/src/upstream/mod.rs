//! Clients of the internal services.

pub mod batcher;
