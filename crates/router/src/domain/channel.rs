//! Channels, which group tasks and whose members may read them.

use hub_domain::{AgentRef, ChannelId, Party, Principal, TenantId, Timestamp};
use hub_model::{Reason, Result};

const MAX_MEMBERS: usize = 1000;

/// A channel, and the name by which a sender referred to it.
pub struct ChannelRef {
    pub id: ChannelId,
    /// Empty if the sender used no private name.
    pub name: String,
    pub is_tenant_name: bool,
}

#[derive(Clone)]
pub struct NewMember {
    pub party: Party,
    pub tenant: Option<TenantId>,
    pub principal_name: String,
}

/// A channel that the viewer's tenant administers or has a member in.
pub struct VisibleChannel {
    pub id: ChannelId,
    pub private_name: Option<String>,
    /// Whether the viewer's tenant administers the channel.
    pub is_admin: bool,
    pub admin_name: String,
    /// Each member's principal name and display name.
    pub members: Vec<(String, String)>,
}

/// Returns a UUIDv7, which is time-ordered for index locality. Its 74 random bits make it unpredictable.
pub fn generate_channel_id() -> ChannelId {
    ChannelId(uuid::Builder::from_unix_timestamp_millis(Timestamp::now().0 as u64, &rand::random()).into_uuid())
}

pub fn check_member_count(member_count: usize) -> Result<()> {
    if member_count > MAX_MEMBERS {
        return Err(Reason::TooMany.with_message(format!("a context has at most {MAX_MEMBERS} members")));
    }
    Ok(())
}

impl ChannelRef {
    pub fn from_id(id: ChannelId) -> Self {
        Self { id, name: String::new(), is_tenant_name: false }
    }
}

impl NewMember {
    pub fn from_principal(principal: &Principal) -> Result<Self> {
        Ok(Self {
            party: principal.require_party()?,
            tenant: principal.tenant(),
            principal_name: principal.display_name(),
        })
    }

    pub fn from_agent(agent: &AgentRef) -> Self {
        Self { party: Party::Agent(agent.id), tenant: Some(agent.tenant), principal_name: agent.name.clone() }
    }
}
