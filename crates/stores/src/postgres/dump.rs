//! Copies schemas to and from files in `COPY`'s text format, which every Postgres version reads.

use std::collections::BTreeMap;
use std::fs::File;
use std::io::{Read, Write};
use std::path::{Path, PathBuf};
use std::pin::pin;

use anyhow::{Context, bail, ensure};
use bytes::Bytes;
use deadpool_postgres::ClientWrapper;
use futures::{SinkExt, TryStreamExt};
use hub_model::Reason;
use serde::{Deserialize, Serialize};
use tokio_postgres::Row;
use tokio_postgres::error::SqlState;

use super::connector::describe_cause;
use super::schema::NO_TIMEOUTS_SQL;
use super::{BACKUP_LOCK, Database, MIGRATION_LOCK, Params, SERVICE_LOCK, Schema, SecretKeyCheck, Sql, epoch};

const COMPRESSION_LEVEL: i32 = 1;
const CHUNK_BYTES: u64 = 1 << 20;

#[derive(Serialize, Deserialize)]
pub struct SchemaDump {
    /// The number of the last applied migration.
    pub version: i32,
    tables: BTreeMap<String, TableDump>,
    /// The last value of each sequence that has been used.
    sequences: BTreeMap<String, i64>,
}

#[derive(Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
struct TableDump {
    columns: String,
    row_count: u64,
}

/// A connection without timeouts, for backup and restore.
pub struct AdminSession(ClientWrapper);

fn get_table_path(directory: &Path, schema: Schema, table: &str) -> PathBuf {
    directory.join(format!("{}.{table}.zst", schema.name))
}

impl Sql for AdminSession {
    async fn query(&self, sql: &str, params: Params<'_>) -> hub_model::Result<Vec<Row>> {
        self.0.query(sql, params).await.map_err(|error| Reason::Internal.with_message(describe_cause(&error.into())))
    }
}

impl AdminSession {
    pub async fn connect(database: &Database, purpose: &str) -> anyhow::Result<Self> {
        database.check_session_mode().await?;
        let client = database.connector.connect_to_primary(purpose).await?.client;
        client.batch_execute(NO_TIMEOUTS_SQL).await?;
        Ok(Self(client))
    }

    pub async fn select_schema(&self, schema: Schema) -> anyhow::Result<()> {
        Ok(self.0.batch_execute(&format!("SET search_path = {}", schema.name)).await?)
    }

    pub async fn has_schema(&self, schema: Schema) -> anyhow::Result<bool> {
        Ok(schema.load_version(&self.0).await? > 0)
    }

    /// Whether the selected schema accepts `key`, as one of format 1 always does.
    pub async fn is_secret_key_accepted(&self, key: &SecretKeyCheck) -> anyhow::Result<bool> {
        const SELECT: &str = "SELECT fingerprints = '{}' OR fingerprints && $1 FROM secret_key";
        let has_table: bool = self.query_one("SELECT to_regclass('secret_key') IS NOT NULL", &[]).await?.get(0);
        Ok(!has_table || self.query_one(SELECT, &[&key.fingerprints]).await?.get(0))
    }

    /// Suspends migrations and the deletion of files until this session closes, and then takes a snapshot.
    pub async fn begin_snapshot(&self) -> anyhow::Result<()> {
        let lock_sql = format!("SELECT pg_advisory_lock({BACKUP_LOCK}), pg_advisory_lock_shared({MIGRATION_LOCK})");
        self.0.batch_execute(&lock_sql).await?;
        Ok(self.0.batch_execute("BEGIN ISOLATION LEVEL REPEATABLE READ READ ONLY").await?)
    }

    /// Ends the snapshot and permits migrations. The deletion of files stays suspended.
    pub async fn end_snapshot(&self) -> anyhow::Result<()> {
        Ok(self.0.batch_execute(&format!("COMMIT; SELECT pg_advisory_unlock_shared({MIGRATION_LOCK})")).await?)
    }

    pub async fn begin_transaction(&self) -> anyhow::Result<()> {
        Ok(self.0.batch_execute("BEGIN").await?)
    }

    pub async fn commit_transaction(&self) -> anyhow::Result<()> {
        Ok(self.0.batch_execute("COMMIT").await?)
    }

    /// Returns the quoted column list of each table of the selected schema.
    async fn list_tables(&self) -> anyhow::Result<BTreeMap<String, String>> {
        const SELECT: &str = "
            SELECT relname::text, string_agg(format('\"%s\"', attname), ', ' ORDER BY attnum)
            FROM pg_class JOIN pg_attribute ON attrelid = pg_class.oid
            WHERE relnamespace = current_schema()::regnamespace AND relkind = 'r' AND attnum > 0 AND NOT attisdropped
                AND attgenerated = '' AND relname NOT IN ('refinery_schema_history', 'database_origin')
            GROUP BY 1";
        Ok(self.query(SELECT, &[]).await?.iter().map(|row| (row.get(0), row.get(1))).collect())
    }

    /// Returns the number of rows.
    async fn dump_table(&self, table: &str, columns: &str, path: &Path) -> anyhow::Result<u64> {
        let mut encoder = zstd::Encoder::new(File::create_new(path)?, COMPRESSION_LEVEL)?;
        encoder.include_checksum(true)?;
        let mut chunks = pin!(self.0.copy_out(&format!("COPY \"{table}\" ({columns}) TO STDOUT")).await?);
        let mut row_count = 0;
        // Postgres sends each row as one message.
        while let Some(row) = chunks.try_next().await? {
            encoder.write_all(&row)?;
            row_count += 1;
        }
        encoder.finish()?.sync_all()?;
        Ok(row_count)
    }

