//! Deduplication of sends that have no `Idempotency-Key`.
//!
//! A task stores its messages' fingerprints while its turn is in progress. It retains them after the turn if the
//! response may be undelivered, so that an identical retry returns the same task.

use hub_domain::{DurationMs, SHORT_TURN_THRESHOLD};

use super::command::{DeliveryCommand, SendCommand};
use super::context::RuleContext;
use super::transition::TaskChangeSet;

const UNDELIVERED_RETENTION: DurationMs = DurationMs::DAY;

impl TaskChangeSet {
    /// Whether a send that matches one of the task's fingerprints is a duplicate.
    pub fn accepts_duplicates(&self, context: RuleContext) -> bool {
        !self.task.state().ends_turn() || context.now < self.task.execution.status_at + UNDELIVERED_RETENTION
    }

    pub fn clear_fingerprints(&mut self) {
        let execution = &mut self.task.execution;
        (execution.fingerprint, execution.follow_up, execution.keep_fingerprint_from) = (None, None, None);
        self.is_changed = true;
    }

    /// `is_fingerprint_free` is false if another task holds the fingerprint, which is unique among tasks.
    pub(super) fn store_fingerprint(&mut self, context: RuleContext, send: &SendCommand, is_fingerprint_free: bool) {
        if self.task.state().ends_turn() {
            // A follow-up contains the task id, so the caller has received the previous turn's response.
            self.clear_fingerprints();
        }
        let execution = &mut self.task.execution;
        let field = if send.is_follow_up { &mut execution.follow_up } else { &mut execution.fingerprint };
        *field = is_fingerprint_free.then_some(send.fingerprint);
        execution.keep_fingerprint_from = send.tracks_delivery.then(|| context.now + SHORT_TURN_THRESHOLD);
    }

    /// Clears the fingerprints at the end of a turn, unless `context.now` has reached `keep_fingerprint_from`.
    pub(super) fn release_fingerprints(&mut self, context: RuleContext) {
        if self.task.execution.keep_fingerprint_from.is_none_or(|time| context.now < time) {
            self.clear_fingerprints();
        }
    }

    pub fn record_delivery(
        &mut self,
        context: RuleContext,
        delivery: &DeliveryCommand,
        is_fingerprint_free: bool,
    ) -> &mut Self {
        let has_turn_ended = self.task.state().ends_turn();
        let execution = &mut self.task.execution;
        if !delivery.is_delivered {
            let field = if delivery.is_follow_up { &mut execution.follow_up } else { &mut execution.fingerprint };
            *field = field.or(is_fingerprint_free.then_some(delivery.fingerprint));
            execution.keep_fingerprint_from = Some(context.now);
        } else if has_turn_ended {
            self.clear_fingerprints();
        } else {
            execution.keep_fingerprint_from = None;
        }
        self.is_changed = true;
        self
    }
}
