//! Usage statistics, and the admin's views of tasks.

use std::collections::HashMap;

use hub_domain::{AgentId, EventKind, GUESTS_NAME, QuotaKey, TaskId, TenantId, Timestamp};
use hub_model::summary::{TaskSummary, parse_trace_id};

use super::task::{Task, TaskDefinition};
use super::transition::TaskChangeSet;

pub const RETAINED_DAY_COUNT: i64 = 90;

/// The activity between one sender and one executor. Each pair of byte counts has the sender's value first.
pub struct PairUsage {
    pub sender_tenant: QuotaKey,
    pub sender_name: String,
    pub sender_owner: String,
    pub executor_tenant: TenantId,
    pub executor_name: String,
    pub executor_owner: String,
    pub task_count: i64,
    pub message_count: i64,
    pub written_bytes: [i64; 2],
    pub deleted_bytes: [i64; 2],
}

/// The statistics that are not yet stored.
#[derive(Default)]
pub struct PendingUsage {
    pub pairs: HashMap<(QuotaKey, Option<AgentId>, AgentId), PairUsage>,
    /// The number of 429 responses by tenant id and sender name.
    pub throttled_counts: HashMap<(i64, String), i64>,
}

impl PendingUsage {
    fn get_pair(&mut self, task: &TaskDefinition) -> &mut PairUsage {
        self.pairs.entry((task.sender_tenant, task.sender_agent, task.executor)).or_insert_with(|| {
            let get_sender_text = |text: &str| task.sender_tenant.tenant().map_or(GUESTS_NAME, |_| text).into();
            PairUsage {
                sender_tenant: task.sender_tenant,
                sender_name: get_sender_text(&task.sender_name),
                sender_owner: get_sender_text(&task.sender_owner),
                executor_tenant: task.executor_tenant,
                executor_name: task.executor_name.clone(),
                executor_owner: task.executor_owner.clone(),
                task_count: 0,
                message_count: 0,
                written_bytes: [0; 2],
                deleted_bytes: [0; 2],
            }
        })
    }

    pub fn add_change(&mut self, entry: &TaskChangeSet) {
        let [sender_bytes, executor_bytes] = entry.get_added_bytes();
        if sender_bytes + executor_bytes > 0 {
            let pair = self.get_pair(&entry.task.definition);
            pair.task_count += i64::from(entry.is_new);
            pair.message_count += entry.events.iter().filter(|event| event.kind == EventKind::Request).count() as i64;
            pair.written_bytes[0] += sender_bytes;
            pair.written_bytes[1] += executor_bytes;
        }
    }

    pub fn add_deletion(&mut self, task: &Task) {
        let pair = self.get_pair(&task.definition);
        pair.deleted_bytes[0] += task.execution.sender_bytes;
        pair.deleted_bytes[1] += task.execution.executor_bytes;
    }
}

pub struct TrafficRow {
    pub name: String,
    pub tasks_sent: i64,
    pub tasks_received: i64,
    pub bytes_sent: i64,
    pub bytes_received: i64,
}

pub struct QueueDepth {
    pub waiting: i64,
    pub working: i64,
    pub delayed: i64,
    pub oldest_age: hub_domain::DurationMs,
}

pub struct TopRow {
    pub tenant: i64,
    pub agent_name: Option<String>,
    pub waiting: i64,
    pub working: i64,
    pub active_sent: i64,
    pub message_count: i64,
    pub throttled_count: i64,
    pub stored_bytes: i64,
}

#[derive(Clone, Copy)]
pub enum TopOrder {
    Waiting,
    Rate,
    Throttled,
    Storage,
}

impl TopOrder {
    pub fn parse(text: &str) -> hub_model::Result<Self> {
        match text {
            "waiting" => Ok(Self::Waiting),
            "" | "rate" => Ok(Self::Rate),
            "throttled" => Ok(Self::Throttled),
            "storage" => Ok(Self::Storage),
            _ => Err(hub_model::Error::invalid("sort", "must be one of waiting, rate, throttled, storage")),
        }
    }
}

pub fn summarize_task(task: &Task) -> TaskSummary {
    let Task { definition, execution } = task;
    TaskSummary {
        id: task.id().format_id(),
        state: task.state(),
        from: definition.sender_name.clone(),
        from_user: definition.sender_owner.clone(),
        to: definition.executor_name.clone(),
        to_user: definition.executor_owner.clone(),
        skill: definition.skill.clone(),
        created_at: task.id().created_at().to_rfc3339(),
        started_at: execution.started_at.map(Timestamp::to_rfc3339),
        updated_at: execution.status_at.to_rfc3339(),
        attempt: execution.attempt + execution.retry_count,
        event_count: execution.seq.0,
        stored_bytes: task.get_charged_bytes(),
        parent_task_id: definition.parent.map(TaskId::format_id),
        trace_id: parse_trace_id(&definition.traceparent),
    }
}
