//! Runs a forwarder for every remote agent. Each is an ordinary worker that calls this gateway's own listener, so
//! leases divide an agent's tasks among the gateway replicas.

use std::collections::HashMap;
use std::net::{Ipv4Addr, Ipv6Addr, SocketAddr};
use std::sync::Arc;
use std::time::Duration;

use backon::{ExponentialBuilder, Retryable};
use futures::FutureExt;
use futures::future::BoxFuture;
use hub_client::{Client, Worker};
use hub_forwarder::{Forwarder, IdStore, Options, ServerIds};
use hub_model::{Error, Reason, Result, json};
use hub_proto::{RemoteAgent, RemoteAgentsVersion, ServerIdsEntry};
use hub_runtime::Lifecycle;
use tokio::sync::Mutex;
use tokio_util::sync::{CancellationToken, DropGuard};

use super::Gateway;
use super::capacity::CapacityKey;
use super::remote_server::ServerConfig;

const POLL_INTERVAL: Duration = Duration::from_secs(1);
const LEASE_DURATION: Duration = Duration::from_secs(15);
const MAX_SERVER_IDS_BYTES: usize = 4 << 10;

struct RemoteWorkers {
    gateway: Gateway,
    lifecycle: Lifecycle,
    loopback_client: Client,
    version: RemoteAgentsVersion,
    /// Keyed by agent id and the `seq` of the change that set its server. Dropping a guard stops that worker.
    stop_guards: HashMap<(i64, i64), DropGuard>,
}

struct IdentityIdStore {
    gateway: Gateway,
    agent: i64,
}

/// `lifecycle` must stop before the listener at `address` closes, so that the workers can requeue their tasks.
pub fn start_workers(gateway: &Gateway, lifecycle: &Lifecycle, mut address: SocketAddr) -> anyhow::Result<()> {
    if address.ip().is_unspecified() {
        address.set_ip(if address.is_ipv4() { Ipv4Addr::LOCALHOST.into() } else { Ipv6Addr::LOCALHOST.into() });
    }
    let workers = Arc::new(Mutex::new(RemoteWorkers {
        gateway: gateway.clone(),
        lifecycle: lifecycle.clone(),
        loopback_client: Client::without_proxy(&format!("http://{address}{}", gateway.config.path_prefix))?,
        version: RemoteAgentsVersion::default(),
        stop_guards: HashMap::new(),
    }));
    // The job owns the guards, so shutdown stops every worker.
    lifecycle.spawn_periodic_job("update remote agents", POLL_INTERVAL, move || {
        let workers = workers.clone();
        async move { workers.lock().await.update_workers().await.map(|()| false) }
    });
    Ok(())
}

impl RemoteWorkers {
    async fn update_workers(&mut self) -> Result<()> {
        let response = self.gateway.identity.clone().list_remote_agents(self.version).await?.into_inner();
        if std::mem::replace(&mut self.version, response.version.unwrap_or_default()) == self.version {
            return Ok(());
        }
        let mut previous_guards = std::mem::take(&mut self.stop_guards);
        for agent in response.items {
            let key = (agent.id, agent.seq);
            let guard = previous_guards.remove(&key).unwrap_or_else(|| self.spawn_worker(agent));
            self.stop_guards.insert(key, guard);
        }
        Ok(())
    }

    fn spawn_worker(&self, agent: RemoteAgent) -> DropGuard {
        let (gateway, stop_token) = (self.gateway.clone(), CancellationToken::new());
        let (client, stop_guard) =
            (self.loopback_client.with_token(&agent.worker_token), stop_token.clone().drop_guard());
        self.lifecycle.spawn_tracked_task(async move {
            // A worker's token is rejected just before a poll detects the agent's removal, so that error is not logged.
            while let Err(error) = run_worker(&gateway, client.clone(), &agent, stop_token.clone()).await
                && stop_token.run_until_cancelled(tokio::time::sleep(POLL_INTERVAL * 30)).await.is_some()
            {
                tracing::warn!(agent.id = agent.name, "restarting the worker of a remote agent: {error}");
            }
        });
        stop_guard
    }
}

async fn run_worker(
    gateway: &Gateway,
    client: Client,
    agent: &RemoteAgent,
    stop_token: CancellationToken,
) -> anyhow::Result<()> {
    let config = ServerConfig::decode_server(&agent.server.clone().unwrap_or_default())?;
    let connection = config.create_connection(gateway, CapacityKey::Tenant(agent.tenant))?;
    let worker = Worker::new(client.clone())
        .concurrency(config.get_concurrency())
        .lease(LEASE_DURATION)
        .stop_on(stop_token.clone());
    let options = Options {
        agent_id: agent.name.clone(),
        card_overrides: Some(config.card_overrides),
        allows_external_urls: config.allow_urls,
        requeue_token: stop_token,
    };
    let id_store = IdentityIdStore { gateway: gateway.clone(), agent: agent.id };
    Ok(Forwarder::new(client, connection, id_store, options).serve(worker).await?)
}

async fn retry_while_unavailable<T, F: Future<Output = tonic::Result<T>>>(call: impl Fn() -> F) -> Result<T> {
    let backoff = ExponentialBuilder::new().with_min_delay(Duration::from_millis(100)).with_max_delay(POLL_INTERVAL);
    (|| call().map(|result| result.map_err(Error::from)))
        .retry(backoff.without_max_times())
        .when(|error| error.reason == Reason::Unavailable)
        .await
}

impl IdStore for IdentityIdStore {
    fn read_ids<'a>(&'a self, hub_id: &'a str) -> BoxFuture<'a, anyhow::Result<ServerIds>> {
        async move {
            let entry = ServerIdsEntry { agent: self.agent, hub_id: hub_id.into(), ..ServerIdsEntry::default() };
            let call = || async { self.gateway.identity.clone().get_server_ids(entry.clone()).await };
            Ok(json::read_bytes(&retry_while_unavailable(call).await?.get_ref().server_ids)?)
        }
        .boxed()
    }

    fn write_ids<'a>(&'a self, hub_id: &'a str, ids: &'a ServerIds) -> BoxFuture<'a, anyhow::Result<()>> {
        async move {
            let entry =
                ServerIdsEntry { agent: self.agent, hub_id: hub_id.into(), server_ids: json::write_bytes(ids).into() };
            anyhow::ensure!(
                entry.server_ids.len() <= MAX_SERVER_IDS_BYTES,
                "the server's ids exceed {MAX_SERVER_IDS_BYTES} bytes"
            );
            let call = || async { self.gateway.identity.clone().set_server_ids(entry.clone()).await };
            Ok(retry_while_unavailable(call).await.map(drop)?)
        }
        .boxed()
    }
}
