//! The admin's limit overrides, and the usage of the limits that this service enforces.

use std::collections::BTreeMap;

use hub_domain::{Actor, Limit, LimitUsage, Principal, PrincipalName, TenantId, TenantLimit};
use hub_model::{Reason, Result};
use hub_stores::{Db, Sql, change_log};

use crate::domain::audit::AuditEntry;
use crate::domain::change::Change;
use crate::domain::tenant::Tenant;
use crate::store::{agent, audit, remote_agent, tenant};

pub struct TenantLimitService {
    pub db: Db,
    pub agents_per_user: Limit,
    pub remote_agents_per_user: Limit,
}

pub(super) async fn load_tenant(db: &impl Sql, name: &PrincipalName) -> Result<Tenant> {
    tenant::find_tenant(db, name)
        .await?
        .ok_or_else(|| Reason::NotFound.with_message(format!("unknown tenant `{name}`")))
}

impl TenantLimitService {
    pub async fn find_tenant(&self, principal: &Principal, name: &PrincipalName) -> Result<Tenant> {
        principal.require_admin()?;
        load_tenant(&self.db, name).await
    }

    pub async fn load_names(&self, principal: &Principal, ids: &[TenantId]) -> Result<Vec<(TenantId, String)>> {
        principal.require_admin()?;
        tenant::load_names(&self.db, ids).await
    }

    /// A `None` in `changes` removes that override. If `replaces_all` is set, overrides absent from `changes` are also
    /// removed.
    pub async fn set_limits(
        &self,
        actor: &Actor,
        name: &PrincipalName,
        changes: BTreeMap<TenantLimit, Option<u64>>,
        replaces_all: bool,
    ) -> Result<(Tenant, Change)> {
        actor.principal.require_admin()?;
        let (tx, seq) = change_log::begin_change(&self.db).await?;
        let mut tenant = load_tenant(&tx, name).await?;
        tenant.limits.0.retain(|limit, _| !replaces_all && !changes.contains_key(limit));
        tenant.limits.0.extend(changes.into_iter().filter_map(|(limit, value)| Some((limit, value?))));
        tenant::set_limits(&tx, tenant.id, &tenant.limits).await?;
        let subject =
            tenant.limits.0.iter().fold(tenant.name.clone(), |text, (limit, value)| format!("{text} {limit}={value}"));
        let entry = AuditEntry { tenant: Some(tenant.id), ..AuditEntry::new(actor, "limits_set", &subject) };
        audit::insert_entry(&tx, entry).await?;
        tx.commit().await.map(|()| (tenant, Change::with_invalidation(seq)))
    }

    pub async fn load_limit_usage(&self, tenant: TenantId) -> Result<[LimitUsage; 2]> {
        let agent_count = agent::count_agents(&self.db, tenant).await?.active_count;
        let remote_count = remote_agent::count_agents(&self.db, tenant, None).await?;
        Ok([
            LimitUsage {
                name: TenantLimit::Agents,
                default_limit: self.agents_per_user,
                used_amount: Some(agent_count),
            },
            LimitUsage {
                name: TenantLimit::RemoteAgents,
                default_limit: self.remote_agents_per_user,
                used_amount: Some(remote_count),
            },
        ])
    }
}
