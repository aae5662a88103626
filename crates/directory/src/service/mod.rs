//! The directory's operations. Each authorizes its caller, then calls `domain` and `store`.

pub mod card;
pub mod contact;
pub mod contact_request;
pub mod presence;
pub mod replication;
pub mod route;
pub mod search;
