//! One turn of a task: sends the caller's message, relays the server's events, and ends with the server's stored task.

use std::time::Duration;

use anyhow::{Context, Result, bail};
use backon::{ExponentialBuilder, Retryable};
use futures::StreamExt;
use hub_client::{Job, Reply};
use hub_model::names::Id;
use hub_model::relay::Update;
use hub_model::{Artifact, Event, Message, Object, Part, Role, State, Status, Task};

use crate::error::ServerError;
use crate::files::{inline_hub_files, upload_server_files};
use crate::id_store::{IdStore, ServerIds};
use crate::progress::Progress;
use crate::server::{EventStream, SendOptions, Server};

const MIN_POLL_INTERVAL: Duration = Duration::from_millis(25);
const MAX_POLL_INTERVAL: Duration = Duration::from_secs(2);
/// The read timeout of a stream that stays open after its expected last event.
const TRAILING_EVENT_TIMEOUT: Duration = Duration::from_millis(500);
/// A server may store a state after it has streamed it. This is the maximum number of polls for the stored state.
const MAX_FINAL_READS: usize = 5;
const MAX_STORED_FILE_COPIES: usize = 200;

pub struct Turn<'a> {
    server: &'a Server,
    id_store: &'a dyn IdStore,
    job: &'a Job,
    pub ids: ServerIds,
    progress: Progress,
    /// The server's latest status. A status that ends the turn is reported last.
    status: Status,
    /// Metadata for the next status update.
    pending_metadata: Object,
    /// The agent's latest message outside the final status, which is the response if there is no other output.
    last_message: Option<Message>,
    /// The parts of the message events since the last event of another kind.
    standalone_message: Option<Message>,
    /// The server's stream, if it was still open when the turn ended.
    pub open_stream: Option<EventStream>,
}

/// Servers commonly expect a UUID, and another hub would treat `c-…` as one of its own ids.
fn derive_context_id(hub_context_id: &str) -> String {
    Id::Channel.parse_id(hub_context_id).map_or_else(|| hub_context_id.into(), |uuid| uuid.to_string())
}

fn build_backoff() -> ExponentialBuilder {
    ExponentialBuilder::new().with_min_delay(Duration::from_millis(200)).with_max_times(4)
}

impl<'a> Turn<'a> {
    pub async fn load(server: &'a Server, id_store: &'a dyn IdStore, job: &'a Job) -> Result<Self> {
        let task = job.task();
        let (mut ids, context_ids) =
            tokio::try_join!(id_store.read_ids(&task.id), id_store.read_ids(&task.context_id))?;
        if ids.context_id.is_empty() {
            ids.context_id = context_ids.context_id;
        }
        Ok(Self {
            server,
            id_store,
            job,
            progress: Progress::from_hub_task(task, &ids.copied_files),
            ids,
            status: Status::default(),
            pending_metadata: Object::new(),
            last_message: None,
            standalone_message: None,
            open_stream: None,
        })
    }

    /// Whether the server has a task that includes the caller's latest message.
    pub fn is_delivered(&self) -> bool {
        self.ids.includes_request(self.job.task())
    }

    pub async fn run_to_reply(&mut self) -> Result<Reply> {
        let mut has_final_snapshot = false;
        if !self.is_delivered() {
            let events = self.deliver_message().await?;
            has_final_snapshot = self.relay_stream(events).await?;
            if !self.is_delivered() {
                if let Some(mut message) = self.standalone_message.take() {
                    self.copy_files(&mut message.parts).await?;
                    return Ok(Reply::direct(message));
                }
                anyhow::ensure!(self.status.state.ends_turn(), "the response contained no task or message");
                has_final_snapshot = true;
            }
        }
        if let Some(message) = self.standalone_message.take() {
            // A message as the last event is the response, even if the server leaves its task open.
            let state = if self.status.state.ends_turn() { self.status.state } else { State::Completed };
            self.status = Status { state, message: Some(message), ..Status::default() };
        }
        match (self.status.state.ends_turn(), has_final_snapshot) {
            (false, _) => self.poll_until_turn_ends().await?,
            (true, false) => self.read_final_task().await?,
            (true, true) => {}
        }
        let needs_status_message = self.needs_status_message(&self.status);
        let mut message = self.status.message.take().or(self.last_message.take().filter(|_| needs_status_message));
        if let Some(message) = &mut message {
            self.copy_files(&mut message.parts).await?;
        }
        let metadata = std::mem::take(&mut self.pending_metadata);
        Ok(Reply(Update { metadata, ..Reply::new(self.status.state, message).0 }))
    }

