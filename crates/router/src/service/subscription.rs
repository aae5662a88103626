//! Streams a task: a snapshot, then every later event exactly once and in order.

use std::sync::Arc;

use futures::{Stream, StreamExt};
use hub_domain::{ChannelId, Event, EventSeq, Frame, Principal, TaskId};
use hub_model::{Error, Reason, Result, State};
use hub_runtime::fair_share::SharePermit;
use hub_runtime::unsent::hold_until_sent;
use hub_stores::Db;
use tokio::sync::broadcast::error::RecvError;

use super::authorization::{load_readable_task, load_selected_task};
use super::fanout::{Fanout, Subscription};
use crate::domain::access::{Readable, TaskSelector, has_permanent_access};
use crate::domain::task::Detail;
use crate::service::content_reader::ContentReader;
use crate::service::fanout::stagger_delivery;
use crate::store::channel;

const MAX_EVENTS_PER_QUERY: i32 = 256;

pub struct EventReader {
    content_reader: Arc<ContentReader>,
    /// The permit for the events that were last read from Postgres.
    permit: Option<SharePermit>,
    task: Readable<TaskId>,
    subscription: Subscription,
    seq: EventSeq,
    /// The events up to this sequence number are known to be committed.
    committed_seq: EventSeq,
}

impl EventReader {
    /// Continues after `seq`. `subscription` must have been created before `task` was read.
    pub fn new(
        content_reader: &Arc<ContentReader>,
        task: &Readable,
        subscription: Subscription,
        seq: EventSeq,
    ) -> Self {
        Self {
            content_reader: content_reader.clone(),
            permit: None,
            task: task.to_id(),
            subscription,
            seq,
            committed_seq: task.execution.seq,
        }
    }

    /// Returns the next events, up to and including the first that satisfies `is_final_state`, and whether any event
    /// satisfied it.
    pub async fn read_events(&mut self, is_final_state: fn(State) -> bool) -> Result<(Vec<Event>, bool)> {
        let mut events = Vec::new();
        self.permit = None;
        while events.is_empty() {
            if self.seq < self.committed_seq {
                Box::pin(stagger_delivery(self.subscription.count_readers(), true)).await;
                (events, self.permit) =
                    Box::pin(self.content_reader.load_events_after(&self.task, self.seq, MAX_EVENTS_PER_QUERY)).await?;
                events.first().ok_or_else(Error::unknown_task)?;
            } else {
                let notice = match self.subscription.notices.recv().await {
                    Ok(notice) => notice,
                    Err(RecvError::Lagged(_)) => continue,
                    Err(RecvError::Closed) => {
                        return Err(Reason::Unavailable
                            .with_message("the database has failed over or been restored")
                            .with_hint("Read the task again, or retry the same request."));
                    }
                };
                self.committed_seq = self.committed_seq.max(notice.seq);
                if !notice.is_stripped && notice.events.first().is_some_and(|event| event.seq <= self.seq.next()) {
                    events = notice.events.iter().filter(|event| event.seq > self.seq).cloned().collect();
                }
            }
        }
        let final_index = events.iter().position(|event| event.is_status() && is_final_state(event.state));
        events.truncate(final_index.map_or(usize::MAX, |index| index + 1));
        self.seq.0 += events.len() as i32;
        Ok((events, final_index.is_some()))
    }

    /// `membership` is checked again before each frame, because a member can be removed.
    fn into_frames(
        mut self,
        is_final_state: fn(State) -> bool,
        membership: Option<Box<(Principal, ChannelId)>>,
    ) -> impl Stream<Item = Result<Frame>> + use<> {
        async_stream::try_stream! {
            let mut is_complete = false;
            while !is_complete {
                let events;
                (events, is_complete) = self.read_events(is_final_state).await?;
                if let Some((viewer, channel)) = membership.as_deref()
                    && Box::pin(channel::filter_memberships(&self.content_reader.db, viewer, &[*channel]))
                        .await?
                        .is_empty()
                {
                    Err(Error::unknown_task())?;
                }
                let frame = Frame::from_events(events);
                stagger_delivery(self.subscription.count_readers(), false).await;
                hold_until_sent(match self.permit.take() {
                    None => self.content_reader.reserve_unsent_bytes(frame.estimate_size()).await?,
                    permit => permit,
                });
                yield frame;
            }
        }
    }
}

pub struct SubscriptionService {
    pub db: Db,
    pub content_reader: Arc<ContentReader>,
    pub fanout: Arc<Fanout>,
}

/// Returns the membership that `viewer`'s access to `task` depends on, if any.
fn get_required_membership(viewer: Principal, task: &Readable) -> Option<Box<(Principal, ChannelId)>> {
    (!has_permanent_access(&viewer, &task.definition)).then(|| Box::new((viewer, task.definition.channel)))
}

impl SubscriptionService {
    pub async fn subscribe_to_task(&self, selector: TaskSelector) -> Result<impl Stream<Item = Result<Frame>> + use<>> {
        let subscription = self.fanout.subscribe_to_task(selector.check_request()?);
        let task = load_selected_task(&self.db, &selector).await?;
        if task.state().is_terminal() {
            return Err(Reason::UnsupportedOperation.with_message(format!("the task is already {}", task.state())));
        }
        let permit = self.content_reader.reserve_unsent_bytes(task.estimate_size(true)).await?;
        let snapshot = self.content_reader.load_view(&selector.principal, &task, Detail::FULL).await?;
        let reader = EventReader::new(&self.content_reader, &task, subscription, snapshot.seq);
        let later_frames = reader.into_frames(State::is_terminal, get_required_membership(selector.principal, &task));
        let first_frame = async move {
            hold_until_sent(permit);
            Ok(Frame::from_task(snapshot))
        };
        Ok(futures::stream::once(first_frame).chain(later_frames))
    }

    /// Returns the events after `seq`, until the turn ends.
    pub async fn follow_turn(
        &self,
        viewer: Principal,
        id: TaskId,
        seq: EventSeq,
    ) -> Result<impl Stream<Item = Result<Frame>> + use<>> {
        let subscription = self.fanout.subscribe_to_task(id);
        let task = load_readable_task(&self.db, &viewer, Some(id)).await?;
        Ok(EventReader::new(&self.content_reader, &task, subscription, seq)
            .into_frames(State::ends_turn, get_required_membership(viewer, &task)))
    }
}
