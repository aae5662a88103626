//! The `counter` table, and the inbox items whose sequence numbers it allocates.

use std::collections::BTreeMap;

use hub_domain::{AgentId, InboxSeq, QuotaKey, TenantId};
use hub_model::Result;
use hub_stores::{Db, Row, Sql};

use super::unnest::{BulkWrite, build_bulk_write};
use crate::domain::batch::Batch;
use crate::domain::notice::InboxNotice;
use crate::domain::task::{Task, TaskDefinition};

/// A sender's open task count is the sum of two rows, so that the two writers do not contend for one row lock.
#[derive(Clone, Copy)]
pub(super) enum CounterKey {
    InboxHead(AgentId),
    TasksOpened(QuotaKey),
    /// Its value is negative.
    TasksEnded(QuotaKey),
    /// The stored bytes that a tenant wrote as a sender, and as an executor. The local guest has no tenant.
    SenderBytes(Option<TenantId>),
    ExecutorBytes(TenantId),
}

pub(super) const SENDER_BYTES_OFFSET: i64 = 2 << 60;
pub(super) const EXECUTOR_BYTES_OFFSET: i64 = 3 << 60;

impl CounterKey {
    /// These values are stored. Tenants and agents have ids from one sequence, so their keys do not collide.
    pub(super) fn encode(self) -> i64 {
        match self {
            Self::InboxHead(agent) => AgentId::encode(agent),
            Self::TasksOpened(quota_key) => quota_key.encode(),
            Self::TasksEnded(quota_key) => quota_key.encode() + (1 << 60),
            Self::SenderBytes(tenant) => TenantId::encode(tenant) + SENDER_BYTES_OFFSET,
            Self::ExecutorBytes(tenant) => TenantId::encode(tenant) + EXECUTOR_BYTES_OFFSET,
        }
    }

    /// Returns the encoded keys of the sender's and the executor's stored bytes.
    fn encode_storage_keys(task: &TaskDefinition) -> [i64; 2] {
        [Self::SenderBytes(task.sender_tenant.issuing_tenant()), Self::ExecutorBytes(task.executor_tenant)]
            .map(Self::encode)
    }
}

#[derive(Default)]
struct CounterChange {
    increment: i64,
    /// The counter's 1-based index in the statement's arrays.
    index: i32,
    numbered_count: i64,
    item_kinds: u32,
}

/// A batch's increment for each counter, in row lock order.
pub(super) struct CounterChanges(BTreeMap<i64, CounterChange>);

impl CounterChanges {
    pub(super) fn build_write(batch: &Batch) -> (Self, BulkWrite<'static>) {
        // A counter's row stays locked until commit, so an inbox's items become visible in order and without gaps.
        // The head of an inbox is first raised to the floor, which is 0 unless the database was restored.
        // Each item has its counter's index, and its offset from the new head.
        const UPSERT: &str = "
            WITH updated AS (
                INSERT INTO counter (key, value)
                SELECT key, increment + CASE WHEN seq > 0 AND key = ANY($3::bigint[]) THEN seq ELSE 0 END
                FROM (SELECT unnest($1::bigint[]), unnest($2::bigint[]), (SELECT seq FROM inbox_floor))
                    u (key, increment, seq)
                ON CONFLICT (key) DO UPDATE SET value = excluded.value + CASE
                    WHEN (SELECT seq FROM inbox_floor) > 0 AND excluded.key = ANY($3)
                    THEN greatest(counter.value - (SELECT seq FROM inbox_floor), 0) ELSE counter.value END
                RETURNING key, value),
            totals AS (SELECT array_agg(value ORDER BY key) AS heads FROM updated),
            inserted AS (
                INSERT INTO inbox (agent, seq, task, kind, state)
                SELECT agent, heads[counter_index] - head_offset, task, kind, state
                FROM totals, unnest($3::bigint[], $4::integer[], $5::bigint[], $6::uuid[], $7::integer[], $8::integer[])
                    item (agent, counter_index, head_offset, task, kind, state))
            SELECT heads FROM totals";
        let mut changes = BTreeMap::<i64, CounterChange>::new();
        for entry in batch.iter_changed_entries() {
            let open_increment = i64::from(!entry.task.state().is_terminal()) - i64::from(entry.was_open);
            let create_key = if open_increment < 0 { CounterKey::TasksEnded } else { CounterKey::TasksOpened };
            changes.entry(create_key(entry.task.definition.sender_tenant).encode()).or_default().increment +=
                open_increment;
            for (key, byte_count) in
                CounterKey::encode_storage_keys(&entry.task.definition).into_iter().zip(entry.get_added_bytes())
            {
                changes.entry(key).or_default().increment += byte_count;
            }
            for item in &entry.inbox_items {
                changes.entry(CounterKey::InboxHead(item.agent).encode()).or_default().increment += 1;
            }
        }
        changes.retain(|_, change| change.increment != 0);
        changes.values_mut().zip(1..).for_each(|(change, index)| change.index = index);
        let mut items = Vec::new();
        for (entry, item) in batch.collect_changes(|entry| &entry.inbox_items) {
            let change = changes.entry(CounterKey::InboxHead(item.agent).encode()).or_default();
            (change.numbered_count, change.item_kinds) =
                (change.numbered_count + 1, change.item_kinds | item.kind.to_bit());
            items.push((item, change.index, change.increment - change.numbered_count, entry.task.id()));
        }
        let mut write =
            build_bulk_write!(UPSERT, changes.iter().collect::<Vec<_>>(), |(key, change)| *key, change.increment);
        let item_write = build_bulk_write!(
            UPSERT,
            items,
            |(item, index, head_offset, task)| item.agent,
            index,
            head_offset,
            task,
            item.kind as i32,
            item.state as i32
        );
        write.arrays.extend(item_write.arrays);
        (Self(changes), write)
    }

