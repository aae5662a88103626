//! Authorizes sends for the router. `name` is `None` if the requested name is not a valid principal name.

use hub_domain::{ChangeSeq, ChangeSet, Principal, PrincipalName};
use hub_model::{Error, ErrorCode, Result};
use hub_stores::{Db, change_log};

use crate::domain::card::Route;
use crate::store::agent;

#[derive(Clone)]
pub struct RouteService {
    pub db: Db,
    /// A separate pool for change polling, because a delayed poll causes a cache miss for every route.
    pub polling_db: Db,
    pub is_open_directory: bool,
}

impl RouteService {
    pub async fn load_changes(&self, after_seq: Option<ChangeSeq>) -> Result<ChangeSet> {
        change_log::load_changes(&self.polling_db, after_seq).await
    }

    /// Returns the same error if the agent `name` does not exist as if `sender` may not send to it.
    pub async fn find_route(&self, sender: &Principal, name: Option<&PrincipalName>) -> Result<Route> {
        sender.require_party()?;
        let route = match name {
            Some(name) => agent::find_route(&self.db, sender, name).await?,
            None => None,
        };
        let hint = "Check the agent's id. Across tenants, request access (POST /relay/contacts/requests), or each side \
            must allow the other (POST /relay/contacts/allow).";
        route.ok_or_else(|| Error::not_authorized().with_code(ErrorCode::ContactRequired).with_hint(hint))
    }

    /// Whether `name` identifies an agent that is visible to `viewer`, or the owner of such an agent.
    pub async fn is_name_visible(&self, viewer: &Principal, name: Option<&PrincipalName>) -> Result<bool> {
        match name {
            None => Ok(false),
            Some(name) if viewer.issuing_agent().is_some_and(|agent| name.matches_name(&agent.name)) => Ok(true),
            Some(name) => agent::is_name_visible(&self.db, viewer, name, self.is_open_directory).await,
        }
    }
}
