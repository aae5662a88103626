//! The changes that can be submitted to the writer.

use std::sync::Arc;

use bytes::Bytes;
use hub_domain::{
    AgentId, DurationMs, Event, FileId, LeaseId, LimitOverrides, Party, Principal, TaskId, TenantId, Timestamp,
};
use hub_model::State;
use postgres_types::{FromSql, ToSql};

use super::channel::NewMember;
use super::task::{Fingerprint, Task, TaskDefinition};
use super::terms::Terms;
use super::webhook::Webhook;

pub enum Command {
    Send(Box<SendCommand>),
    Update(Box<UpdateCommand>),
    Attach(Box<AttachCommand>),
    SetWebhook(Box<Webhook>),
    RecordDelivery(DeliveryCommand),
    Cancel(TaskId),
    /// Cancels the task, unless it has ended, because one of its ancestors was canceled or has failed.
    CancelDescendant(TaskId),
    /// Cancels the task on behalf of the admin, if it is still queued.
    CancelQueued(TaskId),
    Expire(TaskId),
}

/// The tenant that is charged for a command's content, and its limits.
#[derive(Clone, Default)]
pub struct ChargedTenant {
    pub id: Option<TenantId>,
    pub limits: LimitOverrides,
}

impl From<&Principal> for ChargedTenant {
    fn from(principal: &Principal) -> Self {
        Self { id: principal.issuing_tenant(), limits: principal.limits().clone() }
    }
}

#[derive(Clone)]
pub struct FileLink {
    pub id: FileId,
    pub name: String,
}

/// Whether the response to the send with this fingerprint reached its caller.
pub struct DeliveryCommand {
    pub task: TaskId,
    pub fingerprint: Fingerprint,
    pub is_follow_up: bool,
    pub is_delivered: bool,
}

/// A caller's message that has been admitted.
pub struct SendCommand {
    pub charged_tenant: ChargedTenant,
    /// The task to create, or the task to continue with its new skill and metadata.
    pub definition: Arc<TaskDefinition>,
    pub is_follow_up: bool,
    pub message: Bytes,
    pub fingerprint: Fingerprint,
    pub idempotency: Option<IdempotencyRecord>,
    /// Whether the caller waits for the end of the turn and has no `Idempotency-Key` for retries.
    pub tracks_delivery: bool,
    pub timeout: Option<DurationMs>,
    pub not_before: Option<Timestamp>,
    /// Set if the grant limits the number of new tasks.
    pub terms: Option<Terms>,
    pub files: Vec<FileLink>,
    pub new_members: Vec<NewMember>,
    /// Whether `new_members` count against the channel's member limit.
    pub joins_shared_channel: bool,
    pub webhook: Option<Webhook>,
}

pub struct UpdateCommand {
    pub charged_tenant: ChargedTenant,
    pub task: TaskId,
    /// The caller, if it is an agent.
    pub executor: Option<AgentId>,
    pub lease: Option<LeaseId>,
    pub step: i32,
    pub state: Option<State>,
    pub message: Bytes,
    pub artifacts: Vec<Bytes>,
    pub is_direct: bool,
    /// A JSON object, or empty.
    pub metadata: Bytes,
    pub keeps_in_history: bool,
    pub is_resumable: bool,
    pub retry_delay: Option<DurationMs>,
    pub read_message_count: i32,
    /// Whether a renewal also restarts the inactivity timeout.
    pub keeps_alive: bool,
    pub files: Vec<FileLink>,
    pub idempotency: Option<IdempotencyRecord>,
}

/// If `file` is `None`, the command is only validated.
pub struct AttachCommand {
    pub charged_tenant: ChargedTenant,
    pub task: TaskId,
    pub is_by_executor: bool,
    pub lease: Option<LeaseId>,
    pub file: Option<FileLink>,
    pub artifact: Bytes,
    pub idempotency: Option<IdempotencyRecord>,
}