    /// `row` is the result of the write, if it ran.
    pub(super) fn read_notices(self, row: Option<&Row>) -> Vec<InboxNotice> {
        let heads: Vec<InboxSeq> = row.map(|row| row.get("heads")).unwrap_or_default();
        let inboxes = self.0.into_iter().zip(heads).filter(|((_, change), _)| change.item_kinds != 0);
        inboxes
            .filter_map(|((key, change), head)| {
                Some(InboxNotice { agent: AgentId::decode(key)?, head, kinds: change.item_kinds })
            })
            .collect()
    }
}

/// Subtracts the bytes of deleted `tasks` from their tenants' storage use. Rows are locked in order of key.
pub(super) fn build_storage_release(tasks: &[Task]) -> BulkWrite<'static> {
    const UPSERT: &str = "
        INSERT INTO counter (key, value) SELECT * FROM unnest($1::bigint[], $2::bigint[])
        ON CONFLICT (key) DO UPDATE SET value = counter.value + excluded.value";
    let mut increments = BTreeMap::<i64, i64>::new();
    for Task { definition, execution } in tasks {
        let keys = CounterKey::encode_storage_keys(definition);
        for (key, byte_count) in keys.into_iter().zip([execution.sender_bytes, execution.executor_bytes]) {
            *increments.entry(key).or_default() -= byte_count;
        }
    }
    build_bulk_write!(UPSERT, Vec::from_iter(increments), |(key, increment)| key, increment)
}

pub async fn count_open_tasks(db: &Db, key: QuotaKey) -> Result<i64> {
    let keys = [CounterKey::TasksOpened(key), CounterKey::TasksEnded(key)].map(CounterKey::encode);
    Ok(db
        .query_one("SELECT coalesce(sum(value), 0)::bigint FROM counter WHERE key = ANY($1)", &[&&keys[..]])
        .await?
        .get(0))
}

pub async fn load_inbox_floor(db: &Db) -> Result<InboxSeq> {
    Ok(db.query_one("SELECT seq FROM inbox_floor", &[]).await?.get("seq"))
}

pub async fn load_inbox_heads(db: &Db, agents: &[AgentId]) -> Result<Vec<(AgentId, InboxSeq)>> {
    const SELECT: &str = "
        SELECT u.key, greatest((SELECT value FROM counter WHERE key = u.key), (SELECT seq FROM inbox_floor)) AS value
        FROM unnest($1::bigint[]) u (key)";
    let rows = db.query(SELECT, &[&agents]).await?;
    Ok(rows.iter().map(|row| (row.get("key"), row.get("value"))).collect())
}
