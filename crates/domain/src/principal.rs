//! An authenticated caller, and the checks on its kind and scopes.

use hub_model::{Error, Reason, Result};

use crate::{AgentId, LimitOverrides, Party, QuotaKey, TaskId, TenantId, Timestamp};

pub const EVERY_SKILL_SCOPE: &str = "*";
/// The sender name of all guests in usage statistics. It is not a valid name of a user or an agent.
pub const GUESTS_NAME: &str = "(guests)";
pub const QUEUE_READ_SCOPE: &str = "queue:read";
pub const AGENTIC_SCOPE: &str = "agentic";
pub const BYPASS_PERMISSIONS_SCOPE: &str = "permissions:bypass";

#[derive(Clone, Debug, Default, PartialEq)]
pub enum Principal {
    #[default]
    Anonymous,
    Admin,
    Agent(AgentPrincipal),
    Owner(OwnerPrincipal),
    Guest(GuestPrincipal),
    Delegate(DelegatePrincipal),
}

#[derive(Clone, Debug, PartialEq)]
pub struct AgentRef {
    pub id: AgentId,
    pub name: String,
    pub tenant: TenantId,
    pub tenant_name: String,
}

/// The expiry time and revocation generation of a credential.
#[derive(Clone, Copy, Debug, Default, PartialEq)]
pub struct Validity {
    pub expires_at: Option<Timestamp>,
    /// The identity service increments its stored generation when it revokes the credential. `None` if format 1 stored
    /// the principal.
    pub generation: Option<i64>,
}

#[derive(Clone, Debug, PartialEq)]
pub struct AgentPrincipal {
    pub agent: AgentRef,
    pub instance: String,
    pub validity: Validity,
    pub limits: LimitOverrides,
}

#[derive(Clone, Debug, PartialEq)]
pub struct OwnerPrincipal {
    /// `None` for a user authenticated by an external issuer, until it registers an agent.
    pub tenant: Option<TenantId>,
    pub name: String,
    pub validity: Validity,
    pub limits: LimitOverrides,
}

#[derive(Clone, Debug, Default, PartialEq)]
pub struct GuestPrincipal {
    /// The agent that the token may call. `None` for the local guest, which may call any agent.
    pub audience: Option<AgentRef>,
    pub subject: String,
    pub scopes: Vec<String>,
    pub token_id: String,
    pub validity: Validity,
    pub limits: LimitOverrides,
}

/// The holder of a task token, which can only send children of `task` as `agent`, and access those children. It is not
/// a party.
#[derive(Clone, Debug, PartialEq)]
pub struct DelegatePrincipal {
    pub agent: AgentRef,
    pub task: TaskId,
    pub validity: Validity,
    pub limits: LimitOverrides,
}

/// A principal with its network address, for calls that are audited or rate-limited by address.
#[derive(Clone, Debug, Default)]
pub struct Actor {
    pub principal: Principal,
    pub address: String,
}

impl Principal {
    /// The guest that represents callers without a credential in local development.
    pub fn local_guest() -> Self {
        let (subject, scopes) = ("anonymous".into(), vec![EVERY_SKILL_SCOPE.into()]);
        Self::Guest(GuestPrincipal { subject, scopes, ..GuestPrincipal::default() })
    }

    pub fn is_anonymous(&self) -> bool {
        matches!(self, Self::Anonymous)
    }

    pub fn is_owner(&self) -> bool {
        matches!(self, Self::Owner(_))
    }

    pub fn as_agent(&self) -> Option<&AgentRef> {
        if let Self::Agent(principal) = self { Some(&principal.agent) } else { None }
    }

    pub fn as_guest(&self) -> Option<&GuestPrincipal> {
        if let Self::Guest(guest) = self { Some(guest) } else { None }
    }

    pub fn as_delegate(&self) -> Option<&DelegatePrincipal> {
        if let Self::Delegate(delegate) = self { Some(delegate) } else { None }
    }

    pub fn delegating_task(&self) -> Option<TaskId> {
        self.as_delegate().map(|delegate| delegate.task)
    }

    pub fn agent_id(&self) -> Option<AgentId> {
        self.as_agent().map(|agent| agent.id)
    }

    /// Returns the agent that a guest's token may call.
    pub fn audience(&self) -> Option<&AgentRef> {
        self.as_guest()?.audience.as_ref()
    }

    /// Returns the tenant whose permissions the principal has. Returns `None` for a guest.
    pub fn tenant(&self) -> Option<TenantId> {
        if let Self::Owner(owner) = self { owner.tenant } else { self.as_agent().map(|agent| agent.tenant) }
    }

