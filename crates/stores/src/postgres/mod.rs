//! Connection pools and transactions. Each service's `search_path` contains only its own schema.

mod connection_string;
mod connector;
mod database;
mod dump;
mod epoch;
mod monitor;
mod pool_sharing;
mod schema;
mod tls;

use std::sync::{Arc, LazyLock};
use std::time::{Duration, Instant};

use deadpool::managed;
use futures::future::{try_join_all, try_join3};
use hub_model::{Error, Reason, Result};
use hub_runtime::fair_share::SharePermit;
use hub_runtime::telemetry::metrics::{self, Store};
use hub_runtime::telemetry::spans;
use opentelemetry::KeyValue;
use opentelemetry::metrics::Histogram;
use tokio_postgres::Row;
use tokio_postgres::error::SqlState;
use tokio_postgres::types::ToSql;
use tracing::Span;

use self::connector::{CONNECT_TIMEOUT, describe_cause};
pub use self::database::Database;
use self::database::{Object, POOL_WAIT_TIMEOUT, Pool, PoolError};
pub use self::dump::{AdminSession, SchemaDump};
use self::pool_sharing::PoolSharing;
pub use self::schema::{Schema, SecretKeyCheck};

/// The keys of the advisory locks.
const MIGRATION_LOCK: i64 = 0x6132_6168_7562;
/// A backup holds it exclusively. Deleting a file requires it in shared mode.
pub const BACKUP_LOCK: i64 = MIGRATION_LOCK + 1;
/// A restore holds it exclusively, and each service process in shared mode.
const SERVICE_LOCK: i64 = MIGRATION_LOCK + 2;

/// Longer than `statement_timeout`, so it expires only if the server is unresponsive.
const RESPONSE_TIMEOUT: Duration = Duration::from_secs(20);
/// Forces index plans in a pool that only does index lookups. Plans cached on empty tables would otherwise scan them.
pub const FORCE_INDEX_PLANS_SQL: &str = "
    SET plan_cache_mode = force_generic_plan; SET enable_seqscan = off; SET enable_bitmapscan = off;
    SET enable_hashjoin = off; SET enable_mergejoin = off";

static POOL_WAIT_DURATION: LazyLock<Histogram<f64>> = LazyLock::new(|| {
    metrics::create_duration_histogram("db.client.connection.wait_time", "Time to get a connection from a pool")
});

