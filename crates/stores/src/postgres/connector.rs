//! Opens connections to whichever of the configured hosts is the primary, and closes those to a former primary.

use std::collections::HashMap;
use std::io::ErrorKind;
use std::net::SocketAddr;
use std::sync::atomic::{AtomicUsize, Ordering};
use std::time::Duration;

use anyhow::{Context, anyhow};
use deadpool_postgres::ClientWrapper;
use futures::StreamExt;
use futures::stream::FuturesUnordered;
use parking_lot::Mutex;
use tokio::task::AbortHandle;
use tokio_postgres::config::SslMode;
use tokio_postgres::error::{DbError, SqlState};
use tokio_postgres::{Client, Config, SimpleQueryMessage};

use super::connection_string::ConnectionSettings;
use super::tls::TlsMode;

pub const CONNECT_TIMEOUT: Duration = Duration::from_secs(3);
const PROBE_TIMEOUT: Duration = Duration::from_secs(1);
/// The delay between the attempts on consecutive hosts.
const HOST_ATTEMPT_DELAY: Duration = Duration::from_millis(250);

/// An error that retrying cannot resolve.
#[derive(Debug, thiserror::Error)]
#[error("{0}")]
pub struct PermanentError(pub String);

pub struct Connector {
    settings: ConnectionSettings,
    /// The host of the latest connection, which is tried first.
    preferred_index: AtomicUsize,
    /// The I/O task of each open connection, by server id.
    connection_tasks: Mutex<HashMap<String, Vec<AbortHandle>>>,
}

pub struct Connection {
    pub client: ClientWrapper,
    /// The server's start time, which distinguishes two servers even behind one address.
    pub server_id: String,
}

/// Returns the first column of the last row of `sql`. It prepares no statement, so it works behind any pooler.
pub async fn query_scalar_text(client: &Client, sql: &str) -> anyhow::Result<String> {
    let get_text = |message: &SimpleQueryMessage| match message {
        SimpleQueryMessage::Row(row) => row.get(0).map(String::from),
        _ => None,
    };
    client.simple_query(sql).await?.iter().rev().find_map(get_text).context("the query returned no value")
}

pub fn find_sql_state(error: &anyhow::Error) -> Option<&SqlState> {
    error.chain().find_map(|cause| cause.downcast_ref::<tokio_postgres::Error>()?.code())
}

/// Omits the detail of a server's error, which can contain row values.
pub fn describe_cause(error: &anyhow::Error) -> String {
    let cause = error.root_cause();
    cause.downcast_ref::<DbError>().map_or_else(|| cause.to_string(), |error| error.message().into())
}

fn is_tls_error(error: &anyhow::Error) -> bool {
    error
        .chain()
        .filter_map(|cause| cause.downcast_ref::<std::io::Error>())
        .any(|cause| cause.kind() == ErrorKind::InvalidData)
}

fn is_permanent_error(error: &anyhow::Error) -> bool {
    // The driver reports an unusable configuration, such as required TLS that the server lacks, as a plain message.
    let cause = error.root_cause();
    let is_configuration_error = error.is::<tokio_postgres::Error>()
        && !(cause.is::<std::io::Error>() || cause.is::<DbError>() || cause.is::<tokio_postgres::Error>());
    is_configuration_error
        || is_tls_error(error)
        || find_sql_state(error)
            .is_some_and(|state| state.code().starts_with("28") || *state == SqlState::INVALID_CATALOG_NAME)
}

impl Connector {
    pub fn new(settings: ConnectionSettings) -> Self {
        Self { settings, preferred_index: AtomicUsize::new(0), connection_tasks: Mutex::default() }
    }

    pub fn is_tls_unverified(&self) -> bool {
        self.settings.tls.mode == TlsMode::Require
    }

    async fn open_connection(&self, config: &Config) -> anyhow::Result<Connection> {
        let (client, connection) = config.connect(self.settings.tls.build_connector()?).await?;
        let task = tokio::spawn(async { drop(connection.await) });
        let (abort_handle, client) = (task.abort_handle(), ClientWrapper::new(client, task));
        let server_id = query_scalar_text(&client, "SELECT extract(epoch FROM pg_postmaster_start_time())").await?;
        let mut connection_tasks = self.connection_tasks.lock();
        connection_tasks.retain(|_, tasks| {
            tasks.retain(|task| !task.is_finished());
            !tasks.is_empty()
        });
        connection_tasks.entry(server_id.clone()).or_default().push(abort_handle);
        Ok(Connection { client, server_id })
    }

