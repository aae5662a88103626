//! A task, without its events. Each field of `TaskDefinition` and `ExecutionState` is a column with the same name.

use std::sync::Arc;

use hub_domain::{
    AgentId, AgentRef, ChannelId, DurationMs, EventSeq, LeaseId, Party, Principal, QuotaKey, TaskId, TenantId,
    Timestamp,
};
use hub_model::{Result, State};
use hub_runtime::keys::compute_digest;
use postgres_types::{FromSql, ToSql};
use uuid::Uuid;

use super::channel::ChannelRef;
use super::lineage::Lineage;
use super::terms::GrantId;

/// The approximate maximum size of a page of tasks.
pub const MAX_PAGE_BYTES: usize = 8 << 20;

/// The first 128 bits of a digest, which distinguish contents and halve the size of an index.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Hash, FromSql, ToSql)]
#[postgres(transparent)]
pub struct Fingerprint(pub Uuid);

impl Fingerprint {
    pub fn compute<'a>(segments: impl IntoIterator<Item = &'a [u8]>) -> Self {
        Self(Uuid::from_slice(&compute_digest(segments)[..16]).expect("a UUID has 16 bytes"))
    }
}

/// The fields that only the sender's messages set.
#[derive(Clone, Debug)]
pub struct TaskDefinition {
    pub id: TaskId,
    pub channel: ChannelId,
    /// The sender's private name for the channel, or empty.
    pub context_name: String,
    /// Whether `context_name` belongs to the sender's tenant rather than to the sender.
    pub is_tenant_context_name: bool,
    pub sender: Party,
    pub sender_agent: Option<AgentId>,
    pub sender_tenant: QuotaKey,
    pub sender_name: String,
    pub sender_owner: String,
    pub executor: AgentId,
    pub executor_tenant: TenantId,
    pub executor_name: String,
    pub executor_owner: String,
    pub notify_sender: bool,
    pub skill: String,
    /// Empty if it is not loaded.
    pub metadata: Vec<u8>,
    /// The merged metadata of the executor's updates. It is loaded with `metadata`, and a send never writes it.
    pub executor_metadata: Vec<u8>,
    /// The `traceparent` of the caller's latest message, or empty.
    pub traceparent: String,
    pub tracestate: String,
    pub parent: Option<TaskId>,
    /// Whether the task continues after an ancestor is canceled or fails.
    pub is_detached: bool,
    /// `None` if it would be the default value.
    pub lineage: Option<Lineage>,
    /// The grant whose terms count this task.
    pub one_way_grant: Option<GrantId>,
    /// Claims take a task with a higher value first.
    pub priority: i32,
}

/// The fields that change as the task runs.
#[derive(Clone, Debug, Default)]
pub struct ExecutionState {
    pub state: State,
    pub status_at: Timestamp,
    pub status_seq: EventSeq,
    /// Unlike `status_at`, it does not change when a status repeats the state.
    pub state_since: Timestamp,
    /// The time at which the executor first started processing the task.
    pub started_at: Option<Timestamp>,
    /// The sequence number of the latest event.
    pub seq: EventSeq,
    /// The time of the last status or output, plus any downtime since. The inactivity timeout is measured from it.
    pub last_activity_at: Timestamp,
    /// Computed from the caller's `timeoutSeconds`.
    pub deadline: Option<Timestamp>,
    /// The next time at which a timeout or the lease expires. `None` once the task has ended.
    pub due_at: Option<Timestamp>,
    /// The latest lease. It is retained after a worker's last update, so that a retry of that update is recognized.
    pub lease: Option<LeaseId>,
    pub lease_until: Option<Timestamp>,
    pub lease_length: DurationMs,
    pub attempt: i32,
    /// The step number of the latest update that was applied under `lease`.
    pub step: i32,
    /// Whether the current turn has produced output.
    pub has_output: bool,
    pub has_webhook: bool,
    /// The size of the message history, including each turn's metadata and the executor's.
    pub history_bytes: i64,
    pub output_bytes: i64,
    /// The fingerprint of the caller's first message, while an identical send is deduplicated to this task.
    pub fingerprint: Option<Fingerprint>,
    /// The fingerprint of the latest follow-up, while an identical follow-up is deduplicated.
    pub follow_up: Option<Fingerprint>,
    /// A turn that ends at or after this time retains its fingerprints, until its response is reported delivered.
    pub keep_fingerprint_from: Option<Timestamp>,
    /// The hub's total downtime that `last_activity_at` and `lease_until` already include.
    pub downtime_ms: DurationMs,
    pub descendant_count: i64,
    /// The end of the task's delay, while it is delayed.
    pub not_before: Option<Timestamp>,
    /// The time at which `lease` expired. Set only while its holder can still resume it.
    pub lapsed_at: Option<Timestamp>,
    /// The number of delayed retries in this turn, which `attempt` does not count.
    pub retry_count: i32,
    /// The number of the caller's messages under `lease`. `None` if its holder accepts no messages.
    pub correction_count: Option<i32>,
    /// The bytes that count against the storage quota of the sender's tenant, and of the executor's.
    pub sender_bytes: i64,
    pub executor_bytes: i64,
    /// The size of the latest progress event, which every view includes.
    pub progress_bytes: i64,
}

