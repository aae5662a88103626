//! Runs each service in a separate process.

use std::net::SocketAddr;
use std::time::Duration;

use anyhow::Context;
use hub_runtime::Settings;
use hub_runtime::rpc::Service;
use nix::sys::signal::Signal;
use tokio::net::TcpStream;

use super::child::{Child, build_supervised_command};

const START_TIMEOUT: Duration = Duration::from_secs(30);
/// Prefixes of the variables that are not passed to the gateway, which is publicly reachable and does not use them.
const GATEWAY_EXCLUDED_PREFIXES: [&str; 8] = [
    "A2A_DATABASE_URL",
    "PG",
    "A2A_REDIS_URL",
    "A2A_S3_",
    "AWS_",
    "A2A_SECRET_KEY",
    "A2A_OWNER_JWT_SECRET",
    "A2A_ADMIN_TOKEN",
];

/// Spawns the process of `service`, or of the gateway if `service` is `None`.
fn spawn_service(service: Option<Service>, listen_address: SocketAddr, settings: &Settings) -> anyhow::Result<Child> {
    let (name, excluded_prefixes) =
        service.map_or(("gateway", &GATEWAY_EXCLUDED_PREFIXES[..]), |service| (service.name(), &[]));
    // The gateway, the router and Postgres use most of the CPU, so each process gets a third of the cores.
    let thread_count = (std::thread::available_parallelism()?.get() / 3).max(1);
    let variables =
        settings.values().iter().filter(|(name, _)| !excluded_prefixes.iter().any(|prefix| name.starts_with(prefix)));
    let mut command = build_supervised_command(std::env::current_exe()?, Signal::SIGKILL);
    command
        .args(["serve", name])
        .env_clear()
        .env("TOKIO_WORKER_THREADS", thread_count.to_string())
        .envs(variables)
        .env("A2A_LISTEN", listen_address.to_string());
    if let Some(mut ops_address) = settings.get_ops_address().filter(|address| address.port() > 0) {
        ops_address.set_port(
            ops_address.port().checked_add(service.map_or(0, |service| service as u16 + 1)).context(
                "A2A_OPS_LISTEN: the port must be at most 65531, because --split also uses the next 4 ports",
            )?,
        );
        command.env("A2A_OPS_LISTEN", ops_address.to_string());
    }
    Child::spawn_supervised(name, command, Signal::SIGTERM)
}

async fn wait_until_listening(address: SocketAddr) -> anyhow::Result<()> {
    let connect_loop = async {
        while TcpStream::connect(address).await.is_err() {
            tokio::time::sleep(Duration::from_millis(10)).await;
        }
    };
    tokio::time::timeout(START_TIMEOUT, connect_loop).await.with_context(|| format!("no service started on {address}"))
}

pub async fn start_processes(
    settings: &mut Settings,
    services: &mut Vec<Child>,
    gateway: &mut Option<Child>,
) -> anyhow::Result<()> {
    let mut addresses = Vec::new();
    for service in Service::ALL {
        let address = addresses.push_mut(super::find_free_address()?);
        settings.set_value(&service.url_variable(), format!("http://{address}"));
    }
    for (service, address) in Service::ALL.iter().zip(&addresses) {
        services.push(spawn_service(Some(*service), *address, settings)?);
    }
    futures::future::try_join_all(addresses.into_iter().map(wait_until_listening)).await?;
    *gateway = Some(spawn_service(None, settings.get_listen_address(8123), settings)?);
    wait_until_listening(settings.get_listen_address(8123)).await
}
