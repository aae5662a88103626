//! Bounds the number of client connections.
//!
//! A connection has no tenant until it has a request, so idle connections cannot be limited by share. They are closed
//! when the connection limit is reached.

use std::cmp::Reverse;
use std::collections::HashMap;
use std::net::IpAddr;
use std::sync::atomic::{AtomicU64, AtomicUsize, Ordering};
use std::sync::{Arc, Weak};

use parking_lot::Mutex;
use tokio::sync::{Notify, OwnedSemaphorePermit, Semaphore};

/// One eviction closes this fraction of the capacity, so that its scan is amortized.
const EVICTION_DIVISOR: usize = 32;
const EVICTION_INTERVAL: std::time::Duration = std::time::Duration::from_millis(100);

pub struct Connection {
    address: IpAddr,
    /// The value of `ConnectionTable::use_sequence` at the last request.
    last_use_seq: AtomicU64,
    authenticated_request_count: AtomicUsize,
    eviction: Notify,
}

/// Prevents the eviction of a connection until it is dropped.
pub struct EvictionGuard(Arc<Connection>);

impl Drop for EvictionGuard {
    fn drop(&mut self) {
        self.0.authenticated_request_count.fetch_sub(1, Ordering::Relaxed);
    }
}

impl Connection {
    pub fn prevent_eviction(self: &Arc<Self>) -> EvictionGuard {
        self.authenticated_request_count.fetch_add(1, Ordering::Relaxed);
        EvictionGuard(self.clone())
    }

    pub fn request_eviction(&self) {
        self.eviction.notify_one();
    }

    /// Resolves when the connection is selected for eviction while it is still idle.
    pub async fn wait_for_eviction(&self) {
        loop {
            self.eviction.notified().await;
            if self.authenticated_request_count.load(Ordering::Relaxed) == 0 {
                return;
            }
        }
    }
}

pub struct ConnectionTable {
    capacity: usize,
    slots: Arc<Semaphore>,
    use_sequence: AtomicU64,
    connections: Mutex<Vec<Weak<Connection>>>,
}

impl ConnectionTable {
    pub fn new(capacity: usize) -> Self {
        let slots = Arc::new(Semaphore::new(capacity.min(Semaphore::MAX_PERMITS)));
        Self { capacity, slots, use_sequence: AtomicU64::new(0), connections: Mutex::default() }
    }

    pub fn record_use(&self, connection: &Connection) {
        connection.last_use_seq.store(self.use_sequence.fetch_add(1, Ordering::Relaxed), Ordering::Relaxed);
    }

    /// Waits for a free slot. The permit must be dropped when the socket is closed.
    pub async fn add_connection(&self, address: IpAddr) -> (Arc<Connection>, OwnedSemaphorePermit) {
        let slot = loop {
            if self.slots.available_permits() == 0 {
                self.evict_connections();
            }
            if let Ok(Ok(slot)) = tokio::time::timeout(EVICTION_INTERVAL, self.slots.clone().acquire_owned()).await {
                break slot;
            }
        };
        let (last_use_seq, authenticated_request_count, eviction) = Default::default();
        let connection = Arc::new(Connection { address, last_use_seq, authenticated_request_count, eviction });
        self.record_use(&connection);
        let mut connections = self.connections.lock();
        if connections.len() == connections.capacity() {
            connections.retain(|connection| connection.strong_count() > 0);
            connections.reserve(self.capacity.min(1024));
        }
        connections.push(Arc::downgrade(&connection));
        (connection, slot)
    }

    /// Closes the least recently used idle connections of the addresses with the most idle connections.
    fn evict_connections(&self) {
        let mut candidates: Vec<_> = self.connections.lock().iter().filter_map(Weak::upgrade).collect();
        candidates.retain(|connection| connection.authenticated_request_count.load(Ordering::Relaxed) == 0);
        candidates.sort_by_cached_key(|connection| Reverse(connection.last_use_seq.load(Ordering::Relaxed)));
        let mut counts = HashMap::<_, usize>::new();
        let count_newer_connections = |connection: Arc<Connection>| {
            (*counts.entry(connection.address).and_modify(|count| *count += 1).or_default(), connection)
        };
        let mut ranked_candidates: Vec<_> = candidates.into_iter().map(count_newer_connections).collect();
        ranked_candidates.sort_by_key(|(newer_count, _)| *newer_count);
        for (_, connection) in ranked_candidates.iter().rev().take(self.capacity.div_ceil(EVICTION_DIVISOR)) {
            connection.request_eviction();
        }
    }
}

#[cfg(test)]
mod tests {
    use futures::FutureExt;

    use super::*;

    #[tokio::test]
    async fn full_table_evicts_the_oldest_idle_connection_of_the_address_with_most_connections() {
        let (table, mut connections) = (ConnectionTable::new(4), Vec::new());
        for host in [1, 2, 2, 2] {
            connections.push(table.add_connection([10, 0, 0, host].into()).await);
        }
        let _guard = connections[1].0.prevent_eviction();
        let mut new_connection = Box::pin(table.add_connection([10, 0, 0, 3].into()));
        assert!((&mut new_connection).now_or_never().is_none());
        let is_evicted =
            |(connection, _): &(Arc<Connection>, _)| connection.eviction.notified().now_or_never().is_some();
        assert_eq!(connections.iter().map(is_evicted).collect::<Vec<_>>(), [false, false, true, false]);
        drop(connections.remove(2));
        assert_eq!(new_connection.await.0.address, IpAddr::from([10, 0, 0, 3]));
    }
}
