//! A gRPC transport that balances calls round-robin over the connected replicas of a service.
//!
//! tonic's balancer also dispatches calls to unreachable addresses, and does not resolve host names.

use std::collections::HashSet;
use std::net::SocketAddr;

use std::sync::atomic::{AtomicUsize, Ordering};
use std::sync::{Arc, Weak};
use std::task::{Context, Poll};
use std::time::Duration;

use futures::FutureExt;
use futures::future::BoxFuture;
use tokio::sync::{Notify, watch};
use tokio_util::task::AbortOnDropHandle;
use tonic::body::Body;
use tonic::transport::Channel;
use tower::{BoxError, ServiceExt};

use super::{CONNECT_TIMEOUT, DRAIN_CHECK_PATH, DRAIN_WAIT_PATH, Peer, TENANT_HEADER};
use crate::telemetry::request_id;
use crate::telemetry::spans::TraceHeaders;

const DNS_LOOKUP_INTERVAL: Duration = Duration::from_secs(1);
/// A draining replica's address is dialed again at this interval, because it may then lead to another replica.
const DRAIN_CHECK_INTERVAL: Duration = Duration::from_millis(250);

/// The index of a host in `Peer::hosts`, and one of its addresses.
type Target = (usize, SocketAddr);

#[derive(Clone)]
pub struct Transport(Arc<Pool>);

struct Pool {
    peer: Peer,
    state: watch::Sender<PoolState>,
    next_index: AtomicUsize,
    /// Triggers an immediate DNS lookup.
    lookup_trigger: Arc<Notify>,
}

struct Connection {
    id: u64,
    target: Target,
    channel: Channel,
    /// Also true until the replica has confirmed that it is serving.
    is_draining: bool,
    _drain_watch: AbortOnDropHandle<()>,
}

#[derive(Default)]
struct PoolState {
    connections: Vec<Connection>,
    pending_targets: HashSet<Target>,
    lookup_count: u64,
    /// Set after a failure is logged, so that a persistent failure is logged once.
    is_failing: bool,
}

impl Peer {
    /// Creates a separate connection pool, which is maintained until the last clone of the transport is dropped.
    pub fn create_transport(&self) -> Transport {
        let pool = Arc::new(Pool {
            peer: self.clone(),
            state: watch::Sender::default(),
            next_index: AtomicUsize::new(rand::random::<u16>().into()),
            lookup_trigger: Arc::default(),
        });
        let resolver = refresh_pool_periodically(Arc::downgrade(&pool), pool.lookup_trigger.clone());
        tokio::spawn(crate::supervision::supervise_task("resolve addresses", || true, resolver));
        Transport(pool)
    }
}

async fn refresh_pool_periodically(pool: Weak<Pool>, lookup_trigger: Arc<Notify>) {
    while let Some(pool) = pool.upgrade() {
        futures::future::join_all((0..pool.peer.hosts.len()).map(|index| pool.resolve_host(index))).await;
        pool.state.send_modify(|state| state.lookup_count += 1);
        drop(pool);
        tokio::time::timeout(DNS_LOOKUP_INTERVAL, lookup_trigger.notified()).await.ok();
    }
}

/// Deprioritizes a connection while its replica drains, and removes it when it breaks.
async fn watch_drain(pool: Weak<Pool>, peer: Peer, id: u64, target: Target, mut channel: Channel) {
    let update_connection = |is_draining, channel: &Channel| {
        pool.upgrade().inspect(|pool| {
            pool.state.send_modify(|state| {
                if let Some(connection) = state.connections.iter_mut().find(|connection| connection.id == id) {
                    (connection.is_draining, connection.channel) = (is_draining, channel.clone());
                }
            })
        });
    };
    let call_replica = |channel: &Channel, path| {
        let mut request = http::Request::post(path).body(Body::empty()).expect("the path is a valid URI");
        peer.credential.add_headers(request.headers_mut());
        channel.clone().oneshot(request)
    };
    while let Ok(response) = call_replica(&channel, DRAIN_CHECK_PATH).await {
        if response.headers().get("grpc-status").is_some_and(|status| status == "0") {
            update_connection(false, &channel);
            if call_replica(&channel, DRAIN_WAIT_PATH).await.is_err() {
                break;
            }
        }
        update_connection(true, &channel);
        tokio::time::sleep(DRAIN_CHECK_INTERVAL).await;
        let Ok(new_channel) = peer.open_channel(target.0, target.1).await else { break };
        channel = new_channel;
    }
    pool.upgrade().inspect(|pool| pool.remove_connection(id));
}

