//! Stores the servers of remote agents, and provides them to the gateways.

use hub_domain::{Actor, AgentId, Limit, Principal, PrincipalName, TenantLimit};
use hub_model::{Reason, Result};
use hub_runtime::keys::{Key, generate_token, hash_token};
use hub_stores::{Db, Sql, change_log};

use super::agent::find_managed_agent;
use crate::domain::agent::{CardChange, CardScanMode};
use crate::domain::audit::AuditEntry;
use crate::domain::change::Change;
use crate::domain::credential::WORKER_TOKEN_PREFIX;
use crate::domain::remote_agent::{ListVersion, RemoteAgent, RemoteSecrets, RemoteServer};
use crate::store::{agent, audit, remote_agent};

#[derive(Clone)]
pub struct RemoteAgentService {
    pub db: Db,
    pub key: Key,
    pub card_scan: CardScanMode,
    pub agents_per_user: Limit,
}

impl RemoteAgentService {
    /// Secrets that the current key cannot decrypt are treated as absent, so that their owner can set them again.
    async fn find_secrets(&self, db: &impl Sql, agent: AgentId) -> Result<Option<RemoteSecrets>> {
        let ciphertext = remote_agent::find_secrets(db, agent).await?;
        Ok(ciphertext.and_then(|ciphertext| RemoteSecrets::decrypt_secrets(&self.key, agent, &ciphertext).ok()))
    }

    pub async fn get_server(&self, principal: &Principal, name: Option<PrincipalName>) -> Result<Option<RemoteServer>> {
        let agent = find_managed_agent(&self.db, principal, name).await?;
        Ok(self.find_secrets(&self.db, agent.id).await?.map(|secrets| secrets.server))
    }

    /// Sets the agent's server and card together, or removes the server.
    pub async fn set_server(
        &self,
        actor: &Actor,
        name: Option<PrincipalName>,
        server: Option<RemoteServer>,
        card: Option<String>,
    ) -> Result<Change> {
        let (agent, card) =
            (find_managed_agent(&self.db, &actor.principal, name).await?, CardChange { card, ..CardChange::default() });
        let warnings = card.validate_cards(self.card_scan)?;
        let (tx, seq) = change_log::begin_change(&self.db).await?;
        // The workers' token and the id mapping stay valid only while the URL is the same.
        let previous_secrets = self.find_secrets(&tx, agent.id).await?;
        let previous_secrets =
            previous_secrets.filter(|secrets| server.as_ref().is_some_and(|server| server.url == secrets.server.url));
        if previous_secrets.is_none() {
            remote_agent::delete_agents(&tx, &[agent.id]).await?;
        }
        let action = if server.is_some() { "remote_server_set" } else { "remote_server_removed" };
        if let Some(server) = server {
            let agent_count = remote_agent::count_agents(&tx, agent.tenant, Some(agent.id)).await?;
            let limit = actor.principal.limits().resolve_limit(TenantLimit::RemoteAgents, self.agents_per_user);
            if !limit.allows_total(agent_count + 1) {
                let error = Reason::TooMany
                    .with_message(format!("this owner already has {agent_count} remote agents, which is the limit"));
                return Err(error.with_hint("Remove one, or ask the operator to raise A2A_MAX_REMOTE_AGENTS_PER_USER."));
            }
            let worker_token =
                previous_secrets.map_or_else(|| generate_token(WORKER_TOKEN_PREFIX), |secrets| secrets.worker_token);
            let token_digest = hash_token(&worker_token);
            let ciphertext = RemoteSecrets { server, worker_token }.encrypt_secrets(&self.key, agent.id);
            if !remote_agent::upsert_agent(&tx, agent.id, &token_digest, &ciphertext, seq).await? {
                return Err(Reason::Conflict
                    .with_message("the agent is revoked")
                    .with_hint("Register it again first."));
            }
            agent::update_cards(&tx, agent.id, &card).await?;
        }
        change_log::record_keys(&tx, &[agent.id.into()]).await?;
        audit::insert_entry(&tx, AuditEntry::new(actor, action, &agent.name)).await?;
        tx.commit().await.map(|()| Change { warnings, ..Change::with_invalidation(seq) })
    }

    /// Returns no agents if the list's version equals `known_version`.
    pub async fn list_agents(
        &self,
        known_version: ListVersion,
    ) -> Result<(ListVersion, Vec<(RemoteAgent, RemoteSecrets)>)> {
        let version = remote_agent::load_version(&self.db).await?;
        let agents = if version == known_version { Vec::new() } else { remote_agent::list_agents(&self.db).await? };
        let attach_secrets = |agent: RemoteAgent| {
            let secrets = RemoteSecrets::decrypt_secrets(&self.key, agent.id, &agent.encrypted_secrets);
            let secrets = secrets
                .inspect_err(|error| tracing::error!(agent.id = agent.name, "a remote agent is not served: {error}"));
            Some((agent, secrets.ok()?))
        };
        Ok((version, agents.into_iter().filter_map(attach_secrets).collect()))
    }

    /// Re-encrypts secrets from the secondary key to the primary key, so that the secondary key can be removed.
    pub async fn reencrypt_secrets(self) -> Result<bool> {
        for RemoteAgent { id, encrypted_secrets, .. } in remote_agent::list_agents(&self.db).await? {
            if RemoteSecrets::decrypt_secrets(&self.key.to_primary(), id, &encrypted_secrets).is_err()
                && let Ok(secrets) = RemoteSecrets::decrypt_secrets(&self.key, id, &encrypted_secrets)
            {
                remote_agent::replace_secrets(
                    &self.db,
                    id,
                    &encrypted_secrets,
                    &secrets.encrypt_secrets(&self.key, id),
                )
                .await?;
            }
        }
        Ok(false)
    }

    pub async fn get_server_ids(&self, agent: AgentId, hub_id: &str) -> Result<Option<Vec<u8>>> {
        remote_agent::find_server_ids(&self.db, agent, hub_id).await
    }

    pub async fn set_server_ids(&self, agent: AgentId, hub_id: &str, ids: &[u8]) -> Result<()> {
        remote_agent::upsert_server_ids(&self.db, agent, hub_id, ids).await
    }
}
