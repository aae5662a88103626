//! Caches the directory's authorization results for each sender and target.

use std::mem::{Discriminant, discriminant};
use std::sync::Arc;
use std::time::Instant;

use hub_domain::{AgentId, AgentRef, DurationMs, Limit, Principal, PrincipalName, TenantId};
use hub_model::{Reason, Result};
use hub_proto::NameRequest;
use hub_proto::directory_client::DirectoryClient;
use hub_runtime::Lifecycle;
use hub_runtime::revocation_cache::{CacheEntry, RevocationCache};
use hub_runtime::rpc::{Peer, Transport};

use crate::domain::admission::Route;
use crate::domain::terms::{GrantId, Terms};

#[derive(PartialEq, Eq, Hash)]
struct RouteKey {
    sender_kind: Discriminant<Principal>,
    sender_tenant: Option<TenantId>,
    sender_agent: Option<AgentId>,
    target_name: String,
}

#[derive(Clone)]
pub struct RouteCache {
    directory: DirectoryClient<Transport>,
    cache: Arc<RevocationCache<RouteKey, Arc<Route>>>,
}

impl RouteCache {
    pub fn start(lifecycle: &Lifecycle, directory: &Peer) -> Self {
        // Polls have their own connection, so that a burst of cache misses cannot delay them.
        let [directory, client] = [(); 2].map(|()| DirectoryClient::new(directory.create_transport()));

        let cache = RevocationCache::start(lifecycle, move |position| {
            let mut client = client.clone();
            async move { Ok(client.changes_after(position).await?.into_inner()) }
        });
        Self { directory, cache }
    }

    /// Fails unless `sender` may send to the agent `name`.
    pub async fn find_route(&self, sender: &Principal, name: &str) -> Result<Arc<Route>> {
        let key = RouteKey {
            sender_kind: discriminant(sender),
            sender_tenant: sender.issuing_tenant(),
            sender_agent: sender.issuing_agent().map(|agent| agent.id),
            target_name: name.to_ascii_lowercase(),
        };
        Ok(self.cache.get_or_load(key, || self.load_route(sender, name)).await?.value)
    }

    async fn load_route(&self, sender: &Principal, name: &str) -> Result<CacheEntry<Arc<Route>>> {
        let (start_time, request) = (Instant::now(), NameRequest { caller: Some(sender.into()), name: name.into() });
        let route = self.directory.clone().find_route(request).await?.into_inner();
        let ids = AgentId::decode(route.agent).zip(TenantId::decode(route.tenant));
        let (id, tenant) =
            ids.ok_or_else(|| Reason::Internal.with_message("the directory returned a route without ids"))?;
        let agent = AgentRef { id, name: route.agent_name, tenant, tenant_name: route.tenant_name };
        let (mut cached_route, terms) =
            (Route::new(agent, route.skill_ids, route.input_modes, route.extensions), route.terms.unwrap_or_default());
        let [tasks_per_day, active_tasks] =
            [terms.tasks_per_day, terms.active_tasks].map(|limit| limit.map_or(Limit::UNLIMITED, Limit::new));
        cached_route.terms =
            route.grant.map(|id| Terms { grant: GrantId(id), tasks_per_day, active_tasks, priority: terms.priority });
        cached_route.granted_skills = terms.skills;
        Ok(CacheEntry {
            value: Arc::new(cached_route),
            seq: route.seq,
            keys: [TenantId::encode(sender.issuing_tenant()), route.tenant],
            expires_at: route.remaining_ms.map(|remaining_ms| start_time + DurationMs(remaining_ms).to_std()),
        })
    }

    /// Whether `name` identifies an agent that is visible to `viewer`, or the owner of such an agent.
    pub async fn is_name_visible(&self, viewer: &Principal, name: &str) -> Result<bool> {
        let request = NameRequest { caller: Some(viewer.into()), name: name.into() };
        Ok(PrincipalName::parse_for_lookup(name).is_some()
            && self.directory.clone().check_visibility(request).await?.get_ref().is_visible)
    }
}
