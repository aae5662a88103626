//! A service's schema, its migrations, and the checks before a service uses it.

use std::time::Duration;

use anyhow::{Context, bail, ensure};
use deadpool_postgres::ClientWrapper;
use hub_runtime::Settings;
use hub_runtime::keys::Key;
use refinery::{Migration, Target};
use tokio_postgres::error::SqlState;

use super::connector::{PermanentError, describe_cause, find_sql_state, query_scalar_text};
use super::database::{acquire_service_lock, retry_until_available};
use super::{Database, MIGRATION_LOCK, epoch};

pub(super) const NO_TIMEOUTS_SQL: &str =
    "SET statement_timeout = 0; SET lock_timeout = 0; SET idle_in_transaction_session_timeout = 0";
/// All replicas use the database's clock.
const CREATE_COMMON_OBJECTS_SQL: &str = "
    CREATE OR REPLACE FUNCTION now_ms() RETURNS bigint STABLE LANGUAGE sql
    AS 'SELECT (extract(epoch FROM statement_timestamp()) * 1000)::bigint';
    CREATE TABLE IF NOT EXISTS secret_key (fingerprints text[] NOT NULL);
    INSERT INTO secret_key SELECT '{}' WHERE NOT EXISTS (SELECT FROM secret_key);";
/// A statement that waits for a table lock blocks every later statement on that table, so it must not wait for long.
const MIGRATION_TIMEOUTS_SQL: &str = "SET lock_timeout = '2s'; SET idle_in_transaction_session_timeout = '10s'";
const SCHEMA_CHECK_TIMEOUT: Duration = Duration::from_secs(8);

#[derive(Clone, Copy)]
pub struct Schema {
    pub name: &'static str,
    pub migrations: fn() -> refinery::Runner,
    /// Whether the schema's service uses `A2A_SECRET_KEY`.
    pub uses_secret_key: bool,
}

/// Verifies that a process has the `A2A_SECRET_KEY` with which the stored data was signed and encrypted.
pub struct SecretKeyCheck {
    /// Those of the primary and the secondary key.
    pub(super) fingerprints: Vec<String>,
    replaced_fingerprint: Option<String>,
}

impl SecretKeyCheck {
    pub fn from_settings(settings: &Settings) -> Self {
        let key = Key::derive(&settings.get_secrets("A2A_SECRET_KEY"), "key fingerprint");
        Self {
            fingerprints: key.versions().iter().map(|version| hex::encode(&version[..8])).collect(),
            replaced_fingerprint: settings.get_text("A2A_RESET_SECRET_KEY").map(String::from),
        }
    }

    /// Consecutive steps of a rotation have a key in common, so each process replaces the stored set with its own.
    async fn verify_and_store(&self, client: &ClientWrapper) -> anyhow::Result<()> {
        const UPDATE: &str = "
            UPDATE secret_key SET fingerprints = $1
            WHERE fingerprints = '{}' OR fingerprints && $1 OR $2 = ANY(fingerprints)";
        if client.execute(UPDATE, &[&self.fingerprints, &self.replaced_fingerprint]).await? > 0 {
            return Ok(());
        }
        let stored_fingerprint = query_scalar_text(client, "SELECT fingerprints[1] FROM secret_key").await?;
        bail!(PermanentError(format!(
            "A2A_SECRET_KEY is not the key of this database. Set it, or A2A_SECRET_KEY_SECONDARY, to the previous key. \
             If that key is lost, set A2A_RESET_SECRET_KEY={stored_fingerprint}, which invalidates guest tokens, \
             webhooks and remote agents' credentials"
        )))
    }
}

/// Lock conflicts and lost connections are retried. Any other error of the server would recur.
fn classify_migration_error(error: anyhow::Error) -> anyhow::Error {
    let is_transient = match find_sql_state(&error) {
        Some(state) => *state == SqlState::LOCK_NOT_AVAILABLE || ["08", "40", "57"].contains(&&state.code()[..2]),
        None => error.chain().any(|cause| cause.is::<tokio_postgres::Error>()),
    };
    if is_transient { error } else { PermanentError(describe_cause(&error)).into() }
}

