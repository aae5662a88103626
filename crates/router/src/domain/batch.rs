//! The tasks of one transaction, in memory, and the rules that span tasks: idempotency keys, quotas, and the limits of trees and channels.

use std::collections::{BTreeMap, HashMap, HashSet, VecDeque};
use std::sync::Arc;

use hub_domain::{AgentId, ChannelId, InboxSeq, Limit, Party, QuotaKey, TaskId, TenantId};
use hub_model::{Error, Reason, Result};

use super::channel::check_member_count;
use super::command::{Command, CommandResult, IdempotencyKey, SendCommand};
use super::context::RuleContext;
use super::inbox::{CommittedInboxItem, InboxItem};
use super::notice::{TaskChange, TaskNotice};
use super::task::Fingerprint;
use super::terms::{GrantId, GrantUsage, Terms};
use super::transition::TaskChangeSet;
use super::tree::check_new_child;
use crate::domain::context::Limits;

pub const MAX_BATCH_BYTES: usize = 8 << 20;

pub struct Batch {
    pub context: RuleContext,
    /// In order of id, which is the order of creation.
    pub entries: BTreeMap<TaskId, TaskChangeSet>,
    /// The content fingerprint and task id of each loaded or new idempotency key.
    pub idempotency_records: HashMap<IdempotencyKey, (Fingerprint, TaskId)>,
    pub new_idempotency_keys: Vec<IdempotencyKey>,
    fingerprints: HashMap<Fingerprint, TaskId>,
    pub open_counts: HashMap<QuotaKey, i64>,
    pub total_open_count: i64,
    /// The storage use of each command's charged tenant.
    pub stored_bytes: HashMap<Option<TenantId>, i64>,
    /// The number of queued tasks that each agent's search found.
    pub queued_counts: HashMap<AgentId, usize>,
    /// The members of the shared channels that this batch's sends add members to. These channels are locked.
    pub channel_members: HashMap<ChannelId, HashSet<Party>>,
    /// The locked usage of the grants that limit this batch's sends.
    pub grant_usage: HashMap<GrantId, GrantUsage>,
}

impl Batch {
    pub fn new(context: RuleContext, stored_entries: impl IntoIterator<Item = TaskChangeSet>) -> Self {
        let entries: BTreeMap<_, _> =
            stored_entries.into_iter().map(|entry| (entry.task.id(), entry.exclude_downtime(context))).collect();
        Self {
            context,
            fingerprints: entries
                .iter()
                .filter_map(|(id, entry)| Some((entry.task.execution.fingerprint?, *id)))
                .collect(),
            entries,
            idempotency_records: HashMap::new(),
            new_idempotency_keys: Vec::new(),
            open_counts: HashMap::new(),
            total_open_count: 0,
            stored_bytes: HashMap::new(),
            queued_counts: HashMap::new(),
            channel_members: HashMap::new(),
            grant_usage: HashMap::new(),
        }
    }

    fn get_entry(&mut self, id: TaskId) -> Result<&mut TaskChangeSet> {
        self.entries.get_mut(&id).ok_or_else(Error::unknown_task)
    }

