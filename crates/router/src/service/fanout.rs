//! Passes committed changes to the subscribers on this replica.

use std::collections::{HashMap, VecDeque};
use std::sync::Arc;
use std::time::{Duration, Instant};

use hub_domain::{AgentId, EventSeq, InboxSeq, TaskId};
use parking_lot::Mutex;
use tokio::sync::{Notify, broadcast, watch};

use crate::domain::inbox::{CommittedInboxItem, ItemKind};
use crate::domain::notice::{InboxNotice, TaskChange, TaskNotice};

/// A subscriber that lags by more than this number of notices reads from Postgres instead.
const MAX_QUEUED_NOTICES: usize = 8;
const MAX_IMMEDIATE_READERS: usize = 16;
const MAX_QUEUED_TIMELINE_BATCHES: usize = 256;
/// Bounds the memory of a blocked inbox stream. Items that exceed this size are read from Postgres.
const MAX_COMMITTED_ITEM_BYTES: usize = 128 << 10;

/// For each `ItemKind`, an upper bound on the sequence number of the inbox's latest item of that kind.
pub type InboxHeads = [InboxSeq; ItemKind::ALL.len()];
/// The commit time and the items of one commit.
pub type CommittedItems = (Instant, Arc<[CommittedInboxItem]>);

struct TaskTopic {
    subscribers: broadcast::Sender<Arc<TaskNotice>>,
    seq: EventSeq,
}

struct InboxTopic {
    heads: watch::Sender<InboxHeads>,
    items: broadcast::Sender<CommittedItems>,
}

impl Default for InboxTopic {
    fn default() -> Self {
        Self { heads: watch::Sender::default(), items: broadcast::Sender::new(MAX_QUEUED_NOTICES) }
    }
}

pub struct Fanout {
    tasks: Mutex<HashMap<TaskId, TaskTopic>>,
    inboxes: Mutex<HashMap<AgentId, InboxTopic>>,
    pub timeline: broadcast::Sender<Arc<[TaskChange]>>,
    /// Notified after a commit changes a task that has `has_webhook` set.
    pub webhook_notifier: Notify,
}

pub struct Subscription {
    pub notices: broadcast::Receiver<Arc<TaskNotice>>,
    pub task: TaskId,
    fanout: Arc<Fanout>,
}

/// Adds jitter to the deliveries of one change to many readers, so that other tenants' requests run between them.
pub async fn stagger_delivery(reader_count: usize, needs_query: bool) {
    if reader_count > MAX_IMMEDIATE_READERS {
        let interval = Duration::from_micros(if needs_query { 1000 } else { 250 });
        Box::pin(tokio::time::sleep(interval * rand::random_range(0..reader_count as u32))).await;
    }
}

impl Subscription {
    pub fn count_readers(&self) -> usize {
        self.fanout.tasks.lock().get(&self.task).map_or(0, |topic| topic.subscribers.receiver_count())
    }
}

impl Drop for Subscription {
    fn drop(&mut self) {
        let mut tasks = self.fanout.tasks.lock();
        if !self.notices.is_closed()
            && tasks.get(&self.task).is_some_and(|topic| topic.subscribers.receiver_count() == 1)
        {
            tasks.remove(&self.task);
        }
    }
}

impl Fanout {
    pub fn new() -> Self {
        let timeline = broadcast::Sender::new(MAX_QUEUED_TIMELINE_BATCHES);
        Self { tasks: Mutex::default(), inboxes: Mutex::default(), timeline, webhook_notifier: Notify::new() }
    }

    pub fn subscribe_to_task(self: &Arc<Self>, task: TaskId) -> Subscription {
        let create_topic = || TaskTopic { subscribers: broadcast::Sender::new(MAX_QUEUED_NOTICES), seq: EventSeq(0) };
        let notices = self.tasks.lock().entry(task).or_insert_with(create_topic).subscribers.subscribe();
        Subscription { notices, task, fanout: self.clone() }
    }

