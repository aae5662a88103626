//! The state machine of one task. Each rule completes its validation before it mutates the task.

use std::sync::Arc;

use bytes::Bytes;
use hub_domain::{DurationMs, Event, EventKind, EventSeq, Party, Timestamp, merge_metadata};
use hub_model::{Error, Message, Reason, Result, State, json};

use super::channel::NewMember;
use super::command::{AttachCommand, FileLink, SendCommand, UpdateCommand};
use super::context::{Limits, RuleContext};
use super::inbox::{ItemKind, NewInboxItem};
use super::lineage::Lineage;
use super::task::{ExecutionState, Task, TaskDefinition};
use super::webhook::Webhook;

const MAX_WEBHOOKS_PER_SETTER: usize = 10;
const LATE_UPLOAD_PERIOD: DurationMs = DurationMs::HOUR;
const MAX_EXECUTOR_METADATA_BYTES: usize = 256 << 10;
const MAX_DELAY: DurationMs = DurationMs::from_days(366);
const MAX_HISTORY_BYTES: i64 = 128 << 20;
/// The minimum that an event adds to `output_bytes`, so that the output limit also bounds a task's row count.
const MIN_EVENT_BYTES: i64 = 32;
/// The bytes of a terminal status message that are exempt from the output limit.
const FINAL_STATUS_ALLOWANCE_BYTES: i64 = 128 << 10;

/// The bytes of a terminal status message that are exempt from the storage quota.
const OVER_QUOTA_STATUS_BYTES: usize = 4 << 10;

/// A task, and this transaction's changes to it.
pub struct TaskChangeSet {
    pub task: Task,
    pub is_new: bool,
    pub is_changed: bool,
    pub was_open: bool,
    pub has_new_definition: bool,
    /// The events from before this transaction, if they and the metadata are loaded.
    pub stored_events: Option<Vec<Event>>,
    pub events: Vec<Event>,
    pub inbox_items: Vec<NewInboxItem>,
    pub files: Vec<FileLink>,
    pub new_members: Vec<NewMember>,
    pub webhooks: Vec<Webhook>,
    /// The setter and id of every webhook, stored or new. Loaded only for a batch that sets one.
    pub webhook_keys: Vec<(Party, String)>,
    /// Loaded only for a batch that changes it.
    pub executor_metadata: Vec<u8>,
    pub transitions: Vec<StateTransition>,
    pub has_lease_expired: bool,
    /// Whether a search of its executor's queue loaded the task.
    pub is_search_result: bool,
    /// The task's `sender_bytes` and `executor_bytes` before this transaction.
    pub initial_bytes: [i64; 2],
}

pub struct StateTransition {
    pub old_state: State,
    /// The time at which the task entered `old_state`.
    pub old_state_since: Timestamp,
    pub new_state: State,
    /// Whether the executor caused the transition by moving the task out of `Submitted`.
    pub is_delivery: bool,
}

pub(super) fn encode_status_text(text: &str) -> Bytes {
    json::write_bytes(&Message::agent(text)).into()
}

fn check_delay(field: &str, delay: DurationMs) -> Result<()> {
    if delay > MAX_DELAY { Err(Error::invalid(field, "must be at most 366 days ahead")) } else { Ok(()) }
}

fn get_output_size(payload: &[u8]) -> i64 {
    (payload.len() as i64).max(MIN_EVENT_BYTES)
}

impl TaskChangeSet {
    pub fn from_stored(task: Task) -> Self {
        Self {
            was_open: !task.state().is_terminal(),
            initial_bytes: [task.execution.sender_bytes, task.execution.executor_bytes],
            task,
            is_new: false,
            is_changed: false,
            has_new_definition: false,
            stored_events: None,
            events: Vec::new(),
            inbox_items: Vec::new(),
            files: Vec::new(),
            new_members: Vec::new(),
            webhooks: Vec::new(),
            webhook_keys: Vec::new(),
            executor_metadata: Vec::new(),
            transitions: Vec::new(),
            has_lease_expired: false,
            is_search_result: false,
        }
    }

    pub fn new(definition: Arc<TaskDefinition>) -> Self {
        let task = Task { definition, execution: ExecutionState::default() };
        Self { is_new: true, was_open: false, stored_events: Some(Vec::new()), ..Self::from_stored(task) }
    }

