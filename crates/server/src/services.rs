//! Starts and stops services in this process. They communicate over gRPC, as they do in a cluster.

use std::net::SocketAddr;
use std::sync::Arc;
use std::time::Duration;

use anyhow::Context;
use clap::ValueEnum;
use futures::future::OptionFuture;
use hub_runtime::rpc::{self, Credential, Service};
use hub_runtime::{Lifecycle, Settings, supervision};
use hub_stores::postgres::SecretKeyCheck;
use hub_stores::{Database, Schema};
use tokio::net::{TcpListener, TcpSocket};
use tokio::sync::SetOnce;

/// Applies first to the gateway, and then separately to the other services.
pub const DRAIN_TIMEOUT: Duration = Duration::from_millis(2500);
pub const EPHEMERAL_LOOPBACK_ADDRESS: SocketAddr =
    SocketAddr::new(std::net::IpAddr::V4(std::net::Ipv4Addr::LOCALHOST), 0);

#[derive(Clone, Copy, PartialEq, ValueEnum)]
pub enum Role {
    Gateway,
    Identity,
    Directory,
    Router,
    Artifacts,
    All,
}

impl Role {
    fn services(self) -> &'static [Service] {
        match self {
            Self::Gateway => &[],
            Self::Identity => &[Service::Identity],
            Self::Directory => &[Service::Directory],
            Self::Router => &[Service::Router],
            Self::Artifacts => &[Service::Artifacts],
            Self::All => &Service::ALL,
        }
    }

    pub fn list_schemas(self) -> Vec<Schema> {
        self.services().iter().copied().map(get_schema).collect()
    }

    pub fn service_name(self) -> String {
        match self {
            Self::All => "a2a-hub".into(),
            _ => format!("a2a-hub-{}", self.services().first().map_or("gateway", |service| service.name())),
        }
    }
}

enum ServiceConfig {
    Identity(hub_identity::Config),
    Directory(hub_directory::Config),
    Router(hub_router::Config),
    Artifacts(hub_artifacts::Config),
}

pub struct ProcessConfig {
    credential: Credential,
    services: Vec<ServiceConfig>,
    gateway: Option<hub_gateway::Config>,
    database: Option<Database>,
    key_check: Option<SecretKeyCheck>,
    ops_address: Option<SocketAddr>,
    drain_delay: Duration,
}

impl ProcessConfig {
    /// Returns an error that lists every invalid setting that `role` uses.
    pub fn from_settings(role: Role, settings: &Settings) -> anyhow::Result<Self> {
        let read_config = |service: &Service| match service {
            Service::Identity => ServiceConfig::Identity(hub_identity::Config::from_settings(settings)),
            Service::Directory => ServiceConfig::Directory(hub_directory::Config::from_settings(settings)),
            Service::Router => ServiceConfig::Router(hub_router::Config::from_settings(settings)),
            Service::Artifacts => ServiceConfig::Artifacts(hub_artifacts::Config::from_settings(settings)),
        };
        let gateway = matches!(role, Role::Gateway | Role::All).then(|| hub_gateway::Config::from_settings(settings));
        let process_config = Self {
            credential: Credential::from_settings(settings),
            services: role.services().iter().map(read_config).collect(),
            gateway,
            database: (role != Role::Gateway).then(|| Database::from_settings(settings)),
            key_check: role
                .list_schemas()
                .iter()
                .any(|schema| schema.uses_secret_key)
                .then(|| SecretKeyCheck::from_settings(settings)),
            ops_address: settings.get_ops_address(),
            drain_delay: settings.get_delay("A2A_DRAIN_DELAY"),
        };
        if role == Role::All && settings.get_text("A2A_INTERNAL_TLS_CERT").is_some() {
            settings.report_error(
                "A2A_INTERNAL_TLS_CERT",
                "must not be set with `up` or `serve all`, whose services communicate over loopback",
            );
        }
        settings.get_listen_address(0);
        settings.check_errors().map(|()| process_config)
    }
}

#[derive(Default)]
pub struct RunningServices {
    remote_agents: Lifecycle,
    gateway: Lifecycle,
    services: Lifecycle,
    drain_delay: Duration,
    /// Set once the database and the services that this process calls have responded.
    pub readiness: Arc<SetOnce<()>>,
}

impl RunningServices {
    /// Makes the readiness probe fail, then waits for `drain_delay` while load balancers remove this replica.
    pub async fn begin_drain(&self) {
        self.gateway.begin_drain();
        self.services.begin_drain();
        tokio::time::sleep(self.drain_delay).await;
    }

