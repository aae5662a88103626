//! Authorization rules for registering a new agent and renewing an existing one.

use hub_domain::{
    AgentPrincipal, Limit, LimitOverrides, OwnerPrincipal, Principal, PrincipalName, TenantLimit, Timestamp,
};
use hub_model::{Error, Reason, Result};
use hub_runtime::keys::Digest;

use super::agent::{Agent, CardChange};
use super::change::Change;
use super::tenant::create_name_taken_error;

const MAX_INSTANCES_PER_AGENT: i64 = 1000;
const LIMIT_RETRY_AFTER_SECONDS: u32 = 3600;

#[derive(Clone, Copy, PartialEq)]
pub enum AdmissionMode {
    Jwt,
    Allowlist,
    Open,
    Closed,
}

pub struct AdmissionPolicy {
    pub mode: AdmissionMode,
    /// Owners' names, in lower case.
    pub allowlist: Vec<String>,
    pub agents_per_user: Limit,
}

pub struct Registration {
    pub agent_name: PrincipalName,
    pub owner_name: PrincipalName,
    pub instance: String,
    pub card: CardChange,
    /// The tokens are not yet verified, because a retry presents a token that its first attempt has replaced.
    pub tokens: Vec<String>,
    /// A digest of the request, if it has an `Idempotency-Key`.
    pub fingerprint: Option<Digest>,
    pub address: String,
}

pub struct RegistrationResult {
    pub agent_name: String,
    pub token: String,
    pub expires_at: Timestamp,
    /// Set only if the registration creates the tenant.
    pub user_token: Option<String>,
    pub change: Change,
}

/// The credentials that a registration presented.
#[derive(Default)]
pub struct Proof {
    pub owner: Option<OwnerPrincipal>,
    pub agent: Option<AgentPrincipal>,
}

pub struct AgentCounts {
    pub active_count: i64,
    pub total_count: i64,
}

pub fn create_owner_proof_error(operation: &str) -> Error {
    let hint = "Send the tenant's userToken, or an ownerToken from login, as the Bearer or in `ownerToken`.";
    Reason::Forbidden.with_message(format!("{operation} needs owner proof")).with_hint(hint)
}

impl Proof {
    pub fn add_principal(&mut self, principal: Principal, owner_name: &PrincipalName) -> Result<()> {
        match principal {
            Principal::Owner(owner) if owner_name.matches_name(&owner.name) => self.owner = Some(owner),
            Principal::Owner(_) => {
                return Err(Reason::Forbidden.with_message("the owner token does not belong to ownerUserId"));
            }
            Principal::Agent(agent) => self.agent = Some(agent),
            _ => return Err(create_owner_proof_error("registering with a credential")),
        }
        Ok(())
    }

    pub fn get_actor_name(&self) -> Option<&str> {
        self.owner
            .as_ref()
            .map(|owner| &owner.name[..])
            .or(self.agent.as_ref().map(|principal| &principal.agent.name[..]))
    }

    /// Authorizes the re-registration of `agent`, and returns the instance whose token rotates.
    pub fn authorize_renewal<'a>(&'a self, agent: &Agent, request: &'a Registration) -> Result<&'a str> {
        let is_owner = self.owner.as_ref().is_some_and(|owner| owner.tenant == Some(agent.tenant));
        match self.agent.as_ref().filter(|principal| principal.agent.id == agent.id) {
            Some(principal) if !request.owner_name.matches_name(&principal.agent.tenant_name) => {
                Err(Reason::Conflict.with_message("ownerUserId differs from the agent's owner, which is immutable"))
            }
            Some(principal) if request.instance.is_empty() || request.instance == principal.instance => {
                Ok(&principal.instance)
            }
            _ if is_owner => Ok(&request.instance),
            Some(_) => Err(create_owner_proof_error("registering another instance")),
            None => Err(create_name_taken_error(request.agent_name.as_str())),
        }
    }
}

impl AdmissionPolicy {
    pub fn check_new_agent(&self, owner_name: &PrincipalName, has_owner_proof: bool) -> Result<()> {
        match self.mode {
            AdmissionMode::Closed => Err(Reason::Forbidden.with_message("this hub admits no new agents")),
            AdmissionMode::Jwt if !has_owner_proof => Err(create_owner_proof_error("registering on this hub")),
            AdmissionMode::Allowlist if !self.allowlist.iter().any(|name| name == owner_name.key()) => {
                Err(Reason::Forbidden.with_message("this owner is not on the hub's allowlist"))
            }
            _ => Ok(()),
        }
    }

