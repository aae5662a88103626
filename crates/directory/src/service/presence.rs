//! Tracks the online status of agents, and publishes the directory's timeline events.

use futures::Stream;
use hub_domain::{AgentId, DurationMs, Principal, PrincipalName, TenantId, Timestamp};
use hub_model::{Reason, Result};
use hub_proto::TimelineEvent;
use hub_runtime::Lifecycle;
use hub_stores::Db;
use hub_stores::redis_bus::{Bus, Redis};
use tokio::sync::broadcast;

use crate::domain::contact_request::NewRequest;
use crate::domain::visibility::VisibilityPolicy;
use crate::store::{agent, presence};

const MAX_QUEUED_EVENTS: usize = 1024;

#[derive(Clone)]
pub struct PresenceService {
    db: Db,
    bus: Bus,
    timeline: broadcast::Sender<TimelineEvent>,
    visibility: VisibilityPolicy,
    online_window: DurationMs,
}

impl PresenceService {
    pub fn start(
        lifecycle: &Lifecycle,
        db: Db,
        redis: &Redis,
        visibility: VisibilityPolicy,
        online_window: DurationMs,
    ) -> anyhow::Result<Self> {
        let timeline = broadcast::Sender::new(MAX_QUEUED_EVENTS);
        let sender = timeline.clone();
        let bus = redis.subscribe_to_topic(lifecycle, "timeline", move |event| drop(sender.send(event)))?;
        Ok(Self { db, bus, timeline, visibility, online_window })
    }

    pub fn publish_events(&self, event_type: &str, agents: Vec<(AgentId, String)>) {
        for (id, agent_id) in agents {
            let (r#type, time, agent) = (event_type.into(), Timestamp::now().0, AgentId::encode(id));
            self.publish_event(TimelineEvent { r#type, time, agent, agent_id, ..TimelineEvent::default() });
        }
    }

    pub fn publish_contact_request(&self, recipient: TenantId, id: &str, request: &NewRequest) {
        self.publish_event(TimelineEvent {
            r#type: "contact_request".into(),
            time: Timestamp::now().0,
            request_id: id.into(),
            tenant: TenantId::encode(recipient),
            from: request.from_name.clone(),
            to: request.to_name.as_str().into(),
            ..TimelineEvent::default()
        });
    }

    fn publish_event(&self, event: TimelineEvent) {
        self.bus.publish_message(&event);
        self.timeline.send(event).ok();
    }

    pub async fn record_heartbeats(&self, agents: &[AgentId]) -> Result<()> {
        self.publish_events("online", presence::mark_online(&self.db, agents).await?);
        Ok(())
    }

    pub async fn filter_online(&self, agents: &[AgentId]) -> Result<Vec<AgentId>> {
        presence::filter_online(&self.db, agents).await
    }

    pub async fn expire_presence(self) -> Result<bool> {
        // Without Redis, subscribers on other replicas would miss the event.
        if self.bus.is_connected() {
            self.publish_events("offline", presence::mark_offline(&self.db, self.online_window).await?);
        }
        Ok(false)
    }

    /// For an agent that is not visible to it, an anonymous `viewer` receives only the event's `type` and `time`.
    pub fn watch_presence(&self, viewer: Principal) -> Result<impl Stream<Item = Result<TimelineEvent>> + use<>> {
        if !viewer.is_anonymous() {
            viewer.require_member()?;
        }
        let (db, visibility, mut events) = (self.db.clone(), self.visibility.clone(), self.timeline.subscribe());
        Ok(async_stream::try_stream! {
            loop {
                let event = events.recv().await;
                let event = event.map_err(|error| Reason::Unavailable.with_message(format!("timeline subscriber: {error}")))?;
                if let Some(recipient) = TenantId::decode(event.tenant) {
                    if viewer.tenant() == Some(recipient) {
                        yield event;
                    }
                    continue;
                }
                let name = PrincipalName::from_stored(&event.agent_id);
                let is_grant_optional = visibility.is_visible_without_grant(&viewer, &name);
                let visible_agent = agent::find_visible_agent(&db, &viewer, &name, is_grant_optional).await?;
                if visible_agent.is_some_and(|agent| AgentId::encode(agent.id) == event.agent) {
                    yield event;
                } else if viewer.is_anonymous() {
                    yield TimelineEvent { r#type: event.r#type, time: event.time, ..TimelineEvent::default() };
                }
            }
        })
    }
}