impl Schema {
    pub fn get_latest_version(self) -> i32 {
        (self.migrations)().get_migrations().iter().map(Migration::version).max().unwrap_or_default()
    }

    /// Returns 0 if the schema does not exist.
    pub(super) async fn load_version(self, client: &ClientWrapper) -> anyhow::Result<i32> {
        let table = format!("{}.refinery_schema_history", self.name);
        if query_scalar_text(client, &format!("SELECT to_regclass('{table}') IS NULL")).await? == "t" {
            return Ok(0);
        }
        Ok(query_scalar_text(client, &format!("SELECT coalesce(max(version), 0) FROM {table}")).await?.parse()?)
    }

    /// The caller must hold `MIGRATION_LOCK`.
    pub(super) async fn migrate_to_version(self, client: &mut ClientWrapper, version: i32) -> anyhow::Result<()> {
        let (name, encoding) = (self.name, query_scalar_text(client, "SHOW server_encoding").await?);
        ensure!(encoding == "UTF8", "A2A_DATABASE_URL: the database's encoding is {encoding}, not UTF8");
        let setup_sql = format!("CREATE SCHEMA IF NOT EXISTS {name}; SET search_path = {name};");
        client.batch_execute(&[&setup_sql, CREATE_COMMON_OBJECTS_SQL, epoch::CREATE_ORIGIN_SQL].concat()).await?;
        // During a rolling upgrade, the database has migrations that the previous release does not contain.
        let migrations = (self.migrations)().set_abort_missing(false).set_target(Target::Version(version));
        Ok(migrations.run_async(&mut **client).await.map(drop)?)
    }
}

impl Database {
    /// Waits at most `timeout` for the database and for table locks. Safe to run concurrently: it holds an advisory
    /// lock, which is released when the connection closes.
    pub async fn apply_migrations(&self, schemas: &[Schema], timeout: Duration) -> anyhow::Result<()> {
        retry_until_available(timeout, async || {
            self.check_session_mode().await?;
            let mut client = self.connector.connect_to_primary("migrate").await?.client;
            let lock_sql =
                format!("{NO_TIMEOUTS_SQL}; {MIGRATION_TIMEOUTS_SQL}; SELECT pg_try_advisory_lock({MIGRATION_LOCK})");
            ensure!(
                query_scalar_text(&client, &lock_sql).await? == "t",
                "another migration, a backup or a restore is running"
            );
            for schema in schemas {
                let result = schema.migrate_to_version(&mut client, schema.get_latest_version()).await;
                result.map_err(classify_migration_error).with_context(|| format!("migrating {}", schema.name))?;
            }
            Ok(client.batch_execute("SELECT pg_advisory_unlock_all()").await?)
        })
        .await
    }

    /// Waits until every migration of `schemas` has been applied. Fails if this process must not use the database.
    pub async fn check_schemas(&self, schemas: &[Schema], key_check: Option<&SecretKeyCheck>) -> anyhow::Result<()> {
        let run_checks = async || {
            // A service also waits if its password is rejected, because the operator may update the role.
            let connection = self.connector.connect_to_primary("check").await;
            let client = connection.map_err(|error| anyhow::anyhow!("{error}"))?.client;
            self.check_session_mode().await?;
            acquire_service_lock(&client).await?;
            for schema in schemas {
                let is_migrated = schema.load_version(&client).await? >= schema.get_latest_version();
                ensure!(is_migrated, "`a2a-hub migrate` has not run");
                if let Some(key_check) = key_check.filter(|_| schema.uses_secret_key) {
                    client.batch_execute(&format!("SET search_path = {}", schema.name)).await?;
                    key_check.verify_and_store(&client).await?;
                }
            }
            Ok(())
        };
        retry_until_available(Duration::MAX, async || tokio::time::timeout(SCHEMA_CHECK_TIMEOUT, run_checks()).await?)
            .await
    }
}