#[derive(Clone, Debug)]
pub struct Task {
    pub definition: Arc<TaskDefinition>,
    pub execution: ExecutionState,
}

/// Which events a view of a task includes.
#[derive(Clone, Copy, PartialEq, Eq, Hash)]
pub struct Detail {
    pub history_length: Option<u32>,
    pub has_artifacts: bool,
    /// The maximum number of progress events to include, newest first.
    pub progress_count: u32,
}

impl Detail {
    pub const FULL: Self = Self { history_length: None, has_artifacts: true, progress_count: 0 };
}

/// The filters of a list of tasks. An empty string matches every task.
pub struct TaskFilter {
    pub context_id: String,
    pub executor_name: String,
    /// The name of the executor or of its owner.
    pub tenant_name: String,
    pub state: State,
    pub changed_since: Timestamp,
}

impl TaskDefinition {
    /// A new task, without a skill or metadata.
    pub fn new(sender: &Principal, executor: &AgentRef, channel: ChannelRef) -> Result<Self> {
        Ok(Self {
            id: TaskId(Uuid::now_v7()),
            channel: channel.id,
            context_name: channel.name,
            is_tenant_context_name: channel.is_tenant_name,
            sender: sender.require_party()?,
            sender_agent: sender.agent_id(),
            sender_tenant: sender.quota_key().map_or_else(|| sender.require_tenant().map(QuotaKey::Tenant), Ok)?,
            sender_name: sender.display_name(),
            sender_owner: sender.tenant_name().unwrap_or_default().into(),
            executor: executor.id,
            executor_tenant: executor.tenant,
            executor_name: executor.name.clone(),
            executor_owner: executor.tenant_name.clone(),
            notify_sender: false,
            skill: String::new(),
            metadata: Vec::new(),
            executor_metadata: Vec::new(),
            traceparent: String::new(),
            tracestate: String::new(),
            parent: None,
            is_detached: false,
            lineage: None,
            one_way_grant: None,
            priority: 0,
        })
    }

    /// Returns `context_name` if `viewer` is the sender or shares the sender's tenant-scoped name, and otherwise the
    /// channel id.
    pub fn get_context_id(&self, viewer: &Principal) -> String {
        let is_in_sender_tenant = || viewer.tenant().map(QuotaKey::Tenant) == Some(self.sender_tenant);
        let shares_name =
            || self.is_tenant_context_name && is_in_sender_tenant() && viewer.agent_id() != Some(self.executor);
        if !self.context_name.is_empty() && (viewer.sending_party().as_ref() == Some(&self.sender) || shares_name()) {
            self.context_name.clone()
        } else {
            self.channel.format_id()
        }
    }
}

impl ExecutionState {
    /// Resets the counters that apply to one turn.
    pub fn start_turn(&mut self) {
        (self.attempt, self.retry_count, self.has_output) = (0, 0, false);
    }
}

impl Task {
    pub fn id(&self) -> TaskId {
        self.definition.id
    }

    pub fn state(&self) -> State {
        self.execution.state
    }

    pub fn is_queued(&self) -> bool {
        self.state() == State::Submitted && self.execution.not_before.is_none()
    }

    pub fn get_charged_bytes(&self) -> i64 {
        self.execution.sender_bytes + self.execution.executor_bytes
    }

    /// The approximate size of a view in bytes.
    pub fn estimate_size(&self, has_artifacts: bool) -> usize {
        (self.execution.history_bytes
            + if has_artifacts { self.execution.output_bytes } else { self.execution.progress_bytes }) as usize
    }
}
