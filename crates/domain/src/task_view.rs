//! A reader-specific view of a task, and its conversion to the protocol's tasks and updates.

use bytes::Bytes;
use hub_model::json::read_bytes;
use hub_model::{
    Artifact, ArtifactIndex, ArtifactUpdate, Message, Object, Result, State, Status, StatusUpdate, Task, Timing,
};

use crate::{DurationMs, Event, EventKind, EventSeq, Timestamp};

/// If a turn is shorter than this duration, the router treats its response as delivered by default, and otherwise as
/// undelivered. A gateway reports only exceptions, so short tasks need no delivery report.
pub const SHORT_TURN_THRESHOLD: DurationMs = DurationMs::from_seconds(1);

#[derive(Clone, Debug, Default, PartialEq)]
pub struct TaskView {
    pub id: String,
    /// The reader-specific id of the task's channel.
    pub context_id: String,
    pub state: State,
    pub status_at: Timestamp,
    pub metadata: Bytes,
    /// The keys that the executor has set, which take precedence over `metadata`.
    pub executor_metadata: Bytes,
    pub events: Vec<Event>,
    pub seq: EventSeq,
    pub status_seq: EventSeq,
    pub history_length: Option<u32>,
    pub created_at: Timestamp,
    pub started_at: Option<Timestamp>,
}

/// One message of a task's stream. The first frame sets `task`, and subsequent frames set `events`.
#[derive(Debug, Default)]
pub struct Frame {
    pub task: Option<TaskView>,
    pub events: Vec<Event>,
    /// Set only in the first frame of a send.
    pub receipt: SendReceipt,
}

/// The fields that a gateway needs for the delivery report of a send's response.
#[derive(Debug, Default)]
pub struct SendReceipt {
    pub fingerprint: Bytes,
    /// True if the send is a duplicate of an earlier send.
    pub is_duplicate: bool,
    /// The extensions that are active for the message.
    pub extensions: Vec<String>,
}

/// Returns the JSON object `base` with the entries of the object `changes` merged into it.
pub fn merge_metadata(base: &[u8], changes: &[u8]) -> Result<Vec<u8>> {
    let mut metadata: Object = read_bytes(base)?;
    metadata.extend(read_bytes::<Object>(changes)?);
    Ok(hub_model::json::write_bytes(&metadata))
}

impl Frame {
    pub fn from_task(task: TaskView) -> Self {
        Self { task: Some(task), ..Self::default() }
    }

    pub fn from_events(events: Vec<Event>) -> Self {
        Self { events, ..Self::default() }
    }

    pub fn estimate_size(&self) -> usize {
        self.task.iter().map(TaskView::estimate_size).chain(self.events.iter().map(Event::estimate_size)).sum()
    }

    pub fn ends_turn(&self) -> bool {
        let last_status = self.events.last().filter(|event| event.is_status());
        last_status.map(|event| event.state).or(self.task.as_ref().map(|task| task.state)).is_some_and(State::ends_turn)
    }
}

impl TaskView {
    pub fn estimate_size(&self) -> usize {
        self.metadata.len() + self.executor_metadata.len() + self.events.iter().map(Event::estimate_size).sum::<usize>()
    }

    /// If no history is requested, retains only the message of the current status.
    pub fn drop_unrequested_history(&mut self) {
        if self.history_length == Some(0) {
            self.events.retain(|event| {
                !event.is_history() || (event.seq == self.status_seq && event.kind == EventKind::Reply)
            });
        }
    }

    /// The task and context ids are added here instead of stored, because each reader has its own context id.
    pub fn decode_message(&self, event: &Event) -> Result<Option<Message>> {
        if event.payload.is_empty() {
            return Ok(None);
        }
        let mut message: Message = read_bytes(&event.payload)?;
        if message.message_id.is_empty() {
            message.message_id = format!("m-{}-{}", self.id, event.seq.0);
        }
        Ok(Some(Message { task_id: self.id.clone(), context_id: self.context_id.clone(), ..message }))
    }

    fn decode_status(&self, event: &Event) -> Result<Status> {
        let message = if event.kind == EventKind::Request { None } else { self.decode_message(event)? };
        Ok(Status { state: event.state, message, timestamp: event.time.to_rfc3339() })
    }

    fn decode_artifact(&self, event: &Event) -> Result<ArtifactUpdate> {
        let mut artifact: Artifact = read_bytes(&event.payload)?;
        if artifact.artifact_id.is_empty() {
            artifact.artifact_id = format!("artifact-{}", event.seq.0);
        }
        Ok(ArtifactUpdate {
            task_id: self.id.clone(),
            context_id: self.context_id.clone(),
            append: std::mem::take(&mut artifact.append),
            last_chunk: std::mem::take(&mut artifact.last_chunk),
            metadata: std::mem::take(&mut artifact.update_metadata),
            artifact,
        })
    }

    fn find_status_event(&self) -> Option<&Event> {
        self.events.iter().rfind(|event| event.seq == self.status_seq)
    }

