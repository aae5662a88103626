//! The gateway's shared state, and the operations that do not depend on a binding.

pub mod admission;
pub mod authentication;
pub mod availability;
pub mod capacity;
pub mod connection;
pub mod delivery;
pub mod file;
mod metrics;
mod presence;
mod read_limiter;
pub mod remote_server;
pub mod remote_workers;
pub mod send;
pub mod task;
pub mod usage;

use std::collections::HashMap;
use std::sync::Arc;

use hub_proto::artifacts_client::ArtifactsClient;
use hub_proto::directory_client::DirectoryClient;
use hub_proto::identity_client::IdentityClient;
use hub_proto::router_client::RouterClient;
use hub_runtime::Lifecycle;
use hub_runtime::rpc::{MAX_MESSAGE_BYTES, Peer, Transport};
use parking_lot::Mutex;

use self::authentication::Authenticator;
use self::capacity::CapacityLimiter;
use self::presence::Presence;
use crate::config::Config;
use crate::service::connection::ConnectionTable;
use crate::service::read_limiter::ReadLimiter;
use crate::upstream::batcher::Batcher;

/// Together with the limit on submissions, this limit prevents overflow of the router's queue.
const MAX_CONCURRENT_UPDATES: usize = 8000;
const MAX_CONCURRENT_UPLOADS: usize = 128;
const MAX_CONCURRENT_DOWNLOADS: usize = 256;
const MAX_TIMELINE_STREAMS: usize = 256;
const STREAM_WINDOW_BYTES: u32 = 128 << 10;

pub type Gateway = Arc<GatewayState>;

pub struct GatewayState {
    pub config: Config,
    pub lifecycle: Lifecycle,
    pub identity: IdentityClient<Transport>,
    pub directory: DirectoryClient<Transport>,
    pub router: RouterClient<Transport>,
    /// Streams use a separate connection, so that stalled readers cannot block unary calls.
    pub router_streams: RouterClient<Transport>,
    pub artifacts: ArtifactsClient<Transport>,
    /// Each kind of request has its own queue and connection, so that a large claim response delays no send or read.
    send_batcher: Batcher,
    read_batcher: Batcher,
    work_batcher: Batcher,
    pub authenticator: Authenticator,
    pub presence: Arc<Presence>,
    pub submission_limiter: CapacityLimiter,
    update_limiter: CapacityLimiter,
    pub upload_limiter: CapacityLimiter,
    pub timeline_limiter: CapacityLimiter,
    /// Limits the buffered bytes of large request bodies.
    pub buffer_limiter: CapacityLimiter,
    pub download_limiter: CapacityLimiter,
    /// Its capacity is below the connection limit, so that a connection can always be evicted.
    request_limiter: CapacityLimiter,
    pub stream_limiter: CapacityLimiter,
    /// Limits the bytes of large responses that clients have not read.
    response_limiter: CapacityLimiter,
    /// Claims have their own capacity, so that senders who wait for results cannot block the workers.
    claim_limiter: CapacityLimiter,
    read_limiter: ReadLimiter,
    pub connections: ConnectionTable,
    /// The unreported 429 responses by tenant id and sender name.
    throttled_counts: Mutex<HashMap<(i64, String), i64>>,
}

impl GatewayState {
    /// Creates the clients and starts the background tasks.
    pub fn start(config: Config, lifecycle: &Lifecycle) -> Gateway {
        let identity =
            IdentityClient::new(config.identity.create_transport()).max_decoding_message_size(MAX_MESSAGE_BYTES);
        let directory =
            DirectoryClient::new(config.directory.create_transport()).max_decoding_message_size(MAX_MESSAGE_BYTES);
        let connect_router =
            |peer: &Peer| RouterClient::new(peer.create_transport()).max_decoding_message_size(MAX_MESSAGE_BYTES);
        let router = connect_router(&config.router);
        let start_batcher = || Batcher::start(connect_router(&config.router), router.clone());
        let gateway = Arc::new(Self {
            lifecycle: lifecycle.clone(),
            router_streams: connect_router(&config.router.with_stream_window(STREAM_WINDOW_BYTES)),
            send_batcher: start_batcher(),
            read_batcher: start_batcher(),
            work_batcher: start_batcher(),
            download_limiter: CapacityLimiter::new(MAX_CONCURRENT_DOWNLOADS),
            request_limiter: CapacityLimiter::with_shares(config.max_connections - config.max_connections / 8),
            stream_limiter: CapacityLimiter::with_shares(config.max_connections - config.max_connections / 4),
            response_limiter: CapacityLimiter::with_shares(config.max_buffered_response_bytes),
            claim_limiter: CapacityLimiter::with_shares(config.max_buffered_response_bytes).with_overcommit(),
            read_limiter: ReadLimiter::default(),
            connections: ConnectionTable::new(config.max_connections),
            throttled_counts: Mutex::default(),
            artifacts: ArtifactsClient::new(config.artifacts.create_transport())
                .max_decoding_message_size(MAX_MESSAGE_BYTES),
            authenticator: Authenticator::new(identity.clone(), &config.identity, lifecycle),
            presence: Presence::start(directory.clone(), config.online_window_ms, lifecycle),
            submission_limiter: CapacityLimiter::new(config.max_concurrent_submissions),
            update_limiter: CapacityLimiter::new(MAX_CONCURRENT_UPDATES),
            upload_limiter: CapacityLimiter::new(MAX_CONCURRENT_UPLOADS),
            timeline_limiter: CapacityLimiter::new(MAX_TIMELINE_STREAMS),
            buffer_limiter: CapacityLimiter::new(config.max_buffered_bytes).with_min_share(config.max_request_bytes),
            identity,
            directory,
            router,
            config,
        });
        metrics::initialize_metrics();
        availability::start_reporting(&gateway);
        gateway
    }
}
