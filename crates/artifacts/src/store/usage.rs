//! The `usage` table. Each statement changes a file's row and its tenant's total together.

use hub_domain::{DurationMs, FileId, TenantId, Timestamp};
use hub_model::Result;
use hub_stores::{Db, Sql};

pub struct Charge<'a> {
    pub file: FileId,
    pub bytes: usize,
    pub overhead_bytes: usize,
    pub multipart_upload: Option<&'a str>,
}

/// Returns the tenant's new usage in bytes, or `None` if `charge.file` has been deleted.
pub async fn add_charge(db: &Db, charge: Charge<'_>, check_delay: DurationMs) -> Result<Option<i64>> {
    const UPSERT: &str = "
        WITH charged AS (
            UPDATE file SET size = size + $2, overhead_bytes = overhead_bytes + $3, multipart_upload = $4,
                next_check_at = now_ms() + $5
            WHERE id = $1 RETURNING tenant)
        INSERT INTO usage (tenant, bytes) SELECT tenant, $2::bigint + $3::bigint FROM charged
        ON CONFLICT (tenant) DO UPDATE SET bytes = usage.bytes + excluded.bytes, is_reported = false
        RETURNING bytes";
    let (bytes, overhead_bytes) = (charge.bytes as i64, charge.overhead_bytes as i64);
    let row =
        db.query_opt(UPSERT, &[&charge.file, &bytes, &overhead_bytes, &charge.multipart_upload, &check_delay]).await?;
    Ok(row.map(|row| row.get("bytes")))
}

pub async fn delete_file_and_charge(db: &Db, file: FileId) -> Result<()> {
    const DELETE: &str = "
        WITH deleted AS (DELETE FROM file WHERE id = $1 RETURNING tenant, size + overhead_bytes AS bytes)
        UPDATE usage SET bytes = usage.bytes - deleted.bytes, is_reported = false
        FROM deleted WHERE usage.tenant = deleted.tenant";
    db.query(DELETE, &[&file]).await.map(drop)
}

/// Releases the charge of an unreadable file. Its row remains, so that the deletion is retried.
pub async fn release_charge(db: &Db, file: FileId, has_retained_versions: bool) -> Result<()> {
    const UPDATE: &str = "
        WITH charge AS (
            SELECT id, tenant, size + overhead_bytes AS bytes FROM file WHERE id = $1 AND sha256 IS NULL FOR UPDATE),
        released AS (
            UPDATE file SET size = 0, overhead_bytes = 0, idempotency_key = NULL, has_retained_versions = $2
            FROM charge WHERE file.id = charge.id)
        UPDATE usage SET bytes = usage.bytes - charge.bytes, is_reported = false
        FROM charge WHERE usage.tenant = charge.tenant";
    db.query(UPDATE, &[&file, &has_retained_versions]).await.map(drop)
}

pub async fn load_file_bytes(db: &Db, tenant: TenantId) -> Result<i64> {
    Ok(db.query_opt("SELECT bytes FROM usage WHERE tenant = $1", &[&tenant]).await?.map_or(0, |row| row.get("bytes")))
}

/// Returns the database time, and the id and total bytes of each tenant whose usage is unreported.
pub async fn list_unreported_totals(db: &Db) -> Result<(Timestamp, Vec<(i64, i64)>)> {
    let rows = db.query("SELECT tenant, bytes, now_ms() FROM usage WHERE NOT is_reported LIMIT 10000", &[]).await?;
    let read_time = rows.first().map_or(Timestamp(0), |row| row.get("now_ms"));
    Ok((read_time, rows.iter().map(|row| (row.get("tenant"), row.get("bytes"))).collect()))
}

/// A row that is locked stays unreported, so this statement cannot deadlock.
pub async fn mark_reported(db: &Db, totals: &[(i64, i64)]) -> Result<()> {
    const UPDATE: &str = "
        UPDATE usage SET is_reported = true FROM unnest($1::bigint[], $2::bigint[]) u (tenant, bytes)
        WHERE (usage.tenant, usage.bytes) = (u.tenant, u.bytes)
            AND u.tenant IN (SELECT tenant FROM usage WHERE tenant = ANY($1) FOR NO KEY UPDATE SKIP LOCKED)";
    let (tenants, byte_counts): (Vec<_>, Vec<_>) = totals.iter().copied().unzip();
    db.query(UPDATE, &[&tenants, &byte_counts]).await.map(drop)
}
