//! The notifications of a committed batch, for subscribers and other replicas.

use std::sync::Arc;

use bytes::Bytes;
use hub_domain::{AgentId, ChannelId, Event, EventSeq, InboxSeq, Party, QuotaKey, TaskId, TenantId};

use super::task::Task;

pub struct TaskNotice {
    pub id: TaskId,
    /// The sequence number of the task's latest event.
    pub seq: EventSeq,
    pub events: Vec<Event>,
    /// Whether `events` omits the payloads, which a subscriber must then read from Postgres.
    pub is_stripped: bool,
}

#[derive(Clone)]
pub struct TaskChange {
    pub notice: Arc<TaskNotice>,
    pub is_claimable: bool,
    pub channel: ChannelId,
    pub sender: Party,
    pub sender_tenant: QuotaKey,
    pub sender_name: String,
    pub executor: AgentId,
    pub executor_tenant: TenantId,
    pub executor_name: String,
}

pub struct InboxNotice {
    pub agent: AgentId,
    pub head: InboxSeq,
    /// A bitmask of the kinds of the new items.
    pub kinds: u32,
}

impl TaskNotice {
    pub fn strip_payloads(&self) -> Self {
        let events =
            self.events.iter().map(|event| Event { payload: Bytes::new(), metadata: Bytes::new(), ..*event }).collect();
        Self { events, is_stripped: true, ..*self }
    }
}

impl TaskChange {
    pub fn new(task: &Task, notice: Arc<TaskNotice>) -> Self {
        let definition = &task.definition;
        Self {
            notice,
            is_claimable: task.is_queued(),
            channel: definition.channel,
            sender: definition.sender.clone(),
            sender_tenant: definition.sender_tenant,
            sender_name: definition.sender_name.clone(),
            executor: definition.executor,
            executor_tenant: definition.executor_tenant,
            executor_name: definition.executor_name.clone(),
        }
    }
}
