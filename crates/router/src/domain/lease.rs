//! Leases. An expired lease returns its task to the queue, and its holder can resume it until another worker claims it.

use bytes::Bytes;
use hub_domain::{DurationMs, EventKind, LeaseId, WorkerTag};
use hub_model::{Reason, Result, State};

use super::context::RuleContext;
use super::transition::{TaskChangeSet, encode_status_text};

const MAX_ATTEMPTS: i32 = 3;

#[derive(Clone, Copy, Default)]
pub struct LeaseRequest {
    pub length: DurationMs,
    pub worker: Option<WorkerTag>,
    pub accepts_messages: bool,
}

impl TaskChangeSet {
    pub fn is_claimable(&self, context: RuleContext) -> bool {
        self.task.is_queued() && self.task.execution.due_at > Some(context.now)
    }

    pub fn grant_lease(&mut self, context: RuleContext, request: LeaseRequest) -> &mut Self {
        self.report_status(context, State::Working, EventKind::Progress, Bytes::new(), false);
        let execution = &mut self.task.execution;
        (execution.lease, execution.lapsed_at) = (Some(LeaseId::generate(request.worker)), None);
        (execution.lease_until, execution.lease_length) = (Some(context.now + request.length), request.length);
        (execution.attempt, execution.step) = (execution.attempt + 1, 0);
        execution.correction_count = request.accepts_messages.then_some(0);
        self.update_due_time(context)
    }

    /// Whether the task has a lease that is current, or that can be resumed.
    pub(super) fn has_holder(&self) -> bool {
        self.task.execution.lease_until.is_some() || self.task.execution.lapsed_at.is_some()
    }

    /// Whether the lease has expired, and no other worker may run the task again.
    pub fn is_reserved_for_holder(&self) -> bool {
        let execution = &self.task.execution;
        execution.lapsed_at.is_some() && (execution.has_output || execution.attempt >= MAX_ATTEMPTS)
    }

    pub(super) fn requires_lease(&self) -> bool {
        self.task.execution.lease_until.is_some() || self.is_reserved_for_holder()
    }

    pub(super) fn check_lease(&self, presented_lease: Option<LeaseId>) -> Result<()> {
        let execution = &self.task.execution;
        match presented_lease {
            None if !self.requires_lease() => Ok(()),
            None => Err(Reason::Conflict.with_message("the task is claimed, so its `lease` is required")),
            Some(_) if presented_lease == execution.lease && self.has_holder() => Ok(()),
            Some(_) => {
                Err(Reason::Conflict.with_message("the lease has expired").with_hint("Stop working on this task."))
            }
        }
    }

    /// Applies a write that passed `check_lease`. If `presented_lease` is `None`, an expired lease is revoked.
    pub(super) fn renew_lease(&mut self, context: RuleContext, presented_lease: Option<LeaseId>) {
        if self.task.execution.lapsed_at.take().is_some() {
            self.task.execution.lease = presented_lease;
            if presented_lease.is_some() {
                self.set_status(context, State::Working, EventKind::Progress, Bytes::new());
            }
        }
        if presented_lease.is_some() && self.task.state() == State::Working {
            self.task.execution.lease_until = Some(context.now + self.task.execution.lease_length);
        }
    }

    pub(super) fn expire_lease(&mut self, context: RuleContext) -> &mut Self {
        (self.task.execution.lease_until, self.task.execution.lapsed_at) = (None, Some(context.now));
        self.has_lease_expired = true;
        self.set_status(context, State::Submitted, EventKind::Progress, Bytes::new());
        self.update_due_time(context)
    }

    /// Fails a task that is reserved for the holder of its expired lease.
    pub fn fail_reserved_task(&mut self, context: RuleContext) -> &mut Self {
        let reason = match self.task.execution.has_output {
            true => "The worker's lease lapsed after it had produced output, so the task cannot be run again.".into(),
            false => format!("The worker's lease lapsed on each of {MAX_ATTEMPTS} attempts."),
        };
        self.task.execution.lease = None;
        self.stop_task(context, State::Failed, encode_status_text(&reason))
    }
}
