//! Adds, removes and lists grants.

use hub_domain::{Actor, Page, PageRequest, Principal, PrincipalName, TenantId};
use hub_model::{Error, Reason, Result};
use hub_proto::RecordRequest;
use hub_proto::convert::encode_actor;
use hub_proto::identity_client::IdentityClient;
use hub_runtime::keys::Key;
use hub_runtime::revocation_cache::TRUST_PERIOD;
use hub_runtime::rpc::Transport;
use hub_stores::{Db, Paginator, change_log};

use crate::domain::contact::{Contact, GrantKey, GrantRequest, GrantTerms, MAX_GRANTS_PER_TENANT};
use crate::store::{agent, contact, contact_request};

#[derive(Clone)]
pub struct ContactService {
    pub db: Db,
    pub identity: IdentityClient<Transport>,
    pub cursor_key: Key,
}

impl ContactService {
    /// Returns the tenant whose contacts `principal` may change.
    pub async fn authorize_change(&self, principal: &Principal) -> Result<TenantId> {
        let tenant = principal.require_tenant()?;
        if !principal.is_owner() && contact::is_owner_only(&self.db, Some(tenant)).await? {
            return Err(Error::not_authorized().with_hint("This tenant's contacts can be changed only by its owner."));
        }
        Ok(tenant)
    }

    /// The audit entry precedes the change, so the log can show a failed attempt but never omits a successful one.
    pub async fn record_audit(&self, actor: &Actor, action: &str, subject: &str) -> Result<()> {
        let caller = encode_actor(&actor.principal, actor.address.clone());
        self.identity
            .clone()
            .record_audit(RecordRequest { tenant: 0, caller, action: action.into(), subject: subject.into() })
            .await?;
        Ok(())
    }

    async fn authorize_and_audit(&self, actor: &Actor, request: &GrantRequest, action: &str) -> Result<GrantKey> {
        actor.principal.require_member()?;
        let is_own_name =
            actor.principal.tenant_name().is_some_and(|name| name.eq_ignore_ascii_case(&request.owner_name));
        if !request.owner_name.is_empty() && !is_own_name {
            return Err(Error::not_authorized().with_hint("ownerUserId must be your own."));
        }
        let tenant = self.authorize_change(&actor.principal).await?;
        request.terms.iter().try_for_each(GrantTerms::check_fields)?;
        let grantee = PrincipalName::parse("allowPrincipalId", &request.grantee_name)?;
        let mut only_agent = None;
        if !request.agent_name.is_empty() {
            let own_agent =
                agent::find_own_agent(&self.db, tenant, &PrincipalName::parse("agentId", &request.agent_name)?).await?;
            only_agent = Some(
                own_agent
                    .ok_or_else(|| Error::not_authorized().with_hint("agentId must be one of your own agents."))?,
            );
        }
        self.record_audit(actor, action, &request.grantee_name).await?;
        Ok(GrantKey { tenant, grantee, only_agent })
    }

    /// Also approves the contact request `request_id`, in the same transaction.
    pub async fn add_grant(&self, actor: &Actor, request: GrantRequest, request_id: Option<&str>) -> Result<()> {
        let key = self.authorize_and_audit(actor, &request, "granted").await?;
        let (tx, _) = change_log::begin_change(&self.db).await?;
        let result = contact::upsert_grant(&tx, &key, &request).await?;
        if let Some(id) = request_id {
            contact_request::store_approval(&tx, id, result.grant_id).await?;
        }
        if !result.is_update && result.grant_count >= MAX_GRANTS_PER_TENANT {
            return Err(
                Reason::TooMany.with_message(format!("a tenant can give at most {MAX_GRANTS_PER_TENANT} grants"))
            );
        }
        contact::bind_grants(&tx, &[key.grantee.key()]).await?;
        change_log::record_keys(&tx, &[key.tenant.into()]).await?;
        tx.commit().await?;
        if (result.is_update && request.lifetime.is_some()) || request.terms.is_some() {
            // The grant may have a shorter lifetime or stricter terms than before, so wait until cached routes are invalidated.
            tokio::time::sleep(TRUST_PERIOD).await;
        }
        Ok(())
    }

    pub async fn remove_grants(&self, actor: &Actor, request: GrantRequest) -> Result<()> {
        let key = self.authorize_and_audit(actor, &request, "grant_revoked").await?;
        let (tx, _) = change_log::begin_change(&self.db).await?;
        contact::delete_grants(&tx, &key).await?;
        change_log::record_keys(&tx, &[key.tenant.into()]).await?;
        tx.commit().await?;
        tokio::time::sleep(TRUST_PERIOD).await;
        Ok(())
    }

    pub async fn list_contacts(&self, principal: &Principal, page: &PageRequest) -> Result<Page<Contact>> {
        let tenant = principal.require_member()?;
        let paginator = Paginator::new(&self.cursor_key, principal, "contacts", page)?;
        let contacts =
            contact::list_contacts(&self.db, tenant, paginator.get_position().unwrap_or(0), paginator.get_row_limit())
                .await?;
        Ok(paginator.truncate_page(contacts, |contact| contact.position))
    }

    pub async fn is_owner_only(&self, principal: &Principal) -> Result<bool> {
        contact::is_owner_only(&self.db, principal.require_member()?).await
    }

    pub async fn set_owner_only(&self, actor: &Actor, is_owner_only: bool) -> Result<()> {
        actor.principal.require_owner()?;
        let tenant = actor.principal.require_tenant()?;
        self.record_audit(actor, "contact_policy_changed", if is_owner_only { "owner" } else { "members" }).await?;
        match contact::set_owner_only(&self.db, tenant, is_owner_only).await? {
            true => Ok(()),
            false => Err(Reason::Unavailable.with_message("this tenant has not been replicated to the directory yet")),
        }
    }

    pub async fn delete_expired_grants(self) -> Result<bool> {
        contact_request::delete_expired_requests(&self.db).await?;
        contact::delete_expired_grants(&self.db).await.map(|()| false)
    }
}
