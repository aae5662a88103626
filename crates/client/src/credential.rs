//! Agent registration and token renewal.
//!
//! A rotation invalidates the old token immediately, so it runs under the store's lock. A process whose token is
//! rejected checks the store for a newer one before it returns an error.

use std::sync::Arc;

use futures::FutureExt;
use futures::future::BoxFuture;
use hub_model::{ErrorCode, Json, define_lenient_struct, time};
use parking_lot::Mutex;
use serde_json::{Value, json};

use crate::client::{Credential, DEFAULT_HUB_URL, TokenSource};
use crate::store::{AgentRecord, StoreGuard};
use crate::{Client, Error, Method, Result, Store};

const MAX_RENEWAL_MARGIN_MS: i64 = 3_600_000;
/// Limits the rotation rate when the local clock is skewed.
const MIN_RENEWAL_INTERVAL_MS: i64 = 1000;

#[derive(Clone, Default)]
pub struct Registration {
    pub id: String,
    pub owner: String,
    /// The name of this replica. Each instance has its own token.
    pub instance: String,
    /// If `None`, an agent that is already registered retains its card.
    pub card: Option<Json>,
    pub is_public: Option<bool>,
    /// Overrides the owner credential in the store.
    pub owner_token: Option<String>,
}

struct TokenRenewer {
    store: Store,
    key: String,
    owner_token: Option<String>,
    current_record: Mutex<AgentRecord>,
    renewal_lock: tokio::sync::Mutex<()>,
}

define_lenient_struct! {
    struct RegisterResponse {
        token: String,
        expires_at: f64,
        user_token: Option<String>,
        warnings: Vec<String>,
    }
}

fn format_agent_key(id: &str, instance: &str) -> String {
    if instance.is_empty() { id.to_ascii_lowercase() } else { format!("{}/{instance}", id.to_ascii_lowercase()) }
}

impl AgentRecord {
    fn set_token(&mut self, token: String, expires_at: f64) {
        let (now, expires_at) = (time::now(), (expires_at * 1000.0) as i64);
        let renew_at =
            (expires_at - ((expires_at - now) / 2).min(MAX_RENEWAL_MARGIN_MS)).max(now + MIN_RENEWAL_INTERVAL_MS);
        (self.token, self.expires_at, self.renew_at, self.pending_idempotency_key) =
            (token, expires_at, renew_at, None);
    }

    fn to_registration(&self) -> Registration {
        Registration {
            id: self.id.clone(),
            owner: self.owner.clone(),
            instance: self.instance.clone(),
            ..Registration::default()
        }
    }
}

impl Client {
    /// Creates a client for `A2A_HUB_URL`. It authenticates with `A2A_TOKEN`, or else as the stored agent `A2A_AGENT`
    /// (default: the last registered agent).
    pub async fn from_env() -> Result<Self> {
        let read_variable = |name| std::env::var(name).ok().filter(|value: &String| !value.is_empty());
        let (client, store) =
            (Self::new(&read_variable("A2A_HUB_URL").unwrap_or(DEFAULT_HUB_URL.into()))?, Store::of_user());
        if let Some(token) = read_variable("A2A_TOKEN") {
            let (token, owner_token) = (token.trim().to_owned(), read_variable("A2A_OWNER_TOKEN"));
            return match client.import_token(&store, &token, owner_token.clone()).await {
                Err(error) if error.is_transient() || error.is_suspension() => {
                    Ok(client.with_credential(Credential::PendingImport { token, store, owner_token }))
                }
                result => result,
            };
        }
        let agent =
            read_variable("A2A_AGENT").or(store.read_record(client.url())?.last_agent).ok_or(Error::NoCredential)?;
        let (id, instance) = agent.split_once('/').unwrap_or((&agent, ""));
        client.load_agent(&store, id, instance, read_variable("A2A_OWNER_TOKEN"))?.ok_or(Error::NoCredential)
    }

    fn with_renewal(&self, store: &Store, record: AgentRecord, owner_token: Option<String>) -> Self {
        let key = format_agent_key(&record.id, &record.instance);
        let renewer = TokenRenewer {
            store: store.clone(),
            key,
            owner_token,
            current_record: record.into(),
            renewal_lock: Default::default(),
        };
        self.with_credential(Credential::Renewable(Arc::new(renewer)))
    }

