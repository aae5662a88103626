//! Detects that the database was restored or promoted, and so may lack commits that clients have seen.
//!
//! Each schema records its origin in one row. A promotion or point-in-time recovery changes the timeline, a template
//! copy changes the database's oid, and loading a dump changes the row's `xmin`. Each new connection compares the
//! origin before it is used, and calls the schema's `start_epoch()` if it differs.

use tokio_postgres::Client;

use super::connector::query_scalar_text;

/// Some Postgres-compatible services with shared storage have no WAL functions.
pub const CREATE_ORIGIN_SQL: &str = "
    CREATE TABLE IF NOT EXISTS database_origin (origin text NOT NULL, writer_xid xid NOT NULL);
    CREATE OR REPLACE FUNCTION get_database_origin() RETURNS text LANGUAGE plpgsql AS $$
    DECLARE
        database_oid text := (SELECT oid FROM pg_database WHERE datname = current_database());
    BEGIN
        RETURN database_oid || '/' || left(pg_walfile_name(pg_current_wal_insert_lsn()), 8);
    EXCEPTION WHEN feature_not_supported OR object_not_in_prerequisite_state OR insufficient_privilege THEN
        RETURN database_oid;
    END $$;
    INSERT INTO database_origin SELECT get_database_origin(), pg_current_xact_id()::xid
    WHERE NOT EXISTS (SELECT FROM database_origin);";

pub const INVALIDATE_ORIGIN_SQL: &str = "UPDATE database_origin SET origin = ''";

/// Of concurrent connections, the first starts the epoch, and the others wait for its commit.
pub async fn start_epoch_if_restored(client: &Client, schema: &str) -> anyhow::Result<()> {
    const UPDATE: &str = "
        WITH changed AS (
            UPDATE database_origin SET origin = get_database_origin(), writer_xid = pg_current_xact_id()::xid
            WHERE NOT (origin = get_database_origin() AND xmin = writer_xid) RETURNING 1)
        SELECT count(*) FROM (SELECT start_epoch() FROM changed) started";
    if query_scalar_text(client, UPDATE).await? != "0" {
        tracing::warn!(schema, "the database was restored or promoted; inbox readers will get a gap");
    }
    Ok(())
}
