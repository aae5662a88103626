//! The statistics tables: `daily_usage`, `activity` and `agent_storage`.

use hub_domain::{GUESTS_NAME, TenantId};
use hub_model::Result;
use hub_stores::{Db, Row, Sql, read_row};

use super::counter::SENDER_BYTES_OFFSET;
use super::unnest::build_bulk_write;
use crate::domain::usage::{PendingUsage, RETAINED_DAY_COUNT, TopOrder, TopRow, TrafficRow};

const IS_IN_LAST_MINUTE: &str = "start_time > now_ms() - 60000";
const IS_IN_LAST_HOUR: &str = "start_time > now_ms() - 3600000";

/// Each statement locks its rows in key order.
pub async fn add_usage(db: &Db, usage: &PendingUsage) -> Result<()> {
    const UPSERT_DAYS: &str = "
        INSERT INTO daily_usage AS stored
        SELECT sender_tenant, now_ms() / 86400000, sender_name, min(sender_owner), executor_tenant, executor_name,
            min(executor_owner), sum(task_count), sum(sender_bytes), sum(executor_bytes)
        FROM unnest($1::bigint[], $2::text[], $3::text[], $4::bigint[], $5::text[], $6::text[], $7::bigint[],
            $8::bigint[], $9::bigint[]) u (sender_tenant, sender_name, sender_owner, executor_tenant, executor_name,
            executor_owner, task_count, sender_bytes, executor_bytes)
        WHERE sender_bytes + executor_bytes > 0 GROUP BY 1, 3, 5, 6 ORDER BY 1, 3, 5, 6
        ON CONFLICT (sender_tenant, day, sender_name, executor_tenant, executor_name) DO UPDATE
        SET task_count = stored.task_count + excluded.task_count,
            sender_bytes = stored.sender_bytes + excluded.sender_bytes,
            executor_bytes = stored.executor_bytes + excluded.executor_bytes";
    const UPSERT_ACTIVITY: &str = "
        INSERT INTO activity AS stored SELECT now_ms() / 5000 * 5000, tenant, name, sum(messages), sum(throttled)
        FROM unnest($1::bigint[], $2::text[], $3::bigint[], $4::bigint[]) u (tenant, name, messages, throttled)
        WHERE messages + throttled > 0 GROUP BY 2, 3 ORDER BY 2, 3
        ON CONFLICT (start_time, tenant, agent_name) DO UPDATE
        SET message_count = stored.message_count + excluded.message_count,
            throttled_count = stored.throttled_count + excluded.throttled_count";
    const UPSERT_STORAGE: &str = "
        INSERT INTO agent_storage AS stored SELECT tenant, name, sum(bytes)
        FROM unnest($1::bigint[], $2::text[], $3::bigint[]) u (tenant, name, bytes)
        WHERE bytes <> 0 GROUP BY 1, 2 ORDER BY 1, 2
        ON CONFLICT (tenant, agent_name) DO UPDATE SET bytes = stored.bytes + excluded.bytes";
    let (mut activity_rows, mut storage_rows) = (Vec::new(), Vec::new());
    for pair in usage.pairs.values() {
        let [sender, executor] =
            [pair.sender_tenant.issuing_tenant(), Some(pair.executor_tenant)].map(TenantId::encode);
        activity_rows.push((sender, &pair.sender_name, pair.message_count, 0));
        storage_rows.push((sender, &pair.sender_name, pair.written_bytes[0] - pair.deleted_bytes[0]));
        storage_rows.push((executor, &pair.executor_name, pair.written_bytes[1] - pair.deleted_bytes[1]));
    }
    activity_rows.extend(usage.throttled_counts.iter().map(|((tenant, name), count)| (*tenant, name, 0, *count)));
    let writes = [
        build_bulk_write!(
            UPSERT_DAYS,
            Vec::from_iter(usage.pairs.values()),
            |pair| pair.sender_tenant,
            &pair.sender_name,
            &pair.sender_owner,
            pair.executor_tenant,
            &pair.executor_name,
            &pair.executor_owner,
            pair.task_count,
            pair.written_bytes[0],
            pair.written_bytes[1]
        ),
        build_bulk_write!(UPSERT_ACTIVITY, activity_rows, |row| row.0, row.1, row.2, row.3),
        build_bulk_write!(UPSERT_STORAGE, storage_rows, |row| row.0, row.1, row.2),
    ];
    db.begin().await?.commit_with(&writes.each_ref().map(|write| write.to_statement())).await.map(drop)
}

pub async fn delete_expired_rows(db: &Db) -> Result<()> {
    let sql = format!(
        "WITH days AS (
            DELETE FROM daily_usage WHERE ctid = ANY(array(
                SELECT ctid FROM daily_usage WHERE day <= now_ms() / 86400000 - {RETAINED_DAY_COUNT}
                LIMIT 10000 FOR UPDATE SKIP LOCKED)))
        DELETE FROM activity WHERE ctid = ANY(array(
            SELECT ctid FROM activity WHERE NOT {IS_IN_LAST_MINUTE} AND (throttled_count = 0 OR NOT {IS_IN_LAST_HOUR})
            FOR UPDATE SKIP LOCKED))"
    );
    db.query(&sql, &[]).await.map(drop)
}

