//! Resolves the channel of a new task.

use hub_domain::{AgentRef, ChannelId};
use hub_model::Result;
use hub_stores::Db;

use super::route_cache::RouteCache;
use crate::domain::channel::{ChannelRef, NewMember, generate_channel_id};
use crate::domain::send::SendRequest;
use crate::store::channel;

pub struct ResolvedChannel {
    pub channel: ChannelRef,
    /// Inserted in the task's transaction, so a rejected send adds no member.
    pub new_members: Vec<NewMember>,
    pub joins_shared_channel: bool,
}

impl ResolvedChannel {
    pub fn without_new_members(channel: ChannelRef) -> Self {
        Self { channel, new_members: Vec::new(), joins_shared_channel: false }
    }

    pub fn generate() -> Self {
        Self::without_new_members(ChannelRef::from_id(generate_channel_id()))
    }
}

/// Resolves `request.context_id`, which must not be empty.
pub async fn resolve_channel(
    db: &Db,
    routes: &RouteCache,
    request: &SendRequest,
    executor: &AgentRef,
) -> Result<ResolvedChannel> {
    let (sender, context_id) = (&request.principal, &request.context_id);
    let (parties, is_channel_id) =
        ([NewMember::from_principal(sender)?, NewMember::from_agent(executor)], ChannelId::parse(context_id).is_some());
    if let Some(shared_channel) = channel::touch_shared_channel(db, context_id, &parties).await? {
        let name = if is_channel_id { String::new() } else { context_id.clone() };
        let channel = ChannelRef { id: shared_channel.id, name, is_tenant_name: !is_channel_id };
        if shared_channel.member_count == if parties[0].party == parties[1].party { 1 } else { 2 } {
            return Ok(ResolvedChannel::without_new_members(channel));
        } else if request.is_relay && shared_channel.admin.is_some() && shared_channel.admin == sender.tenant() {
            return Ok(ResolvedChannel { channel, new_members: parties.into(), joins_shared_channel: true });
        }
    }
    if request.is_relay && (is_channel_id || routes.is_name_visible(sender, context_id).await?) {
        tracing::info!(
            sender = sender.display_name(),
            agent.id = executor.name,
            "the contextId cannot be used; created a new channel"
        );
        return Ok(ResolvedChannel::generate());
    }
    let id = channel::upsert_pair_channel(db, generate_channel_id(), sender, executor.id, context_id).await?;
    let channel = ChannelRef { id, name: context_id.clone(), is_tenant_name: false };
    Ok(ResolvedChannel { channel, new_members: parties.into(), joins_shared_channel: false })
}