    /// Returns the tenant name of an agent or an owner.
    pub fn tenant_name(&self) -> Option<&str> {
        if let Self::Owner(owner) = self {
            Some(&owner.name)
        } else {
            self.as_agent().map(|agent| &agent.tenant_name[..])
        }
    }

    /// The tenant that issued the credential: the principal's own, or that of `issuing_agent`.
    pub fn issuing_tenant(&self) -> Option<TenantId> {
        self.tenant().or(self.issuing_agent().map(|agent| agent.tenant))
    }

    /// The agent whose revocation invalidates the credential.
    pub fn issuing_agent(&self) -> Option<&AgentRef> {
        self.as_agent().or(self.audience()).or(self.as_delegate().map(|delegate| &delegate.agent))
    }

    pub fn validity(&self) -> Validity {
        match self {
            Self::Agent(AgentPrincipal { validity, .. })
            | Self::Owner(OwnerPrincipal { validity, .. })
            | Self::Guest(GuestPrincipal { validity, .. })
            | Self::Delegate(DelegatePrincipal { validity, .. }) => *validity,
            Self::Admin | Self::Anonymous => Validity::default(),
        }
    }

    /// The overrides of `issuing_tenant`. Changing them invalidates every cached principal of that tenant.
    pub fn limits(&self) -> &LimitOverrides {
        static NO_OVERRIDES: LimitOverrides = LimitOverrides::NONE;
        match self {
            Self::Agent(AgentPrincipal { limits, .. })
            | Self::Owner(OwnerPrincipal { limits, .. })
            | Self::Guest(GuestPrincipal { limits, .. })
            | Self::Delegate(DelegatePrincipal { limits, .. }) => limits,
            Self::Admin | Self::Anonymous => &NO_OVERRIDES,
        }
    }

    pub fn party(&self) -> Option<Party> {
        match self {
            Self::Agent(principal) => Some(Party::Agent(principal.agent.id)),
            Self::Owner(owner) => Some(Party::Owner(owner.tenant)),
            Self::Guest(guest) => {
                Some(Party::Guest { agent: self.audience().map(|agent| agent.id), subject: guest.subject.clone() })
            }
            Self::Admin | Self::Anonymous | Self::Delegate(_) => None,
        }
    }

    /// The party that this principal sends and uploads as: `party()`, or a delegate's agent.
    pub fn sending_party(&self) -> Option<Party> {
        self.party().or_else(|| Some(Party::Agent(self.as_delegate()?.agent.id)))
    }

    pub fn quota_key(&self) -> Option<QuotaKey> {
        match self {
            Self::Guest(_) => Some(QuotaKey::GuestsOf(self.issuing_tenant())),
            _ => self.issuing_tenant().map(QuotaKey::Tenant),
        }
    }

    /// The name in stamps and audit entries.
    pub fn display_name(&self) -> String {
        match self {
            Self::Agent(principal) => principal.agent.name.clone(),
            Self::Delegate(delegate) => delegate.agent.name.clone(),
            Self::Owner(owner) => owner.name.clone(),
            Self::Guest(guest) => format!("guest:{}", guest.subject),
            Self::Admin => "(admin)".into(),
            Self::Anonymous => "(anonymous)".into(),
        }
    }

    /// The name in usage statistics, in which a tenant's guests are one sender.
    pub fn get_usage_name(&self) -> String {
        if self.as_guest().is_some() { GUESTS_NAME.into() } else { self.display_name() }
    }

    pub fn scopes(&self) -> &[String] {
        self.as_guest().map_or(&[], |guest| &guest.scopes)
    }

    /// The only skill ids that the principal may use, or `None` if it may use all.
    pub fn skill_restriction(&self) -> Option<&[String]> {
        self.as_guest()
            .map(|guest| &guest.scopes[..])
            .filter(|scopes| scopes.iter().all(|scope| scope != EVERY_SKILL_SCOPE))
    }

    pub fn may_use_skill(&self, skill: &str) -> bool {
        self.skill_restriction().is_none_or(|scopes| scopes.iter().any(|scope| scope == skill))
    }

    /// Fails for a guest token unless `tenant` is empty, is the name of its audience, or matches a `tenant:` scope.
    pub fn check_tenant_scope(&self, tenant: &str) -> Result<()> {
        let is_in_scope =
            |scope: &String| scope.strip_prefix("tenant:").is_some_and(|name| name.eq_ignore_ascii_case(tenant));
        let needs_scope = |audience: &AgentRef| !tenant.is_empty() && !audience.name.eq_ignore_ascii_case(tenant);
        if self.audience().is_some_and(needs_scope) && !self.scopes().iter().any(is_in_scope) {
            return Err(Reason::Forbidden.with_message(format!("the token lacks the scope `tenant:{tenant}`")));
        }
        Ok(())
    }