    pub async fn stop_services(self) {
        for lifecycle in [self.remote_agents, self.gateway, self.services] {
            if !lifecycle.stop_tasks(DRAIN_TIMEOUT).await {
                tracing::warn!("drain timeout expired with requests in progress");
            }
        }
    }
}

pub fn bind_listener(address: SocketAddr) -> anyhow::Result<TcpListener> {
    let socket = if address.is_ipv4() { TcpSocket::new_v4() } else { TcpSocket::new_v6() }?;
    socket.set_reuseaddr(true)?;
    // The backlog is large because thousands of agents reconnect simultaneously after a restart.
    socket.bind(address).and_then(|()| socket.listen(8192)).with_context(|| format!("cannot listen on {address}"))
}

fn get_schema(service: Service) -> Schema {
    match service {
        Service::Identity => hub_identity::SCHEMA,
        Service::Directory => hub_directory::SCHEMA,
        Service::Router => hub_router::SCHEMA,
        Service::Artifacts => hub_artifacts::SCHEMA,
    }
}

pub fn read_migration_timeout(settings: &Settings) -> Duration {
    Duration::from_millis(settings.get_timeout_ms("A2A_MIGRATION_TIMEOUT", 300.0) as u64)
}

pub async fn migrate_schemas(settings: &Settings) -> anyhow::Result<()> {
    let (database, timeout) = (Database::from_settings(settings), read_migration_timeout(settings));
    settings.check_errors()?;
    database.apply_migrations(&Role::All.list_schemas(), timeout).await
}

/// Resolves once `role` may use the database. Stops the process if it never may.
async fn wait_for_database(role: Role, database: Database, key_check: Option<SecretKeyCheck>) {
    if let Err(error) = database.check_schemas(&role.list_schemas(), key_check.as_ref()).await {
        supervision::report_failure(&error);
        return std::future::pending().await;
    }
    database.mark_ready();
}

pub async fn start_services(role: Role, settings: &mut Settings) -> anyhow::Result<RunningServices> {
    ProcessConfig::from_settings(role, settings)?;
    let mut listeners = Vec::new();
    for service in role.services() {
        let listener = bind_listener(if role == Role::All {
            EPHEMERAL_LOOPBACK_ADDRESS
        } else {
            settings.get_listen_address(service.default_port())
        })?;
        if role == Role::All {
            settings.set_value(&service.url_variable(), format!("http://{}", listener.local_addr()?));
        }
        listeners.push(listener);
    }
    let process_config = ProcessConfig::from_settings(role, settings)?;
    let running_services = RunningServices { drain_delay: process_config.drain_delay, ..RunningServices::default() };
    let lifecycle = &running_services.services;
    let job_guard = lifecycle.defer_periodic_jobs().await;
    if let Some(database) = &process_config.database {
        database.start_monitor(lifecycle, role.list_schemas());
        for (config, listener) in process_config.services.into_iter().zip(listeners) {
            let routes = match config {
                ServiceConfig::Identity(config) => hub_identity::start_service(config, database, lifecycle),
                ServiceConfig::Directory(config) => hub_directory::start_service(config, database, lifecycle),
                ServiceConfig::Router(config) => hub_router::start_service(config, database, lifecycle),
                ServiceConfig::Artifacts(config) => hub_artifacts::start_service(config, database, lifecycle).await,
            };
            rpc::serve_routes(lifecycle, listener, process_config.credential.clone(), routes?);
        }
    }
    let start_gateway = |config| {
        let listener = bind_listener(settings.get_listen_address(8123))?;
        hub_gateway::start_service(config, &running_services.gateway, &running_services.remote_agents, listener)
    };
    let (gateway_readiness, readiness) =
        (process_config.gateway.map(start_gateway).transpose()?, running_services.readiness.clone());
    lifecycle.spawn_cancelable_task("wait for dependencies", async move {
        if let Some(database) = process_config.database {
            wait_for_database(role, database, process_config.key_check).await;
        }
        drop(job_guard);
        OptionFuture::from(gateway_readiness).await;
        readiness.set(()).ok();
    });
    if let Some(address) = process_config.ops_address {
        crate::ops::start_server(
            &running_services.gateway,
            bind_listener(address)?,
            running_services.readiness.clone(),
        );
    }
    tracing::info!(service.name = role.service_name(), "started");
    Ok(running_services)
}
