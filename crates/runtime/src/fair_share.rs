//! Divides a resource among tenants.
//!
//! The gateway sets the current tenant when it authenticates a request, and internal calls propagate it. Background
//! jobs have no tenant, and no share limits them.

use std::collections::HashMap;
use std::sync::{Arc, Weak};
use std::time::Duration;

use hub_model::{Error, Reason, Result};
use parking_lot::Mutex;
use tokio::sync::{OwnedSemaphorePermit, Semaphore};

/// The id of a tenant, which includes its guests. 0 represents all callers without a tenant.
pub type ShareKey = i64;

tokio::task_local! {
    static CURRENT_TENANT: std::cell::Cell<Option<ShareKey>>;
}

pub fn get_current_tenant() -> Option<ShareKey> {
    CURRENT_TENANT.try_with(|tenant| tenant.get()).ok().flatten()
}

/// Changes the tenant of the enclosing [`run_as_tenant`].
pub fn set_current_tenant(key: ShareKey) {
    CURRENT_TENANT.try_with(|tenant| tenant.set(Some(key))).ok();
}

pub fn run_as_tenant<F: Future>(key: Option<ShareKey>, future: F) -> impl Future<Output = F::Output> {
    CURRENT_TENANT.scope(key.into(), future)
}

/// Polls `stream` as the tenant that is current when this function is called.
pub fn bind_stream<S: futures::Stream>(stream: S) -> impl futures::Stream<Item = S::Item> {
    let (key, mut stream) = (get_current_tenant(), Box::pin(stream));
    futures::stream::poll_fn(move |context| {
        CURRENT_TENANT.sync_scope(key.into(), || stream.as_mut().poll_next(context))
    })
}

/// A semaphore of which each tenant can hold at most `share` units. A tenant's waiters are served in order, and only
/// those within its share compete with other tenants.
pub struct FairSemaphore {
    resource: &'static str,
    share: u32,
    timeout: Duration,
    total_semaphore: Arc<Semaphore>,
    shares: Mutex<HashMap<ShareKey, Weak<Semaphore>>>,
}

/// Released on drop.
pub struct SharePermit(#[expect(dead_code, reason = "it is only dropped")] [Option<OwnedSemaphorePermit>; 2]);

impl FairSemaphore {
    /// `resource` is a plural noun for error messages. The total capacity is unlimited until `with_capacity` is called.
    pub fn new(resource: &'static str, share: u32, timeout: Duration) -> Self {
        let total_semaphore = Arc::new(Semaphore::new(Semaphore::MAX_PERMITS));
        Self { resource, share: share.max(1), timeout, total_semaphore, shares: Mutex::default() }
    }

    pub fn with_capacity(self, capacity: u32) -> Self {
        Self { total_semaphore: Arc::new(Semaphore::new(capacity.max(self.share) as usize)), ..self }
    }

    fn get_current_share(&self) -> Option<Arc<Semaphore>> {
        let (key, mut shares) = (get_current_tenant()?, self.shares.lock());
        shares.get(&key).and_then(Weak::upgrade).or_else(|| {
            if shares.len() == shares.capacity() {
                shares.retain(|_, share| share.strong_count() > 0);
            }
            let share = Arc::new(Semaphore::new(self.share as usize));
            shares.insert(key, Arc::downgrade(&share));
            Some(share)
        })
    }

    fn create_share_error(&self) -> Error {
        Reason::TooMany.with_message(format!("this tenant has too many {} in progress", self.resource))
    }

    fn create_capacity_error(&self) -> Error {
        Reason::Unavailable.with_message(format!("too many {} are in progress", self.resource))
    }

    /// Waits for `amount` units, or for the whole share if `amount` exceeds it. Fails after `timeout`.
    pub async fn wait_for_permit(&self, amount: usize) -> Result<SharePermit> {
        let amount = amount.min(self.share as usize) as u32;
        let acquire_units = async |semaphore: Arc<Semaphore>| {
            tokio::time::timeout(self.timeout, semaphore.acquire_many_owned(amount)).await.ok()?.ok()
        };
        let share_permit = match self.get_current_share() {
            Some(share) => Some(acquire_units(share).await.ok_or_else(|| self.create_share_error())?),
            None => None,
        };
        let total_permit =
            acquire_units(self.total_semaphore.clone()).await.ok_or_else(|| self.create_capacity_error())?;
        Ok(SharePermit([share_permit, Some(total_permit)]))
    }

    /// Acquires one unit without waiting.
    pub fn try_acquire_permit(&self) -> Result<SharePermit> {
        let share_permit = self.get_current_share().map(Semaphore::try_acquire_owned).transpose();
        let share_permit = share_permit.map_err(|_| self.create_share_error())?;
        let total_permit =
            self.total_semaphore.clone().try_acquire_owned().map_err(|_| self.create_capacity_error())?;
        Ok(SharePermit([share_permit, Some(total_permit)]))
    }
}

#[cfg(test)]
mod tests {
    use futures::{FutureExt, StreamExt};

    use super::*;

    #[tokio::test]
    async fn tenant_over_its_share_does_not_delay_another() {
        let semaphore = FairSemaphore::new("tests", 2, Duration::from_secs(3600)).with_capacity(4);
        let wait_for_permit = |key, amount| run_as_tenant(Some(key), semaphore.wait_for_permit(amount));
        let oversized_permit = wait_for_permit(1, 100).await.unwrap();
        let mut queued_request = Box::pin(wait_for_permit(1, 1));
        assert!((&mut queued_request).now_or_never().is_none());
        let _other_permit = wait_for_permit(2, 2).now_or_never().unwrap().unwrap();

        let get_error_reason =
            |key| run_as_tenant(Some(key), async { semaphore.try_acquire_permit().err().unwrap().reason });
        assert_eq!((get_error_reason(2).await, get_error_reason(3).await), (Reason::TooMany, Reason::Unavailable));
        drop(oversized_permit);
        assert!(queued_request.await.is_ok());
    }

    #[tokio::test]
    async fn wait_fails_after_the_timeout() {
        let semaphore = FairSemaphore::new("tests", 1, Duration::ZERO);
        let _permit = run_as_tenant(Some(1), semaphore.wait_for_permit(1)).await.unwrap();
        assert_eq!(run_as_tenant(Some(1), semaphore.wait_for_permit(1)).await.err().unwrap().reason, Reason::TooMany);
    }

    #[tokio::test]
    async fn stream_retains_the_tenant_that_created_it() {
        let create_stream =
            futures::future::lazy(|_| bind_stream(futures::stream::once(async { get_current_tenant() })));
        assert_eq!(run_as_tenant(Some(7), create_stream).await.next().await, Some(Some(7)));
    }
}