    fn create_credential_kind_error(&self, expected_credential: &str) -> Error {
        match self {
            Self::Anonymous => Reason::MissingCredential.with_message("credential required"),
            _ => Error::not_authorized().with_hint(format!("Use {expected_credential}.")),
        }
    }

    /// Accepts an agent, an owner or a guest: the principals that can send or execute a task.
    pub fn require_party(&self) -> Result<Party> {
        self.party().ok_or_else(|| self.create_credential_kind_error("an agent's, an owner's or a guest's token"))
    }

    /// Accepts a party or a delegate.
    pub fn require_sender(&self) -> Result<Party> {
        self.sending_party().map_or_else(|| self.require_party(), Ok)
    }

    /// Accepts an agent or an owner, and returns its tenant if it has one.
    pub fn require_member(&self) -> Result<Option<TenantId>> {
        match self {
            Self::Agent(_) | Self::Owner(_) => Ok(self.tenant()),
            _ => Err(self.create_credential_kind_error("an agent's or an owner's token")),
        }
    }

    /// Accepts an agent, or an owner that has a tenant.
    pub fn require_tenant(&self) -> Result<TenantId> {
        let create_no_tenant_error =
            || Reason::Conflict.with_message("this owner has no agents yet").with_hint("Register an agent first.");
        self.require_member()?.ok_or_else(create_no_tenant_error)
    }

    pub fn require_owner(&self) -> Result<&OwnerPrincipal> {
        if let Self::Owner(owner) = self {
            Ok(owner)
        } else {
            Err(self.create_credential_kind_error("the owner's token"))
        }
    }

    pub fn require_agent(&self) -> Result<&AgentRef> {
        self.as_agent().ok_or_else(|| self.create_credential_kind_error("the agent's own token"))
    }

    pub fn require_admin(&self) -> Result<()> {
        if matches!(self, Self::Admin) { Ok(()) } else { Err(self.create_credential_kind_error("the admin token")) }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn create_guest(scopes: &[&str]) -> Principal {
        let (id, tenant) = (AgentId::decode(2).unwrap(), TenantId::decode(1).unwrap());
        let audience = Some(AgentRef { id, name: "Bot".into(), tenant, tenant_name: "ana".into() });
        let scopes = scopes.iter().map(|scope| scope.to_string()).collect();
        Principal::Guest(GuestPrincipal { audience, scopes, ..GuestPrincipal::default() })
    }

    #[test]
    fn guest_has_no_permissions_of_its_audience() {
        let guest = create_guest(&["*"]);
        assert_eq!((guest.tenant(), guest.agent_id(), guest.tenant_name()), (None, None, None));
        assert_eq!(guest.quota_key(), Some(QuotaKey::GuestsOf(TenantId::decode(1))));
        assert!(guest.require_party().is_ok());
        assert_eq!(guest.require_member().unwrap_err().reason, Reason::Forbidden);
    }

    #[test]
    fn scopes_restrict_only_guests() {
        assert!(create_guest(&["read"]).may_use_skill("read") && !create_guest(&["read"]).may_use_skill("write"));
        assert!(create_guest(&["read", "*"]).may_use_skill("write") && Principal::Admin.may_use_skill("write"));
        let is_tenant_allowed = |scopes, tenant| create_guest(scopes).check_tenant_scope(tenant).is_ok();
        assert!(
            is_tenant_allowed(&[], "") && is_tenant_allowed(&[], "bot") && is_tenant_allowed(&["tenant:Ana"], "ana")
        );
        assert!(!is_tenant_allowed(&["*"], "ana"));
        assert!(Principal::local_guest().check_tenant_scope("ana").is_ok());
    }

    #[test]
    fn missing_credential_and_unexpected_credential_kind_have_different_reasons() {
        assert_eq!(Principal::Anonymous.require_party().unwrap_err().reason, Reason::MissingCredential);
        assert_eq!(Principal::Admin.require_party().unwrap_err().reason, Reason::Forbidden);
        let owner = Principal::Owner(OwnerPrincipal {
            tenant: None,
            name: "ana".into(),
            validity: Validity::default(),
            limits: LimitOverrides::NONE,
        });
        assert_eq!((owner.require_member(), owner.require_tenant().unwrap_err().reason), (Ok(None), Reason::Conflict));
    }
}
