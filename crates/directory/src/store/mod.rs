//! The directory's tables.

pub mod agent;
pub mod contact;
pub mod contact_request;
pub mod presence;
pub mod replication;
pub mod search;
pub mod term;
