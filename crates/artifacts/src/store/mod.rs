//! The artifact service's tables and its bucket.

pub mod file;
pub mod idempotency;
pub mod s3;
pub mod usage;
