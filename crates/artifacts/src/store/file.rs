//! The `file` table. A row exists before the file's first byte is stored, so no object is orphaned.

use hub_domain::{DurationMs, FileId, Principal, TenantId, Timestamp};
use hub_model::Result;
use hub_stores::postgres::BACKUP_LOCK;
use hub_stores::{Db, Row, Sql, read_row};

use crate::domain::file::{IdempotencyKey, StoredFile, Upload};

pub(super) fn read_file(row: Row) -> StoredFile {
    read_row!(row => StoredFile { id, name, media_type, size, sha256 })
}

pub async fn insert_file(db: &Db, id: FileId, upload: &Upload, check_delay: DurationMs) -> Result<()> {
    const INSERT: &str = "
        INSERT INTO file (id, tenant, uploader, name, media_type, idempotency_key, next_check_at, delegating_task)
        VALUES ($1, $2, $3, $4, $5, $6, now_ms() + $7, $8)";
    let (tenant, key) =
        (TenantId::encode(upload.quota_tenant()), upload.idempotency_key.as_ref().map(IdempotencyKey::as_bytes));
    let task = upload.principal.delegating_task();
    db.query(INSERT, &[&id, &tenant, &upload.uploader, &upload.name, &upload.media_type, &key, &check_delay, &task])
        .await
        .map(drop)
}

/// The uploader can read the file for `access_period`. Garbage collection checks it `check_delay` after that.
pub async fn complete_file(
    db: &Db,
    file: &StoredFile,
    access_period: DurationMs,
    check_delay: DurationMs,
) -> Result<()> {
    const UPDATE: &str = "
        UPDATE file SET sha256 = $2, multipart_upload = NULL, uploader_access_until = now_ms() + $3,
            next_check_at = now_ms() + $3 + $4
        WHERE id = $1 RETURNING 1";
    db.query_one(UPDATE, &[&file.id, &file.sha256, &access_period, &check_delay]).await.map(drop)
}

pub async fn find_complete_file(db: &Db, id: FileId) -> Result<Option<StoredFile>> {
    const SELECT: &str = "SELECT id, name, media_type, size, sha256 FROM file WHERE id = $1 AND sha256 IS NOT NULL";
    Ok(db.query_opt(SELECT, &[&id]).await?.map(read_file))
}

/// Whether `principal` may read the unreferenced file `id`: it is the uploader, or it is in the file's tenant and the
/// uploader is not a guest. A delegate may read only the uploads of its own task's tokens.
pub async fn has_uploader_access(db: &Db, id: FileId, principal: &Principal) -> Result<bool> {
    const SELECT: &str = "
        SELECT FROM file WHERE id = $1 AND uploader_access_until > now_ms()
            AND (uploader = $2 OR (tenant = $3 AND uploader NOT LIKE 'g:%'))
            AND ($4::uuid IS NULL OR delegating_task = $4)";
    Ok(db
        .query_opt(SELECT, &[&id, &principal.sending_party(), &principal.tenant(), &principal.delegating_task()])
        .await?
        .is_some())
}

pub async fn end_uploader_access(db: &Db, ids: &[FileId], check_delay: DurationMs) -> Result<()> {
    const UPDATE: &str = "
        UPDATE file SET uploader_access_until = 0, next_check_at = now_ms() + $2
        WHERE id = ANY($1) AND uploader_access_until > 0";
    db.query(UPDATE, &[&ids, &check_delay]).await.map(drop)
}

/// Returns files whose check is due, each with the time of its next check. Other replicas skip them until that time.
pub async fn claim_due_files(db: &Db, check_delay: DurationMs, limit: i64) -> Result<Vec<(FileId, Timestamp)>> {
    const UPDATE: &str = "
        UPDATE file SET next_check_at = now_ms() + $1 WHERE id = ANY(array(
            SELECT id FROM file WHERE next_check_at <= now_ms() ORDER BY next_check_at LIMIT $2 FOR UPDATE SKIP LOCKED))
        RETURNING id, next_check_at";
    Ok(db
        .query(UPDATE, &[&check_delay, &limit])
        .await?
        .iter()
        .map(|row| (row.get("id"), row.get("next_check_at")))
        .collect())
}

pub struct PendingDeletion {
    pub multipart_upload: Option<String>,
    pub has_retained_versions: bool,
}

/// Makes the file unreadable. Returns `None` if it is absent, or its next check is not at `expected_check_time`, or a
/// backup in progress may need it.
pub async fn begin_deletion(
    db: &Db,
    id: FileId,
    expected_check_time: Option<Timestamp>,
) -> Result<Option<PendingDeletion>> {
    const UPDATE: &str = "
        UPDATE file SET sha256 = NULL WHERE id = $1 AND next_check_at = coalesce($2, next_check_at)
            AND (sha256 IS NULL OR pg_try_advisory_xact_lock_shared($3))
        RETURNING multipart_upload, has_retained_versions";
    Ok(db
        .query_opt(UPDATE, &[&id, &expected_check_time, &BACKUP_LOCK])
        .await?
        .map(|row| read_row!(row => PendingDeletion { multipart_upload, has_retained_versions })))
}

/// Valid in every storage format.
pub async fn list_complete_files(db: &impl Sql) -> Result<Vec<(FileId, i64, String)>> {
    let rows = db.query("SELECT id, size, sha256 FROM file WHERE sha256 IS NOT NULL", &[]).await?;
    Ok(rows.iter().map(|row| (row.get("id"), row.get("size"), row.get("sha256"))).collect())
}