pub type Param<'a> = &'a (dyn ToSql + Sync);
pub type Params<'a> = &'a [Param<'a>];
pub type Statement<'a> = (&'a str, Vec<Param<'a>>);

#[derive(Clone)]
pub struct Db {
    pool: Pool,
    name: &'static str,
    sharing: Arc<PoolSharing>,
}

/// Rolls back when dropped.
pub struct Transaction(Option<(Object, SharePermit)>);

fn convert_connection_error(error: &dyn std::error::Error) -> Error {
    // Only the root cause is logged; the outer errors only add context.
    let cause = std::iter::successors(Some(error), |error| error.source()).last().unwrap_or(error);
    report_unavailable(&cause.to_string())
}

fn record_transaction_failure(error: &Error) {
    if error.reason == Reason::Unavailable {
        metrics::record_write_failures(Store::Postgres, 1);
    }
}

fn report_unavailable(cause: &str) -> Error {
    tracing::warn!(cause, "Postgres is unavailable");
    Reason::Unavailable.with_message("the database is unavailable")
}

/// `Internal` means that Postgres rejected the statement, so nothing was written. After `Unavailable`, the outcome is
/// unknown.
fn convert_driver_error(error: tokio_postgres::Error) -> Error {
    let Some(db_error) = error.as_db_error() else { return convert_connection_error(&error) };
    // The error's detail field is not logged, because it contains row values.
    let (code, message) = (db_error.code(), db_error.message());
    if ["08", "25", "53", "57", "58"].contains(&&code.code()[..2]) {
        return report_unavailable(message);
    }
    if [SqlState::UNIQUE_VIOLATION, SqlState::T_R_DEADLOCK_DETECTED].contains(code) {
        tracing::debug!(code = code.code(), cause = message, "a write conflicted with a concurrent transaction");
    } else {
        tracing::error!(code = code.code(), cause = message, "Postgres rejected a statement");
    }
    Reason::Internal.with_message("internal error")
}

async fn await_response<T>(call: impl Future<Output = Result<T, tokio_postgres::Error>>) -> Result<T> {
    tokio::time::timeout(RESPONSE_TIMEOUT, call)
        .await
        .map_err(|timeout_error| convert_connection_error(&timeout_error))?
        .map_err(convert_driver_error)
}

/// Runs `call` in a span. Statements are parameterized, so their text contains no user data.
async fn trace_query<T>(
    operation: &str,
    get_query_text: impl FnOnce() -> String,
    call: impl Future<Output = Result<T>>,
) -> Result<T> {
    let span = match spans::is_sampled() {
        false => Span::none(),
        true => tracing::info_span!(
            "postgresql",
            otel.name = operation,
            otel.kind = "client",
            db.system.name = "postgresql",
            db.operation.name = operation,
            db.query.text = get_query_text()
        ),
    };
    let result = call.await;
    spans::end_span(&span, [], result.as_ref().err().map(|error| &error.message[..]));
    result
}

async fn execute_query(client: &Object, sql: &str, params: Params<'_>) -> Result<Vec<Row>> {
    let rows = await_response(async { client.query(&client.prepare_cached(sql).await?, params).await });
    trace_query(sql.split_whitespace().next().unwrap_or_default(), || sql.into(), rows).await
}

/// Runs statements, which are prepared once per connection.
pub trait Sql: Sync {
    fn query(&self, sql: &str, params: Params) -> impl Future<Output = Result<Vec<Row>>> + Send;

    fn query_opt(&self, sql: &str, params: Params) -> impl Future<Output = Result<Option<Row>>> + Send {
        async move { Ok(self.query(sql, params).await?.into_iter().next()) }
    }

    fn query_one(&self, sql: &str, params: Params) -> impl Future<Output = Result<Row>> + Send {
        async move {
            self.query_opt(sql, params).await?.ok_or_else(|| Reason::Internal.with_message("the query returned no row"))
        }
    }
}

impl Sql for Db {
    async fn query(&self, sql: &str, params: Params<'_>) -> Result<Vec<Row>> {
        let rows = if self.sharing.is_pipelined {
            execute_query(&*self.sharing.join_pipeline(self.acquire_connection()).await?, sql, params).await
        } else {
            let _permit = self.sharing.acquire_statement_permit().await?;
            execute_query(&self.acquire_connection().await?, sql, params).await
        };
        rows.inspect(|_| self.sharing.record_response())
    }
}

impl Sql for Transaction {
    async fn query(&self, sql: &str, params: Params<'_>) -> Result<Vec<Row>> {
        execute_query(self.client(), sql, params).await.inspect_err(record_transaction_failure)
    }
}

impl Db {
    fn new(pool: Pool, name: &'static str, is_pipelined: bool) -> Self {
        Self {
            sharing: Arc::new(PoolSharing::new(pool.status().max_size, POOL_WAIT_TIMEOUT, is_pipelined)),
            pool,
            name,
        }
    }

    async fn acquire_connection(&self) -> Result<Object> {
        let start_time = Instant::now();
        let connection = self.pool.get().await;
        POOL_WAIT_DURATION
            .record(start_time.elapsed().as_secs_f64(), &[KeyValue::new("db.client.connection.pool.name", self.name)]);
        connection.map_err(|error| match error {
            managed::PoolError::Backend(PoolError::NotReady) => {
                Reason::Unavailable.with_message("the database is unavailable or not migrated")
            }
            managed::PoolError::Backend(PoolError::Connection(error)) => report_unavailable(&describe_cause(&error)),
            _ => report_unavailable("timed out waiting for a connection"),
        })
    }

    pub async fn begin(&self) -> Result<Transaction> {
        Ok(self.begin_with(&[]).await?.0)
    }

    /// Begins a transaction and runs `statements`, in one round trip.
    pub async fn begin_with(&self, statements: &[Statement<'_>]) -> Result<(Transaction, Vec<Vec<Row>>)> {
        let permit = self.sharing.acquire_transaction_permit().await?;
        let transaction =
            Transaction(Some((self.acquire_connection().await.inspect_err(record_transaction_failure)?, permit)));
        let rows = transaction.run_pipeline("BEGIN", statements, "").await?;
        self.sharing.record_response();
        Ok((transaction, rows))
    }
}

impl Transaction {
    fn client(&self) -> &Object {
        &self.0.as_ref().expect("only `commit_with` and `drop` take the connection").0
    }

    /// Runs `first_command`, `statements` and `last_command` in one round trip. An empty command is skipped.
    async fn run_pipeline(
        &self,
        first_command: &str,
        statements: &[Statement<'_>],
        last_command: &str,
    ) -> Result<Vec<Vec<Row>>> {
        let client = self.client();
        // Prepare first: each future must send its request on its first poll, to preserve the order of the statements.
        let mut prepared_statements = Vec::new();
        for (sql, params) in statements {
            prepared_statements.push((await_response(client.prepare_cached(sql)).await?, params));
        }
        let run_command =
            |command| async move { if str::is_empty(command) { Ok(()) } else { client.batch_execute(command).await } };
        let queries =
            try_join_all(prepared_statements.iter().map(|(statement, params)| client.query(statement, params)));
        let get_query_text = || statements.iter().map(|(sql, _)| *sql).collect::<Vec<_>>().join(";\n");
        let operation = if first_command.is_empty() { last_command } else { first_command };
        let responses = await_response(try_join3(run_command(first_command), queries, run_command(last_command)));
        Ok(trace_query(operation, get_query_text, responses).await.inspect_err(record_transaction_failure)?.1)
    }

    /// Runs `statements` and commits, in one round trip.
    pub async fn commit_with(mut self, statements: &[Statement<'_>]) -> Result<Vec<Vec<Row>>> {
        let rows = self.run_pipeline("", statements, "COMMIT").await?;
        self.0.take();
        Ok(rows)
    }

    pub async fn commit(self) -> Result<()> {
        self.commit_with(&[]).await.map(drop)
    }
}

impl Drop for Transaction {
    fn drop(&mut self) {
        if let (Some((client, permit)), Ok(runtime)) = (self.0.take(), tokio::runtime::Handle::try_current()) {
            runtime.spawn(async move {
                let _permit = permit;
                if !matches!(tokio::time::timeout(CONNECT_TIMEOUT, client.batch_execute("ROLLBACK")).await, Ok(Ok(())))
                {
                    drop(Object::take(client));
                }
            });
        }
    }
}
