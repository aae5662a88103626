//! Cards, grants and search terms, without I/O.

pub mod card;
pub mod contact;
pub mod contact_request;
pub mod search;
pub mod signature;
pub mod visibility;