    /// Extends `lease_until` and `last_activity_at` by the downtime since the task was last stored.
    ///
    /// `due_at` may then be too early. The task is rescheduled when it is next changed or found due.
    pub fn exclude_downtime(mut self, context: RuleContext) -> Self {
        let execution = &mut self.task.execution;
        let added_downtime = (context.downtime - execution.downtime_ms).max(DurationMs::ZERO);
        execution.downtime_ms = execution.downtime_ms + added_downtime;
        execution.last_activity_at += added_downtime;
        execution.lease_until = execution.lease_until.map(|time| time + added_downtime);
        execution.lapsed_at = execution.lapsed_at.map(|time| time + added_downtime);
        self
    }

    /// Returns the bytes that the sender and the executor have written in this transaction.
    pub fn get_added_bytes(&self) -> [i64; 2] {
        let execution = &self.task.execution;
        [execution.sender_bytes - self.initial_bytes[0], execution.executor_bytes - self.initial_bytes[1]]
    }

    fn check_output_limit(&self, limits: Limits, added_bytes: i64) -> Result<()> {
        if added_bytes > 0 && !limits.output_bytes.allows_total(self.task.execution.output_bytes + added_bytes) {
            let error =
                Reason::TooLarge.with_message(format!("the task's output would exceed {} bytes", limits.output_bytes));
            return Err(error.with_hint("Upload large results as files."));
        }
        Ok(())
    }

    fn check_history_limit(&self, added_bytes: i64) -> Result<()> {
        if added_bytes > 0 && self.task.execution.history_bytes + added_bytes > MAX_HISTORY_BYTES {
            return Err(
                Reason::TooLarge.with_message(format!("the task's history would exceed {MAX_HISTORY_BYTES} bytes"))
            );
        }
        Ok(())
    }

    fn append_event(&mut self, context: RuleContext, kind: EventKind, payload: Bytes) -> &mut Event {
        let is_final_reply = kind == EventKind::Reply && self.task.state().is_terminal();
        let execution = &mut self.task.execution;
        execution.seq = execution.seq.next();
        if matches!(kind, EventKind::Request | EventKind::Reply) {
            execution.history_bytes += payload.len() as i64;
        }
        if kind == EventKind::Progress {
            execution.progress_bytes = payload.len() as i64;
        }
        // No output can follow a final reply, so it is counted only as history.
        if kind != EventKind::Request && !is_final_reply {
            execution.output_bytes += get_output_size(&payload);
        }
        let time = context.now.max(execution.status_at);
        self.events.push_mut(Event {
            seq: execution.seq,
            kind,
            state: execution.state,
            time,
            payload,
            metadata: Bytes::new(),
            is_direct: false,
        })
    }

    pub(super) fn set_status(
        &mut self,
        context: RuleContext,
        state: State,
        kind: EventKind,
        message: Bytes,
    ) -> &mut Event {
        let (definition, execution) = (&self.task.definition, &mut self.task.execution);
        let has_started = execution.seq >= EventSeq::FIRST;
        if let Some(agent) = definition.sender_agent.filter(|_| definition.notify_sender && has_started) {
            self.inbox_items.push(NewInboxItem { agent, kind: ItemKind::TaskUpdate, state });
        }
        if execution.state != state {
            let (old_state, old_state_since) =
                (execution.state, std::mem::replace(&mut execution.state_since, context.now));
            self.transitions.extend(has_started.then_some(StateTransition {
                old_state,
                old_state_since,
                new_state: state,
                is_delivery: false,
            }));
        }
        (execution.state, execution.status_seq, execution.last_activity_at) =
            (state, execution.seq.next(), context.now);
        execution.status_at = execution.status_at.max(context.now);
        execution.not_before = execution.not_before.filter(|_| state == State::Submitted);
        if state.ends_turn() {
            (execution.lease_until, execution.lapsed_at) = (None, None);
            self.release_fingerprints(context);
        }
        self.append_event(context, kind, message)
    }

    /// Sets a status on behalf of the executor, by a claim or an update.
    pub(super) fn report_status(
        &mut self,
        context: RuleContext,
        state: State,
        kind: EventKind,
        message: Bytes,
        is_direct: bool,
    ) {
        let is_delivery = self.task.state() == State::Submitted && state != State::Submitted;
        self.set_status(context, state, kind, message).is_direct = is_direct;
        if is_delivery && let Some(transition) = self.transitions.last_mut() {
            transition.is_delivery = true;
            self.task.execution.started_at.get_or_insert(self.task.execution.status_at);
        }
    }