/// An `Idempotency-Key`, scoped to its caller and operation.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, FromSql, ToSql)]
#[postgres(transparent)]
pub struct IdempotencyKey(Fingerprint);

#[derive(Clone, Copy)]
pub struct IdempotencyRecord {
    pub key: IdempotencyKey,
    pub content: Fingerprint,
}

pub struct CommandResult {
    /// The task immediately after the command was applied.
    pub task: Task,
    /// The task's only event, if the command created it.
    pub first_event: Option<Event>,
    /// Whether the command is a duplicate of an earlier command.
    pub is_duplicate: bool,
}

impl IdempotencyRecord {
    /// Returns `None` if `key` is empty.
    pub fn new<'a>(party: &Party, scope: &str, key: &str, content: impl IntoIterator<Item = &'a [u8]>) -> Option<Self> {
        (!key.is_empty()).then(|| Self {
            key: IdempotencyKey(Fingerprint::compute([&party.to_string(), scope, key].map(str::as_bytes))),
            content: Fingerprint::compute(content),
        })
    }
}

impl UpdateCommand {
    pub fn payload_bytes(&self) -> usize {
        self.metadata.len() + self.message.len() + self.artifacts.iter().map(Bytes::len).sum::<usize>()
    }

    /// An update that only renews the lease.
    #[cfg(test)]
    pub fn new(task: TaskId, executor: Option<AgentId>) -> Self {
        let (message, artifacts, files) = Default::default();
        Self {
            charged_tenant: ChargedTenant::default(),
            task,
            executor,
            lease: None,
            step: 0,
            state: None,
            message,
            artifacts,
            is_direct: false,
            metadata: Bytes::new(),
            keeps_in_history: false,
            is_resumable: false,
            retry_delay: None,
            read_message_count: 0,
            keeps_alive: false,
            files,
            idempotency: None,
        }
    }
}

impl Command {
    /// The stored task that the command changes.
    pub fn task(&self) -> Option<TaskId> {
        match self {
            Self::Send(send) => send.is_follow_up.then_some(send.definition.id),
            Self::Update(update) => Some(update.task),
            Self::Attach(attachment) => Some(attachment.task),
            Self::SetWebhook(webhook) => Some(webhook.task),
            Self::RecordDelivery(delivery) => Some(delivery.task),
            Self::Cancel(task) | Self::CancelDescendant(task) | Self::CancelQueued(task) | Self::Expire(task) => {
                Some(*task)
            }
        }
    }

    pub fn get_charged_tenant(&self) -> Option<&ChargedTenant> {
        match self {
            Self::Send(send) => Some(&send.charged_tenant),
            Self::Update(update) => Some(&update.charged_tenant),
            Self::Attach(attachment) => Some(&attachment.charged_tenant),
            _ => None,
        }
    }

    pub fn as_send(&self) -> Option<&SendCommand> {
        if let Self::Send(send) = self { Some(send) } else { None }
    }

    /// The command's fingerprint. The writer must also lock the task that has it.
    pub fn fingerprint(&self) -> Option<Fingerprint> {
        match self {
            Self::Send(send) => Some(send.fingerprint),
            Self::RecordDelivery(delivery) => Some(delivery.fingerprint),
            _ => None,
        }
    }

    pub fn sets_executor_metadata(&self) -> bool {
        matches!(self, Self::Update(update) if !update.metadata.is_empty())
    }

    pub fn sets_webhook(&self) -> bool {
        matches!(self, Self::SetWebhook(_)) || self.as_send().is_some_and(|send| send.webhook.is_some())
    }

    pub fn idempotency(&self) -> Option<IdempotencyRecord> {
        match self {
            Self::Send(send) => send.idempotency,
            Self::Update(update) => update.idempotency,
            Self::Attach(attachment) => attachment.idempotency,
            _ => None,
        }
    }

    pub fn payload_bytes(&self) -> usize {
        match self {
            Self::Send(send) => send.message.len() + send.definition.metadata.len(),
            Self::Update(update) => update.payload_bytes(),
            _ => 0,
        }
    }
}
