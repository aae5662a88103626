//! A batch's first round trip, which locks and reads its rows.
//!
//! Every writer locks tasks in order of id, then channels and grants in order of id, then task counts, then counters.

use std::collections::BTreeSet;
use std::sync::{Arc, LazyLock};

use bytes::Bytes;
use hub_domain::{Event, EventKind, EventSeq, Limit, TenantId};
use hub_model::Result;
use hub_stores::postgres::Statement;
use hub_stores::{Db, Row, Transaction};

use super::availability::TOTAL_DOWNTIME_MS;
use super::counter::CounterKey;
use super::task::{COLUMNS, load_executor_metadata, read_task};
use super::{channel, grant_usage, idempotency, webhook};
use crate::domain::batch::{Batch, MAX_BATCH_BYTES};
use crate::domain::claim::Search;
use crate::domain::command::Command;
use crate::domain::context::{Limits, RuleContext};
use crate::domain::queue::PRIORITY_COUNT;
use crate::domain::transition::TaskChangeSet;

/// The minimum divisor of `MAX_BATCH_BYTES` in the size limit of a queued task that is loaded with its message.
const MIN_SHARE_COUNT: i64 = 1024;

static SELECT_CLOCK_AND_COUNTS: LazyLock<String> = LazyLock::new(|| {
    format!(
        "SELECT now_ms() AS now, {TOTAL_DOWNTIME_MS} AS downtime,
            array(SELECT (SELECT coalesce(sum(value), 0)::bigint FROM counter WHERE key IN (opened_key, ended_key))
                FROM unnest($1::bigint[], $2::bigint[]) u (opened_key, ended_key)) AS open_counts,
            CASE WHEN $3 THEN (SELECT count(*) FROM task WHERE due_at IS NOT NULL) ELSE 0 END AS total_open_count,
            array(SELECT {} + coalesce((SELECT bytes FROM file_usage WHERE tenant = charged_tenant), 0)
                  FROM unnest($4::bigint[]) charged_tenant) AS stored_bytes
         FROM availability",
        super::storage::format_message_bytes("charged_tenant")
    )
});

static LOCK_TASKS: LazyLock<String> = LazyLock::new(|| {
    format!(
        "SELECT {} FROM task t WHERE id = ANY($1::uuid[]
            || array(SELECT task FROM idempotency WHERE key = ANY($2))
            || array(SELECT id FROM task WHERE fingerprint = ANY($3)))
        ORDER BY id FOR NO KEY UPDATE",
        *COLUMNS
    )
});

/// Also loads the event of a small task that has only one, so that its claim needs no additional query.
static LOCK_QUEUED_TASKS: LazyLock<String> = LazyLock::new(|| {
    format!(
        "SELECT {}, first.full_metadata, first.request
        FROM unnest($1::bigint[], $2::bigint[]) WITH ORDINALITY search (agent, max_tasks, number),
            lock_queued_tasks(search.agent, search.max_tasks,
                ($4::bigint[])[(search.number - 1) * {PRIORITY_COUNT} + 1 : search.number * {PRIORITY_COUNT}]) t
        LEFT JOIN LATERAL (
            SELECT t.metadata AS full_metadata, payload AS request FROM event
            WHERE task = t.id AND kind = 0 AND seq = 1 AND t.seq = 1 AND t.history_bytes <= $3 LIMIT 1) first ON true",
        *COLUMNS
    )
});

fn read_queued_task(row: &Row) -> TaskChangeSet {
    let mut entry = TaskChangeSet { is_search_result: true, ..TaskChangeSet::from_stored(read_task(row)) };
    if let Some(request) = row.get::<_, Option<&[u8]>>("request") {
        Arc::make_mut(&mut entry.task.definition).metadata = row.get("full_metadata");
        let (state, time, payload) =
            (entry.task.state(), entry.task.execution.status_at, Bytes::copy_from_slice(request));
        entry.stored_events = Some(vec![Event {
            seq: EventSeq::FIRST,
            kind: EventKind::Request,
            state,
            time,
            payload,
            metadata: Bytes::new(),
            is_direct: false,
        }]);
    }
    entry
}