impl Pool {
    /// Connects to each new address of a host. If the lookup fails, existing connections stay in use.
    async fn resolve_host(self: &Arc<Self>, host_index: usize) {
        let lookup_result = tokio::net::lookup_host(&self.peer.hosts[host_index]).await;
        self.state.send_modify(|state| {
            let targets: HashSet<_> = match lookup_result {
                Ok(addresses) => addresses.map(|address| (host_index, address)).collect(),
                Err(cause) => return self.log_failure(state, host_index, &cause),
            };
            // Calls and streams in progress keep their connection after it is removed from the pool.
            state
                .connections
                .retain(|connection| connection.target.0 != host_index || targets.contains(&connection.target));
            for target in targets {
                if state.connections.iter().all(|connection| connection.target != target)
                    && state.pending_targets.insert(target)
                {
                    tokio::spawn(self.clone().add_connection(target));
                }
            }
        });
    }

    async fn add_connection(self: Arc<Self>, target: Target) {
        let result = self.peer.open_channel(target.0, target.1).await;
        self.state.send_modify(|state| {
            state.pending_targets.remove(&target);
            let channel = match result {
                Ok(channel) => channel,
                Err(cause) => return self.log_failure(state, target.0, &*cause),
            };
            let id = rand::random();
            let drain_watch =
                tokio::spawn(watch_drain(Arc::downgrade(&self), self.peer.clone(), id, target, channel.clone()));
            state.connections.push(Connection {
                id,
                target,
                channel,
                is_draining: true,
                _drain_watch: AbortOnDropHandle::new(drain_watch),
            });
            state.is_failing = false;
        });
    }

    fn remove_connection(&self, id: u64) {
        self.state.send_modify(|state| state.connections.retain(|connection| connection.id != id));
    }

    fn log_failure(&self, state: &mut PoolState, host_index: usize, cause: &dyn std::error::Error) {
        // The last host is the fallback, so the failure of an earlier one is not an outage.
        let is_outage = state.connections.is_empty() && host_index + 1 == self.peer.hosts.len();
        if is_outage && !std::mem::replace(&mut state.is_failing, true) {
            let cause = std::iter::successors(Some(cause), |cause| cause.source()).last().unwrap_or(cause);
            let (host, port) = &self.peer.hosts[host_index];
            tracing::warn!(server.address = host, server.port = port, %cause, "cannot reach a service");
        }
    }

    /// Selects among the serving replicas of the first host that has any, or else among the draining ones.
    fn select_connection(&self) -> Option<(u64, Channel)> {
        let (state, get_rank) =
            (self.state.borrow(), |connection: &Connection| (connection.is_draining, connection.target.0));
        let best_rank = state.connections.iter().map(get_rank).min()?;
        let mut candidates = state.connections.iter().filter(|connection| get_rank(connection) == best_rank);
        let index = self.next_index.fetch_add(1, Ordering::Relaxed) % candidates.clone().count();
        candidates.nth(index).map(|connection| (connection.id, connection.channel.clone()))
    }

    /// Waits for the result of one more connection attempt, so that a service is used as soon as it has recovered.
    async fn wait_for_connection(&self) -> Option<(u64, Channel)> {
        let mut state = self.state.subscribe();
        let initial_lookup_count = state.borrow().lookup_count;
        self.lookup_trigger.notify_one();
        let is_attempt_complete = |current_state: &PoolState| {
            !current_state.connections.is_empty()
                || (current_state.lookup_count > initial_lookup_count && current_state.pending_targets.is_empty())
        };
        tokio::time::timeout(CONNECT_TIMEOUT, state.wait_for(is_attempt_complete).map(drop)).await.ok();
        self.select_connection()
    }
}

impl tower::Service<http::Request<Body>> for Transport {
    type Response = http::Response<Body>;
    type Error = BoxError;
    type Future = BoxFuture<'static, Result<Self::Response, BoxError>>;

    fn poll_ready(&mut self, _: &mut Context<'_>) -> Poll<Result<(), BoxError>> {
        Poll::Ready(Ok(()))
    }

    fn call(&mut self, mut request: http::Request<Body>) -> Self::Future {
        let (pool, headers) = (self.0.clone(), request.headers_mut());
        pool.peer.credential.add_headers(headers);
        if let Some(tenant) = crate::fair_share::get_current_tenant() {
            headers.insert(TENANT_HEADER, tenant.into());
        }
        if let Some(id) = request_id::get_current_header() {
            headers.insert(request_id::HEADER, id);
        }
        TraceHeaders::<&str>::default().replace_with_current().insert_into(headers);
        Box::pin(async move {
            let (id, channel) = match pool.select_connection() {
                Some(connection) => connection,
                None => Box::pin(pool.wait_for_connection()).await.ok_or("no connection")?,
            };
            Ok(channel.oneshot(request).await.inspect_err(|_| pool.remove_connection(id))?)
        })
    }
}