    pub fn watch_inbox_heads(&self, agent: AgentId) -> watch::Receiver<InboxHeads> {
        self.inboxes.lock().entry(agent).or_default().heads.subscribe()
    }

    /// The subscription is dropped when the inbox's heads have no receiver.
    pub fn subscribe_to_items(&self, agent: AgentId) -> broadcast::Receiver<CommittedItems> {
        self.inboxes.lock().entry(agent).or_default().items.subscribe()
    }

    pub fn count_inbox_readers(&self, agent: AgentId) -> usize {
        self.inboxes.lock().get(&agent).map_or(0, |topic| topic.heads.receiver_count())
    }

    /// Returns the heads of those inboxes that have an item subscriber.
    pub fn filter_subscribed_inboxes(&self, notices: &[InboxNotice]) -> HashMap<AgentId, InboxSeq> {
        let inboxes = self.inboxes.lock();
        let has_subscriber = |agent| inboxes.get(agent).is_some_and(|topic| topic.items.receiver_count() > 0);
        notices
            .iter()
            .filter(|notice| has_subscriber(&notice.agent))
            .map(|notice| (notice.agent, notice.head))
            .collect()
    }

    /// Sends `items` to `agent`'s streams, which avoids a query. Call it before
    /// [`publish_commit`](Self::publish_commit).
    pub fn publish_items(&self, agent: AgentId, items: VecDeque<CommittedInboxItem>) {
        let mut total_bytes = 0;
        let fitting_items = items.into_iter().take_while(|item| {
            total_bytes += item.task.estimate_size(true);
            total_bytes <= MAX_COMMITTED_ITEM_BYTES
        });
        let committed_items = (Instant::now(), fitting_items.collect());
        if let Some(topic) = self.inboxes.lock().get(&agent) {
            topic.items.send(committed_items).ok();
        }
    }

    pub fn publish_commit(&self, changes: Vec<TaskChange>, inboxes: &[InboxNotice]) {
        self.notify_tasks(changes.iter().map(|change| &change.notice));
        self.notify_inboxes(inboxes);
        if self.timeline.receiver_count() > 0 {
            let strip_payloads =
                |change: TaskChange| TaskChange { notice: Arc::new(change.notice.strip_payloads()), ..change };
            self.timeline.send(changes.into_iter().map(strip_payloads).collect()).ok();
        }
    }

    pub fn notify_tasks<'a>(&self, notices: impl Iterator<Item = &'a Arc<TaskNotice>>) {
        let mut tasks = self.tasks.lock();
        for notice in notices {
            if let Some(topic) = tasks.get_mut(&notice.id).filter(|topic| notice.seq > topic.seq) {
                topic.seq = notice.seq;
                topic.subscribers.send(notice.clone()).ok();
            }
        }
    }

    pub fn notify_inboxes(&self, notices: &[InboxNotice]) {
        let inboxes = self.inboxes.lock();
        for notice in notices {
            let Some(topic) = inboxes.get(&notice.agent) else { continue };
            topic.heads.send_if_modified(|heads| {
                let old_heads = *heads;
                for kind in ItemKind::ALL.into_iter().filter(|kind| notice.kinds & kind.to_bit() != 0) {
                    heads[kind as usize] = heads[kind as usize].max(notice.head);
                }
                *heads != old_heads
            });
        }
    }

    /// Ends every task subscription.
    pub fn close_task_topics(&self) {
        self.tasks.lock().clear();
    }

    /// Removes the topics that have no subscriber, and returns the task ids and agent ids of the remaining topics.
    pub fn prune_topics(&self) -> (Vec<TaskId>, Vec<AgentId>) {
        let (mut tasks, mut inboxes) = (self.tasks.lock(), self.inboxes.lock());
        tasks.retain(|_, topic| topic.subscribers.receiver_count() > 0);
        inboxes.retain(|_, topic| !topic.heads.is_closed());
        (tasks.keys().copied().collect(), inboxes.keys().copied().collect())
    }
}