    pub(super) fn notify_executor(&mut self, kind: ItemKind) {
        self.inbox_items.push(NewInboxItem { agent: self.task.definition.executor, kind, state: self.task.state() });
    }

    /// Recomputes `due_at`. Every rule that changes the task calls this last.
    pub(super) fn update_due_time(&mut self, context: RuleContext) -> &mut Self {
        let (inactivity_deadline, grace_deadline) =
            (self.get_inactivity_deadline(context.limits), self.get_grace_deadline(context.limits));
        let is_open = !self.task.state().is_terminal();
        let execution = &mut self.task.execution;
        execution.due_at =
            [inactivity_deadline, grace_deadline, execution.deadline, execution.lease_until, execution.not_before]
                .into_iter()
                .flatten()
                .min()
                .filter(|_| is_open);
        self.is_changed = true;
        self
    }

    fn is_correction_accepted(&self) -> bool {
        self.has_holder() && self.task.execution.correction_count.is_some()
    }

    /// Returns the task's deadline and the end of its delay, once `send` is applied.
    fn compute_schedule(&self, context: RuleContext, send: &SendCommand) -> (Option<Timestamp>, Option<Timestamp>) {
        let max_deadline = send.definition.lineage.as_ref().and_then(Lineage::get_max_deadline);
        let deadline = send.timeout.map(|timeout| context.now + timeout).or(self.task.execution.deadline);
        let not_before = send.not_before.filter(|time| *time > context.now && !self.is_correction_accepted());
        (deadline.into_iter().chain(max_deadline).min(), not_before)
    }

    pub(super) fn check_message(&self, context: RuleContext, send: &SendCommand) -> Result<()> {
        let (state, (deadline, not_before)) = (self.task.state(), self.compute_schedule(context, send));
        if state.is_terminal() {
            let error = Reason::UnsupportedOperation.with_message(format!("the task is already {state}"));
            return Err(error.with_hint("Omit taskId to start a new task in the same context."));
        } else if self.requires_lease() && !self.is_correction_accepted() {
            return Err(Reason::UnsupportedOperation
                .with_message("the agent is working on the task; wait for a terminal or interrupted state"));
        } else if deadline.is_some() && not_before >= deadline {
            return Err(Error::invalid("notBefore", "must be earlier than the task's deadline"));
        }
        check_delay("notBefore", not_before.map_or(DurationMs::ZERO, |time| time - context.now))?;
        let message_bytes = (send.message.len() + send.definition.metadata.len()) as i64;
        self.check_history_limit(message_bytes)?;
        context.check_storage_limit(message_bytes)?;
        send.webhook.iter().try_for_each(|webhook| self.check_webhook_limit(webhook))
    }

    /// Applies the caller's first message, a follow-up, or a correction under a lease.
    pub fn apply_message(
        &mut self,
        context: RuleContext,
        send: &SendCommand,
        is_fingerprint_free: bool,
    ) -> Result<&mut Self> {
        self.check_message(context, send)?;
        self.store_message(context, send, is_fingerprint_free)
    }

    /// `send` must have passed `check_message`.
    pub(super) fn store_message(
        &mut self,
        context: RuleContext,
        send: &SendCommand,
        is_fingerprint_free: bool,
    ) -> Result<&mut Self> {
        let (state, is_correction) = (self.task.state(), self.is_correction_accepted());
        let (deadline, not_before) = self.compute_schedule(context, send);
        self.store_fingerprint(context, send, is_fingerprint_free);
        let execution = &mut self.task.execution;
        if is_correction {
            execution.correction_count = execution.correction_count.map(|count| count + 1);
        } else {
            execution.start_turn();
            (execution.lease, execution.lapsed_at) = (None, None);
        }
        // An earlier message's delay also applies to this message.
        (execution.deadline, execution.not_before) = (deadline, not_before.or(execution.not_before));
        execution.history_bytes += send.definition.metadata.len() as i64;
        execution.sender_bytes += (send.message.len() + send.definition.metadata.len()) as i64;
        (self.task.definition, self.has_new_definition) = (send.definition.clone(), send.is_follow_up);
        let state = if state == State::Working && not_before.is_none() { state } else { State::Submitted };
        self.set_status(context, state, EventKind::Request, send.message.clone());
        if self.task.execution.not_before.is_none() {
            self.notify_executor(if send.is_follow_up { ItemKind::TaskMessage } else { ItemKind::TaskNew });
        }
        self.files.extend(send.files.iter().cloned());
        self.new_members.extend(send.new_members.iter().cloned());
        Ok(self.add_webhook(send.webhook.as_ref())?.update_due_time(context))
    }

