//! A cache whose entries cannot outlive a revocation.
//!
//! It polls the owning service's change log, and is trusted for [`TRUST_PERIOD`] from the start of its last successful
//! poll. A revoking call waits for `TRUST_PERIOD` after its commit. When it responds, every cache has
//! therefore either received the change or stopped serving its entries. No clocks are compared.

use std::collections::HashMap;
use std::hash::Hash;
use std::sync::{Arc, Weak};
use std::time::{Duration, Instant};

use backon::{ExponentialBuilder, Retryable};
use hub_model::{Error, Reason, Result};
use hub_proto::{ChangePosition, Changes};
use parking_lot::{Mutex, RwLock};
use tokio::sync::Notify;

use crate::Lifecycle;

pub const TRUST_PERIOD: Duration = Duration::from_millis(500);
const POLL_INTERVAL: Duration = Duration::from_millis(100);
const POLL_TIMEOUT: Duration = Duration::from_secs(2);
/// A call in progress continues for this long while its credential cannot be checked. Ending it earlier would make a
/// slow database cause every client to reconnect.
const GRACE_PERIOD: Duration = Duration::from_secs(30);
const MAX_ENTRIES: u64 = 200_000;

/// A value from the owning service, and the conditions that invalidate it.
#[derive(Clone)]
pub struct CacheEntry<V> {
    pub value: V,
    /// The sequence number of the last change that `value` reflects.
    pub seq: i64,
    /// The ids of the tenants and agents that `value` depends on, or 0.
    pub keys: [i64; 2],
    pub expires_at: Option<Instant>,
}

#[derive(Default)]
struct ChangeState {
    last_seq: i64,
    /// Entries with a lower `seq` are invalid.
    min_seq: i64,
    /// Incremented if the change log's position decreases, as after a restore.
    epoch: u64,
    last_seq_by_key: HashMap<i64, i64>,
    last_poll_time: Option<Instant>,
}

pub struct RevocationCache<K, V> {
    /// Each entry with the epoch in which it was loaded.
    entries: moka::sync::Cache<K, (u64, CacheEntry<V>)>,
    state: RwLock<ChangeState>,
    invalidation_notifiers: Mutex<HashMap<i64, Weak<Notify>>>,
}

impl ChangeState {
    fn has_polled_within(&self, period: Duration) -> bool {
        self.last_poll_time.is_some_and(|time| time.elapsed() < period)
    }

    fn is_entry_valid<V>(&self, entry: &CacheEntry<V>, trust_period: Duration) -> bool {
        self.has_polled_within(trust_period)
            && entry.seq >= self.min_seq
            && entry.keys.iter().all(|key| self.last_seq_by_key.get(key).is_none_or(|seq| *seq <= entry.seq))
            && entry.expires_at.is_none_or(|time| Instant::now() < time)
    }
}

impl<K: Hash + Eq + Send + Sync + 'static, V: Clone + Send + Sync + 'static> RevocationCache<K, V> {
    fn new() -> Self {
        let entries = moka::sync::Cache::new(MAX_ENTRIES);
        Self { entries, state: RwLock::default(), invalidation_notifiers: Mutex::default() }
    }

