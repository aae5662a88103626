//! Internal gRPC: authenticated clients and servers with the same HTTP/2 settings.

mod client;
mod credential;
mod observe;
mod peer;
mod server;
mod tls;

use std::time::Duration;

pub use client::Transport;
pub use credential::Credential;
pub use observe::{ObservedService, get_code_name, observe_call};
pub use peer::Peer;
pub use server::{Stream, serve_routes, to_response_stream};

/// The gateway and the router limit message sizes, so gRPC needs no further limit.
pub const MAX_MESSAGE_BYTES: usize = i32::MAX as usize;
/// Small relative to the connection window, so that a stalled stream cannot exhaust it.
const STREAM_WINDOW_BYTES: u32 = 1 << 20;
const CONNECTION_WINDOW_BYTES: u32 = i32::MAX as u32;
const MAX_FRAME_BYTES: u32 = 1 << 18;
/// Propagates the tenant whose shares a call uses.
const TENANT_HEADER: &str = "x-hub-tenant";
/// This call fails if the server is draining.
const DRAIN_CHECK_PATH: &str = "/hub.v1.Replica/CheckDrain";
/// This call returns when the server starts to drain.
const DRAIN_WAIT_PATH: &str = "/hub.v1.Replica/WaitForDrain";
const CONNECT_TIMEOUT: Duration = Duration::from_secs(2);
const PING_INTERVAL: Duration = Duration::from_secs(2);

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Service {
    Identity,
    Directory,
    Router,
    Artifacts,
}

impl Service {
    pub const ALL: [Self; 4] = [Self::Identity, Self::Directory, Self::Router, Self::Artifacts];

    pub fn name(self) -> &'static str {
        ["identity", "directory", "router", "artifacts"][self as usize]
    }

    pub fn default_port(self) -> u16 {
        8124 + self as u16
    }

    pub fn url_variable(self) -> String {
        format!("A2A_{}_URL", self.name().to_uppercase())
    }
}
