//! Lists of the tasks that a viewer can read, newest status first.

use std::sync::LazyLock;

use hub_domain::{ChannelId, Party, Principal, QuotaKey, TaskId, Timestamp};
use hub_model::{Result, State};
use hub_stores::postgres::Param;
use hub_stores::{Db, Sql};
use uuid::Uuid;

use super::channel::SELECT_MEMBERSHIPS;
use super::task::{COLUMNS, decode_state, read_task};
use crate::domain::task::{Task, TaskFilter};

/// Applies to `task_count` as well as to `task`.
const IS_IN_GROUP: &str = r#"
    ($3::text[] IS NULL OR skill = ANY($3)) AND $7 IN ('', lower(executor_name COLLATE "C"))
    AND $8 IN ('', lower(executor_name COLLATE "C"), lower(executor_owner COLLATE "C"))"#;
const IS_IN_CHANNEL_SINCE: &str = "($4::uuid[] IS NULL OR channel = ANY($4)) AND status_at >= $6";
/// The conditions for sent and received tasks. They are mutually exclusive, and each has an index by state and time.
const PARTY_CONDITIONS: [&str; 2] = [
    "sender_tenant = $1 AND ($1 > 0::bigint OR sender = $2)",
    "executor_tenant = $1 AND sender_tenant <> executor_tenant",
];
const ORDER_CLAUSE: &str = "ORDER BY status_at DESC, id DESC";

/// The tasks that the viewer reads only as a member of their channel.
fn format_member_tasks() -> String {
    format!(
        "task WHERE channel IN (SELECT id FROM channel WHERE is_multi_party AND id IN ({SELECT_MEMBERSHIPS}))
            AND $1 > 0::bigint AND $1 NOT IN (sender_tenant, executor_tenant)
            AND state = ANY($5) AND {IS_IN_GROUP} AND {IS_IN_CHANNEL_SINCE}"
    )
}

/// Merges the newest tasks of each state in `$5`. For the terminal states in `$12`, a scan is limited to the count in
/// `task_count`, because it would otherwise scan all of a tenant's tasks.
static SELECT_PAGE: LazyLock<String> = LazyLock::new(|| {
    let cursor_clause = format!("(status_at, id) < ($9, $10) {ORDER_CLAUSE}");
    let [sent_sql, received_sql] = PARTY_CONDITIONS.map(|party_condition| {
        let condition = format!("{party_condition} AND state = listed_state AND {IS_IN_GROUP}");
        let count_sql =
            format!("SELECT coalesce(sum(count), 0) FROM (SELECT count FROM task_count WHERE {condition} LIMIT $11) c");
        format!(
            "SELECT m.* FROM unnest($5::integer[]) listed_state, LATERAL (
                SELECT * FROM task WHERE {condition} AND {IS_IN_CHANNEL_SINCE} AND {cursor_clause}
                LIMIT least($11::bigint, CASE WHEN listed_state = ANY($12) THEN ({count_sql}) END)) m"
        )
    });
    let member_sql = format!("(SELECT * FROM {} AND {cursor_clause} LIMIT $11)", format_member_tasks());
    format!(
        "SELECT {} FROM ({sent_sql} UNION ALL {received_sql} UNION ALL {member_sql}) t {ORDER_CLAUSE} LIMIT $11",
        *COLUMNS
    )
});

/// Counts the tasks in the states of `$9`, and reads the counts of the other states in `$5` from `task_count`, which
/// has no channel or time column.
static SELECT_TOTAL: LazyLock<String> = LazyLock::new(|| {
    let [sent_sql, received_sql] = PARTY_CONDITIONS.map(|condition| {
        format!(
            "(SELECT count(*) FROM task WHERE {condition} AND state = ANY($9) AND {IS_IN_GROUP} AND {IS_IN_CHANNEL_SINCE})
            + (SELECT coalesce(sum(count), 0)::bigint FROM task_count
                WHERE {condition} AND state = ANY($5) AND state <> ALL($9) AND {IS_IN_GROUP})"
        )
    });
    format!("SELECT {sent_sql} + {received_sql} + (SELECT count(*) FROM {}) AS total", format_member_tasks())
});

pub struct TaskQuery<'a> {
    quota_key: i64,
    party: Party,
    skills: Option<&'a [String]>,
    channels: Option<Vec<ChannelId>>,
    states: Vec<i32>,
    filter: &'a TaskFilter,
}

impl<'a> TaskQuery<'a> {
    /// `channels` are the channels that match `filter.context_id`. The names in `filter` must be in lower case.
    pub fn new(viewer: &'a Principal, filter: &'a TaskFilter, channels: Option<Vec<ChannelId>>) -> Result<Self> {
        let states =
            (1..=State::AuthRequired as i32).filter(|state| [0, *state].contains(&(filter.state as i32))).collect();
        let (quota_key, party) = (viewer.quota_key().map_or(0, QuotaKey::encode), viewer.require_party()?);
        Ok(Self { quota_key, party, skills: viewer.skill_restriction(), channels, states, filter })
    }

    fn get_params(&self) -> [Param<'_>; 8] {
        let TaskFilter { changed_since, executor_name, tenant_name, .. } = self.filter;
        [
            &self.quota_key,
            &self.party,
            &self.skills,
            &self.channels,
            &self.states,
            changed_since,
            executor_name,
            tenant_name,
        ]
    }

    fn filter_states(&self, is_terminal: bool) -> Vec<i32> {
        self.states.iter().copied().filter(|state| decode_state(*state).is_terminal() == is_terminal).collect()
    }

    pub async fn list_tasks(
        &self,
        db: &Db,
        before_position: Option<(Timestamp, TaskId)>,
        limit: i64,
    ) -> Result<Vec<Task>> {
        let ((time, id), terminal_states) =
            (before_position.unwrap_or((Timestamp(i64::MAX), TaskId(Uuid::max()))), self.filter_states(true));
        let params = [&self.get_params()[..], &[&time, &id, &limit, &terminal_states]].concat();
        Ok(db.query(&SELECT_PAGE, &params).await?.iter().map(read_task).collect())
    }

    pub async fn count_tasks(&self, db: &Db) -> Result<i64> {
        let can_use_task_count = self.channels.is_none() && self.filter.changed_since == Timestamp(0);
        let counted_states = if can_use_task_count { self.filter_states(false) } else { self.states.clone() };
        Ok(db.query_one(&SELECT_TOTAL, &[&self.get_params()[..], &[&counted_states]].concat()).await?.get("total"))
    }
}
