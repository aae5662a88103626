//! Moves a process's connections to the new primary after a failover.

use std::sync::Arc;
use std::time::{Duration, Instant};

use anyhow::{Context, ensure};
use hub_model::Reason;
use hub_runtime::Lifecycle;
use hub_runtime::telemetry::metrics::{self, Store};
use tokio::sync::Mutex;

use super::connector::{Connection, Connector, describe_cause, query_scalar_text};
use super::database::acquire_service_lock;
use super::{Database, Schema, epoch};

const CHECK_INTERVAL: Duration = Duration::from_secs(1);
const CHECK_TIMEOUT: Duration = Duration::from_secs(2);
/// The interval of the search for a newer primary, which opens a connection to every host.
const SEARCH_INTERVAL: Duration = Duration::from_secs(3);

struct Monitor {
    connector: Arc<Connector>,
    schemas: Vec<Schema>,
    connection: Option<Connection>,
    next_search_time: Instant,
}

impl Monitor {
    async fn check_server(&self, connection: &Connection) -> anyhow::Result<()> {
        let run_checks = async {
            let is_writable = query_scalar_text(&connection.client, "SHOW transaction_read_only").await? == "off";
            if !is_writable {
                self.connector.close_connections(|server_id| server_id == connection.server_id);
            }
            ensure!(is_writable, "the server is read-only");
            // A dump can be loaded into the same database, which closes no connection.
            for Schema { name, .. } in &self.schemas {
                connection.client.batch_execute(&format!("SET search_path = {name}")).await?;
                epoch::start_epoch_if_restored(&connection.client, name).await?;
            }
            Ok(())
        };
        tokio::time::timeout(CHECK_TIMEOUT, run_checks)
            .await
            .with_context(|| format!("no response within {CHECK_TIMEOUT:?}"))?
    }

    async fn follow_primary(&mut self) -> anyhow::Result<()> {
        let (mut connection, mut is_new) = match self.connection.take() {
            Some(connection) if self.check_server(&connection).await.is_ok() => (connection, false),
            _ => (self.connector.connect_to_primary("monitor").await?, true),
        };
        if is_new || Instant::now() >= self.next_search_time {
            self.next_search_time = Instant::now() + SEARCH_INTERVAL;
            if let Some(newer_connection) = self.connector.find_newer_primary(&connection).await {
                tracing::warn!("the former primary is still writable; moving to the promoted server");
                (connection, is_new) = (newer_connection, true);
            }
        }
        // Calls to an unresponsive former primary would otherwise wait for their timeouts.
        self.connector.close_connections(|server_id| server_id != connection.server_id);
        if is_new {
            tokio::time::timeout(CHECK_TIMEOUT, acquire_service_lock(&connection.client)).await??;
        }
        self.connection = Some(connection);
        Ok(())
    }
}

impl Database {
    pub fn start_monitor(&self, lifecycle: &Lifecycle, schemas: Vec<Schema>) {
        metrics::record_write_failures(Store::Postgres, 0);
        let meter = metrics::get_meter();
        let gauge = meter
            .u64_gauge("a2a.postgres.up")
            .with_description("Whether this replica reaches a writable Postgres")
            .build();
        gauge.record(0, &[]);
        let monitor =
            Monitor { connector: self.connector.clone(), schemas, connection: None, next_search_time: Instant::now() };
        let monitor = Arc::new(Mutex::new(monitor));
        lifecycle.spawn_periodic_job("monitor Postgres", CHECK_INTERVAL, move || {
            let (monitor, gauge) = (monitor.clone(), gauge.clone());
            async move {
                let result = monitor.lock().await.follow_primary().await;
                gauge.record(result.is_ok().into(), &[]);
                result.map(|()| false).map_err(|error| Reason::Unavailable.with_message(describe_cause(&error)))
            }
        });
    }
}
