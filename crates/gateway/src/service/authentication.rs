//! Authenticates callers through a cache whose entries are invalidated on revocation.

use std::sync::Arc;
use std::time::{Duration, Instant};

use futures::{Stream, StreamExt};
use http::HeaderMap;
use hub_domain::{DurationMs, Principal, Timestamp};
use hub_model::{Error, Result};
use hub_proto::identity_client::IdentityClient;
use hub_proto::{Change, ChangePosition, Credential};
use hub_runtime::Lifecycle;
use hub_runtime::revocation_cache::{CacheEntry, RevocationCache, TRUST_PERIOD};
use hub_runtime::rpc::{Peer, Transport};

use super::Gateway;
use super::metrics::OpenStream;
use crate::service::capacity::Permit;

const MAX_TOKEN_BYTES: usize = 16 << 10;
const IDENTITY_TIMEOUT: Duration = Duration::from_secs(5);
const DIRECTORY_TIMEOUT: Duration = Duration::from_secs(2);
/// Most calls finish within this delay, and so never subscribe to invalidations of their credential.
const INVALIDATION_WATCH_DELAY: Duration = Duration::from_millis(250);

pub struct Authenticator {
    identity: IdentityClient<Transport>,
    cache: Arc<RevocationCache<Arc<str>, Arc<Principal>>>,
}

/// A principal, with the cache entry and the token that are needed to detect its revocation or expiry.
#[derive(Clone)]
pub struct VerifiedCredential {
    entry: CacheEntry<Arc<Principal>>,
    token: Option<Arc<str>>,
}

/// Returns `None` if header `name` is absent, and an invalid-credential error if it has no bearer token.
pub fn parse_bearer_token<'a>(headers: &'a HeaderMap, name: &str) -> Result<Option<&'a str>> {
    let Some(value) = headers.get(name) else { return Ok(None) };
    match value.to_str().ok().and_then(|value| value.trim().split_once(' ')) {
        Some((scheme, token)) if scheme.eq_ignore_ascii_case("bearer") => Ok(Some(token.trim_start())),
        _ => Err(Error::invalid_credential().with_hint("Send `Authorization: Bearer <token>`.")),
    }
}

pub async fn authenticate_request(
    gateway: &Gateway,
    headers: &HeaderMap,
    allows_local_guest: bool,
) -> Result<VerifiedCredential> {
    match parse_bearer_token(headers, "authorization")? {
        Some(token) => gateway.authenticator.verify_token(token).await,
        None if allows_local_guest && gateway.config.allow_anonymous => {
            Ok(VerifiedCredential::without_token(Principal::local_guest()))
        }
        None => Ok(VerifiedCredential::anonymous()),
    }
}

/// Returns once `change` has taken effect on every replica.
pub async fn wait_for_propagation(gateway: &Gateway, change: &Change) {
    let (mut directory, position) = (gateway.directory.clone(), ChangePosition { seq: Some(change.seq) });
    tokio::time::timeout(DIRECTORY_TIMEOUT, directory.wait_for_replication(position)).await.ok();
    if change.invalidates_caches {
        tokio::time::sleep(TRUST_PERIOD).await;
    }
}

impl Authenticator {
    pub fn new(identity: IdentityClient<Transport>, peer: &Peer, lifecycle: &Lifecycle) -> Self {
        // Polls have their own connection, so that a burst of cache misses cannot delay them.
        let poll_client = IdentityClient::new(peer.create_transport());
        let cache = RevocationCache::start(lifecycle, move |position| {
            let mut poll_client = poll_client.clone();
            async move { Ok(poll_client.changes_after(position).await?.into_inner()) }
        });
        Self { identity, cache }
    }

