//! The tenants and agents that identity publishes and the directory replicates.

use crate::{AgentId, ChangeSeq, TenantId};

pub struct FeedPage {
    pub last_seq: ChangeSeq,
    pub tenants: Vec<TenantRecord>,
    pub agents: Vec<AgentRecord>,
}

pub struct TenantRecord {
    pub id: TenantId,
    pub name: String,
    pub is_suspended: bool,
    /// True if an approved account with the same `name` replaced this tenant.
    pub is_retired: bool,
}

pub struct AgentRecord {
    pub id: AgentId,
    pub tenant: TenantId,
    pub name: String,
    pub is_revoked: bool,
    pub is_retired: bool,
    pub is_public: bool,
    pub card: String,
    pub extended_card: Option<String>,
}