    /// Returns a client for the agent `id`, or `None` if `store` has no token for it.
    pub fn load_agent(
        &self,
        store: &Store,
        id: &str,
        instance: &str,
        owner_token: Option<String>,
    ) -> Result<Option<Self>> {
        let record = store
            .read_record(self.url())?
            .agents
            .remove(&format_agent_key(id, instance))
            .filter(|record| !record.token.is_empty());
        Ok(record.map(|record| self.with_renewal(store, record, owner_token)))
    }

    /// Saves an agent's `token` in `store` and returns a client that renews it. After a restart, the same `token`
    /// resolves to its latest replacement. A token of any other kind is used without renewal.
    pub async fn import_token(&self, store: &Store, token: &str, owner_token: Option<String>) -> Result<Self> {
        let mut guard = store.acquire_lock(self.url()).await?;
        if let Some(client) = self.find_imported_agent(store, token, owner_token.clone())? {
            return Ok(client);
        }
        let identity = self.with_token(token).get_identity().await?;
        if identity.kind != "agent" {
            return Ok(self.with_token(token));
        }
        let (id, owner, instance) = (identity.agent_id, identity.user_id, identity.instance);
        let mut record =
            AgentRecord { id, owner, instance, imported_token: Some(token.into()), ..AgentRecord::default() };
        record.set_token(token.into(), identity.expires_at);
        guard.record_mut().agents.insert(format_agent_key(&record.id, &record.instance), record.clone());
        guard.save_records()?;
        Ok(self.with_renewal(store, record, owner_token))
    }

    /// Returns a client for the agent whose `token` was imported into `store`, if there is one.
    pub fn find_imported_agent(&self, store: &Store, token: &str, owner_token: Option<String>) -> Result<Option<Self>> {
        let record = store
            .read_record(self.url())?
            .agents
            .into_values()
            .find(|record| record.imported_token.as_deref() == Some(token));
        Ok(record.map(|record| self.with_renewal(store, record, owner_token)))
    }

    /// Registers an agent, or rotates its token, and returns a client that authenticates as that agent.
    pub async fn register(&self, store: &Store, registration: Registration) -> Result<Self> {
        let mut guard = store.acquire_lock(self.url()).await?;
        let key = format_agent_key(&registration.id, &registration.instance);
        let owner_credential =
            registration.owner_token.clone().or(guard.record_mut().find_owner_credential(&registration.owner));
        let agent_token =
            guard.record_mut().agents.get(&key).map(|record| record.token.clone()).filter(|token| !token.is_empty());
        // Tries the agent's token, the owner's credential, then no credential. The next one is tried only after
        // an invalid-credential error.
        let mut result = Err(Error::NoCredential);
        for token in agent_token.into_iter().chain(owner_credential).map(Some).chain([None]) {
            let mut attempt_result = self.rotate_token(&mut guard, &registration, token.as_deref()).await;
            // A new agent requires a card, and only the hub's response shows whether the agent is new.
            if registration.card.is_none()
                && attempt_result.as_ref().is_err_and(|error| error.code() == ErrorCode::CardRequired)
            {
                let default_card_registration =
                    Registration { card: Some(Json::of(&json!({"name": registration.id}))), ..registration.clone() };
                attempt_result = self.rotate_token(&mut guard, &default_card_registration, token.as_deref()).await;
            }
            let is_invalid_credential = attempt_result.as_ref().is_err_and(Error::is_bad_credential);
            if token.is_some() || attempt_result.is_ok() || matches!(result, Err(Error::NoCredential)) {
                result = attempt_result;
            }
            if !is_invalid_credential {
                break;
            }
        }
        let record = result?;
        (guard.record_mut().last_agent, guard.record_mut().last_owner) = (Some(key), Some(registration.owner));
        guard.save_records()?;
        Ok(self.with_renewal(store, record, registration.owner_token))
    }

