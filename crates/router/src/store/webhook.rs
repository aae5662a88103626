//! The `webhook` table.

use hub_domain::{DurationMs, EventSeq, Party, Principal, QuotaKey};
use hub_model::Result;
use hub_stores::{Db, Row, Sql, Transaction, read_row};
use uuid::Uuid;

use super::unnest::{BulkWrite, build_bulk_write};
use crate::domain::access::Readable;
use crate::domain::batch::Batch;
use crate::domain::task::{Fingerprint, Task};
use crate::domain::webhook::Webhook;

/// Longer than a request's timeout, so that only the deliveries of a replica that crashed are claimed again.
const CLAIM_DURATION: DurationMs = DurationMs::from_seconds(15);
/// The retries span about one day, with exponential backoff capped at ten minutes.
const MAX_FAILURES: i32 = 150;
const COLUMNS: &str = "
    task, setter, caller AS encoded_principal, id, tenant AS quota_key, url_digest, config AS encrypted_config,
    legacy AS is_legacy, context_id, delivered AS delivered_seq, head, claim";

/// A webhook that this replica is delivering to.
pub struct ClaimedWebhook {
    pub webhook: Webhook,
    /// The sequence number of the task's latest event.
    pub head: EventSeq,
    pub claim: Uuid,
}

/// Sets `principal` to `Anonymous`. Only the identity service interprets `encoded_principal`.
fn read_webhook(row: &Row) -> Webhook {
    read_row!(row => Webhook {
        task, setter, principal: Principal::Anonymous, encoded_principal, id, quota_key, url_digest, encrypted_config,
        is_legacy, context_id, delivered_seq
    })
}

fn read_claimed_webhook(row: Row) -> Option<ClaimedWebhook> {
    Some(ClaimedWebhook {
        claim: row.get::<_, Option<Uuid>>("claim")?,
        head: row.get("head"),
        webhook: read_webhook(&row),
    })
}

/// Returns all of `setter`'s webhooks if `id` is empty.
pub async fn list_webhooks(db: &Db, task: &Readable, setter: &Party, id: &str) -> Result<Vec<Webhook>> {
    let sql = format!("SELECT {COLUMNS} FROM webhook WHERE task = $1 AND setter = $2 AND $3 IN ('', id) ORDER BY id");
    Ok(db.query(&sql, &[&task.id(), setter, &id]).await?.iter().map(read_webhook).collect())
}

pub async fn delete_webhook(db: &Db, task: &Readable, setter: &Party, id: &str) -> Result<()> {
    db.query("DELETE FROM webhook WHERE task = $1 AND setter = $2 AND id = $3", &[&task.id(), setter, &id])
        .await
        .map(drop)
}

pub async fn claim_due_webhooks(
    db: &Db,
    excluded_urls: &[Fingerprint],
    excluded_tenants: &[QuotaKey],
    limit: usize,
) -> Result<Vec<ClaimedWebhook>> {
    let sql = format!(
        "UPDATE webhook SET claim = gen_random_uuid(), due_at = now_ms() + $3 WHERE (task, setter, id) IN (
            SELECT task, setter, id FROM webhook
            WHERE head > delivered AND due_at <= now_ms() AND url_digest <> ALL($1) AND tenant <> ALL($2)
            ORDER BY due_at LIMIT $4 FOR UPDATE SKIP LOCKED)
        RETURNING {COLUMNS}"
    );
    let rows = db.query(&sql, &[&excluded_urls, &excluded_tenants, &CLAIM_DURATION, &(limit as i64)]).await?;
    Ok(rows.into_iter().filter_map(read_claimed_webhook).collect())
}

impl ClaimedWebhook {
    /// Returns the webhook's current row if it has further events, and otherwise releases the claim.
    pub async fn record_success(&self, db: &Db, seq: EventSeq) -> Result<Option<Self>> {
        let sql = format!(
            "UPDATE webhook SET delivered = $3, failures = 0,
                claim = CASE WHEN head > $3 THEN claim END, due_at = CASE WHEN head > $3 THEN now_ms() + $4 ELSE 0 END
            WHERE task = $1 AND claim = $2 RETURNING {COLUMNS}"
        );
        Ok(db
            .query_opt(&sql, &[&self.webhook.task, &self.claim, &seq, &CLAIM_DURATION])
            .await?
            .and_then(read_claimed_webhook))
    }

