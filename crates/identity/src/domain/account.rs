//! Accounts, and the effect of an approval on the tenant with the same name.

use hub_domain::{TenantId, Timestamp};
use hub_model::{Error, ErrorCode, Reason, Result};

use super::tenant::{Tenant, create_name_taken_error};

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum AccountStatus {
    Pending,
    Active,
    Rejected,
}

impl AccountStatus {
    /// The value is stored in the database and returned by the public API.
    pub fn as_str(self) -> &'static str {
        match self {
            Self::Pending => "pending",
            Self::Active => "active",
            Self::Rejected => "rejected",
        }
    }

    pub fn from_stored(text: &str) -> Self {
        [Self::Pending, Self::Active].into_iter().find(|status| status.as_str() == text).unwrap_or(Self::Rejected)
    }
}

pub struct Account {
    pub name: String,
    pub status: AccountStatus,
    /// The tenant that the account owns, or whose user token authenticated the account request.
    pub tenant: Option<TenantId>,
    pub password_hash: String,
    pub created_at: Timestamp,
}

pub struct AccountSummary {
    pub name: String,
    pub status: AccountStatus,
    pub created_at: Timestamp,
    /// Approval would retire a self-declared tenant of this name.
    pub replaces_tenant: bool,
}

#[derive(Clone, Copy)]
pub struct Approval {
    pub confirms_replacement: bool,
    /// If set, only the request that was created at this time is approved.
    pub created_at: Option<Timestamp>,
}

#[derive(Debug, PartialEq)]
pub enum TenantEffect {
    Create,
    Verify(TenantId),
    Replace(TenantId),
}

impl Account {
    /// Returns the effect of `approval` on `tenant`, the existing tenant with the account's name.
    pub fn plan_approval(&self, approval: Approval, tenant: Option<&Tenant>) -> Result<TenantEffect> {
        let name = &self.name;
        if approval.created_at.is_some_and(|time| time != self.created_at) {
            let error =
                Reason::Conflict.with_message(format!("the account request for `{name}` has a different createdAt"));
            return Err(error.with_hint("The name was requested again. List the accounts and verify the requester."));
        }
        match tenant {
            None => Ok(TenantEffect::Create),
            Some(tenant) if Some(tenant.id) == self.tenant => Ok(TenantEffect::Verify(tenant.id)),
            Some(tenant) if tenant.is_verified => Err(create_name_taken_error(name)),
            // Only a pending request produces a replacement warning for the tenant.
            Some(_) if self.status != AccountStatus::Pending => {
                let error =
                    Reason::Conflict.with_message(format!("a rejected account cannot replace the tenant `{name}`"));
                Err(error.with_hint("The account must be requested again."))
            }
            Some(tenant) if approval.confirms_replacement => Ok(TenantEffect::Replace(tenant.id)),
            Some(_) => {
                let message = format!(
                    "approval would permanently retire the existing tenant `{name}`, with its credentials, tasks, \
                     files and contacts"
                );
                let error = Reason::Conflict.with_message(message).with_code(ErrorCode::TenantReplacementUnconfirmed);
                Err(error
                    .with_hint("Check who requested the account. To replace the tenant, send `replaceTenant: true`."))
            }
        }
    }
}

pub fn create_pending_request_error(name: &str) -> Error {
    Reason::Conflict
        .with_message(format!("the name `{name}` is reserved by a pending account request"))
        .with_hint("Wait for the admin's decision. If the request is not yours, ask the admin to reject it.")
}

pub fn format_replacement_warning(name: String) -> String {
    format!(
        "An account named `{name}` was requested without this tenant's user token. Its approval would permanently \
         retire this tenant, with its credentials, tasks, files and contacts. To prevent that, ask the hub's admin to \
         reject the request."
    )
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::domain::tenant::tests::create_tenant;

    #[test]
    fn approval_replaces_only_a_self_declared_tenant_and_only_when_confirmed() {
        use AccountStatus::*;
        let id = create_tenant(false).id;
        let plan_effect = |status, tenant, is_verified: Option<bool>, confirms_replacement, created_at| {
            let account =
                Account { name: "ana".into(), status, tenant, password_hash: String::new(), created_at: Timestamp(7) };
            account
                .plan_approval(Approval { confirms_replacement, created_at }, is_verified.map(create_tenant).as_ref())
                .ok()
        };
        assert_eq!(plan_effect(Pending, None, None, false, Some(Timestamp(7))), Some(TenantEffect::Create));
        assert_eq!(plan_effect(Pending, None, None, false, Some(Timestamp(6))), None);
        assert_eq!(plan_effect(Pending, Some(id), Some(false), false, None), Some(TenantEffect::Verify(id)));
        assert_eq!(plan_effect(Pending, None, Some(false), true, None), Some(TenantEffect::Replace(id)));
        assert_eq!(plan_effect(Pending, None, Some(false), false, None), None);
        assert_eq!(plan_effect(Pending, None, Some(true), true, None), None);
        assert_eq!(plan_effect(Rejected, None, Some(false), true, None), None);
    }
}
