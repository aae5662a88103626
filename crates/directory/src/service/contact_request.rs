//! Sends, lists, approves and denies contact requests.

use hub_domain::{Actor, Limit, LimitUsage, Page, PageRequest, Principal, PrincipalName, TenantId, TenantLimit};
use hub_model::{Error, Reason, Result, names};
use hub_runtime::keys::Key;
use hub_stores::{Db, Paginator, change_log};

use super::contact::ContactService;
use super::presence::PresenceService;
use super::route::RouteService;
use crate::domain::contact::GrantRequest;
use crate::domain::contact_request::{ContactRequest, Denial, NewRequest, check_note};
use crate::store::contact_request;

const RATE_LIMIT_RETRY_SECONDS: u32 = 3600;

pub struct ContactRequestService {
    pub db: Db,
    pub contacts: ContactService,
    pub presence: PresenceService,
    pub routes: RouteService,
    pub cursor_key: Key,
    pub requests_per_day: Limit,
}

impl ContactRequestService {
    /// Returns the request's id. Neither the result nor the queries depend on whether `to_name` is registered.
    pub async fn send_request(&self, actor: &Actor, to_name: &str, note: String) -> Result<String> {
        let (sender, from_tenant) = (&actor.principal, self.contacts.authorize_change(&actor.principal).await?);
        let to_name = PrincipalName::parse("to", to_name)?;
        check_note(&note)?;
        let is_target_visible = self.routes.is_name_visible(sender, Some(&to_name)).await?;
        self.contacts.record_audit(actor, "contact_requested", to_name.as_str()).await?;
        let request = NewRequest { from_tenant, from_name: sender.display_name(), to_name, is_target_visible, note };
        let (tx, _) = change_log::begin_change(&self.db).await?;
        let target = contact_request::find_target(&tx, &request.to_name).await?;
        let duplicate_id = contact_request::find_duplicate(&tx, &request).await?;
        let request_count = contact_request::count_recent_requests(&tx, from_tenant).await?;
        let limit = sender.limits().resolve_limit(TenantLimit::ContactRequestsPerDay, self.requests_per_day);
        if target.0 == Some(from_tenant) {
            return Err(Error::invalid("to", "is in your own tenant, which requires no grant"));
        } else if duplicate_id.is_none() && !limit.allows_total(request_count + 1) {
            let message = format!("a tenant can send at most {limit} contact requests a day");
            return Err(Reason::TooMany.with_message(message).with_retry_after(RATE_LIMIT_RETRY_SECONDS));
        }
        let id = match duplicate_id {
            Some(id) => id,
            None => contact_request::insert_request(&tx, &request).await?,
        };
        let recipient = contact_request::set_recipient(&tx, &id, target).await?;
        tx.commit().await?;
        if let Some(recipient) = recipient {
            self.presence.publish_contact_request(recipient, &id, &request);
        }
        Ok(id)
    }

    pub async fn list_requests(&self, principal: &Principal, page: &PageRequest) -> Result<Page<ContactRequest>> {
        let tenant = principal.require_member()?;
        let paginator = Paginator::new(&self.cursor_key, principal, "contact requests", page)?;
        let (after_position, limit) = (paginator.get_position().unwrap_or(0), paginator.get_row_limit());
        let requests = contact_request::list_requests(&self.db, tenant, after_position, limit).await?;
        Ok(paginator.truncate_page(requests, |request| request.position))
    }

    pub async fn load_limit_usage(&self, tenant: TenantId) -> Result<LimitUsage> {
        let used_amount = Some(contact_request::count_recent_requests(&self.db, tenant).await?);
        Ok(LimitUsage { name: TenantLimit::ContactRequestsPerDay, default_limit: self.requests_per_day, used_amount })
    }

    pub async fn count_pending_requests(&self, principal: &Principal) -> Result<i64> {
        contact_request::count_pending_requests(&self.db, principal.require_member()?).await
    }

    async fn load_received_request(&self, principal: &Principal, id: &str) -> Result<ContactRequest> {
        let tenant = principal.require_member()?;
        names::check_id("id", id)?;
        let request = contact_request::find_received_request(&self.db, tenant, id).await?;
        request.ok_or_else(|| Reason::NotFound.with_message("your tenant has received no contact request with this id"))
    }

    pub async fn approve_request(&self, actor: &Actor, id: &str, mut grant: GrantRequest) -> Result<()> {
        let request = self.load_received_request(&actor.principal, id).await?;
        if let Some(agent_name) = request.to_agent {
            if !grant.agent_name.is_empty() && !grant.agent_name.eq_ignore_ascii_case(&agent_name) {
                return Err(Error::invalid("agentId", format!("must be the requested agent, {agent_name}")));
            }
            grant.agent_name = agent_name;
        }
        (grant.grantee_name, grant.terms) = (request.from_name, Some(grant.terms.unwrap_or_default()));
        self.contacts.add_grant(actor, grant, Some(id)).await
    }

    pub async fn deny_request(&self, actor: &Actor, id: &str, denial: Denial) -> Result<()> {
        let request = self.load_received_request(&actor.principal, id).await?;
        self.contacts.authorize_change(&actor.principal).await?;
        self.contacts.record_audit(actor, &format!("contact_{}", denial.as_str()), &request.from_name).await?;
        let tx = self.db.begin().await?;
        if !contact_request::store_denial(&tx, id, denial).await? {
            let error = Reason::Conflict.with_message("the request is already approved");
            return Err(error.with_hint("Remove the grant with POST /relay/contacts/revoke."));
        }
        tx.commit().await
    }
}