    fn check_webhook_limit(&self, webhook: &Webhook) -> Result<()> {
        let other_keys = self.webhook_keys.iter().filter(|(setter, id)| *setter == webhook.setter && *id != webhook.id);
        if other_keys.count() >= MAX_WEBHOOKS_PER_SETTER {
            let message = format!("a task has at most {MAX_WEBHOOKS_PER_SETTER} push configurations of one caller");
            return Err(Error::invalid("id", message));
        }
        Ok(())
    }

    /// Adds `webhook`, or replaces the one with its setter and id. It receives the events after the current one.
    pub fn add_webhook(&mut self, webhook: Option<&Webhook>) -> Result<&mut Self> {
        let Some(webhook) = webhook else { return Ok(self) };
        self.check_webhook_limit(webhook)?;
        let key = (webhook.setter.clone(), webhook.id.clone());
        self.webhooks.retain(|existing_webhook| (&existing_webhook.setter, &existing_webhook.id) != (&key.0, &key.1));
        self.webhooks.push(webhook.bind_to_task(&self.task));
        if !self.webhook_keys.contains(&key) {
            self.webhook_keys.push(key);
        }
        (self.task.execution.has_webhook, self.is_changed) = (true, true);
        Ok(self)
    }

    /// On error, the task is unchanged.
    fn merge_executor_metadata(&mut self, changes: &[u8]) -> Result<()> {
        if changes.is_empty() {
            return Ok(());
        }
        let metadata = merge_metadata(&self.executor_metadata, changes)?;
        if metadata.len() > MAX_EXECUTOR_METADATA_BYTES {
            let message = format!("the executor's metadata would exceed {MAX_EXECUTOR_METADATA_BYTES} bytes");
            return Err(Reason::TooLarge.with_message(message));
        }
        self.task.execution.history_bytes += metadata.len() as i64 - self.executor_metadata.len() as i64;
        self.executor_metadata = metadata;
        Ok(())
    }

    pub fn apply_update(&mut self, context: RuleContext, update: &UpdateCommand) -> Result<&mut Self> {
        let (state, execution) = (self.task.state(), &self.task.execution);
        let holds_latest_lease = update.lease.is_some() && update.lease == execution.lease;
        let is_retry = holds_latest_lease && (1..=execution.step).contains(&update.step);
        let has_status = update.state.is_some() || !update.message.is_empty() || !update.metadata.is_empty();
        let is_renewal_only = !has_status && update.artifacts.is_empty();
        if update.executor != Some(self.task.definition.executor) {
            return Err(Error::unknown_task());
        } else if is_retry || (is_renewal_only && holds_latest_lease && state.ends_turn()) {
            return Ok(self);
        } else if state.is_terminal() {
            return Err(Reason::Conflict
                .with_message(format!("the task is already {state}"))
                .with_hint("Stop working on this task."));
        }
        self.check_lease(update.lease)?;
        if holds_latest_lease && update.step > execution.step + 1 {
            return Err(Reason::Conflict.with_message(format!("step {} has not been applied yet", execution.step + 1)));
        }
        let is_requeue = update.state == Some(State::Submitted);
        if is_requeue && update.lease.is_none() && state != State::AuthRequired {
            return Err(Error::invalid(
                "state",
                "can be TASK_STATE_SUBMITTED only under a lease, or after TASK_STATE_AUTH_REQUIRED",
            ));
        }
        check_delay("retryAfterSeconds", update.retry_delay.unwrap_or_default())?;
        let state = update.state.unwrap_or(if holds_latest_lease { State::Working } else { state });
        let has_unread_correction = holds_latest_lease
            && state.ends_turn()
            && state != State::Canceled
            && execution.correction_count > Some(update.read_message_count);
        let is_reply = (state.ends_turn() || update.keeps_in_history) && !update.message.is_empty();
        let status_bytes = match has_status {
            true if state.is_terminal() => (update.message.len() as i64 - FINAL_STATUS_ALLOWANCE_BYTES).max(0),
            true => get_output_size(&update.message),
            false => 0,
        };
        let artifact_bytes: i64 = update.artifacts.iter().map(|artifact| get_output_size(artifact)).sum();
        self.check_output_limit(context.limits, status_bytes + artifact_bytes + update.metadata.len() as i64)?;
        self.check_history_limit(if is_reply { status_bytes } else { 0 })?;
        // A worker over its quota can still release a task, or end it with a short message.
        let exempt_bytes = if state.is_terminal() { OVER_QUOTA_STATUS_BYTES } else { 0 };
        let message_bytes = update.message.len().saturating_sub(exempt_bytes) as i64;
        context.check_storage_limit(message_bytes + artifact_bytes + update.metadata.len() as i64)?;
        self.merge_executor_metadata(&update.metadata)?;

        self.renew_lease(context, update.lease);
        let execution = &mut self.task.execution;
        execution.step += i32::from(holds_latest_lease && update.step > 0);
        execution.has_output |= !update.artifacts.is_empty() && !update.is_resumable;
        execution.output_bytes += update.metadata.len() as i64;
        let stored_status_bytes = if has_status { get_output_size(&update.message) } else { 0 };
        execution.executor_bytes += stored_status_bytes + artifact_bytes + update.metadata.len() as i64;
        if is_requeue {
            // A requeue is not a failed attempt.
            (execution.lease_until, execution.attempt) = (None, (execution.attempt - 1).max(0));
        }
        if let Some(delay) = update.retry_delay {
            execution.not_before = Some(context.now + delay);
            (execution.retry_count, execution.has_output) = (execution.retry_count + 1, false);
        }
        if has_unread_correction {
            execution.lease_until = None;
            execution.start_turn();
        }
        let state = if has_unread_correction { State::Submitted } else { state };
        if !is_renewal_only || update.keeps_alive {
            execution.last_activity_at = context.now;
        }
        for artifact in &update.artifacts {
            self.append_event(context, EventKind::Artifact, artifact.clone());
        }
        if has_status {
            let kind = if is_reply { EventKind::Reply } else { EventKind::Progress };
            self.report_status(
                context,
                state,
                kind,
                update.message.clone(),
                update.is_direct && !has_unread_correction,
            );
            if let Some(event) = self.events.last_mut() {
                event.metadata = update.metadata.clone();
            }
        }
        self.files.extend(update.files.iter().cloned());
        Ok(self.update_due_time(context))
    }

