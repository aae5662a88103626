//! Replicates identity's tenants and agents.

use std::sync::Arc;

use hub_domain::{ChangeSeq, FeedPage, PrincipalName};
use hub_model::Result;
use hub_model::card::Card;
use hub_proto::ChangePosition;
use hub_proto::identity_client::IdentityClient;
use hub_runtime::rpc::Transport;
use hub_stores::{Db, change_log};
use tokio::sync::Mutex;

use super::presence::PresenceService;
use crate::domain::search::terms::{compute_terms, list_skill_names};
use crate::store::{contact, replication, term};

#[derive(Clone)]
pub struct Replicator {
    pub db: Db,
    pub identity: IdentityClient<Transport>,
    pub presence: PresenceService,
    /// The sequence number of the last identity change that is known to be applied.
    pub applied_seq: Arc<Mutex<ChangeSeq>>,
}

const INDEX_BATCH_SIZE: i64 = 20;

impl Replicator {
    /// Replaces the search terms that an earlier storage format computed. Returns whether more may remain.
    pub async fn index_stored_agents(self) -> Result<bool> {
        if !term::has_unindexed_agents(&self.db).await? {
            return Ok(false);
        }
        // Replication locks agents in any order, so this transaction also acquires the change log lock.
        let (tx, _) = change_log::begin_change(&self.db).await?;
        for agent in term::lock_unindexed_agents(&tx, INDEX_BATCH_SIZE).await? {
            term::replace_terms(&tx, agent.id, compute_terms(&agent.name, &Card::read("card", &agent.card)?)).await?;
        }
        tx.commit().await.map(|()| true)
    }

    pub async fn wait_for_replication(&self, seq: ChangeSeq) -> Result<()> {
        let mut applied_seq = self.applied_seq.lock().await;
        while *applied_seq < seq && self.apply_next_page(&mut applied_seq).await? {}
        Ok(())
    }

    pub async fn replicate_identity(self) -> Result<bool> {
        self.apply_next_page(&mut *self.applied_seq.lock().await).await
    }

    /// Returns whether more pages may follow.
    async fn apply_next_page(&self, applied_seq: &mut ChangeSeq) -> Result<bool> {
        *applied_seq = replication::load_applied_seq(&self.db).await?;
        let response = self.identity.clone().read_feed(ChangePosition { seq: Some(applied_seq.0) }).await?;
        let FeedPage { last_seq, tenants, agents } = response.into_inner().into();
        if last_seq <= *applied_seq {
            return Ok(false);
        }
        let (tx, _) = change_log::begin_change(&self.db).await?;
        if !replication::advance_applied_seq(&tx, *applied_seq, last_seq).await? {
            return Ok(true);
        }
        for tenant in &tenants {
            match tenant.is_retired {
                true => replication::delete_tenant(&tx, tenant.id).await?,
                false => replication::upsert_tenant(&tx, tenant).await?,
            }
        }
        let mut new_agents = Vec::new();
        for agent in agents.iter().filter(|agent| !agent.is_retired) {
            let card = Card::read("card", &agent.card)?;
            let upsert = replication::upsert_agent(&tx, agent, &list_skill_names(&card)).await?;
            if !upsert.is_indexed {
                term::replace_terms(&tx, agent.id, compute_terms(&agent.name, &card)).await?;
            }
            if upsert.is_new {
                new_agents.push((agent.id, agent.name.clone()));
            }
        }
        let names = tenants.iter().map(|tenant| &tenant.name).chain(agents.iter().map(|agent| &agent.name));
        let names: Vec<_> = names.map(|name| PrincipalName::from_stored(name)).collect();
        contact::bind_grants(&tx, &names.iter().map(PrincipalName::key).collect::<Vec<_>>()).await?;
        change_log::record_keys(&tx, &tenants.iter().map(|tenant| tenant.id.into()).collect::<Vec<_>>()).await?;
        tx.commit().await?;
        *applied_seq = last_seq;
        self.presence.publish_events("registered", new_agents);
        Ok(true)
    }
}
