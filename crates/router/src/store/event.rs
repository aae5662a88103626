//! The `event` table. Every read requires a `Readable` task.

use std::iter::zip;

use bytes::Bytes;
use hub_domain::{Event, EventKind, EventSeq, Principal, TaskId, TaskView};
use hub_model::{Json, Result};
use hub_runtime::offload::compute_off_thread;
use hub_stores::{Db, Row, Sql};

use super::task::decode_state;
use super::unnest::{BulkWrite, build_bulk_write};
use crate::domain::access::Readable;
use crate::domain::batch::Batch;
use crate::domain::checkpoint::CHECKPOINT_INTERVAL;
use crate::domain::task::Detail;

pub struct ViewRequest<'a> {
    pub viewer: &'a Principal,
    pub task: &'a Readable,
    pub detail: Detail,
}

/// Reads `kind, seq, time, state, direct, payload, metadata` by position.
fn read_event(row: &Row) -> Event {
    let (kind, state, payload) =
        (EventKind::from_stored(row.get(0)), decode_state(row.get(3)), Bytes::copy_from_slice(row.get(5)));
    Event {
        kind,
        seq: row.get(1),
        time: row.get(2),
        state,
        is_direct: row.get(4),
        payload,
        metadata: row.get::<_, Option<&[u8]>>(6).map(Bytes::copy_from_slice).unwrap_or_default(),
    }
}