    async fn load_entry(&self, token: &str, is_admin_only: bool) -> Result<CacheEntry<Arc<Principal>>> {
        let (mut identity, credential) = (self.identity.clone(), Credential { token: token.into(), is_admin_only });
        let response = tokio::time::timeout(IDENTITY_TIMEOUT, identity.authenticate(credential)).await;
        let response = response.map_err(|_| tonic::Status::deadline_exceeded("identity"))??.into_inner();
        let caller = response.caller.unwrap_or_default();
        let expires_at = (caller.expires_at > 0)
            .then(|| Instant::now() + (Timestamp(caller.expires_at) - Timestamp::now()).min(DurationMs::DAY).to_std());
        let keys = [caller.tenant, caller.agent];
        Ok(CacheEntry { value: Arc::new(Principal::from(caller)), seq: response.seq, keys, expires_at })
    }

    pub fn is_identity_reachable(&self) -> bool {
        self.cache.is_current()
    }

    pub async fn verify_token(&self, token: &str) -> Result<VerifiedCredential> {
        if token.len() > MAX_TOKEN_BYTES {
            return Err(Error::invalid_credential());
        }
        let token = Arc::<str>::from(token);
        Ok(VerifiedCredential {
            entry: self.cache.get_or_load(token.clone(), || self.load_entry(&token, false)).await?,
            token: Some(token),
        })
    }

    pub async fn verify_admin(&self, headers: &HeaderMap) -> Result<VerifiedCredential> {
        let token = parse_bearer_token(headers, "authorization").ok().flatten().unwrap_or_default();
        Ok(VerifiedCredential { entry: self.load_entry(token, true).await?, token: None })
    }
}

impl VerifiedCredential {
    fn without_token(principal: Principal) -> Self {
        Self { entry: CacheEntry { value: Arc::new(principal), seq: 0, keys: [0, 0], expires_at: None }, token: None }
    }

    pub fn anonymous() -> Self {
        Self::without_token(Principal::Anonymous)
    }

    pub fn principal(&self) -> &Principal {
        &self.entry.value
    }

    pub async fn wait_for_invalidation(&self, gateway: &Gateway) -> Error {
        let Some(token) = &self.token else { return std::future::pending().await };
        gateway
            .authenticator
            .cache
            .wait_for_invalidation(self.entry.clone(), || gateway.authenticator.load_entry(token, false))
            .await
    }

    /// Resolves when the credential is invalidated or the gateway shuts down.
    async fn wait_for_termination(&self, gateway: &Gateway) -> Error {
        tokio::select! {
            error = self.wait_for_invalidation(gateway) => error,
            () = gateway.lifecycle.wait_for_shutdown() => Error::shutting_down(),
        }
    }

    /// Aborts `call_future` if the credential is invalidated or the gateway shuts down. Use it only for long waits: an
    /// aborted write would return an error and still commit.
    pub async fn run_while_valid<T, E>(
        &self,
        gateway: &Gateway,
        call_future: impl Future<Output = Result<T, E>>,
    ) -> Result<T>
    where
        Error: From<E>,
    {
        let termination = async {
            tokio::time::sleep(INVALIDATION_WATCH_DELAY).await;
            Box::pin(self.wait_for_termination(gateway)).await
        };
        tokio::select! {
            biased;
            response = call_future => Ok(response?),
            error = termination => Err(error),
        }
    }

    /// Forwards `items` until the stream ends or fails, the credential is invalidated or the gateway shuts down.
    pub fn guard_stream<T, E, S>(
        &self,
        gateway: &Gateway,
        permit: Permit,
        items: S,
    ) -> impl Stream<Item = Result<T>> + use<T, E, S>
    where
        S: Stream<Item = Result<T, E>> + Unpin,
        Error: From<E>,
    {
        let (credential, gateway, mut items) = (self.clone(), gateway.clone(), items);
        async_stream::try_stream! {
            let _guards = (OpenStream::new(), permit);
            let mut termination = std::pin::pin!(credential.wait_for_termination(&gateway));
            loop {
                let next_item = tokio::select! {
                    biased;
                    error = &mut termination => Err(error),
                    next_item = items.next() => next_item.transpose().map_err(Error::from),
                };
                let Some(item) = next_item? else { break };
                yield item;
            }
        }
    }
}
