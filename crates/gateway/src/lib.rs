//! The gateway: the hub's public HTTP, SSE and gRPC server.
//!
//! It terminates connections, authenticates callers and translates protocols. It has no store credentials and no task
//! rules. `transport` imports `service`, which imports `upstream`.

mod config;
mod service;
mod transport;
mod upstream;

use hub_runtime::Lifecycle;
use tokio::net::TcpListener;

pub use crate::config::Config;

/// `remote_agent_lifecycle` must be stopped before `lifecycle`. The returned future resolves once a task can be sent.
pub fn start_service(
    config: Config,
    lifecycle: &Lifecycle,
    remote_agent_lifecycle: &Lifecycle,
    listener: TcpListener,
) -> anyhow::Result<impl Future<Output = ()> + use<>> {
    let gateway = service::GatewayState::start(config, lifecycle);
    service::remote_workers::start_workers(&gateway, remote_agent_lifecycle, listener.local_addr()?)?;
    let router = transport::build_router(&gateway);
    lifecycle.spawn_draining_loop(
        "HTTP server",
        transport::http::server::serve_connections(gateway.clone(), listener, router),
    );
    Ok(service::availability::wait_for_services(gateway))
}
