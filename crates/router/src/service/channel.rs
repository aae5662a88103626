//! Creates and lists channels, and changes their members.

use hub_domain::{ChannelId, Page, PageRequest, Principal};
use hub_model::names::{check_id, require_id};
use hub_model::{Error, Reason, Result};
use hub_runtime::keys::Key;
use hub_stores::{Db, Paginator};
use uuid::Uuid;

use super::route_cache::RouteCache;
use crate::domain::channel::{NewMember, VisibleChannel, check_member_count, generate_channel_id};
use crate::store::channel;

/// Each mutation returns the updated channel, or `None` if it is no longer visible to the caller.
pub struct ChannelService {
    pub db: Db,
    pub list_db: Db,
    pub routes: RouteCache,
    pub cursor_key: Key,
}

impl ChannelService {
    pub async fn find_channel(&self, viewer: &Principal, context_id: &str) -> Result<VisibleChannel> {
        viewer.require_member()?;
        check_id("id", context_id)?;
        // A channel's id takes precedence over a private name with the same text.
        let mut candidates = channel::find_candidates(&self.db, viewer, context_id).await?;
        candidates.rotate_right(usize::from(ChannelId::parse(context_id).is_some()));
        let channels = channel::load_visible_channels(&self.db, viewer, &candidates).await?;
        channels.into_iter().next().ok_or_else(|| Reason::NotFound.with_message("unknown context"))
    }

    async fn reload_channel(&self, viewer: &Principal, id: ChannelId) -> Result<Option<VisibleChannel>> {
        Ok(channel::load_visible_channels(&self.db, viewer, &[id]).await?.pop())
    }

    pub async fn create_channel(&self, principal: &Principal, name: &str) -> Result<Option<VisibleChannel>> {
        principal.require_member()?;
        check_id("id", name)?;
        principal.require_tenant()?;
        if ChannelId::parse(name).is_some() {
            return Err(Error::invalid("id", "has the format of a hub-generated context id"));
        } else if self.routes.is_name_visible(principal, name).await? {
            return Err(Reason::Conflict.with_message(format!("id `{name}` is the name of an agent or a user")));
        }
        let (tx, id) = (self.db.begin().await?, generate_channel_id());
        if !channel::insert_channel(&tx, id, principal, name).await? {
            return Err(Reason::Conflict.with_message(format!("your tenant already has a context with id `{name}`")));
        }
        channel::insert_member(&tx, id, &NewMember::from_principal(principal)?).await?;
        tx.commit().await?;
        self.reload_channel(principal, id).await
    }

    pub async fn list_channels(&self, viewer: &Principal, page: &PageRequest) -> Result<Page<VisibleChannel>> {
        let tenant = viewer.require_member()?;
        let paginator = Paginator::new(&self.cursor_key, viewer, "contexts", page)?;
        let before_id = ChannelId(paginator.get_position().unwrap_or(Uuid::max()));
        let ids = channel::list_channel_ids(&self.list_db, tenant, before_id, paginator.get_row_limit()).await?;
        let page = paginator.truncate_page(ids, |id| id.0);
        Ok(Page {
            items: channel::load_visible_channels(&self.db, viewer, &page.items).await?,
            next_cursor: page.next_cursor,
        })
    }

    /// Adds a member, or sets its `display_name` unless that is empty. An agent may rename itself.
    pub async fn add_member(
        &self,
        principal: &Principal,
        context_id: &str,
        agent_name: &str,
        display_name: &str,
    ) -> Result<Option<VisibleChannel>> {
        let channel = self.find_channel(principal, context_id).await?;
        require_id("agentId", agent_name)?;
        check_id("name", display_name)?;
        let is_member = channel.members.iter().any(|(name, _)| name.eq_ignore_ascii_case(agent_name));
        let renames_itself =
            is_member && principal.as_agent().is_some_and(|agent| agent.name.eq_ignore_ascii_case(agent_name));
        if !channel.is_admin && !renames_itself {
            return Err(Error::not_authorized().with_hint("Only the context's admin tenant adds members."));
        }
        let member = NewMember::from_agent(&self.routes.find_route(principal, agent_name).await?.agent);
        let tx = self.db.begin().await?;
        let member_count = channel::lock_for_new_member(&tx, channel.id, &member.party).await?;
        if !is_member {
            check_member_count(member_count)?;
        }
        if channel.is_admin {
            channel::insert_member(&tx, channel.id, &member).await?;
        }
        if !display_name.is_empty() && channel::rename_member(&tx, channel.id, &member.party, display_name).await? {
            return Err(Reason::Conflict.with_message("another member of the context has this name"));
        }
        tx.commit().await?;
        self.reload_channel(principal, channel.id).await
    }

    /// The admin tenant can remove any member, and another tenant only its own.
    pub async fn remove_member(
        &self,
        principal: &Principal,
        context_id: &str,
        member_name: &str,
    ) -> Result<Option<VisibleChannel>> {
        let channel = self.find_channel(principal, context_id).await?;
        require_id("agent", member_name)?;
        if !channel::delete_member(&self.db, &channel, principal.tenant(), member_name).await? && !channel.is_admin {
            return Err(Error::not_authorized().with_hint("Only the context's admin tenant removes others' agents."));
        }
        self.reload_channel(principal, channel.id).await
    }
}