    /// If `command` is rejected, the batch is unchanged.
    pub fn apply_command(&mut self, command: &Command) -> Result<CommandResult> {
        let idempotency = command.idempotency();
        if let Some(record) = idempotency
            && let Some(&(content, task)) = self.idempotency_records.get(&record.key)
        {
            if record.content != content {
                return Err(Error::idempotency_key_reused());
            }
            return Ok(CommandResult {
                task: self.get_entry(task)?.task.clone(),
                first_event: None,
                is_duplicate: true,
            });
        }
        let (mut context, mut first_event, mut is_duplicate) = (self.context, None, false);
        if let Some(charged_tenant) = command.get_charged_tenant() {
            context.limits = context.limits.apply_overrides(&charged_tenant.limits);
            context.stored_bytes = self.stored_bytes.get(&charged_tenant.id).copied().unwrap_or_default();
        }
        let old_bytes =
            command.task().and_then(|id| self.entries.get(&id)).map_or(0, |entry| entry.task.get_charged_bytes());
        let entry = match command {
            Command::Send(send) => match self.find_duplicate(send) {
                Some(id) => {
                    is_duplicate = true;
                    self.get_entry(id)?.add_webhook(send.webhook.as_ref())?
                }
                None if send.is_follow_up => self.get_entry(send.definition.id)?.apply_message(context, send, true)?,
                None => {
                    let entry = self.create_task(context, send)?;
                    first_event = entry.events.first().cloned();
                    entry
                }
            },
            Command::Update(update) => self.get_entry(update.task)?.apply_update(context, update)?,
            Command::Attach(attachment) => self.get_entry(attachment.task)?.attach_file(context, attachment)?,
            Command::SetWebhook(webhook) => self.get_entry(webhook.task)?.add_webhook(Some(webhook))?,
            Command::RecordDelivery(delivery) => {
                let is_fingerprint_free =
                    delivery.is_follow_up || self.reserve_fingerprint(delivery.fingerprint, delivery.task);
                self.get_entry(delivery.task)?.record_delivery(context, delivery, is_fingerprint_free)
            }
            Command::Cancel(id) => self.get_entry(*id)?.cancel_task(context)?,
            Command::CancelDescendant(id) => self.get_entry(*id)?.cancel_descendant(context),
            Command::CancelQueued(id) => self.get_entry(*id)?.cancel_if_queued(context),
            Command::Expire(id) => self.get_entry(*id)?.apply_timeouts(context),
        };
        let task = entry.task.clone();
        if let Some(charged_tenant) = command.get_charged_tenant().filter(|_| !is_duplicate) {
            self.stored_bytes.insert(charged_tenant.id, context.stored_bytes + task.get_charged_bytes() - old_bytes);
        }
        if let Some(record) = idempotency {
            self.idempotency_records.insert(record.key, (record.content, task.id()));
            self.new_idempotency_keys.push(record.key);
        }
        Ok(CommandResult { task, first_event, is_duplicate })
    }

    /// Returns the task whose fingerprint equals `send.fingerprint`. A send with an `Idempotency-Key` is matched only
    /// by its key.
    fn find_duplicate(&self, send: &SendCommand) -> Option<TaskId> {
        let id = if send.is_follow_up { send.definition.id } else { *self.fingerprints.get(&send.fingerprint)? };
        let entry = self.entries.get(&id)?;
        let stored_fingerprint =
            if send.is_follow_up { entry.task.execution.follow_up } else { entry.task.execution.fingerprint };
        (send.idempotency.is_none()
            && stored_fingerprint == Some(send.fingerprint)
            && entry.accepts_duplicates(self.context))
        .then_some(id)
    }

    /// Assigns `fingerprint` to `task`, or returns false if another task has it and still accepts duplicates.
    fn reserve_fingerprint(&mut self, fingerprint: Fingerprint, task: TaskId) -> bool {
        let holder_id = self.fingerprints.entry(fingerprint).or_insert(task);
        if *holder_id != task
            && let Some(holder) = self.entries.get_mut(holder_id)
            && holder.task.execution.fingerprint == Some(fingerprint)
        {
            if holder.accepts_duplicates(self.context) {
                return false;
            }
            holder.clear_fingerprints();
        }
        *holder_id = task;
        true
    }