/// Returns each task as it was when its row was read.
pub async fn load_views(db: &Db, requests: &[ViewRequest<'_>]) -> Result<Vec<TaskView>> {
    // The status message is the latest history event or the latest progress event, so one of each is always read.
    // The metadata is returned as an event with `seq` 0.
    const SELECT: &str = "
        SELECT e.kind, e.seq, e.time, e.state, e.direct, e.payload, e.metadata, t.position
        FROM unnest($1::uuid[], $2::integer[], $3::bigint[], $4::boolean[], $5::bigint[], $6::boolean[])
            WITH ORDINALITY t (id, seq, history, artifacts, progress, needs_metadata, position),
        LATERAL (
            (SELECT kind, seq, time, state, direct, payload, metadata FROM event
                WHERE task = t.id AND kind < 2 AND seq <= t.seq ORDER BY seq DESC LIMIT t.history)
            UNION ALL
            (SELECT kind, seq, time, state, direct, payload, metadata FROM event
                WHERE task = t.id AND kind = 2 AND seq <= t.seq ORDER BY seq DESC LIMIT t.progress)
            UNION ALL
            SELECT kind, seq, time, state, direct, payload, metadata FROM event
            WHERE task = t.id AND kind = 3 AND seq <= t.seq AND t.artifacts AND t.seq < $7
            UNION ALL
            SELECT retained.* FROM (SELECT WHERE t.artifacts AND t.seq >= $7 OFFSET 0) large_task
            LEFT JOIN artifact_checkpoint c ON c.task = t.id AND c.seq <= t.seq,
            unnest(coalesce(c.first_seqs, '{0}'), coalesce(c.last_seqs, ARRAY[t.seq])) r (first_seq, last_seq),
            LATERAL (
                SELECT kind, seq, time, state, direct, payload, metadata FROM event
                WHERE task = t.id AND kind = 3 AND seq BETWEEN r.first_seq AND least(r.last_seq, t.seq) OFFSET 0) retained
            UNION ALL
            SELECT 0, 0, 0, 0, false, metadata, executor_metadata FROM task WHERE id = t.id AND t.needs_metadata
        ) e";
    let views: Vec<_> = requests
        .iter()
        .map(|request| request.task.to_view(request.viewer, Vec::new(), request.detail.history_length))
        .collect();
    if requests.is_empty() {
        return Ok(views);
    }
    let (ids, seqs, history_lengths, has_artifacts, progress_counts, needs_metadata): (
        Vec<_>,
        Vec<_>,
        Vec<_>,
        Vec<_>,
        Vec<_>,
        Vec<_>,
    ) = zip(requests, &views)
        .map(|(ViewRequest { task, detail, .. }, view)| {
            let history_length = detail.history_length.map(|length| i64::from(length.max(1)));
            (
                task.id(),
                view.seq,
                history_length,
                detail.has_artifacts,
                i64::from(detail.progress_count.max(1)),
                view.metadata.is_empty(),
            )
        })
        .collect();
    let rows = db
        .query(
            SELECT,
            &[&ids, &seqs, &history_lengths, &has_artifacts, &progress_counts, &needs_metadata, &CHECKPOINT_INTERVAL],
        )
        .await?;
    let byte_count = rows.iter().map(Row::raw_size_bytes).sum();
    Ok(compute_off_thread(byte_count, move || add_events(views, rows)).await)
}

fn add_events(mut views: Vec<TaskView>, rows: Vec<Row>) -> Vec<TaskView> {
    for row in rows {
        let view = &mut views[row.get::<_, i64>(7) as usize - 1];
        match read_event(&row) {
            Event { seq: EventSeq(0), payload, metadata, .. } => {
                (view.metadata, view.executor_metadata) = (payload, metadata)
            }
            event => view.events.push(event),
        }
    }
    for view in &mut views {
        view.events.sort_unstable_by_key(|event| event.seq);
        view.drop_unrequested_history();
    }
    views
}

/// Returns up to `limit` events after `seq` whose payloads fit in `max_bytes`, at a cost that does not grow with the
/// task. Also returns the size of the next event, if it was omitted because of `max_bytes`.
pub async fn load_events_after(
    db: &Db,
    task: &Readable<TaskId>,
    seq: EventSeq,
    limit: i32,
    max_bytes: usize,
) -> Result<(Vec<Event>, Option<usize>)> {
    const SELECT: &str = "
        SELECT kind, seq, time, state, direct, CASE WHEN total <= $4 THEN payload END,
            CASE WHEN total <= $4 THEN metadata END, total
        FROM (
            SELECT *, sum(size) OVER (ORDER BY seq) AS total
            FROM event, LATERAL (SELECT octet_length(payload) + coalesce(octet_length(metadata), 0) AS size) s
            WHERE task = $1 AND kind IN (0, 1, 2, 3) AND seq > $2 AND seq <= $2 + $3) e
        WHERE total - size <= $4 ORDER BY seq";
    let mut rows = db.query(SELECT, &[&**task, &seq, &limit, &(max_bytes as i64)]).await?;
    let get_total_bytes = |row: &Row| row.get::<_, i64>("total") as usize;
    let required_bytes = rows.pop_if(|row| get_total_bytes(row) > max_bytes).map(|row| get_total_bytes(&row));
    Ok((rows.iter().map(read_event).collect(), required_bytes))
}

/// Whether an event before `seq` has a chunk of the artifact `artifact_id`. The search starts at the nearest event.
pub async fn has_earlier_chunk(db: &Db, task: &Readable, seq: EventSeq, artifact_id: &str) -> Result<bool> {
    const SELECT: &str = "
        SELECT FROM event WHERE task = $1 AND kind = 3 AND seq < $2 AND substr(payload, 1, length($3::bytea)) = $3
        ORDER BY seq DESC LIMIT 1";
    let payload_prefix = format!("{{\"artifactId\":{}", Json::of(&artifact_id).text());
    Ok(db.query_opt(SELECT, &[&task.id(), &seq, &payload_prefix.as_bytes()]).await?.is_some())
}

pub(super) fn build_insert(batch: &Batch) -> BulkWrite<'_> {
    const INSERT: &str = "
        INSERT INTO event (task, kind, seq, time, state, direct, payload, metadata)
        SELECT unnest($1::uuid[]), unnest($2::integer[]), unnest($3::integer[]), unnest($4::bigint[]),
            unnest($5::integer[]), unnest($6::boolean[]), unnest($7::bytea[]), unnest($8::bytea[])";
    let rows = batch.collect_changes(|entry| &entry.events);
    build_bulk_write!(
        INSERT,
        rows,
        |(entry, event)| entry.task.id(),
        event.kind as i32,
        event.seq,
        event.time,
        event.state as i32,
        event.is_direct,
        &event.payload[..],
        Some(&event.metadata[..]).filter(|metadata| !metadata.is_empty())
    )
}
