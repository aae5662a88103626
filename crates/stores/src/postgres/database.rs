//! The database of one process: its pools and its start-up checks.

use std::sync::Arc;
use std::time::Duration;

use anyhow::{Context, ensure};
use deadpool::Runtime;
use deadpool::managed::{self, Metrics, RecycleError, RecycleResult};
use deadpool_postgres::ClientWrapper;
use hub_runtime::Settings;
use tokio::sync::SetOnce;

use super::connection_string::ConnectionSettings;
use super::connector::{CONNECT_TIMEOUT, Connector, PermanentError, describe_cause, query_scalar_text};
use super::{Db, SERVICE_LOCK, epoch};

pub(super) const POOL_WAIT_TIMEOUT: Duration = Duration::from_secs(5);
/// A request waits this long for the start-up checks, which usually take milliseconds.
const STARTUP_WAIT_TIMEOUT: Duration = Duration::from_secs(1);
const RETRY_INTERVAL: Duration = Duration::from_millis(250);

/// The timeouts release the row locks of an unresponsive replica.
const SESSION_SETUP_SQL: &str = "
    SET jit = off; SET statement_timeout = '15s'; SET idle_in_transaction_session_timeout = '4s';
    SELECT set_config('synchronous_commit', 'on', false) WHERE current_setting('synchronous_commit') = 'off';";

pub(super) type Pool = managed::Pool<PoolManager>;
pub(super) type Object = managed::Object<PoolManager>;

#[derive(Clone)]
pub struct Database {
    pub(super) connector: Arc<Connector>,
    /// Set when the start-up checks have passed. Until then, no pool connects.
    readiness: Arc<SetOnce<()>>,
}

pub(super) struct PoolManager {
    database: Database,
    name: &'static str,
    schema: &'static str,
    session_sql: String,
}

pub(super) enum PoolError {
    NotReady,
    Connection(anyhow::Error),
}

impl managed::Manager for PoolManager {
    type Type = ClientWrapper;
    type Error = PoolError;

    async fn create(&self) -> Result<ClientWrapper, PoolError> {
        let readiness = tokio::time::timeout(STARTUP_WAIT_TIMEOUT, self.database.readiness.wait());
        readiness.await.map_err(|_| PoolError::NotReady)?;
        let open_session = async {
            let client = self.database.connector.connect_to_primary(self.name).await?.client;
            client.batch_execute(&self.session_sql).await?;
            epoch::start_epoch_if_restored(&client, self.schema).await.map(|()| client)
        };
        Box::pin(open_session).await.map_err(PoolError::Connection)
    }

    async fn recycle(&self, client: &mut ClientWrapper, _: &Metrics) -> RecycleResult<PoolError> {
        if client.is_closed() { Err(RecycleError::message("the connection is closed")) } else { Ok(()) }
    }
}

/// Excludes a restore until `client` closes.
pub(super) async fn acquire_service_lock(client: &ClientWrapper) -> anyhow::Result<()> {
    let is_locked =
        query_scalar_text(client, &format!("SELECT pg_try_advisory_lock_shared({SERVICE_LOCK})")).await? == "t";
    ensure!(is_locked, "`a2a-hub restore` is running");
    Ok(())
}

/// Repeats `attempt` until it succeeds, fails with a [`PermanentError`], or fails after `timeout`.
pub(super) async fn retry_until_available<T, F: Future<Output = anyhow::Result<T>>>(
    timeout: Duration,
    attempt: impl Fn() -> F,
) -> anyhow::Result<T> {
    let (start_time, mut last_cause) = (std::time::Instant::now(), String::new());
    loop {
        match attempt().await {
            Err(error) if !error.is::<PermanentError>() && start_time.elapsed() < timeout => {
                let cause = describe_cause(&error);
                if cause != last_cause {
                    tracing::warn!(cause, "waiting for the database");
                    last_cause = cause;
                }
            }
            result => return result,
        }
        tokio::time::sleep(RETRY_INTERVAL).await;
    }
}

impl Database {
    pub fn from_settings(settings: &Settings) -> Self {
        const NAME: &str = "A2A_DATABASE_URL";
        let connection_settings = ConnectionSettings::parse(settings.get_required_text(NAME), settings)
            .map_err(|error| settings.report_error(NAME, format!("{error:#}")))
            .unwrap_or_default();
        Self { connector: Arc::new(Connector::new(connection_settings)), readiness: Arc::default() }
    }

    /// Connects on first use. `name` is `schema` or `schema/purpose`. `setup_sql` runs on each new connection.
    pub fn create_pool(&self, name: &'static str, max_size: usize, setup_sql: &str) -> anyhow::Result<Db> {
        let schema = name.split('/').next().unwrap_or(name);
        let session_sql = format!("SET search_path = {schema}; {SESSION_SETUP_SQL} {setup_sql}");
        let pool = Pool::builder(PoolManager { database: self.clone(), name, schema, session_sql })
            .max_size(max_size)
            .runtime(Runtime::Tokio1)
            .wait_timeout(Some(POOL_WAIT_TIMEOUT))
            .create_timeout(Some(CONNECT_TIMEOUT + STARTUP_WAIT_TIMEOUT))
            .build()?;
        Ok(Db::new(pool, name, false))
    }

    /// Creates a pool for short lookups only. Concurrent statements share a connection, so that the pool's throughput
    /// does not depend on the round-trip time.
    pub fn create_pipelined_pool(&self, name: &'static str, max_size: usize) -> anyhow::Result<Db> {
        Ok(Db::new(self.create_pool(name, max_size, "")?.pool, name, true))
    }

    pub async fn check_connection(&self) -> anyhow::Result<()> {
        self.connector.connect_to_primary("check").await.map(drop)
    }

    /// Each connection has session settings and prepared statements, which transaction pooling would lose.
    pub(super) async fn check_session_mode(&self) -> anyhow::Result<()> {
        let message = "A2A_DATABASE_URL names a pooler in transaction mode, which does not preserve session settings \
                       or advisory locks: use session mode, or connect to Postgres directly";
        let is_pooled = self.connector.is_transaction_pooled().await;
        ensure!(!is_pooled.context("cannot reach the database of A2A_DATABASE_URL")?, PermanentError(message.into()));
        Ok(())
    }

    /// Lets the pools connect.
    pub fn mark_ready(&self) {
        if self.readiness.set(()).is_ok() && self.connector.is_tls_unverified() {
            tracing::warn!("A2A_DATABASE_URL: sslmode=require does not verify the server; use sslmode=verify-full");
        }
    }
}
