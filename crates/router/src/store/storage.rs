//! Each tenant's storage use: two rows of `counter`, and the artifact service's total in `file_usage`.

use hub_domain::{TenantId, Timestamp};
use hub_model::Result;
use hub_stores::{Db, Sql};

use super::counter::{EXECUTOR_BYTES_OFFSET, SENDER_BYTES_OFFSET};

/// An expression for the bytes of messages and outputs of the tenant id `tenant_sql`.
pub(super) fn format_message_bytes(tenant_sql: &str) -> String {
    format!(
        "(SELECT coalesce(sum(value), 0)::bigint FROM counter
          WHERE key IN ({tenant_sql} + {SENDER_BYTES_OFFSET}, {tenant_sql} + {EXECUTOR_BYTES_OFFSET}))"
    )
}

pub async fn load_message_bytes(db: &Db, tenant: Option<TenantId>) -> Result<i64> {
    Ok(db
        .query_one(&format!("SELECT {}", format_message_bytes("$1::bigint")), &[&TenantId::encode(tenant)])
        .await?
        .get(0))
}

/// Ignores a total that was read before the stored one. `totals` has each tenant's id and bytes.
pub async fn store_file_totals(db: &Db, read_at: Timestamp, totals: Vec<(i64, i64)>) -> Result<()> {
    const UPSERT: &str = "
        INSERT INTO file_usage AS stored SELECT *, $3::bigint FROM unnest($1::bigint[], $2::bigint[]) ORDER BY 1
        ON CONFLICT (tenant) DO UPDATE SET bytes = excluded.bytes, read_at = excluded.read_at
        WHERE stored.read_at <= excluded.read_at";
    let (tenants, byte_counts): (Vec<_>, Vec<_>) = totals.into_iter().unzip();
    db.query(UPSERT, &[&tenants, &byte_counts, &read_at]).await.map(drop)
}

/// Returns the hub's bytes of each kind: the database on disk, and the messages and files that count against quotas.
pub async fn load_hub_bytes(db: &Db) -> Result<[(&'static str, i64); 3]> {
    let sql = format!(
        "SELECT pg_database_size(current_database()) AS database,
            (SELECT coalesce(sum(value), 0)::bigint FROM counter WHERE key >= {SENDER_BYTES_OFFSET}) AS messages,
            (SELECT coalesce(sum(bytes), 0)::bigint FROM file_usage) AS files"
    );
    let row = db.query_one(&sql, &[]).await?;
    Ok(["database", "messages", "files"].map(|kind| (kind, row.get(kind))))
}