pub async fn begin_batch(
    db: &Db,
    limits: Limits,
    commands: &[&Command],
    searches: &[Search],
) -> Result<(Transaction, Batch)> {
    let iter_sends = || commands.iter().filter_map(|command| command.as_send());
    let ancestor_ids = iter_sends().filter(|send| !send.is_follow_up).flat_map(|send| send.definition.iter_ancestors());
    let ids: Vec<_> = commands.iter().filter_map(|command| command.task()).chain(ancestor_ids).collect();
    let keys: Vec<_> = commands.iter().filter_map(|command| Some(command.idempotency()?.key)).collect();
    let fingerprints: Vec<_> = commands.iter().filter_map(|command| command.fingerprint()).collect();
    let channels: Vec<_> =
        iter_sends().filter(|send| send.joins_shared_channel).map(|send| send.definition.channel).collect();
    let mut senders: Vec<_> = iter_sends().map(|send| send.definition.sender_tenant).collect();
    senders.sort_unstable();
    senders.dedup();
    let (opened_keys, ended_keys): (Vec<_>, Vec<_>) = senders
        .iter()
        .map(|key| (CounterKey::TasksOpened(*key).encode(), CounterKey::TasksEnded(*key).encode()))
        .unzip();
    let charged_tenants: BTreeSet<_> =
        commands.iter().filter_map(|command| Some(command.get_charged_tenant()?.id)).collect();
    let charged_ids: Vec<_> = charged_tenants.iter().copied().map(TenantId::encode).collect();
    let needs_total = !senders.is_empty() && limits.active_tasks != Limit::UNLIMITED;
    let (agents, search_sizes): (Vec<_>, Vec<_>) =
        searches.iter().map(|search| (search.agent, search.max_tasks as i64)).unzip();
    let cursors: Vec<_> = searches.iter().flat_map(|search| search.cursor.0).collect();
    let max_message_bytes = MAX_BATCH_BYTES as i64 / search_sizes.iter().sum::<i64>().max(MIN_SHARE_COUNT);

    // Keys and members are read after the locks, so that they include what another replica has committed meanwhile.
    let candidates: [(bool, Statement); 6] = [
        (!commands.is_empty(), (&LOCK_TASKS, vec![&ids, &keys, &fingerprints])),
        (!keys.is_empty(), (idempotency::SELECT_RECORDS, vec![&keys])),
        (!agents.is_empty(), (&LOCK_QUEUED_TASKS, vec![&agents, &search_sizes, &max_message_bytes, &cursors])),
        (!channels.is_empty(), (channel::LOCK_CHANNELS, vec![&channels])),
        (!channels.is_empty(), (channel::SELECT_MEMBERS, vec![&channels])),
        (true, (&SELECT_CLOCK_AND_COUNTS, vec![&opened_keys, &ended_keys, &needs_total, &charged_ids])),
    ];
    let statements: Vec<_> =
        candidates.iter().filter(|(is_needed, _)| *is_needed).map(|(_, statement)| statement.clone()).collect();
    let (tx, results) = db.begin_with(&statements).await?;
    let mut results = results.into_iter();
    let [task_rows, key_rows, queued_rows, _, member_rows, clock_rows] =
        candidates.map(|(is_needed, _)| is_needed.then(|| results.next()).flatten().unwrap_or_default());

    let (clock, queued_tasks) = (&clock_rows[0], queued_rows.iter().map(read_queued_task).collect::<Vec<_>>());
    let executors: Vec<_> = queued_tasks.iter().map(|entry| entry.task.definition.executor).collect();
    let entries = task_rows.iter().map(read_task).map(TaskChangeSet::from_stored).chain(queued_tasks);
    let mut batch = Batch::new(
        RuleContext { now: clock.get("now"), downtime: clock.get("downtime"), limits, stored_bytes: 0 },
        entries,
    );
    executors.into_iter().for_each(|agent| *batch.queued_counts.entry(agent).or_default() += 1);
    // A key whose task was committed after the locks were acquired conflicts on insert, and the command is retried.
    let key_rows = key_rows.iter().filter(|row| batch.entries.contains_key(&row.get("task")));
    batch.idempotency_records = key_rows.map(|row| (row.get("key"), (row.get("content"), row.get("task")))).collect();
    batch.open_counts = senders.into_iter().zip(clock.get::<_, Vec<i64>>("open_counts")).collect();
    batch.stored_bytes = charged_tenants.into_iter().zip(clock.get::<_, Vec<i64>>("stored_bytes")).collect();
    batch.total_open_count = clock.get("total_open_count");
    for row in member_rows {
        batch.channel_members.entry(row.get("channel")).or_default().insert(row.get("party"));
    }
    let grants: BTreeSet<_> = iter_sends().filter_map(|send| Some(send.terms?.grant)).collect();
    if !grants.is_empty() {
        grant_usage::lock_usage(&tx, &mut batch, &Vec::from_iter(grants)).await?;
    }
    if commands.iter().any(|command| command.sets_webhook()) {
        webhook::load_keys(&tx, &mut batch).await?;
    }
    let metadata_task_ids: Vec<_> = commands
        .iter()
        .filter(|command| command.sets_executor_metadata())
        .filter_map(|command| command.task())
        .collect();
    if !metadata_task_ids.is_empty() {
        load_executor_metadata(&tx, &mut batch, &metadata_task_ids).await?;
    }
    Ok((tx, batch))
}