    /// Whether a turn that ends with `status` would return neither output nor an input request to its caller.
    fn needs_status_message(&self, status: &Status) -> bool {
        let is_empty_result = status.state == State::Completed && !self.progress.has_artifacts();
        status.message.is_none() && (is_empty_result || status.state.is_interrupted())
    }

    /// Returns the response's events. The first one is not an error.
    async fn deliver_message(&mut self) -> Result<EventStream> {
        let (task, server) = (self.job.task(), self.server);
        let mut message = task.request().context("the task has no message")?.clone();
        let _reservation = inline_hub_files(self.job, &server.connection, &mut message.parts).await?;
        let mut referenced_ids = Vec::new();
        for hub_id in &message.reference_task_ids {
            referenced_ids.push(self.id_store.read_ids(hub_id).await?.task_id);
        }
        referenced_ids.retain(|id| !id.is_empty());
        let is_context_derived = self.ids.context_id.is_empty();
        if is_context_derived {
            self.ids.context_id = derive_context_id(&task.context_id);
        }
        (message.task_id, message.context_id, message.reference_task_ids) =
            (self.ids.task_id.clone(), self.ids.context_id.clone(), referenced_ids);
        // Another hub would route the message by `to`. The stamp has the same value.
        let mut metadata = task.metadata.clone();
        metadata.shift_remove("to");
        let (stamp, mut is_streaming) = (task.stamp(), server.supports_streaming);
        loop {
            // A non-blocking follow-up could return the task in its earlier, interrupted state.
            let is_blocking = is_streaming || !message.task_id.is_empty();
            let options = SendOptions { metadata: &metadata, stamp: &stamp, is_streaming, is_blocking };
            let send_once = || async {
                let mut events = server.send_message(&message, &options).await?;
                let first_event = events.next().await.transpose()?;
                Ok(futures::stream::iter(first_event.map(Ok)).chain(events).boxed())
            };
            match send_once.retry(build_backoff()).when(|error| matches!(error, ServerError::Unavailable(_))).await {
                Err(ServerError::Unsupported(_)) if is_streaming => is_streaming = false,
                // A2A lets a server refuse a context id that it did not generate.
                Err(ServerError::InvalidParams(_)) if is_context_derived && !message.context_id.is_empty() => {
                    (message.context_id, self.ids.context_id) = Default::default();
                }
                result => return Ok(result?),
            }
        }
    }

    /// Returns whether the response was a single task snapshot, in which case no final read is required.
    async fn relay_stream(&mut self, mut events: EventStream) -> Result<bool> {
        let (is_follow_up, mut event_count, mut is_snapshot) = (!self.ids.task_id.is_empty(), 0, false);
        loop {
            let may_be_complete =
                self.status.state.ends_turn() || (self.standalone_message.is_some() && !self.is_delivered());
            let timeout = if may_be_complete { TRAILING_EVENT_TIMEOUT } else { Duration::MAX };
            let event = match tokio::time::timeout(timeout, events.next()).await {
                Ok(Some(Ok(event))) => event,
                Ok(Some(Err(error))) => return self.recover_stream(error).await.map(|()| false),
                Ok(None) => return Ok(is_snapshot && event_count == 1),
                Err(_) => {
                    self.open_stream = Some(events);
                    return Ok(false);
                }
            };
            (event_count, is_snapshot) = (event_count + 1, matches!(event, Event::Task(_)));
            // A follow-up's stream can start with a snapshot that is still in the interrupted state.
            let may_be_stale = is_follow_up && event_count == 1 && self.server.supports_streaming;
            match event {
                Event::Task(task) if may_be_stale && task.status.state.is_interrupted() => {
                    self.save_ids(&task.id, &task.context_id).await?;
                }
                event => self.relay_event(event).await?,
            }
        }
    }

