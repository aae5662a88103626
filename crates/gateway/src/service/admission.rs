//! Admits requests, streams and large responses within their tenant's shares.

use std::sync::{Arc, OnceLock};
use std::time::Duration;

use hub_domain::{Principal, TenantId, TenantLimit};
use hub_model::{Error, Result};
use hub_runtime::fair_share::{self, ShareKey};
use hub_runtime::offload::{compute_off_thread, offload_if_large};
use hub_runtime::unsent::{has_held_permits, hold_until_sent};
use parking_lot::Mutex;
use tokio_util::task::AbortOnDropHandle;

use super::authentication::VerifiedCredential;
use super::capacity::{CapacityKey, CapacityLimiter, Permit};
use super::connection::{Connection, EvictionGuard};
use super::{Gateway, GatewayState};
use crate::service::capacity::CapacityError;

/// A response of at most this size requires no permit.
pub const MAX_SMALL_RESPONSE_BYTES: usize = 32 << 10;
/// The admin has its own share, so that its requests are admitted when the anonymous share is exhausted.
const ADMIN_SHARE_KEY: ShareKey = -1;

/// The grace period between the invalidation of a credential and the abort of its response.
const ABORT_DELAY: Duration = Duration::from_secs(2);

/// A request from its arrival until its response is written.
pub struct OpenRequest {
    connection: Arc<Connection>,
    credential: OnceLock<VerifiedCredential>,
    state: Mutex<RequestState>,
}

#[derive(Default)]
struct RequestState {
    permit: Option<Permit>,
    /// Set only for an admitted request with a credential.
    eviction_guard: Option<EvictionGuard>,
    revocation_watch: Option<AbortOnDropHandle<()>>,
}

impl OpenRequest {
    pub fn new(connection: Arc<Connection>) -> Self {
        Self { connection, credential: OnceLock::new(), state: Mutex::default() }
    }

    /// Counts the request against the share `key`, and sets the current tenant from `credential`.
    pub fn admit_caller(&self, gateway: &Gateway, credential: &VerifiedCredential, key: CapacityKey) -> Result<()> {
        let (principal, mut state) = (credential.principal(), self.state.lock());
        let is_admin = *principal == Principal::Admin;
        if !principal.is_anonymous() {
            self.credential.get_or_init(|| credential.clone());
            fair_share::set_current_tenant(if is_admin {
                ADMIN_SHARE_KEY
            } else {
                TenantId::encode(principal.issuing_tenant())
            });
        }
        *state = RequestState::default();
        if !is_admin {
            state.permit =
                Some(gateway.request_limiter.acquire_permit(key, 1).map_err(|error| error.into_error("requests"))?);
        }
        state.eviction_guard = (!principal.is_anonymous()).then(|| self.connection.prevent_eviction());
        Ok(())
    }

    /// Reserves memory for a response whose handler has reserved none.
    pub fn admit_response(&self, gateway: &Gateway, byte_count: usize) -> Result<()> {
        if let Some(key) = self.state.lock().permit.as_ref().map(Permit::key).filter(|_| !has_held_permits()) {
            hold_until_sent(reserve_bytes(&gateway.response_limiter, key, byte_count)?);
        }
        Ok(())
    }

    /// Closes the connection if the credential is invalidated while the response is unread, unless it also has other
    /// callers' requests. A response that is not being read cannot detect the invalidation itself.
    pub fn watch_revocation(self: &Arc<Self>, gateway: &Gateway) {
        let Some(credential) = self.credential.get().cloned() else { return };
        let (request, gateway) = (Arc::downgrade(self), gateway.clone());
        let watch = tokio::spawn(async move {
            tokio::time::sleep(ABORT_DELAY).await;
            Box::pin(credential.wait_for_invalidation(&gateway)).await;
            tokio::time::sleep(ABORT_DELAY).await;
            if let Some(request) = request.upgrade() {
                request.state.lock().eviction_guard = None;
                request.connection.request_eviction();
            }
        });
        self.state.lock().revocation_watch = Some(AbortOnDropHandle::new(watch));
    }

    pub fn record_throttling(&self, gateway: &Gateway) {
        super::metrics::count_throttled_request();
        if let Some(principal) = self.credential.get().map(VerifiedCredential::principal) {
            let key = (TenantId::encode(principal.issuing_tenant()), principal.get_usage_name());
            *gateway.throttled_counts.lock().entry(key).or_default() += 1;
        }
    }
}

/// One response counts as at most a quarter of the capacity or its caller's share, so that any size can be sent.
fn reserve_bytes(limiter: &CapacityLimiter, key: CapacityKey, byte_count: usize) -> Result<Option<Permit>> {
    if byte_count <= MAX_SMALL_RESPONSE_BYTES {
        return Ok(None);
    }
    let amount = byte_count.min(limiter.get_share(CapacityKey::Anonymous)).min(limiter.get_share(key));
    limiter.acquire_permit(key, amount).map(Some).map_err(|error| error.into_error("large responses"))
}

impl GatewayState {
    pub fn admit_stream(&self, principal: &Principal) -> Result<Permit> {
        let limit = principal.limits().resolve_limit(TenantLimit::Streams, self.config.streams_per_owner);
        let permit = self.stream_limiter.acquire_permit_within(CapacityKey::from_principal(principal), 1, limit);
        permit.map_err(|error| error.into_error("streams"))
    }

    /// Fails if `principal`'s unread claim responses exceed half of its share, or if it has any while the gateway's
    /// capacity is used. A claim checks this first, because refusing its response would abandon its leases.
    pub fn check_claim_capacity(&self, principal: &Principal) -> Result<()> {
        let key = CapacityKey::from_principal(principal);
        let error = match self.claim_limiter.get_used_amount(key) {
            0 => return Ok(()),
            used_bytes if used_bytes > self.claim_limiter.get_share(key) / 2 => CapacityError::ShareFull,
            _ if self.claim_limiter.is_full() => CapacityError::GatewayFull,
            _ => return Ok(()),
        };
        Err(error.into_error("large claim responses"))
    }

    pub async fn admit_claim_response(&self, principal: &Principal, byte_count: usize) -> Result<()> {
        let permit = reserve_bytes(&self.claim_limiter, CapacityKey::from_principal(principal), byte_count);
        hold_until_sent(permit.map_err(Error::into_unsent_result)?);
        offload_if_large(byte_count).await;
        Ok(())
    }

    pub fn reserve_response_bytes(&self, principal: &Principal, byte_count: usize) -> Result<Option<Permit>> {
        reserve_bytes(&self.response_limiter, CapacityKey::from_principal(principal), byte_count)
    }

    /// Call it before encoding `byte_count` bytes of content as the current request's unary response.
    pub async fn admit_response(&self, principal: &Principal, byte_count: usize) -> Result<()> {
        hold_until_sent(self.reserve_response_bytes(principal, byte_count)?);
        offload_if_large(byte_count).await;
        Ok(())
    }

    /// Runs `convert_item` on a stream item of `byte_count` bytes. Its result must be yielded immediately.
    pub async fn admit_stream_item<T: Send + 'static>(
        &self,
        principal: &Principal,
        byte_count: usize,
        convert_item: impl FnOnce() -> Result<T> + Send + 'static,
    ) -> Result<T> {
        let permit = self.reserve_response_bytes(principal, byte_count)?;
        let item = compute_off_thread(byte_count, convert_item).await;
        hold_until_sent(permit);
        item
    }
}