    fn create_task(&mut self, context: RuleContext, send: &SendCommand) -> Result<&mut TaskChangeSet> {
        let id = send.definition.id;
        let iter_new_parties = || send.new_members.iter().map(|member| &member.party);
        if let Some(members) = self.channel_members.get(&send.definition.channel) {
            let added_parties: HashSet<_> = iter_new_parties().filter(|party| !members.contains(party)).collect();
            if !added_parties.is_empty() {
                check_member_count(members.len() + added_parties.len())?;
            }
        }
        if send.definition.parent.is_some() {
            let ancestors = send.definition.iter_ancestors().filter_map(|id| Some(&self.entries.get(&id)?.task));
            check_new_child(context.limits, &send.definition, &ancestors.collect::<Vec<_>>())?;
        }
        let admit_task = |terms: Terms| {
            let usage = self.grant_usage.get(&terms.grant).copied().unwrap_or_default();
            terms.admit_task(usage, context.now).map(|usage| (terms.grant, usage))
        };
        let grant_usage = send.terms.map(admit_task).transpose()?;
        let mut entry = TaskChangeSet::new(send.definition.clone()).exclude_downtime(context);
        entry.check_message(context, send)?;
        self.count_open_task(context.limits, send.definition.sender_tenant)?;

        self.grant_usage.extend(grant_usage);
        for id in send.definition.iter_ancestors() {
            self.entries.entry(id).and_modify(|ancestor| {
                ancestor.task.execution.descendant_count += 1;
                ancestor.is_changed = true;
            });
        }
        self.channel_members
            .entry(send.definition.channel)
            .and_modify(|members| members.extend(iter_new_parties().cloned()));
        let is_fingerprint_free = self.reserve_fingerprint(send.fingerprint, id);
        entry.store_message(context, send, is_fingerprint_free)?;
        Ok(self.entries.entry(id).or_insert(entry))
    }

    fn count_open_task(&mut self, limits: Limits, quota_key: QuotaKey) -> Result<()> {
        let open_count = self.open_counts.entry(quota_key).or_default();
        let check_limit = |scope: &str, limit: Limit, task_count: i64| {
            if limit.allows_total(task_count + 1) {
                return Ok(());
            }
            let error =
                Reason::TooMany.with_message(format!("{scope} already has {limit} active tasks, which is the limit"));
            Err(error.with_hint("Wait for active tasks to end, or cancel them.").with_retry_after(5))
        };
        check_limit("the sender's owner", limits.active_tasks_per_owner, *open_count)?;
        check_limit("the hub", limits.active_tasks, self.total_open_count)?;
        (*open_count, self.total_open_count) = (*open_count + 1, self.total_open_count + 1);
        Ok(())
    }

    pub fn iter_changed_entries(&self) -> impl Iterator<Item = &TaskChangeSet> + Clone {
        self.entries.values().filter(|entry| entry.is_changed)
    }

    /// Concatenates the results of `get_list` for all changed tasks. Inbox items are numbered in this order.
    pub fn collect_changes<T>(&self, get_list: fn(&TaskChangeSet) -> &Vec<T>) -> Vec<(&TaskChangeSet, &T)> {
        self.iter_changed_entries().flat_map(|entry| get_list(entry).iter().map(move |item| (entry, item))).collect()
    }

    /// Returns the inbox items of new tasks for each agent in `heads`, which has each inbox's last sequence number.
    pub fn collect_committed_items(
        &self,
        mut heads: HashMap<AgentId, InboxSeq>,
    ) -> HashMap<AgentId, VecDeque<CommittedInboxItem>> {
        let mut committed_items = HashMap::<_, VecDeque<_>>::new();
        for (entry, item) in self.collect_changes(|entry| &entry.inbox_items).into_iter().rev() {
            let Some(seq) = heads.get_mut(&item.agent) else { continue };
            if entry.is_new {
                let stored_item = InboxItem { seq: *seq, kind: item.kind, state: item.state, is_superseded: false };
                let committed_item =
                    CommittedInboxItem { item: stored_item, task: entry.task.clone(), events: entry.events.clone() };
                committed_items.entry(item.agent).or_default().push_front(committed_item);
            }
            seq.0 -= 1;
        }
        committed_items
    }

    pub fn into_task_changes(self) -> Vec<TaskChange> {
        let to_task_change = |TaskChangeSet { task, events, .. }| {
            let notice = Arc::new(TaskNotice { id: task.id(), seq: task.execution.seq, events, is_stripped: false });
            TaskChange::new(&task, notice)
        };
        self.entries.into_values().filter(|entry| !entry.events.is_empty()).map(to_task_change).collect()
    }
}