    async fn rotate_token(
        &self,
        guard: &mut StoreGuard,
        registration: &Registration,
        token: Option<&str>,
    ) -> Result<AgentRecord> {
        let Registration { id, owner, instance, card, is_public, .. } = registration.clone();
        let key = format_agent_key(&id, &instance);
        // The key is saved before the request, so that after a crash the next process can replay the response.
        let stored_record = guard.record_mut().agents.entry(key.clone()).or_default();
        let was_pending = stored_record.pending_idempotency_key.is_some();
        let idempotency_key =
            stored_record.pending_idempotency_key.get_or_insert_with(|| uuid::Uuid::new_v4().to_string()).clone();
        let mut record =
            AgentRecord { id: id.clone(), owner: owner.clone(), instance: instance.clone(), ..stored_record.clone() };
        guard.save_records()?;

        let visibility = is_public.map(|is_public| if is_public { "public" } else { "private" });
        let body =
            json!({"agentId": id, "ownerUserId": owner, "instance": instance, "card": card, "visibility": visibility});
        let client = self.with_credential(token.map_or(Credential::None, |token| Credential::Fixed(token.into())));
        let request = client
            .build_request(Method::POST, "/relay/register")
            .header("idempotency-key", idempotency_key)
            .json(&body);
        let response = Box::pin(client.fetch_json::<RegisterResponse>(request)).await;
        if !was_pending && response.as_ref().is_err_and(|error| !error.is_transient()) {
            // The first attempt was rejected, so there is no response to replay.
            guard.record_mut().agents.entry(key.clone()).or_default().pending_idempotency_key = None;
            guard.save_records()?;
        }
        let response = response?;
        self.log_warnings(&response.warnings);
        record.set_token(response.token, response.expires_at);
        guard.record_mut().agents.insert(key, record.clone());
        if response.user_token.is_some() {
            guard.record_mut().owners.entry(owner.to_ascii_lowercase()).or_default().user_token = response.user_token;
        }
        guard.save_records().map(|()| record)
    }
}

impl TokenSource for TokenRenewer {
    fn renewal_time(&self) -> i64 {
        self.current_record.lock().renew_at
    }

    fn get_token<'a>(&'a self, client: &'a Client) -> BoxFuture<'a, String> {
        let current_record = self.current_record.lock();
        let (token, is_due) = (current_record.token.clone(), time::now() >= current_record.renew_at);
        // If renewal fails, the old token may still be valid. Otherwise the request returns the error.
        async move { if is_due { self.renew_token(client, &token).await.unwrap_or(token) } else { token } }.boxed()
    }

    fn renew_token<'a>(&'a self, client: &'a Client, old_token: &'a str) -> BoxFuture<'a, Result<String>> {
        self.replace_token(client, old_token).boxed()
    }
}

impl TokenRenewer {
    async fn replace_token(&self, client: &Client, old_token: &str) -> Result<String> {
        let _renewal_guard = self.renewal_lock.lock().await;
        let mut record = self.current_record.lock().clone();
        if record.token != old_token {
            return Ok(record.token);
        }
        let mut guard = self.store.acquire_lock(client.url()).await?;
        record = guard.record_mut().agents.get(&self.key).cloned().unwrap_or(record);
        if record.token == old_token || time::now() >= record.renew_at {
            record = match client.rotate_token(&mut guard, &record.to_registration(), Some(&record.token)).await {
                Err(error) if error.is_bad_credential() => {
                    self.reissue_token(client, &mut guard, &record).await?.ok_or(error)?
                }
                result => result?,
            };
        }
        *self.current_record.lock() = record.clone();
        Ok(record.token)
    }

    /// Uses the owner's credential to reissue a token that expired or whose rotation response was lost. Returns `None`
    /// if the agent is revoked.
    async fn reissue_token(
        &self,
        client: &Client,
        guard: &mut StoreGuard,
        record: &AgentRecord,
    ) -> Result<Option<AgentRecord>> {
        let owner_credential = self.owner_token.clone().or(guard.record_mut().find_owner_credential(&record.owner));
        let is_expired_or_pending =
            record.pending_idempotency_key.is_some() || time::now() + MIN_RENEWAL_INTERVAL_MS >= record.expires_at;
        let Some(owner_credential) = owner_credential.filter(|_| is_expired_or_pending) else { return Ok(None) };
        let agents: Vec<Value> =
            Box::pin(client.with_token(&owner_credential).list_all_items("/relay/my/agents", &[])).await?;
        let is_active_agent = |agent: &Value| {
            agent["id"].as_str().is_some_and(|id| id.eq_ignore_ascii_case(&record.id)) && agent["revoked"] == false
        };
        if !agents.iter().any(is_active_agent) {
            return Ok(None);
        }
        client.rotate_token(guard, &record.to_registration(), Some(&owner_credential)).await.map(Some)
    }
}
