//! Grants, by which a tenant authorizes a user or an agent to send to its agents.

use hub_domain::{AgentId, DurationMs, MAX_PRIORITY, PrincipalName, TenantId, Timestamp};
use hub_model::{Error, Result, names};

pub const MAX_GRANTS_PER_TENANT: i64 = 100_000;
const MAX_GRANTED_SKILLS: usize = 100;

/// The limits of a one-way grant.
#[derive(Default)]
pub struct GrantTerms {
    /// Empty for all skills.
    pub skills: Vec<String>,
    pub tasks_per_day: Option<i64>,
    pub active_tasks: Option<i64>,
    pub priority: i32,
}

impl GrantTerms {
    pub fn check_fields(&self) -> Result<()> {
        for (field, limit) in [("tasksPerDay", self.tasks_per_day), ("activeTasks", self.active_tasks)] {
            if let Some(limit) = limit.filter(|limit| *limit < 1) {
                return Err(Error::invalid(field, format!("must be 1 or more, not {limit}")));
            }
        }
        if !(-MAX_PRIORITY..=MAX_PRIORITY).contains(&self.priority) {
            let description = format!("must be between -{MAX_PRIORITY} and {MAX_PRIORITY}, not {}", self.priority);
            return Err(Error::invalid("priority", description));
        } else if self.skills.len() > MAX_GRANTED_SKILLS {
            return Err(Error::invalid("skills", format!("has more than {MAX_GRANTED_SKILLS} entries")));
        }
        self.skills.iter().try_for_each(|skill| names::require_id("skills", skill))
    }
}

/// A request's fields, before they are validated. `owner_name` and `agent_name` may be empty.
pub struct GrantRequest {
    pub owner_name: String,
    pub grantee_name: String,
    pub agent_name: String,
    pub lifetime: Option<DurationMs>,
    /// Set if the grant is one-way.
    pub terms: Option<GrantTerms>,
}

pub struct GrantKey {
    pub tenant: TenantId,
    pub grantee: PrincipalName,
    /// The only agent that the grant applies to. `None` if it applies to all of the tenant's agents.
    pub only_agent: Option<AgentId>,
}

/// A grant whose grantor or grantee is in the viewer's tenant.
pub struct Contact {
    pub position: i64,
    pub is_given: bool,
    pub owner_name: String,
    pub grantee_name: String,
    pub agent_name: Option<String>,
    pub expires_at: Option<Timestamp>,
    pub is_mutual: bool,
    pub is_one_way: bool,
    pub terms: GrantTerms,
}