    /// Succeeds if the result can still be read from the server's task after its stream failed with `error`.
    async fn recover_stream(&mut self, error: ServerError) -> Result<()> {
        if self.status.state.ends_turn()
            || self.standalone_message.is_some()
            || (error.is_transient() && self.is_delivered())
        {
            return Ok(());
        }
        match self.server.get_task(&self.ids.task_id).await {
            Ok(task) if matches!(error, ServerError::Malformed(_)) || task.status.state.ends_turn() => {
                self.relay_snapshot(task).await
            }
            _ => bail!(error),
        }
    }

    async fn poll_until_turn_ends(&mut self) -> Result<()> {
        let (server, task_id, mut interval) = (self.server, self.ids.task_id.clone(), MIN_POLL_INTERVAL);
        loop {
            match (|| server.get_task(&task_id)).retry(build_backoff()).when(ServerError::is_transient).await {
                // The server's task continues while it refuses reads. The hub's inactivity timeout bounds the wait.
                Err(ServerError::Unavailable(_)) => interval = MAX_POLL_INTERVAL,
                result => self.relay_snapshot(result?).await?,
            }
            if self.status.state.ends_turn() {
                return Ok(());
            }
            tokio::time::sleep(interval).await;
            interval = (interval * 3 / 2).min(MAX_POLL_INTERVAL);
        }
    }

    /// Relays the content that the server stored but did not stream. If the read fails, the streamed result is used.
    async fn read_final_task(&mut self) -> Result<()> {
        for _ in 0..MAX_FINAL_READS {
            match self.server.get_task(&self.ids.task_id).await {
                Ok(mut task) if task.status.state == self.status.state || task.status.state.is_terminal() => {
                    if task.status.state == self.status.state {
                        task.status.message = task.status.message.or(self.status.message.take());
                    }
                    return self.relay_snapshot(task).await;
                }
                Err(error) if !error.is_transient() => break,
                _ => tokio::time::sleep(MIN_POLL_INTERVAL * 2).await,
            }
        }
        Ok(())
    }

    async fn save_ids(&mut self, task_id: &str, context_id: &str) -> Result<()> {
        let (task, mut ids) = (self.job.task(), self.ids.clone());
        if !context_id.is_empty() && context_id != ids.context_id {
            ids.context_id = context_id.into();
            let context_ids = ServerIds { context_id: context_id.into(), ..ServerIds::default() };
            self.id_store.write_ids(&task.context_id, &context_ids).await?;
        }
        if !task_id.is_empty() {
            (ids.task_id, ids.forwarded_history_length) = (task_id.into(), task.history.len());
        }
        if std::mem::replace(&mut self.ids, ids) != self.ids {
            self.id_store.write_ids(&task.id, &self.ids).await?;
        }
        Ok(())
    }

    /// Stores which parts were copied, so that a later turn or worker does not copy them again.
    async fn copy_files(&mut self, parts: &mut [Part]) -> Result<()> {
        let copied_files = upload_server_files(self.job, &self.server.connection, parts).await?;
        if !copied_files.is_empty() && self.ids.copied_files.len() < MAX_STORED_FILE_COPIES {
            self.ids.copied_files.extend(copied_files);
            self.id_store.write_ids(&self.job.task().id, &self.ids).await?;
        }
        Ok(())
    }

