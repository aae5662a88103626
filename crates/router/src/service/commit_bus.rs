//! Exchanges commit notifications with the other routers through Redis.

use std::sync::Arc;

use bytes::Bytes;
use hub_domain::{AgentId, ChannelId, EventKind, EventSeq, InboxSeq, Party, QuotaKey, TaskId, TenantId};
use hub_proto::convert::convert_items;
use hub_proto::{self as proto, CommitNotification};
use hub_runtime::Lifecycle;
use hub_stores::redis_bus::{Bus, Redis};
use uuid::Uuid;

use super::fanout::Fanout;
use crate::domain::notice::{InboxNotice, TaskChange, TaskNotice};
use crate::domain::rate_limit::RateLimiter;

/// A notification omits the payloads beyond this size, and other replicas read them from Postgres.
const MAX_PAYLOAD_BYTES: usize = 64 << 10;

#[derive(Clone)]
pub struct CommitBus(Bus);

fn encode_change(change: &TaskChange, is_stripped: bool) -> proto::TaskNotice {
    let events = if is_stripped { change.notice.strip_payloads().events } else { change.notice.events.clone() };
    proto::TaskNotice {
        id: Bytes::copy_from_slice(change.notice.id.0.as_bytes()),
        seq: change.notice.seq.0,
        events: convert_items(events),
        is_stripped,
        is_claimable: change.is_claimable,
        executor: AgentId::encode(change.executor),
        executor_tenant: TenantId::encode(change.executor_tenant),
        executor_name: change.executor_name.clone(),
        sender: change.sender.to_string(),
        sender_tenant: change.sender_tenant.encode(),
        sender_name: change.sender_name.clone(),
        channel: Bytes::copy_from_slice(change.channel.0.as_bytes()),
    }
}

fn decode_change(notice: proto::TaskNotice) -> Option<TaskChange> {
    let (id, seq) = (TaskId(Uuid::from_slice(&notice.id).ok()?), EventSeq(notice.seq));
    Some(TaskChange {
        notice: Arc::new(TaskNotice { id, seq, events: convert_items(notice.events), is_stripped: notice.is_stripped }),
        is_claimable: notice.is_claimable,
        channel: ChannelId(Uuid::from_slice(&notice.channel).ok()?),
        sender: Party::decode(&notice.sender)?,
        sender_tenant: QuotaKey::decode(notice.sender_tenant),
        sender_name: notice.sender_name,
        executor: AgentId::decode(notice.executor)?,
        executor_tenant: TenantId::decode(notice.executor_tenant)?,
        executor_name: notice.executor_name,
    })
}

fn decode_inbox(notice: proto::InboxNotice) -> Option<InboxNotice> {
    Some(InboxNotice { agent: AgentId::decode(notice.agent)?, head: InboxSeq(notice.head), kinds: notice.kinds })
}

impl CommitBus {
    /// `on_claimable` is called with the executor of each task that another replica has queued.
    pub fn start(
        lifecycle: &Lifecycle,
        redis: &Redis,
        fanout: Arc<Fanout>,
        rate_limiter: Arc<RateLimiter>,
        on_claimable: impl Fn(AgentId) + Send + Sync + 'static,
    ) -> anyhow::Result<Self> {
        let handle_notification = move |CommitNotification { tasks, inboxes }| {
            let changes: Vec<_> = tasks.into_iter().filter_map(decode_change).collect();
            for change in &changes {
                let sends = change.notice.events.iter().filter(|event| event.kind == EventKind::Request);
                sends.for_each(|_| rate_limiter.record_send(&change.sender));
                if change.is_claimable {
                    on_claimable(change.executor);
                }
            }
            fanout.publish_commit(changes, &inboxes.into_iter().filter_map(decode_inbox).collect::<Vec<_>>());
        };
        redis.subscribe_to_topic(lifecycle, "tasks", handle_notification).map(Self)
    }

    pub fn publish_commit(&self, changes: &[TaskChange], inboxes: &[InboxNotice]) {
        let mut remaining_bytes = MAX_PAYLOAD_BYTES;
        let tasks = changes.iter().map(|change| {
            let new_remaining_bytes = remaining_bytes
                .checked_sub(change.notice.events.iter().map(|event| event.payload.len() + event.metadata.len()).sum());
            remaining_bytes = new_remaining_bytes.unwrap_or(remaining_bytes);
            encode_change(change, new_remaining_bytes.is_none())
        });
        let encode_inbox = |notice: &InboxNotice| proto::InboxNotice {
            agent: AgentId::encode(notice.agent),
            head: notice.head.0,
            kinds: notice.kinds,
        };
        self.0.publish_message(&CommitNotification {
            tasks: tasks.collect(),
            inboxes: inboxes.iter().map(encode_inbox).collect(),
        });
    }
}
