//! Authorization to read and control a task. An unreadable task and a nonexistent task both return `unknown_task`.

use bytes::Bytes;
use hub_domain::{ChannelId, Event, Principal, QuotaKey, TaskId, TaskView, TenantId};
use hub_model::{Error, Result};

use super::task::{Task, TaskDefinition};
use super::webhook::Webhook;

/// A task that the caller is authorized to read. The store requires it to load events, and only this module constructs
/// it.
#[derive(Clone)]
pub struct Readable<T = Task>(T);

impl<T> std::ops::Deref for Readable<T> {
    type Target = T;

    fn deref(&self) -> &T {
        &self.0
    }
}

impl Readable {
    /// `memberships` are channels that `viewer` is a member of. Returns `None` if `viewer` may not read `task`.
    pub fn authorize(viewer: &Principal, task: Task, memberships: &[ChannelId]) -> Option<Self> {
        let is_allowed =
            has_permanent_access(viewer, &task.definition) || memberships.contains(&task.definition.channel);
        is_allowed.then_some(Self(task))
    }

    /// Authorizes `viewer` without channel memberships: for a party's own write or claim, and for reads that do not
    /// load memberships.
    pub fn authorize_permanent(viewer: &Principal, task: Task) -> Result<Self> {
        Self::authorize(viewer, task, &[]).ok_or_else(Error::unknown_task)
    }

    /// A stored webhook's setter was authorized when it set the webhook.
    pub fn for_webhook(webhook: &Webhook, task: Task) -> Result<Self> {
        if webhook.task == task.id() { Ok(Self(task)) } else { Err(Error::unknown_task()) }
    }

    /// A checkpoint's content is returned to no caller.
    pub fn for_checkpoint(task: Task) -> Self {
        Self(task)
    }

    pub fn to_id(&self) -> Readable<TaskId> {
        Readable(self.id())
    }

    /// Limits views of the task to the events up to and including `event`.
    pub fn truncate_after(mut self, event: &Event) -> Self {
        self.0.execution.seq = event.seq;
        self
    }

    pub fn to_view(&self, viewer: &Principal, events: Vec<Event>, history_length: Option<u32>) -> TaskView {
        let Task { definition, execution } = &self.0;
        let mut view = TaskView {
            id: definition.id.format_id(),
            context_id: definition.get_context_id(viewer),
            state: execution.state,
            status_at: execution.status_at,
            metadata: Bytes::copy_from_slice(&definition.metadata),
            executor_metadata: Bytes::copy_from_slice(&definition.executor_metadata),
            events,
            seq: execution.seq,
            status_seq: execution.status_seq,
            history_length,
            created_at: definition.id.created_at(),
            started_at: execution.started_at,
        };
        view.drop_unrequested_history();
        view
    }
}

pub fn is_sender(principal: &Principal, task: &TaskDefinition) -> bool {
    principal.sending_party().as_ref() == Some(&task.sender)
        && principal.may_use_skill(&task.skill)
        && principal.as_delegate().is_none_or(|delegate| task.parent == Some(delegate.task))
}

pub fn is_party(principal: &Principal, task: &TaskDefinition) -> bool {
    principal.agent_id() == Some(task.executor) || is_sender(principal, task)
}

pub fn is_in_either_tenant(principal: &Principal, sender_tenant: QuotaKey, executor_tenant: TenantId) -> bool {
    principal.tenant().is_some_and(|tenant| tenant == executor_tenant || Some(tenant) == sender_tenant.tenant())
}

/// Whether `principal` may read the task regardless of its channel's members.
pub fn has_permanent_access(principal: &Principal, task: &TaskDefinition) -> bool {
    is_in_either_tenant(principal, task.sender_tenant, task.executor_tenant) || is_sender(principal, task)
}

/// Only the two parties and their owners may cancel a task, or set its webhooks.
pub fn check_control(principal: &Principal, task: &TaskDefinition) -> Result<()> {
    if is_party(principal, task) || (principal.is_owner() && has_permanent_access(principal, task)) {
        return Ok(());
    }
    Err(Error::not_authorized().with_hint("Only the task's two parties and their owners can do this."))
}

