//! The `idempotency` table.

use super::unnest::{BulkWrite, build_bulk_write};
use crate::domain::batch::Batch;

pub(super) const SELECT_RECORDS: &str = "SELECT key, content, task FROM idempotency WHERE key = ANY($1)";

pub(super) fn build_insert(batch: &Batch) -> BulkWrite<'_> {
    const INSERT: &str = "
        INSERT INTO idempotency (key, content, task, created_at)
        SELECT *, now_ms() FROM unnest($1::uuid[], $2::uuid[], $3::uuid[])";
    let records = &batch.idempotency_records;
    build_bulk_write!(INSERT, &batch.new_idempotency_keys, |key| key, records[&key].0, records[&key].1)
}
