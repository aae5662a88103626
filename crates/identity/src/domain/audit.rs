//! Entries of the audit log.

use hub_domain::{Actor, TenantId, Timestamp};

pub struct AuditEntry {
    /// The tenant that may read the entry.
    pub tenant: Option<TenantId>,
    /// The value is stored in the database and returned by the public API.
    pub action: String,
    pub actor: String,
    pub subject: String,
    pub address: String,
}

pub struct StoredAuditEntry {
    pub position: i64,
    pub time: Timestamp,
    pub entry: AuditEntry,
}

impl AuditEntry {
    pub fn new(actor: &Actor, action: &str, subject: &str) -> Self {
        let (tenant, address) = (actor.principal.issuing_tenant(), actor.address.clone());
        Self { tenant, action: action.into(), actor: actor.principal.display_name(), subject: subject.into(), address }
    }

    /// Creates an entry from the name `actor`, for a request that has no authenticated principal.
    pub fn by_name(tenant: Option<TenantId>, actor: &str, action: &str, subject: &str, address: &str) -> Self {
        Self { tenant, action: action.into(), actor: actor.into(), subject: subject.into(), address: address.into() }
    }
}
