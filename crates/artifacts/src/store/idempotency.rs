//! The `idempotency` table, which maps an upload's key to its first complete file for 24 hours.

use hub_domain::{DurationMs, FileId};
use hub_model::Result;
use hub_stores::{Db, Sql};

use super::file::read_file;
use crate::domain::file::{IdempotencyKey, StoredFile};

/// Also postpones the file's garbage collection by an hour, so that the repeated upload can link it to its task.
pub async fn find_first_file(db: &Db, key: &IdempotencyKey) -> Result<Option<StoredFile>> {
    const UPDATE: &str = "
        UPDATE file SET next_check_at = greatest(next_check_at, now_ms() + $2) FROM idempotency i
        WHERE i.key = $1 AND i.expires_at > now_ms() AND file.id = i.file AND sha256 IS NOT NULL
        RETURNING id, name, media_type, size, sha256";
    Ok(db.query_opt(UPDATE, &[&key.as_bytes(), &DurationMs::HOUR]).await?.map(read_file))
}

/// Returns false if `key` is already assigned to the file of a concurrent upload.
pub async fn assign_key(db: &Db, key: &IdempotencyKey, file: FileId) -> Result<bool> {
    // A file whose `sha256` is NULL is being deleted.
    const UPSERT: &str = "
        INSERT INTO idempotency AS old (key, file, expires_at) VALUES ($1, $2, now_ms() + $3)
        ON CONFLICT (key) DO UPDATE SET file = excluded.file, expires_at = excluded.expires_at
        WHERE old.expires_at <= now_ms() OR EXISTS (SELECT FROM file WHERE id = old.file AND sha256 IS NULL)
        RETURNING 1";
    Ok(db.query_opt(UPSERT, &[&key.as_bytes(), &file, &DurationMs::DAY]).await?.is_some())
}

/// Whether an upload with `key`, other than `file`, is in progress or has just completed.
pub async fn has_concurrent_upload(db: &Db, key: &IdempotencyKey, file: FileId) -> Result<bool> {
    const SELECT: &str = "
        SELECT FROM file WHERE idempotency_key = $1 AND id <> $2
            AND NOT EXISTS (SELECT FROM idempotency WHERE key = $1 AND file = file.id AND expires_at <= now_ms())";
    Ok(db.query_opt(SELECT, &[&key.as_bytes(), &file]).await?.is_some())
}