/// Returns `tenant`'s traffic of the last `day_count` days by day, by agent and by contact.
pub async fn load_traffic(db: &Db, tenant: TenantId, day_count: i64) -> Result<[Vec<TrafficRow>; 3]> {
    const SELECT: &str = "
        WITH traffic (day, agent, contact, tasks_sent, tasks_received, bytes_sent, bytes_received) AS (
            SELECT day, sender_name, executor_owner, task_count, 0, sender_bytes, executor_bytes FROM daily_usage
            WHERE sender_tenant = $1 AND day > now_ms() / 86400000 - $2
            UNION ALL
            SELECT day, executor_name, sender_owner, 0, task_count, executor_bytes, sender_bytes FROM daily_usage
            WHERE executor_tenant = $1 AND day > now_ms() / 86400000 - $2)
        SELECT * FROM (
            SELECT CASE WHEN day IS NOT NULL THEN 0 WHEN agent IS NOT NULL THEN 1 ELSE 2 END AS dimension,
                coalesce(to_char(date '1970-01-01' + day::integer, 'YYYY-MM-DD'), agent, contact COLLATE \"C\") AS name,
                sum(tasks_sent)::bigint AS tasks_sent, sum(tasks_received)::bigint AS tasks_received,
                sum(bytes_sent)::bigint AS bytes_sent, sum(bytes_received)::bigint AS bytes_received,
                row_number() OVER (PARTITION BY grouping(day, agent, contact)
                    ORDER BY day DESC, sum(tasks_sent + tasks_received) DESC, agent, contact) AS rank
            FROM traffic GROUP BY GROUPING SETS (day, agent, contact)) totals
        WHERE rank <= 1000 ORDER BY rank";
    let mut dimensions: [Vec<_>; 3] = Default::default();
    for row in db.query(SELECT, &[&tenant, &day_count]).await? {
        dimensions[row.get::<_, i32>("dimension") as usize]
            .push(read_row!(row => TrafficRow { name, tasks_sent, tasks_received, bytes_sent, bytes_received }));
    }
    Ok(dimensions)
}

/// Returns the maximum per-sender message count of `tenant` in the last minute.
pub async fn load_max_message_count(db: &Db, tenant: TenantId) -> Result<i64> {
    let sql = format!(
        "SELECT sum(message_count)::bigint FROM activity WHERE {IS_IN_LAST_MINUTE} AND tenant = $1
         GROUP BY agent_name ORDER BY 1 DESC LIMIT 1"
    );
    Ok(db.query_opt(&sql, &[&tenant]).await?.map_or(0, |row| row.get(0)))
}

/// Ranks agents if `is_by_agent` is set, and otherwise tenants.
pub async fn list_top(db: &Db, is_by_agent: bool, order: TopOrder, limit: i64) -> Result<Vec<TopRow>> {
    let order_column = ["waiting", "message_count", "throttled_count", "stored_bytes"][order as usize];
    let sql = format!(
        "WITH usage_row (tenant, name, waiting, working, active_sent, message_count, throttled_count, stored_bytes) AS (
            SELECT executor_tenant, executor_name COLLATE \"C\", count(*) FILTER (WHERE state = 1 AND not_before IS NULL),
                count(*) FILTER (WHERE state = 2), 0, 0, 0, 0
            FROM task WHERE due_at IS NOT NULL GROUP BY 1, 2
            UNION ALL
            SELECT greatest(sender_tenant, -sender_tenant - 1),
                CASE WHEN sender_tenant < 0 THEN '{GUESTS_NAME}' ELSE sender_name END, 0, 0, count(*), 0, 0, 0
            FROM task WHERE due_at IS NOT NULL GROUP BY 1, 2
            UNION ALL
            SELECT tenant, agent_name, 0, 0, 0, CASE WHEN {IS_IN_LAST_MINUTE} THEN message_count ELSE 0 END,
                throttled_count, 0
            FROM activity WHERE {IS_IN_LAST_HOUR}
            UNION ALL SELECT tenant, agent_name, 0, 0, 0, 0, 0, bytes FROM agent_storage WHERE $1 AND bytes > 0
            UNION ALL SELECT tenant, '', 0, 0, 0, 0, 0, bytes FROM file_usage WHERE NOT $1 AND bytes > 0
            UNION ALL
            SELECT key % (1::bigint << 60), '', 0, 0, 0, 0, 0, value FROM counter
            WHERE NOT $1 AND key >= {SENDER_BYTES_OFFSET} AND value > 0)
        SELECT tenant, CASE WHEN $1 THEN name END AS agent_name, sum(waiting)::bigint AS waiting,
            sum(working)::bigint AS working, sum(active_sent)::bigint AS active_sent,
            sum(message_count)::bigint AS message_count, sum(throttled_count)::bigint AS throttled_count,
            sum(stored_bytes)::bigint AS stored_bytes
        FROM usage_row GROUP BY 1, 2 ORDER BY {order_column} DESC, stored_bytes DESC, 1, 2 LIMIT $2"
    );
    let read_top_row = |row: &Row| {
        read_row!(row => TopRow {
            tenant, agent_name, waiting, working, active_sent, message_count, throttled_count, stored_bytes
        })
    };
    Ok(db.query(&sql, &[&is_by_agent, &limit]).await?.iter().map(read_top_row).collect())
}