    pub async fn dump_schema(&self, schema: Schema, directory: &Path) -> anyhow::Result<SchemaDump> {
        const SELECT_SEQUENCES: &str = "
            SELECT sequencename::text, last_value FROM pg_sequences
            WHERE schemaname = current_schema() AND last_value IS NOT NULL";
        let (version, mut tables) = (schema.load_version(&self.0).await?, BTreeMap::new());
        ensure!(
            version > 0,
            "the database of A2A_DATABASE_URL is not a hub database: it has no schema `{}`",
            schema.name
        );
        self.select_schema(schema).await?;
        for (table, columns) in self.list_tables().await? {
            let path = get_table_path(directory, schema, &table);
            let row_count = self.dump_table(&table, &columns, &path).await;
            let row_count = row_count.with_context(|| format!("cannot write {}", path.display()))?;
            tables.insert(table, TableDump { columns, row_count });
        }
        let sequences = self.query(SELECT_SEQUENCES, &[]).await?.iter().map(|row| (row.get(0), row.get(1))).collect();
        Ok(SchemaDump { version, tables, sequences })
    }

    /// Excludes services, migrations and other restores until this session closes.
    pub async fn acquire_exclusive_use(&self) -> anyhow::Result<()> {
        let lock_sql =
            format!("SET lock_timeout = '2s'; SELECT pg_advisory_lock({SERVICE_LOCK}); SET lock_timeout = 0");
        match self.0.batch_execute(&lock_sql).await {
            Err(error) if error.code() == Some(&SqlState::LOCK_NOT_AVAILABLE) => {
                bail!("hub processes are connected to the database: stop every replica first")
            }
            result => result?,
        }
        Ok(self.0.batch_execute(&format!("SELECT pg_advisory_lock({MIGRATION_LOCK})")).await?)
    }

    /// Replaces `schema` with an empty one at the version of `dump`.
    pub async fn recreate_schema(&mut self, schema: Schema, dump: &SchemaDump) -> anyhow::Result<()> {
        if self.has_schema(schema).await? {
            self.0
                .batch_execute(&format!("SET client_min_messages = warning; DROP SCHEMA {} CASCADE", schema.name))
                .await?;
        }
        schema.migrate_to_version(&mut self.0, dump.version).await
    }

    async fn load_table(&self, table: &str, dump: &TableDump, path: &Path) -> anyhow::Result<()> {
        let mut decoder = zstd::Decoder::new(File::open(path)?)?;
        self.0.batch_execute(&format!("TRUNCATE \"{table}\"; ALTER TABLE \"{table}\" DISABLE TRIGGER USER")).await?;
        let mut sink = pin!(self.0.copy_in(&format!("COPY \"{table}\" ({}) FROM STDIN", dump.columns)).await?);
        let mut chunk = Vec::new();
        while decoder.by_ref().take(CHUNK_BYTES).read_to_end(&mut chunk)? > 0 {
            sink.send(Bytes::from(std::mem::take(&mut chunk))).await?;
        }
        let row_count = sink.finish().await?;
        ensure!(row_count == dump.row_count, "it has {row_count} rows; expected {}", dump.row_count);
        Ok(self.0.batch_execute(&format!("ALTER TABLE \"{table}\" ENABLE TRIGGER USER; ANALYZE \"{table}\"")).await?)
    }

    /// Fills a schema that [`recreate_schema`](Self::recreate_schema) has created. Call it in a transaction.
    pub async fn load_schema(&self, schema: Schema, dump: &SchemaDump, directory: &Path) -> anyhow::Result<()> {
        const SELECT_FOREIGN_KEYS: &str = "
            SELECT format('ALTER TABLE %s DROP CONSTRAINT %I', conrelid::regclass, conname),
                format('ALTER TABLE %s ADD CONSTRAINT %I %s', conrelid::regclass, conname, pg_get_constraintdef(oid))
            FROM pg_constraint WHERE connamespace = current_schema()::regnamespace AND contype = 'f'";
        self.select_schema(schema).await?;
        let (tables, foreign_keys) = (self.list_tables().await?, self.query(SELECT_FOREIGN_KEYS, &[]).await?);
        // Only names that the catalog also has become SQL.
        for (table, TableDump { columns, .. }) in &dump.tables {
            let is_known = tables.get(table) == Some(columns);
            ensure!(is_known, "the backup's table {}.{table} is not that of migration {}", schema.name, dump.version);
        }
        for row in &foreign_keys {
            self.0.batch_execute(row.get(0)).await?;
        }
        for (table, table_dump) in &dump.tables {
            let path = get_table_path(directory, schema, table);
            let result = self.load_table(table, table_dump, &path).await;
            result.map_err(|error| anyhow::anyhow!("cannot load {}: {}", path.display(), describe_cause(&error)))?;
        }
        for row in foreign_keys {
            self.0.batch_execute(row.get(1)).await?;
        }
        for (sequence, last_value) in &dump.sequences {
            self.query("SELECT setval(quote_ident($1), $2)", &[sequence, last_value]).await?;
        }
        Ok(())
    }

    /// Makes the next connection to `schema` start an epoch.
    pub async fn mark_restored(&self, schema: Schema) -> anyhow::Result<()> {
        self.select_schema(schema).await?;
        Ok(self.0.batch_execute(epoch::INVALIDATE_ORIGIN_SQL).await?)
    }

    /// Starts an epoch in `schema` now, so that running replicas also observe it.
    pub async fn start_epoch(&self, schema: Schema) -> anyhow::Result<()> {
        self.mark_restored(schema).await?;
        epoch::start_epoch_if_restored(&self.0, schema.name).await
    }
}