    pub fn attach_file(&mut self, context: RuleContext, attachment: &AttachCommand) -> Result<&mut Self> {
        let (state, execution) = (self.task.state(), &self.task.execution);
        if state.is_terminal() && context.now > execution.status_at + LATE_UPLOAD_PERIOD {
            return Err(Reason::Conflict.with_message("the task ended more than an hour ago"));
        }
        let is_turn_ended_under_lease = state.ends_turn() && attachment.lease == execution.lease;
        if attachment.is_by_executor && !is_turn_ended_under_lease {
            self.check_lease(attachment.lease)?;
        }
        if attachment.is_by_executor {
            let hint = "Each file that the executor uploads adds an artifact to the task. Put several in one archive.";
            self.check_output_limit(context.limits, get_output_size(&attachment.artifact))
                .map_err(|error| error.with_hint(hint))?;
        }
        let Some(file) = &attachment.file else { return Ok(self) };
        self.files.push(file.clone());
        if attachment.is_by_executor {
            self.renew_lease(context, attachment.lease);
            (self.task.execution.has_output, self.task.execution.last_activity_at) = (true, context.now);
            self.task.execution.executor_bytes += get_output_size(&attachment.artifact);
            self.append_event(context, EventKind::Artifact, attachment.artifact.clone());
        }
        Ok(self.update_due_time(context))
    }

    pub fn cancel_task(&mut self, context: RuleContext) -> Result<&mut Self> {
        match self.task.state() {
            State::Canceled => Ok(self),
            state if state.is_terminal() => {
                Err(Reason::TaskNotCancelable.with_message(format!("the task is already {state}")))
            }
            _ => Ok(self.stop_task(context, State::Canceled, Bytes::new())),
        }
    }

    /// Does nothing unless the task's state is `Submitted`.
    pub fn cancel_if_queued(&mut self, context: RuleContext) -> &mut Self {
        if self.task.state() != State::Submitted {
            return self;
        }
        self.stop_task(
            context,
            State::Canceled,
            encode_status_text("The hub's admin canceled this task while it was queued."),
        )
    }

    pub(super) fn stop_task(&mut self, context: RuleContext, state: State, reason: Bytes) -> &mut Self {
        self.set_status(context, state, EventKind::Progress, reason);
        self.notify_executor(ItemKind::TaskCanceled);
        self.update_due_time(context)
    }
}
