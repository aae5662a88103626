//! The transitions of a task at its `due_at`: a timeout, the expiry of its lease, or the end of its delay.

use bytes::Bytes;
use hub_domain::{DurationMs, EventKind, EventSeq, Timestamp};
use hub_model::State;

use super::context::{Limits, RuleContext};
use super::inbox::ItemKind;
use super::transition::{TaskChangeSet, encode_status_text};

impl TaskChangeSet {
    fn get_inactivity_timeout(&self, limits: Limits) -> DurationMs {
        if self.task.state() == State::Working { limits.task_timeout } else { limits.queue_timeout }
    }

    /// Returns `None` while the task is delayed.
    pub(super) fn get_inactivity_deadline(&self, limits: Limits) -> Option<Timestamp> {
        let execution = &self.task.execution;
        execution.not_before.is_none().then(|| execution.last_activity_at + self.get_inactivity_timeout(limits))
    }

    pub(super) fn get_grace_deadline(&self, limits: Limits) -> Option<Timestamp> {
        self.task.execution.lapsed_at.filter(|_| self.is_reserved_for_holder()).map(|time| time + limits.lease_grace)
    }

    fn end_delay(&mut self, context: RuleContext) -> &mut Self {
        let execution = &mut self.task.execution;
        (execution.not_before, execution.state_since) = (None, context.now);
        let kind = if execution.seq == EventSeq::FIRST { ItemKind::TaskNew } else { ItemKind::TaskMessage };
        self.set_status(context, State::Submitted, EventKind::Progress, Bytes::new());
        self.notify_executor(kind);
        self.update_due_time(context)
    }

    pub fn apply_timeouts(&mut self, context: RuleContext) -> &mut Self {
        let (execution, timeout_seconds) =
            (&self.task.execution, self.get_inactivity_timeout(context.limits).as_seconds());
        let is_due = |time: Option<Timestamp>| time.is_some_and(|time| time <= context.now);
        let reason = if !is_due(execution.due_at) {
            return self;
        } else if is_due(execution.deadline) {
            "Timed out: the caller's timeoutSeconds passed.".into()
        } else if is_due(self.get_inactivity_deadline(context.limits)) {
            match self.task.state() {
                State::Working => format!("Timed out: the agent sent no update for {timeout_seconds} s."),
                State::Submitted => {
                    format!("Timed out: the task waited {timeout_seconds} s in the queue for the agent.")
                }
                _ => format!("Timed out: the agent waited {timeout_seconds} s for the caller's answer."),
            }
        } else if is_due(self.get_grace_deadline(context.limits)) {
            return self.fail_reserved_task(context);
        } else if is_due(execution.lease_until) {
            return self.expire_lease(context);
        } else if is_due(execution.not_before) {
            return self.end_delay(context);
        } else {
            // The configured timeouts have been increased since `due_at` was computed.
            return self.update_due_time(context);
        };
        self.stop_task(context, State::Failed, encode_status_text(&reason))
    }
}
