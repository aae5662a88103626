//! Task submission and event subscriptions.

use std::borrow::Cow;

use backon::BackoffBuilder;
use eventsource_stream::Eventsource;
use futures::{Stream, StreamExt};
use hub_model::{ArtifactIndex, Event, Json, Message, Object, Reason, STAMP_URI, SendOptions, Task, TaskTree, json};
use reqwest::{Method, RequestBuilder, Response};
use serde::{Deserialize, Serialize};
use serde_json::json;

use crate::client::IDLE_TIMEOUT;
use crate::job_state::{CURRENT_JOB, JobState, WaitGuard};
use crate::retry::{add_retry_after, build_backoff, is_call_retryable};
use crate::{Client, Error, Result, build_path};

/// With backoff, these attempts take about five minutes. The count resets after each event.
const MAX_RECONNECT_ATTEMPTS: usize = 200;

/// A message to send to an agent. Sending the same value twice creates one task.
pub struct Outgoing {
    pub message: Message,
    /// Request metadata for the executor. The hub reads `to`, `skill` and `timeoutSeconds`.
    pub metadata: Object,
    /// A W3C trace context to continue.
    pub traceparent: Option<String>,
    /// The vendor data of `traceparent`.
    pub tracestate: Option<String>,
    /// The URIs of the extensions to request.
    pub extensions: Vec<String>,
    /// The media types that the caller prefers as output.
    pub accepted_output_modes: Vec<String>,
    /// The task's parent, the limits of its subtree, and its delay.
    pub options: SendOptions,
}

impl Outgoing {
    pub fn new(to: &str, text: impl Into<String>) -> Self {
        let (metadata, traceparent) = (Object::from([("to".into(), Json::of(&to))]), std::env::var("TRACEPARENT").ok());
        Self {
            message: Message::user(text),
            metadata,
            traceparent,
            tracestate: std::env::var("TRACESTATE").ok(),
            extensions: Vec::new(),
            accepted_output_modes: Vec::new(),
            options: SendOptions::default(),
        }
    }

    /// A follow-up message for the interrupted task `task_id`.
    pub fn follow_up(task_id: &str, text: impl Into<String>) -> Self {
        let mut outgoing_message = Self::new("", text);
        outgoing_message.message.task_id = task_id.into();
        outgoing_message
    }
}

fn parse_rpc_event(body: &[u8]) -> Result<Event> {
    #[derive(Deserialize)]
    struct RpcResponse<'a> {
        #[serde(borrow)]
        result: Option<&'a serde_json::value::RawValue>,
    }
    Ok(Event::read(
        json::read_bytes::<RpcResponse>(body)?.result.ok_or_else(|| Error::from_response(400, body))?.get(),
    )?)
}

impl Client {
    fn build_rpc_request(&self, method: &str, params: &impl Serialize) -> RequestBuilder {
        self.build_request(Method::POST, "/rpc").json(&hub_model::request::build_json_rpc_request(method, params))
    }