    /// Checks that a tenant may register an agent, or restore one if `is_new_agent` is false.
    ///
    /// A revoked agent retains its name and cards, so the total including revoked agents is limited too.
    pub fn check_agent_limit(
        &self,
        AgentCounts { active_count, total_count }: AgentCounts,
        is_new_agent: bool,
        overrides: &LimitOverrides,
    ) -> Result<()> {
        let limit = overrides.resolve_limit(TenantLimit::Agents, self.agents_per_user);
        let error = if !limit.allows_total(active_count + 1) {
            let message = format!("this owner already has {active_count} agents, which is the limit");
            Reason::TooMany.with_message(message).with_hint("Revoke an agent that is no longer used.")
        } else if is_new_agent && !limit.multiply_by(2).allows_total(total_count + 1) {
            let message =
                format!("this owner already has {total_count} agents including revoked ones, which is the limit");
            let hint = "Register a revoked agent's id again, or ask the operator to raise A2A_MAX_AGENTS_PER_USER.";
            Reason::TooMany.with_message(message).with_hint(hint)
        } else {
            return Ok(());
        };
        Err(error.with_retry_after(LIMIT_RETRY_AFTER_SECONDS))
    }
}

/// Checks that `agent`, which has `instance_count` unexpired tokens, is below `MAX_INSTANCES_PER_AGENT`.
pub fn check_instance_limit(agent: &Agent, instance_count: i64) -> Result<()> {
    if instance_count < MAX_INSTANCES_PER_AGENT {
        return Ok(());
    }
    let message = format!("`{}` already has {MAX_INSTANCES_PER_AGENT} instances, which is the limit", agent.name);
    let error = Reason::TooMany.with_message(message).with_retry_after(LIMIT_RETRY_AFTER_SECONDS);
    Err(error.with_hint("Reuse an instance name, or wait for a token to expire."))
}

#[cfg(test)]
mod tests {
    use hub_domain::{AgentId, AgentRef, TenantId, Validity};

    use super::*;

    fn create_policy(mode: AdmissionMode) -> AdmissionPolicy {
        AdmissionPolicy { mode, allowlist: vec!["ana".into()], agents_per_user: Limit::new(2) }
    }

    #[test]
    fn admission_depends_on_mode_allowlist_and_owner_proof() {
        use AdmissionMode::*;
        let requests = [("Ana", false), ("Ana", true), ("bob", false), ("bob", true)];
        for (mode, expected_results) in [
            (Open, [true; 4]),
            (Closed, [false; 4]),
            (Jwt, [false, true, false, true]),
            (Allowlist, [true, true, false, false]),
        ] {
            let is_admitted = |(name, has_proof)| {
                create_policy(mode).check_new_agent(&PrincipalName::from_stored(name), has_proof).is_ok()
            };
            assert_eq!(requests.map(is_admitted), expected_results);
        }
    }

    #[test]
    fn total_count_including_revoked_agents_is_limited_to_twice_the_agent_limit() {
        let is_allowed = |active_count, total_count, is_new_agent| {
            create_policy(AdmissionMode::Open)
                .check_agent_limit(AgentCounts { active_count, total_count }, is_new_agent, &LimitOverrides::NONE)
                .is_ok()
        };
        assert!(is_allowed(1, 3, true) && !is_allowed(2, 2, true) && !is_allowed(0, 4, true));
        assert!(is_allowed(1, 4, false) && !is_allowed(2, 4, false));
    }

    #[test]
    fn agent_token_renews_only_its_instance_and_owner_token_renews_any_instance() {
        let (tenant, validity) = (TenantId::decode(1).unwrap(), Validity::default());
        let create_agent_proof = |id| {
            let agent =
                AgentRef { id: AgentId::decode(id).unwrap(), name: "bot".into(), tenant, tenant_name: "ana".into() };
            Proof {
                agent: Some(AgentPrincipal { agent, instance: "first".into(), validity, limits: LimitOverrides::NONE }),
                owner: None,
            }
        };
        let create_owner_proof = |id| Proof {
            owner: Some(OwnerPrincipal {
                tenant: TenantId::decode(id),
                name: "ana".into(),
                validity,
                limits: LimitOverrides::NONE,
            }),
            agent: None,
        };
        let renew_agent = |proof: Proof, owner_name, instance: &str| {
            let [agent_name, owner_name] = ["bot", owner_name].map(PrincipalName::from_stored);
            let (card, tokens, address) = Default::default();
            let request = Registration {
                agent_name,
                owner_name,
                instance: instance.into(),
                card,
                tokens,
                fingerprint: None,
                address,
            };
            let agent = Agent { id: AgentId::decode(2).unwrap(), tenant, name: "bot".into(), is_revoked: false };
            proof.authorize_renewal(&agent, &request).map(String::from).map_err(|error| error.reason)
        };
        assert_eq!(renew_agent(create_agent_proof(2), "ANA", ""), Ok("first".into()));
        assert_eq!(renew_agent(create_agent_proof(2), "ana", "second"), Err(Reason::Forbidden));
        assert_eq!(renew_agent(create_agent_proof(2), "bob", ""), Err(Reason::Conflict));
        assert_eq!(renew_agent(create_owner_proof(1), "ana", "second"), Ok("second".into()));
        for proof in [create_agent_proof(3), create_owner_proof(9), create_owner_proof(0), Proof::default()] {
            assert_eq!(renew_agent(proof, "ana", ""), Err(Reason::Conflict));
        }
    }
}