    /// Like libpq, `sslmode=prefer` continues without TLS if the handshake fails or `pg_hba.conf` rejects TLS.
    async fn connect_to_host(&self, mut config: Config, purpose: &str) -> anyhow::Result<Connection> {
        if config.get_application_name().is_none() {
            config.application_name(format!("a2a-hub {purpose}"));
        }
        match self.open_connection(&config).await {
            Err(error)
                if config.get_ssl_mode() == SslMode::Prefer
                    && (is_tls_error(&error)
                        || find_sql_state(&error) == Some(&SqlState::INVALID_AUTHORIZATION_SPECIFICATION)) =>
            {
                self.open_connection(config.ssl_mode(SslMode::Disable)).await.map_err(|_| error)
            }
            result => result,
        }
    }

    /// Returns the first connection to a writable server. The error has the cause for each host.
    pub async fn connect_to_primary(&self, purpose: &str) -> anyhow::Result<Connection> {
        let (hosts, first_index) = (&self.settings.hosts, self.preferred_index.load(Ordering::Relaxed));
        let connect_after_delay = async |rank: usize| {
            if rank > 0 {
                tokio::time::sleep(HOST_ATTEMPT_DELAY * rank as u32).await;
            }
            let index = (first_index + rank) % hosts.len();
            let attempt = tokio::time::timeout(CONNECT_TIMEOUT, self.connect_to_host(hosts[index].1.clone(), purpose));
            (index, attempt.await.unwrap_or_else(|_| Err(anyhow!("no response within {CONNECT_TIMEOUT:?}"))))
        };
        let (mut attempts, mut causes, mut is_permanent) = (FuturesUnordered::new(), Vec::new(), true);
        for rank in 0..hosts.len() {
            attempts.push(connect_after_delay(rank));
        }
        while let Some((index, result)) = attempts.next().await {
            match result {
                Ok(connection) => {
                    self.preferred_index.store(index, Ordering::Relaxed);
                    return Ok(connection);
                }
                Err(error) => {
                    is_permanent &= is_permanent_error(&error);
                    causes.push(format!("{}: {}", hosts[index].0, describe_cause(&error)));
                }
            }
        }
        let message = causes.join("; ");
        Err(if is_permanent { PermanentError(message).into() } else { anyhow!(message) })
    }

    /// Returns a connection to a writable server that was promoted after the one of `current_connection`. A former
    /// primary that is not fenced stays writable, so only the timelines distinguish the two.
    pub async fn find_newer_primary(&self, current_connection: &Connection) -> Option<Connection> {
        const SELECT_TIMELINE: &str = "SELECT left(pg_walfile_name(pg_current_wal_insert_lsn()), 8)";
        let hosts = &self.settings.hosts;
        if matches!(&hosts[..], [(address, _)] if address.parse::<SocketAddr>().is_ok()) {
            return None;
        }
        let probe_host = async |index: usize| {
            let connection = self
                .connect_to_host(hosts[index].1.clone(), "monitor")
                .await
                .ok()
                .filter(|connection| connection.server_id != current_connection.server_id)?;
            // Timelines are hexadecimal numbers of equal length, so they are compared as text.
            let timeline = query_scalar_text(&connection.client, SELECT_TIMELINE).await.ok()?;
            (timeline > query_scalar_text(&current_connection.client, SELECT_TIMELINE).await.ok()?)
                .then_some((timeline, index, connection))
        };
        let mut probes = Vec::new();
        for index in 0..hosts.len() {
            probes.push(tokio::time::timeout(PROBE_TIMEOUT, probe_host(index)));
        }
        let candidates = futures::future::join_all(probes).await.into_iter().filter_map(|result| result.ok().flatten());
        let (_, index, connection) = candidates.max_by(|left, right| left.0.cmp(&right.0))?;
        self.preferred_index.store(index, Ordering::Relaxed);
        Some(connection)
    }

    /// Closes the connections to each server whose id satisfies `predicate`, which fails their calls in progress.
    pub fn close_connections(&self, predicate: impl Fn(&str) -> bool) {
        let mut connection_tasks = self.connection_tasks.lock();
        let closed_tasks = connection_tasks.extract_if(|server_id, _| predicate(server_id));
        closed_tasks.flat_map(|(_, tasks)| tasks).for_each(|task| task.abort());
    }

    /// Whether two connections share or change server processes, as behind a pooler in transaction mode.
    pub async fn is_transaction_pooled(&self) -> anyhow::Result<bool> {
        let connections = [self.connect_to_primary("check").await?, self.connect_to_primary("check").await?];
        let mut process_ids = Vec::new();
        for index in [0, 1, 1, 0, 0, 1] {
            let query = query_scalar_text(&connections[index].client, "SELECT pg_backend_pid()");
            process_ids.push((index, tokio::time::timeout(CONNECT_TIMEOUT, query).await??));
        }
        let is_same_server = connections[0].server_id == connections[1].server_id;
        Ok(is_same_server
            && (process_ids[0].1 == process_ids[1].1
                || process_ids.iter().any(|(index, id)| *id != process_ids[*index].1)))
    }
}