    pub fn start<F>(lifecycle: &Lifecycle, load_changes: impl Fn(ChangePosition) -> F + Send + 'static) -> Arc<Self>
    where
        F: Future<Output = Result<Changes>> + Send,
    {
        let shared_cache = Arc::new(Self::new());
        let cache = shared_cache.clone();
        lifecycle.spawn_loop("poll changes", async move {
            loop {
                let start_time = Instant::now();
                let seq = Some(cache.state.read()).and_then(|state| state.last_poll_time.and(Some(state.last_seq)));
                match tokio::time::timeout(POLL_TIMEOUT, load_changes(ChangePosition { seq })).await {
                    Ok(Ok(changes)) => cache.apply_changes(changes, start_time),
                    _ if cache.state.read().has_polled_within(GRACE_PERIOD) => {}
                    _ => cache.notify_all(),
                }
                tokio::time::sleep_until((start_time + POLL_INTERVAL).into()).await;
            }
        });
        shared_cache
    }

    fn apply_changes(&self, changes: Changes, poll_time: Instant) {
        let mut state = self.state.write();
        let has_seq_decreased = changes.seq < state.last_seq;
        let invalidates_all =
            changes.is_truncated || has_seq_decreased || state.last_seq_by_key.len() as u64 > MAX_ENTRIES;
        if invalidates_all {
            state.last_seq_by_key.clear();
            state.min_seq = changes.seq;
            state.epoch += u64::from(has_seq_decreased);
        }
        state.last_seq_by_key.extend(changes.keys.iter().map(|key| (*key, changes.seq)));
        (state.last_seq, state.last_poll_time) = (changes.seq, Some(poll_time));
        drop(state);
        if invalidates_all { self.notify_all() } else { changes.keys.iter().for_each(|key| self.notify_key(*key)) }
    }

    fn notify_key(&self, key: i64) {
        if let Some(notifier) = self.invalidation_notifiers.lock().get(&key).and_then(Weak::upgrade) {
            notifier.notify_waiters();
        }
    }

    fn notify_all(&self) {
        let mut notifiers = self.invalidation_notifiers.lock();
        notifiers.retain(|_, notifier| notifier.upgrade().inspect(|notifier| notifier.notify_waiters()).is_some());
    }

    fn get_notifier(&self, key: i64) -> Arc<Notify> {
        let mut notifiers = self.invalidation_notifiers.lock();
        if let Some(notifier) = notifiers.get(&key).and_then(Weak::upgrade) {
            return notifier;
        }
        if notifiers.len() == notifiers.capacity() {
            notifiers.retain(|_, notifier| notifier.strong_count() > 0);
        }
        let notifier = Arc::default();
        notifiers.insert(key, Arc::downgrade(&notifier));
        notifier
    }

    /// Whether a poll has succeeded within [`TRUST_PERIOD`].
    pub fn is_current(&self) -> bool {
        self.state.read().has_polled_within(TRUST_PERIOD)
    }

    /// Returns the cached entry if it is valid, and otherwise the result of `load_entry`. Errors are not cached.
    pub async fn get_or_load<F>(&self, key: K, load_entry: impl FnOnce() -> F) -> Result<CacheEntry<V>>
    where
        F: Future<Output = Result<CacheEntry<V>>>,
    {
        let epoch = {
            let (cached_entry, state) = (self.entries.get(&key), self.state.read());
            match cached_entry {
                Some((epoch, entry)) if epoch == state.epoch && state.is_entry_valid(&entry, TRUST_PERIOD) => {
                    return Ok(entry);
                }
                _ => state.epoch,
            }
        };
        let entry = Box::pin(load_entry()).await?;
        // No change could invalidate an entry without keys.
        if entry.keys != [0, 0] {
            self.entries.insert(key, (epoch, entry.clone()));
        }
        Ok(entry)
    }

    /// Resolves once `entry` is invalid, or could not be checked for [`GRACE_PERIOD`].
    pub async fn wait_for_invalidation<F>(&self, mut entry: CacheEntry<V>, load_entry: impl Fn() -> F) -> Error
    where
        F: Future<Output = Result<CacheEntry<V>>>,
    {
        loop {
            let [first_notifier, second_notifier] = entry.keys.map(|key| self.get_notifier(key));
            let (first_change, second_change) = (first_notifier.notified(), second_notifier.notified());
            if self.state.read().is_entry_valid(&entry, GRACE_PERIOD) {
                let expiry_time = entry.expires_at.unwrap_or_else(|| Instant::now() + Duration::from_hours(24));
                tokio::select! {
                    () = first_change => {}
                    () = second_change => {}
                    () = tokio::time::sleep_until(expiry_time.into()) => {}
                }
                continue;
            }
            let is_within_grace_period = self.state.read().has_polled_within(GRACE_PERIOD);
            match Box::pin(revalidate_entry(
                &load_entry,
                if is_within_grace_period { GRACE_PERIOD } else { POLL_TIMEOUT },
            ))
            .await
            {
                Ok(revalidated_entry) => entry = revalidated_entry,
                Err(error) => return error,
            }
            tokio::time::sleep(POLL_INTERVAL).await;
        }
    }
}

/// Retries `load_entry` while the owning service is unavailable, for at most `timeout`.
async fn revalidate_entry<V, F>(load_entry: impl Fn() -> F, timeout: Duration) -> Result<CacheEntry<V>>
where
    F: Future<Output = Result<CacheEntry<V>>>,
{
    let backoff = ExponentialBuilder::new().with_min_delay(POLL_INTERVAL).with_max_delay(POLL_TIMEOUT).with_jitter();
    let attempts = load_entry.retry(backoff.without_max_times()).when(|error| error.reason == Reason::Unavailable);
    tokio::time::timeout(timeout, attempts).await.unwrap_or_else(|_| {
        tracing::warn!("ending a call whose credential could not be checked for {} s", GRACE_PERIOD.as_secs());
        Err(Reason::Unavailable.with_message("credential revalidation timed out"))
    })
}

#[cfg(test)]
mod tests {
    use super::*;

