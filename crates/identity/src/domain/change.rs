//! The result of a committed change.

use hub_domain::ChangeSeq;

pub struct Change {
    pub seq: ChangeSeq,
    /// Whether a cache may still contain an entry that this change invalidates.
    pub invalidates_caches: bool,
    pub warnings: Vec<String>,
}

impl Change {
    pub fn with_invalidation(seq: ChangeSeq) -> Self {
        Self { seq, invalidates_caches: true, warnings: Vec::new() }
    }
}