    fn build_send_request(
        &self,
        method: &str,
        Outgoing { message, metadata, traceparent, tracestate, extensions, accepted_output_modes, options }: &Outgoing,
    ) -> RequestBuilder {
        #[derive(Serialize)]
        struct Params<'a> {
            message: &'a Message,
            metadata: &'a Object,
            configuration: serde_json::Value,
        }
        let (mut metadata, mut options) = (Cow::Borrowed(metadata), options.clone());
        if let Some(job) =
            self.current_job.as_ref().filter(|_| self.sends_children && options.parent_task_id.is_empty())
        {
            options.parent_task_id.clone_from(&job.task.id);
        }
        if options != SendOptions::default() {
            metadata.to_mut().insert(STAMP_URI.into(), Json::of(&options));
        }
        let request = self.build_rpc_request(
            method,
            &Params {
                message,
                metadata: &metadata,
                configuration: json!({"returnImmediately": true, "acceptedOutputModes": accepted_output_modes}),
            },
        );
        let request = request.header("idempotency-key", &message.message_id);
        let request = extensions.iter().fold(request, |request, uri| request.header("a2a-extensions", uri));
        crate::client::set_trace_headers(request, traceparent.as_deref(), tracestate.as_deref())
    }

    /// Returns as soon as the hub has stored the task.
    pub async fn submit(&self, outgoing_message: &Outgoing) -> Result<Task> {
        match parse_rpc_event(&self.fetch_bytes(self.build_send_request("message/send", outgoing_message)).await?.1)? {
            Event::Task(task) => Ok(task),
            _ => Err(Reason::Invalid.with_message("the hub's response is not a task").into()),
        }
    }

    /// Sends `outgoing_message` and returns when the task reaches a terminal or interrupted state.
    pub async fn ask(&self, outgoing_message: &Outgoing) -> Result<Task> {
        self.ask_with(outgoing_message, |_, _| {}).await
    }

    /// Like [`ask`](Self::ask), and calls `on_event` with the updated task after each event. The first event after a
    /// reconnection is a snapshot.
    pub async fn ask_with(&self, outgoing_message: &Outgoing, on_event: impl FnMut(&Task, &Event)) -> Result<Task> {
        self.stream_task(Task::default(), Some(outgoing_message), on_event).await
    }

    /// Waits until the task reaches a terminal or interrupted state.
    pub async fn wait(&self, task_id: &str) -> Result<Task> {
        self.stream_task(Task { id: task_id.into(), ..Task::default() }, None, |_, _| {}).await
    }

    pub async fn task(&self, id: &str) -> Result<Task> {
        self.get_json(&build_path(&["relay", "tasks", id])).await
    }

    /// Returns the task `id` and those of its descendants that this client may read.
    pub async fn get_tree(&self, id: &str) -> Result<TaskTree> {
        self.get_json(&build_path(&["relay", "tasks", id, "tree"])).await
    }

    pub async fn cancel(&self, id: &str) -> Result<Task> {
        self.send_json(Method::POST, &build_path(&["relay", "tasks", id, "cancel"]), &json!({})).await
    }

    /// Parses an SSE response. Yields an error if no bytes, including keep-alive comments, arrive within
    /// `IDLE_TIMEOUT`.
    pub(crate) fn read_events(
        &self,
        response: Response,
    ) -> impl Stream<Item = Result<eventsource_stream::Event>> + Unpin + use<> {
        let (client, bytes) = (self.clone(), tokio_stream::StreamExt::timeout(response.bytes_stream(), IDLE_TIMEOUT));
        let bytes = bytes.map(|chunk| chunk.map_err(std::io::Error::from)?.map_err(std::io::Error::other));
        Box::pin(bytes.eventsource().map(move |event| event.map_err(|error| client.wrap_transport_error(error))))
    }

    /// Inside a handler, releases the job's concurrency slot and prevents its task from timing out.
    fn begin_wait(&self) -> Option<WaitGuard> {
        self.current_job.clone().or_else(|| CURRENT_JOB.try_get().ok()).map(JobState::begin_wait)
    }

    async fn stream_task(
        &self,
        mut task: Task,
        outgoing_message: Option<&Outgoing>,
        mut on_event: impl FnMut(&Task, &Event),
    ) -> Result<Task> {
        let (mut retry_delays, _wait_guard) = (build_backoff(4).build(), self.begin_wait());
        loop {
            let mut has_received_event = false;
            let stream_future = self.stream_task_once(&mut task, outgoing_message, |task, event| {
                has_received_event = true;
                on_event(task, event);
            });
            let error = match stream_future.await {
                Ok(()) => return Ok(task),
                // A token rotation closes the stream with an invalid-credential error.
                Err(error)
                    if is_call_retryable(&error)
                        || (has_received_event && (error.is_bad_credential() || error.status() == Some(429))) =>
                {
                    error
                }
                Err(error) => return Err(error),
            };
            if has_received_event {
                retry_delays = build_backoff(MAX_RECONNECT_ATTEMPTS).build();
            }
            tokio::time::sleep(add_retry_after(&error, retry_delays.next()).ok_or(error)?).await;
        }
    }

    async fn stream_task_once(
        &self,
        task: &mut Task,
        outgoing_message: Option<&Outgoing>,
        mut on_event: impl FnMut(&Task, &Event),
    ) -> Result<()> {
        let request = match outgoing_message.filter(|_| task.id.is_empty()) {
            Some(outgoing_message) => self.build_send_request("SendStreamingMessage", outgoing_message),
            None => self.build_rpc_request("SubscribeToTask", &json!({"id": task.id})),
        };
        let response = self.open_stream(&request).await?;
        if response
            .headers()
            .get("content-type")
            .is_none_or(|content_type| !content_type.as_bytes().starts_with(b"text/event-stream"))
        {
            let error =
                Error::from_response(400, &response.bytes().await.map_err(|error| self.wrap_transport_error(error))?);
            if task.id.is_empty() || error.status() != Some(409) {
                return Err(error);
            }
            // The task reached a terminal state before the subscription started.
            *task = self.task(&task.id).await?;
            on_event(task, &Event::Task(task.clone()));
            return Ok(());
        }
        let (mut events, mut artifact_index) = (self.read_events(response), ArtifactIndex::new(&task.artifacts));
        while let Some(event) = events.next().await {
            let event = parse_rpc_event(event?.data.as_bytes())?;
            match event.clone() {
                Event::Task(snapshot) => (artifact_index, *task) = (ArtifactIndex::new(&snapshot.artifacts), snapshot),
                Event::Artifact(update) => {
                    artifact_index.merge_artifact(&mut task.artifacts, update.artifact, update.append)
                }
                Event::Status(update) => {
                    task.history.extend(update.status.message.clone().filter(|_| update.status.state.ends_turn()));
                    task.status = update.status;
                    task.metadata.extend(update.metadata);
                }
                Event::Message(_) => {}
            }
            on_event(task, &event);
            if task.status.state.ends_turn() {
                return Ok(());
            }
        }
        Err(self.wrap_transport_error(std::io::Error::from(std::io::ErrorKind::UnexpectedEof)))
    }
}
