//! The cases in which an agent is visible without a grant.

use hub_domain::{Principal, PrincipalName};

#[derive(Clone)]
pub struct VisibilityPolicy {
    pub is_open_directory: bool,
    /// Empty if no default agent is configured.
    pub default_agent: String,
}

impl VisibilityPolicy {
    pub fn is_visible_without_grant(&self, viewer: &Principal, agent_name: &PrincipalName) -> bool {
        let is_audience =
            viewer.as_guest().is_some() && viewer.audience().is_none_or(|agent| agent_name.matches_name(&agent.name));
        is_audience || self.is_open_directory || agent_name.matches_name(&self.default_agent)
    }
}

#[cfg(test)]
mod tests {
    use hub_domain::{AgentId, AgentRef, GuestPrincipal, TenantId};

    use super::*;

    #[test]
    fn audience_is_visible_to_its_guest_and_default_agent_to_all_principals() {
        let (id, tenant) = (AgentId::decode(2).unwrap(), TenantId::decode(1).unwrap());
        let audience = Some(AgentRef { id, name: "Bot".into(), tenant, tenant_name: "ana".into() });
        let guest = Principal::Guest(GuestPrincipal { audience, ..GuestPrincipal::default() });
        let is_visible = |is_open_directory, viewer: &Principal, name| {
            let policy = VisibilityPolicy { is_open_directory, default_agent: "Desk".into() };
            policy.is_visible_without_grant(viewer, &PrincipalName::from_stored(name))
        };
        assert!(is_visible(false, &guest, "bot") && !is_visible(false, &guest, "other"));
        assert!(is_visible(false, &Principal::Anonymous, "desk") && !is_visible(false, &Principal::Anonymous, "bot"));
        assert!(
            is_visible(true, &Principal::Anonymous, "bot") && is_visible(false, &Principal::local_guest(), "other")
        );
    }
}
