//! The router's events on the timeline. They never contain a task's content.

use std::sync::Arc;

use futures::Stream;
use hub_domain::{EventSeq, Principal};
use hub_model::{Reason, Result};
use hub_proto::TimelineEvent;
use hub_stores::Db;

use super::fanout::Fanout;
use crate::domain::access::is_in_either_tenant;
use crate::store::channel;

pub struct TimelineService {
    pub db: Db,
    pub fanout: Arc<Fanout>,
}

impl TimelineService {
    /// An anonymous `viewer` receives only the `type`, `time` and `state` of each event.
    pub fn watch_tasks(&self, viewer: Principal) -> Result<impl Stream<Item = Result<TimelineEvent>> + use<>> {
        if !viewer.is_anonymous() {
            viewer.require_member()?;
        }
        let (db, mut batches) = (self.db.clone(), self.fanout.timeline.subscribe());
        Ok(async_stream::try_stream! {
            loop {
                let changes = batches.recv().await;
                let changes = changes.map_err(|error| Reason::Unavailable.with_message(format!("timeline subscriber: {error}")))?;
                let channels: Vec<_> = changes.iter().map(|change| change.channel).collect();
                let memberships = channel::filter_memberships(&db, &viewer, &channels).await?;
                for change in changes.iter() {
                    let mut template = TimelineEvent::default();
                    if is_in_either_tenant(&viewer, change.sender_tenant, change.executor_tenant)
                        || memberships.contains(&change.channel)
                    {
                        template.task_id = change.notice.id.format_id();
                        (template.from, template.to) = (change.sender_name.clone(), change.executor_name.clone());
                    } else if !viewer.is_anonymous() {
                        continue;
                    }
                    for event in change.notice.events.iter().filter(|event| event.is_status()) {
                        let r#type = if event.seq == EventSeq::FIRST { "task_new" } else { "task_update" }.into();
                        yield TimelineEvent { r#type, time: event.time.0, state: event.state as i32, ..template.clone() };
                    }
                }
            }
        })
    }
}