    async fn get_value(cache: &RevocationCache<u8, &'static str>, value: &'static str, seq: i64) -> &'static str {
        let load_entry = || async { Ok(CacheEntry { value, seq, keys: [7, 0], expires_at: None }) };
        cache.get_or_load(0, load_entry).await.unwrap().value
    }

    #[tokio::test]
    async fn entry_is_valid_until_its_key_changes_or_polls_fail() {
        let cache = RevocationCache::new();
        let future_time = Instant::now() + Duration::from_secs(60);
        cache.apply_changes(Changes { seq: 1, keys: vec![], is_truncated: true }, future_time);
        assert_eq!(get_value(&cache, "first", 1).await, "first");
        cache.apply_changes(Changes { seq: 2, keys: vec![8], is_truncated: false }, future_time);
        assert_eq!(get_value(&cache, "not loaded", 2).await, "first");
        cache.apply_changes(Changes { seq: 3, keys: vec![7], is_truncated: false }, future_time);
        assert_eq!(get_value(&cache, "loaded before the change", 2).await, "loaded before the change");
        assert_eq!(get_value(&cache, "second", 3).await, "second");
        cache.apply_changes(Changes { seq: 3, keys: vec![], is_truncated: false }, Instant::now() - TRUST_PERIOD);
        assert_eq!(get_value(&cache, "reloaded", 3).await, "reloaded");
    }

    #[tokio::test]
    async fn call_in_progress_ends_only_on_a_confirmed_revocation() {
        let (cache, load_count) = (RevocationCache::<u8, ()>::new(), std::cell::Cell::new(0));
        let load_entry = || async {
            load_count.update(|count| count + 1);
            Err(if load_count.get() == 1 { Error::shutting_down() } else { Error::invalid_credential() })
        };
        cache.apply_changes(Changes { seq: 1, keys: vec![], is_truncated: true }, Instant::now() - TRUST_PERIOD * 10);
        let entry = CacheEntry { value: (), seq: 1, keys: [7, 0], expires_at: None };
        let mut invalidation = Box::pin(cache.wait_for_invalidation(entry, load_entry));
        assert!(futures::FutureExt::now_or_never(&mut invalidation).is_none());
        assert_eq!(load_count.get(), 0, "late polls cause no revalidation");

        cache.apply_changes(Changes { seq: 2, keys: vec![7], is_truncated: false }, Instant::now());
        assert_eq!((invalidation.await, load_count.get()), (Error::invalid_credential(), 2));
    }
}
