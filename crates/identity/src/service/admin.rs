//! Admin operations on accounts and tenants.

use hub_domain::{Actor, DurationMs, Page, PageRequest, Principal, PrincipalName, TenantId};
use hub_model::{Reason, Result};
use hub_runtime::keys::Key;
use hub_stores::{Db, Paginator, Transaction, change_log};

use crate::domain::account::{Account, AccountStatus, AccountSummary, Approval, TenantEffect};
use crate::domain::audit::AuditEntry;
use crate::domain::change::Change;
use crate::domain::tenant::Tenant;
use crate::service::tenant_limit::load_tenant;
use crate::store::{account, agent, agent_token, audit, tenant};

/// The grace period, after a tenant is resumed, for renewing a token that expired during the suspension.
const RENEWAL_PERIOD: DurationMs = DurationMs::HOUR;

pub struct AdminService {
    pub db: Db,
    pub cursor_key: Key,
    pub agent_token_lifetime: DurationMs,
}

pub enum AdminAction {
    Approve(Approval),
    Reject,
    Suspend,
    Resume,
}

impl AdminService {
    pub async fn list_accounts(&self, principal: &Principal, page: &PageRequest) -> Result<Page<AccountSummary>> {
        principal.require_admin()?;
        let paginator = Paginator::new(&self.cursor_key, principal, "accounts", page)?;
        let after_name: String = paginator.get_position().unwrap_or_default();
        let accounts = account::list_accounts(&self.db, &after_name, paginator.get_row_limit()).await?;
        Ok(paginator.truncate_page(accounts, |account| account.name.to_ascii_lowercase()))
    }

    pub async fn list_tenants(&self, principal: &Principal, page: &PageRequest) -> Result<Page<Tenant>> {
        principal.require_admin()?;
        let paginator = Paginator::new(&self.cursor_key, principal, "tenants", page)?;
        let after_name: String = paginator.get_position().unwrap_or_default();
        let tenants = tenant::list_tenants(&self.db, &after_name, paginator.get_row_limit()).await?;
        Ok(paginator.truncate_page(tenants, |tenant| tenant.name.to_ascii_lowercase()))
    }

    /// Returns the change, and whether the tenant `name` is suspended after it.
    pub async fn apply_action(
        &self,
        actor: &Actor,
        name: &PrincipalName,
        action: AdminAction,
    ) -> Result<(Change, bool)> {
        actor.principal.require_admin()?;
        let (tx, seq) = change_log::begin_change(&self.db).await?;
        let (tenant, audit_action) = match action {
            AdminAction::Approve(approval) => (Some(approve_account(&tx, name, approval).await?), "approved"),
            AdminAction::Reject => (reject_account(&tx, name).await?, "rejected"),
            AdminAction::Suspend => {
                let tenant = load_tenant(&tx, name).await?.id;
                tenant::set_suspended(&tx, tenant, true).await?;
                (Some(tenant), "suspended")
            }
            AdminAction::Resume => {
                let tenant = load_tenant(&tx, name).await?.id;
                agent_token::extend_suspended_tokens(&tx, tenant, self.agent_token_lifetime.min(RENEWAL_PERIOD))
                    .await?;
                tenant::set_suspended(&tx, tenant, false).await?;
                (Some(tenant), "resumed")
            }
        };
        audit::insert_entry(&tx, AuditEntry { tenant, ..AuditEntry::new(actor, audit_action, name.as_str()) }).await?;
        let is_suspended = tenant::find_tenant(&tx, name).await?.is_some_and(|tenant| tenant.is_suspended);
        tx.commit().await.map(|()| (Change::with_invalidation(seq), is_suspended))
    }
}

async fn load_account(tx: &Transaction, name: &PrincipalName) -> Result<Account> {
    account::find_account(tx, name)
        .await?
        .ok_or_else(|| Reason::NotFound.with_message(format!("unknown account `{name}`")))
}

async fn approve_account(tx: &Transaction, name: &PrincipalName, approval: Approval) -> Result<TenantId> {
    let account = load_account(tx, name).await?;
    // The tenant name uses the letter case of the account request.
    let name = PrincipalName::from_stored(&account.name);
    let tenant = match account.plan_approval(approval, tenant::find_tenant(tx, &name).await?.as_ref())? {
        TenantEffect::Create => tenant::insert_tenant(tx, &name, true, None).await?,
        TenantEffect::Verify(tenant) => tenant::mark_verified(tx, tenant).await.map(|()| tenant)?,
        TenantEffect::Replace(old_tenant) => {
            agent::retire_agents(tx, old_tenant).await?;
            tenant::replace_tenant(tx, old_tenant, &name).await?
        }
    };
    tenant::reserve_name(tx, tenant, &name).await?;
    account::set_status(tx, &name, AccountStatus::Active, Some(tenant)).await.map(|()| tenant)
}

async fn reject_account(tx: &Transaction, name: &PrincipalName) -> Result<Option<TenantId>> {
    let account = load_account(tx, name).await?;
    account::set_status(tx, name, AccountStatus::Rejected, account.tenant).await?;
    if let Some(tenant) = account.tenant.filter(|_| account.status == AccountStatus::Active) {
        tenant::revoke_owner_tokens(tx, tenant).await?;
    }
    Ok(account.tenant)
}
