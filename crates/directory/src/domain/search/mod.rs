//! Agent search: term indexing and query expansion.

pub mod query;
pub mod terms;
mod text;

use hub_domain::Timestamp;

pub struct SearchMatch {
    pub name: String,
    pub owner_name: String,
    pub card: String,
    pub is_online: bool,
    pub last_seen: Option<Timestamp>,
    pub can_send: bool,
}