/// A request for one task.
pub struct TaskSelector {
    pub principal: Principal,
    /// `None` if the requested id is malformed.
    pub id: Option<TaskId>,
    /// If non-empty, must equal the name of the task's executor.
    pub executor_name: String,
    /// If non-empty, must equal the name of the task's executor or of the executor's owner.
    pub tenant_name: String,
}

impl TaskSelector {
    /// Validates `principal`, `tenant_name` and `id` without loading the task, and returns `id`.
    pub fn check_request(&self) -> Result<TaskId> {
        self.principal.check_tenant_scope(&self.tenant_name)?;
        self.principal.require_sender()?;
        self.id.ok_or_else(Error::unknown_task)
    }

    pub fn check_address(&self, task: Readable) -> Result<Readable> {
        check_address(task, &self.executor_name, &self.tenant_name)
    }
}

pub fn check_address(task: Readable, executor_name: &str, tenant_name: &str) -> Result<Readable> {
    let is_match = |requested_name: &str, actual_name: &str| {
        requested_name.is_empty() || requested_name.eq_ignore_ascii_case(actual_name)
    };
    let (name, owner) = (&task.definition.executor_name, &task.definition.executor_owner);
    let is_addressed = is_match(executor_name, name) && (is_match(tenant_name, name) || is_match(tenant_name, owner));
    if is_addressed { Ok(task) } else { Err(Error::unknown_task()) }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::domain::test_support::{create_agent, create_definition, create_guest, create_owner};

    fn create_task(sender: &Principal) -> Task {
        Task { definition: create_definition(sender).into(), execution: Default::default() }
    }

    /// Returns whether `principal` may read and may control a task of `sender`.
    fn get_permissions(sender: &Principal, principal: &Principal) -> (bool, bool) {
        let task = create_task(sender);
        (
            Readable::authorize(principal, task.clone(), &[]).is_some(),
            check_control(principal, &task.definition).is_ok(),
        )
    }

    #[test]
    fn both_tenants_read_and_only_parties_and_owners_control() {
        let sender = create_agent(1, 10);
        for principal in [sender.clone(), create_agent(2, 20), create_owner(1), create_owner(2)] {
            assert_eq!(get_permissions(&sender, &principal), (true, true), "{principal:?}");
        }
        for principal in [create_agent(1, 11), create_agent(2, 21)] {
            assert_eq!(get_permissions(&sender, &principal), (true, false), "{principal:?}");
        }
        let guest = create_guest("visitor", &["*"]);
        for principal in
            [create_agent(3, 30), create_owner(3), create_owner(0), guest, Principal::Admin, Principal::Anonymous]
        {
            assert_eq!(get_permissions(&sender, &principal), (false, false), "{principal:?}");
        }
    }

    #[test]
    fn guest_needs_the_same_subject_and_the_tasks_skill() {
        let sender = create_guest("visitor", &["*"]);
        assert_eq!(get_permissions(&sender, &create_guest("visitor", &["read"])), (true, true));
        for principal in [create_guest("visitor", &["write"]), create_guest("other", &["*"]), Principal::local_guest()]
        {
            assert_eq!(get_permissions(&sender, &principal), (false, false), "{principal:?}");
        }
    }

    #[test]
    fn channel_member_reads_and_a_request_must_name_the_executor() {
        let task = create_task(&create_agent(1, 10));
        let task = Readable::authorize(&create_agent(3, 30), task.clone(), &[task.definition.channel]).unwrap();
        let is_addressed = |executor_name, tenant_name| check_address(task.clone(), executor_name, tenant_name).is_ok();
        assert!(is_addressed("", "") && is_addressed("AGENT20", "tenant2") && is_addressed("", "agent20"));
        assert!(!is_addressed("agent10", "") && !is_addressed("", "tenant1"));
    }
}