    /// Schedules a retry. After `MAX_FAILURES`, the pending events are skipped.
    pub async fn record_failure(&self, db: &Db) -> Result<()> {
        const UPDATE: &str = "
            UPDATE webhook SET claim = NULL, failures = (failures + 1) % $3,
                delivered = CASE WHEN failures + 1 = $3 THEN head ELSE delivered END,
                due_at = now_ms() + (least(500 * 2 ^ least(failures, 12), 600000) * (0.8 + random() * 0.4))::bigint
            WHERE task = $1 AND claim = $2";
        db.query(UPDATE, &[&self.webhook.task, &self.claim, &MAX_FAILURES]).await.map(drop)
    }

    /// Releases the claim without counting a failure.
    pub async fn postpone_delivery(&self, db: &Db, delay: DurationMs) -> Result<()> {
        const UPDATE: &str = "UPDATE webhook SET claim = NULL, due_at = now_ms() + $3 WHERE task = $1 AND claim = $2";
        db.query(UPDATE, &[&self.webhook.task, &self.claim, &delay]).await.map(drop)
    }

    /// Deletes the webhook, unless it was replaced with another credential after it was claimed.
    pub async fn delete_webhook(&self, db: &Db) -> Result<()> {
        const DELETE: &str = "DELETE FROM webhook WHERE task = $1 AND claim = $2 AND caller = $3";
        db.query(DELETE, &[&self.webhook.task, &self.claim, &self.webhook.encoded_principal]).await.map(drop)
    }
}

/// Runs after the tasks are locked, so that concurrent writers cannot exceed the webhook limit together.
pub(super) async fn load_keys(tx: &Transaction, batch: &mut Batch) -> Result<()> {
    let ids: Vec<_> =
        batch.entries.values().filter(|entry| entry.task.execution.has_webhook).map(|entry| entry.task.id()).collect();
    if !ids.is_empty() {
        for row in tx.query("SELECT task, setter, id FROM webhook WHERE task = ANY($1)", &[&ids]).await? {
            batch
                .entries
                .entry(row.get("task"))
                .and_modify(|entry| entry.webhook_keys.push((row.get("setter"), row.get("id"))));
        }
    }
    Ok(())
}

/// A replaced configuration retains its `delivered` sequence number.
pub(super) fn build_upsert(batch: &Batch) -> BulkWrite<'_> {
    const UPSERT: &str = "
        INSERT INTO webhook (task, setter, caller, id, tenant, url_digest, config, legacy, context_id, head, delivered)
        SELECT *, u.head FROM unnest($1::uuid[], $2::text[], $3::bytea[], $4::text[], $5::bigint[], $6::uuid[],
            $7::bytea[], $8::boolean[], $9::text[], $10::integer[])
            u (task, setter, caller, id, tenant, url_digest, config, legacy, context_id, head)
        ON CONFLICT (task, setter, id) DO UPDATE
        SET caller = excluded.caller, url_digest = excluded.url_digest, config = excluded.config,
            legacy = excluded.legacy, failures = 0,
            due_at = CASE WHEN webhook.claim IS NULL THEN 0 ELSE webhook.due_at END";
    build_bulk_write!(
        UPSERT,
        batch.collect_changes(|entry| &entry.webhooks),
        |(_, webhook)| webhook.task,
        &webhook.setter,
        &webhook.encoded_principal,
        &webhook.id,
        webhook.quota_key,
        webhook.url_digest,
        &webhook.encrypted_config,
        webhook.is_legacy,
        &webhook.context_id,
        webhook.delivered_seq
    )
}

pub(super) fn build_head_update(tasks: Vec<&Task>) -> BulkWrite<'_> {
    const UPDATE: &str = "UPDATE webhook SET head = u.seq FROM unnest($1::uuid[], $2::integer[]) u (task, seq) WHERE webhook.task = u.task";
    build_bulk_write!(UPDATE, tasks, |task| task.id(), task.execution.seq)
}