    pub fn to_task(&self) -> Result<Task> {
        let status = match self.find_status_event() {
            Some(event) => self.decode_status(event)?,
            None => Status { state: self.state, message: None, timestamp: self.status_at.to_rfc3339() },
        };
        let (id, context_id) = (self.id.clone(), self.context_id.clone());
        let started_at = self.started_at.map(Timestamp::to_rfc3339);
        let timing = Some(Timing { created_at: self.created_at.to_rfc3339(), started_at });
        let mut task =
            Task { id, context_id, status, metadata: read_bytes(&self.metadata)?, timing, ..Task::default() };
        if !self.executor_metadata.is_empty() {
            task.metadata.extend(read_bytes::<Object>(&self.executor_metadata)?);
        }
        let history_length = self.history_length.map_or(usize::MAX, |length| length as usize);
        for event in self.events.iter().rev().filter(|event| event.is_history()).take(history_length) {
            task.history.extend(self.decode_message(event)?);
        }
        task.history.reverse();
        let mut index = ArtifactIndex::default();
        for event in self.events.iter().filter(|event| !event.is_status()) {
            let update = self.decode_artifact(event)?;
            index.merge_artifact(&mut task.artifacts, update.artifact, update.append);
        }
        Ok(task)
    }

    /// The result of a blocking send: the task, or its direct reply.
    pub fn to_send_result(&self) -> Result<hub_model::Event> {
        let direct_reply = self.find_status_event().filter(|event| event.is_direct);
        Ok(match direct_reply.map(|event| self.decode_message(event)).transpose()?.flatten() {
            Some(message) => hub_model::Event::Message(Message { task_id: String::new(), ..message }),
            None => hub_model::Event::Task(self.to_task()?),
        })
    }

    pub fn decode_update(&self, event: &Event, ends_stream: bool) -> Result<hub_model::Event> {
        if !event.is_status() {
            return self.decode_artifact(event).map(hub_model::Event::Artifact);
        }
        let (task_id, context_id, status) = (self.id.clone(), self.context_id.clone(), self.decode_status(event)?);
        Ok(hub_model::Event::Status(StatusUpdate {
            task_id,
            context_id,
            status,
            ends_stream,
            metadata: read_bytes(&event.metadata)?,
        }))
    }

    pub fn apply_event(&mut self, event: Event) {
        self.seq = event.seq;
        if !event.metadata.is_empty()
            && let Ok(metadata) = merge_metadata(&self.executor_metadata, &event.metadata)
        {
            self.executor_metadata = metadata.into();
        }
        if event.is_status() {
            (self.state, self.status_at, self.status_seq) = (event.state, event.time, event.seq);
            // The hub sets these three states itself, but never with a reply.
            let may_be_set_by_hub = matches!(event.state, State::Submitted | State::Canceled | State::Failed);
            if !may_be_set_by_hub || event.kind == EventKind::Reply {
                self.started_at.get_or_insert(event.time);
            }
            self.events.pop_if(|previous_event| previous_event.kind == EventKind::Progress);
        }
        self.events.push(event);
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn create_view(events: &[(EventKind, State, &'static str)]) -> TaskView {
        let mut view = TaskView::default();
        for &(kind, state, payload) in events {
            let (seq, payload) = (view.seq.next(), Bytes::from_static(payload.as_bytes()));
            view.apply_event(Event {
                seq,
                kind,
                state,
                time: Timestamp(seq.0.into()),
                payload,
                metadata: Bytes::new(),
                is_direct: false,
            });
        }
        view
    }

    #[test]
    fn events_fold_into_history_artifacts_and_status() {
        let view = create_view(&[
            (EventKind::Request, State::Submitted, r#"{"parts":[{"text":"question"}]}"#),
            (EventKind::Progress, State::Working, r#"{"parts":[{"text":"note"}]}"#),
            (EventKind::Artifact, State::Working, r#"{"artifactId":"a","parts":[{"text":"one"}]}"#),
            (EventKind::Artifact, State::Working, r#"{"artifactId":"a","append":true,"parts":[{"data":1}]}"#),
            (EventKind::Reply, State::Completed, r#"{"parts":[{"text":"answer"}]}"#),
        ]);
        let task = view.to_task().unwrap();
        assert_eq!(task.history.iter().map(Message::text).collect::<Vec<_>>(), ["question", "answer"]);
        assert_eq!((&task.render_text()[..], task.status.state), ("one\n1", State::Completed));
        assert_eq!(view.started_at, Some(Timestamp(2)));
        assert_eq!(TaskView { history_length: Some(1), ..view }.to_task().unwrap().history[0].text(), "answer");
    }

    #[test]
    fn task_canceled_while_queued_has_no_start_time() {
        let view =
            create_view(&[(EventKind::Request, State::Submitted, "{}"), (EventKind::Progress, State::Canceled, "")]);
        assert_eq!(view.started_at, None);
    }
}