    async fn relay_event(&mut self, event: Event) -> Result<()> {
        if !matches!(event, Event::Message(_))
            && let Some(message) = self.standalone_message.take()
        {
            self.report_working(Some(message)).await?;
        }
        match event {
            Event::Message(message) => {
                // Some servers put a new context id in every message, so it is used only if none was sent.
                if self.ids.context_id.is_empty() {
                    self.save_ids("", &message.context_id).await?;
                }
                match &mut self.standalone_message {
                    Some(standalone_message) => standalone_message.parts.extend(message.parts),
                    None => self.standalone_message = Some(message).filter(|message| !message.parts.is_empty()),
                }
                Ok(())
            }
            Event::Status(update) => {
                self.save_ids(&update.task_id, &update.context_id).await?;
                self.progress.diff_metadata(update.metadata.clone());
                let has_metadata = !update.metadata.is_empty();
                self.pending_metadata.extend(update.metadata);
                self.relay_status(update.status, has_metadata).await
            }
            Event::Artifact(update) => {
                self.save_ids(&update.task_id, &update.context_id).await?;
                let (append, last_chunk, update_metadata) = (update.append, update.last_chunk, update.metadata);
                let mut chunk = Artifact { append, last_chunk, update_metadata, ..update.artifact };
                if !chunk.parts.is_empty() {
                    self.progress.record_chunk(&mut chunk);
                } else if last_chunk && self.progress.contains_artifact(&chunk.artifact_id) {
                    // A2A requires a part in every chunk.
                    (chunk.append, chunk.parts) = (true, vec![Part::text("")]);
                } else {
                    return Ok(());
                }
                self.report_chunk(chunk).await
            }
            Event::Task(task) => self.relay_snapshot(task).await,
        }
    }

    async fn relay_snapshot(&mut self, task: Task) -> Result<()> {
        self.save_ids(&task.id, &task.context_id).await?;
        self.pending_metadata.extend(self.progress.diff_metadata(task.metadata));
        let (mut messages, chunks) = (
            self.progress.diff_history(task.history, task.status.message.as_ref()),
            self.progress.diff_artifacts(task.artifacts),
        );
        // A response that is only in the history becomes the final status message, so the history contains it once.
        let final_message = messages.pop_if(|_| self.needs_status_message(&task.status));
        for message in messages {
            self.report_working(Some(message)).await?;
        }
        for chunk in chunks {
            self.report_chunk(chunk).await?;
        }
        let is_new = |message: &Message| task.status.state.ends_turn() || self.progress.record_message(message);
        let message = task.status.message.filter(is_new).or(final_message);
        self.relay_status(Status { message, ..task.status }, false).await
    }

    async fn relay_status(&mut self, mut status: Status, has_metadata: bool) -> Result<()> {
        // Some servers repeat the caller's message as the status message of a submitted task.
        status.message.take_if(|message| message.parts.is_empty() || message.role == Role::User);
        let previous_status = std::mem::replace(&mut self.status, status);
        if self.status.state.ends_turn() {
            return Ok(());
        }
        let interrupted_message = previous_status.message.filter(|_| previous_status.state.ends_turn());
        let messages: Vec<_> = [interrupted_message, self.status.message.take()].into_iter().flatten().collect();
        if messages.is_empty() && has_metadata {
            self.report_working(None).await?;
        }
        for message in messages {
            self.report_working(Some(message)).await?;
        }
        Ok(())
    }

    async fn report_working(&mut self, mut message: Option<Message>) -> Result<()> {
        if let Some(message) = &mut message {
            self.progress.record_message(message);
            self.copy_files(&mut message.parts).await?;
            self.last_message = Some(message.clone());
        }
        let (metadata, keep_in_history) = (std::mem::take(&mut self.pending_metadata), message.is_some());
        Ok(self.job.send_update(Update { metadata, keep_in_history, ..Reply::new(State::Working, message).0 }).await?)
    }

    async fn report_chunk(&mut self, mut chunk: Artifact) -> Result<()> {
        self.copy_files(&mut chunk.parts).await?;
        Ok(self.job.send_update(Update { artifacts: vec![chunk], resumable: true, ..Update::default() }).await?)
    }
}
