//! The A2A operations on tasks, for one principal and one base URL.

use std::collections::HashSet;
use std::sync::{Arc, OnceLock};

use futures::stream::BoxStream;
use futures::{StreamExt, TryStreamExt};
use http::HeaderMap;
use http::request::Parts;
use hub_domain::{AgentId, EventKind, Frame, GuestPrincipal, Principal, TaskView};
use hub_model::json::{self, Seconds};
use hub_model::request::{ListTasks, SendMessage, TaskQuery, parse_history_length};
use hub_model::{Dialect, Error, Event, Message, Object, Part, Reason, Result, SendOptions, State, Task, time};
use hub_proto::segment::join_segments;
use hub_proto::{Caller, Detail, ListTasksRequest, Page, SendRequest, TaskRequest};
use hub_runtime::offload::compute_off_thread;
use hub_runtime::telemetry::spans::TraceHeaders;
use hub_runtime::unsent::hold_until_sent;
use serde::de::DeserializeOwned;

use super::send_response::{KEEP_ALIVE_DELAY, SendResponse};
use super::{extensions, span};
use crate::service::authentication::{self, VerifiedCredential};
use crate::service::capacity::{CapacityKey, Permit};
use crate::service::delivery::DeliveryGuard;
use crate::service::send::{PendingSend, create_stream_closed_error};
use crate::service::task::{cancel_task, load_task, run_read};
use crate::service::{Gateway, file};
use crate::transport::http::head::{get_path_param, read_idempotency_key};
use crate::transport::http::response::define_response_body;

const DEFAULT_PAGE_SIZE: i64 = 50;
const MAX_PAGE_SIZE: i64 = 100;
const MAX_OUTPUT_MODE_COUNT: usize = 100;

/// Each event with its sequence number.
pub type EventStream = BoxStream<'static, Result<(i64, Event)>>;

define_response_body!(
    pub struct TaskList {
        pub tasks: Vec<Task>,
        pub next_page_token: String,
        pub page_size: i64,
        pub total_size: i64,
    }
);

pub struct Session<'a> {
    pub gateway: &'a Gateway,
    pub credential: &'a VerifiedCredential,
    pub headers: &'a HeaderMap,
    /// The agent name in the base URL; empty at the hub's root.
    pub agent: String,
    /// The tenant in the path, which takes precedence over the one in the request.
    pub tenant: String,
    pub dialect: Dialect,
    /// True if the request path is `/rpc`.
    pub is_relay: bool,
    /// Set when a message is admitted.
    pub active_extensions: OnceLock<Vec<String>>,
}

fn parse_metadata_field<T: DeserializeOwned>(metadata: &Object, key: &str, expected_type: &str) -> Result<Option<T>> {
    let value = metadata.get(key).map(|value| value.parse::<Option<T>>()).unwrap_or(Some(None));
    value.ok_or_else(|| Error::invalid(format!("metadata.{key}"), format!("must be {expected_type}")))
}

fn encode_send_options(metadata: &Object) -> Result<Option<hub_proto::SendOptions>> {
    let options = SendOptions::from_metadata(metadata)?;
    if options == SendOptions::default() {
        return Ok(None);
    }
    let SendOptions { parent_task_id, detached, max_depth, max_tasks, not_before, retry_of } = options;
    for (field, value, min_value) in [("maxDepth", max_depth.0, 0), ("maxTasks", max_tasks.0, 1)] {
        if let Some(value) = value.filter(|value| *value < min_value) {
            return Err(Error::invalid(field, format!("must be {min_value} or more, not {value}")));
        }
    }
    let not_before =
        (!not_before.is_empty()).then(|| hub_model::time::parse_rfc3339("notBefore", &not_before)).transpose()?;
    let (max_depth, max_tasks) = (max_depth.0, max_tasks.0);
    Ok(Some(hub_proto::SendOptions {
        parent_task_id,
        is_detached: detached,
        max_depth,
        max_tasks,
        not_before,
        retry_of,
    }))
}

fn check_output_modes(modes: &[String]) -> Result<&[String]> {
    const FIELD: &str = "configuration.acceptedOutputModes";
    if modes.len() > MAX_OUTPUT_MODE_COUNT {
        return Err(Error::invalid(FIELD, format!("has more than {MAX_OUTPUT_MODE_COUNT} entries")));
    }
    modes.iter().try_for_each(|mode| hub_model::names::check_id(FIELD, mode)).map(|()| modes)
}

impl<'a> Session<'a> {
    pub fn new(gateway: &'a Gateway, credential: &'a VerifiedCredential, head: &'a Parts) -> Result<Self> {
        let (principal, agent) = (credential.principal(), get_path_param(head, "agent"));
        principal.require_sender()?;
        if principal.audience().is_some_and(|audience| !agent.is_empty() && !agent.eq_ignore_ascii_case(&audience.name))
        {
            return Err(Error::not_authorized().with_hint("The guest token's audience is not the target agent."));
        }

        let headers = &head.headers;
        Ok(Self {
            gateway,
            credential,
            headers,
            agent,
            tenant: get_path_param(head, "tenant"),
            dialect: Dialect::V1,
            is_relay: false,
            active_extensions: OnceLock::new(),
        })
    }

    pub fn principal(&self) -> &Principal {
        self.credential.principal()
    }

    /// Returns the principal as the `caller` field of an internal request.
    pub fn to_caller(&self) -> Option<Caller> {
        Some(self.principal().into())
    }

    pub fn resolve_tenant(&self, request_tenant: String) -> String {
        let tenant = if self.tenant.is_empty() { request_tenant } else { self.tenant.clone() };
        span::record_attribute("a2a.tenant", &tenant);
        tenant
    }

    /// Returns the target agent for a request whose tenant does not name one.
    pub fn resolve_target(&self, target_name: &str) -> String {
        let audience = self.principal().audience().map_or("", |agent| &agent.name[..]);
        let candidate_names = [&self.agent[..], target_name, audience, &self.gateway.config.default_agent];
        candidate_names.into_iter().find(|name| !name.is_empty()).unwrap_or_default().into()
    }

    pub async fn build_send_request(&self, request: SendMessage) -> Result<SendRequest> {
        let SendMessage { tenant, message, configuration, metadata } = request;
        let mut message: Message = message.ok_or_else(|| Error::required("message"))?;
        message.check_fields()?;
        span::record_message(&message);
        self.check_text_length(&message)?;
        let target_name = if self.agent.is_empty() {
            parse_metadata_field::<String>(&metadata, "to", "an agent's id")?
        } else {
            None
        };
        let timeout =
            parse_metadata_field::<Seconds>(&metadata, "timeoutSeconds", "a number of seconds")?.unwrap_or_default();
        let mut media_types: Vec<_> =
            message.parts.iter().filter_map(Part::file_media_type).map(String::from).collect();
        media_types.sort_unstable();
        media_types.dedup();
        let agentic_principal = self.verify_agentic_token().await?.unwrap_or_default();
        let (context_id, task_id) = (std::mem::take(&mut message.context_id), std::mem::take(&mut message.task_id));
        let TraceHeaders { traceparent, tracestate } = TraceHeaders::from_headers(self.headers).replace_with_current();
        Ok(SendRequest {
            caller: self.to_caller(),
            target: self.resolve_target(&target_name.unwrap_or_default()),
            pinned: !self.agent.is_empty(),
            tenant: self.resolve_tenant(tenant),
            files: file::resolve_file_references(self.gateway, self.principal(), message.parts.iter().collect())
                .await?,
            message: json::write_bytes(&message).into(),
            metadata: json::write_bytes(&metadata).into(),
            context_id,
            task_id,
            skill: parse_metadata_field(&metadata, "skill", "a skill's id")?.unwrap_or_default(),
            media_types,
            requested_extensions: extensions::read_requested_extensions(self.headers)?,
            accepted_output_modes: check_output_modes(&configuration.accepted_output_modes)?.into(),
            references: message.reference_task_ids,
            idempotency_key: read_idempotency_key(self.headers)?.into(),
            relay: self.is_relay,
            blocking: configuration.is_blocking(self.dialect),
            history_length: parse_history_length(configuration.history_length)?,
            timeout: timeout.to_positive_millis("metadata.timeoutSeconds")?,
            extra_scopes: agentic_principal.scopes,
            extra_scopes_agent: AgentId::encode(agentic_principal.audience.map(|agent| agent.id)),
            traceparent,
            tracestate,
            skip_permissions: false,
            streaming: false,
            options: encode_send_options(&metadata)?,
            push: configuration.task_push_notification_config.map(|config| self.encode_push_config(config)),
        })
    }

    fn check_text_length(&self, message: &Message) -> Result<()> {
        let (max_chars, iter_texts) =
            (self.gateway.config.max_prompt_chars, || message.parts.iter().filter_map(Part::as_text));
        if iter_texts().map(str::len).sum::<usize>() > max_chars
            && iter_texts().map(|text| text.chars().count()).sum::<usize>() > max_chars
        {
            let error =
                Reason::TooLarge.with_message(format!("the message's text is longer than {max_chars} characters"));
            return Err(error.with_hint("Attach long text as a file."));
        }
        Ok(())
    }

    async fn verify_agentic_token(&self) -> Result<Option<GuestPrincipal>> {
        let Some(token) = authentication::parse_bearer_token(self.headers, "x-agentic-authorization")? else {
            return Ok(None);
        };
        let credential = self.gateway.authenticator.verify_token(token).await?;
        match credential.principal().as_guest() {
            Some(guest) => Ok(Some(guest.clone())),
            None => Err(Reason::Forbidden.with_message("the agentic token must be a guest token")),
        }
    }

    /// Returns the headers that list the active extensions.
    pub fn build_response_headers(&self) -> HeaderMap {
        extensions::build_response_headers(self.headers, self.active_extensions.get().map_or(&[], Vec::as_slice))
    }

    async fn read_first_frame(&self, send: &mut PendingSend) -> Result<Frame> {
        let mut frame = send.read_frame().await?;
        frame.task.iter().for_each(span::record_task);
        self.active_extensions.get_or_init(|| std::mem::take(&mut frame.receipt.extensions));
        Ok(frame)
    }

    fn acquire_submission_permit(&self) -> Result<Arc<Permit>> {
        let permit = self.gateway.submission_limiter.acquire_permit(CapacityKey::from_principal(self.principal()), 1);
        permit.map(Arc::new).map_err(|error| error.into_error("submissions"))
    }

    async fn admit_send_response(&self, view: &TaskView) -> Result<()> {
        self.gateway.admit_response(self.principal(), view.estimate_size()).await.map_err(Error::into_unsent_result)
    }

    /// Returns the task as soon as the message is stored.
    pub async fn submit_task(&self, request: SendRequest) -> Result<(Task, DeliveryGuard)> {
        let mut pending_send =
            PendingSend::start(self.gateway, self.credential, request, self.acquire_submission_permit()?);
        let view = self.read_first_frame(&mut pending_send).await?.task.unwrap_or_default();
        self.admit_send_response(&view).await?;
        Ok((view.to_task()?, pending_send.finish_send().await))
    }

    pub async fn send_message(&self, request: SendMessage) -> Result<SendResponse> {
        let request = self.build_send_request(request).await?;
        if !request.blocking {
            return self.submit_task(request).await.map(|(task, guard)| SendResponse::Ready(Event::Task(task), guard));
        }
        let permit = self.acquire_submission_permit()?;
        let mut pending_send = PendingSend::start(self.gateway, self.credential, request, permit.clone());
        // The first frame arrives when the turn ends, or after the router's `MAX_SEND_DURATION`.
        let mut view = self
            .credential
            .run_while_valid(self.gateway, self.read_first_frame(&mut pending_send))
            .await?
            .task
            .unwrap_or_default();
        if view.state.ends_turn() {
            self.admit_send_response(&view).await?;
            return Ok(SendResponse::Ready(view.to_send_result()?, pending_send.finish_send().await));
        }
        let (credential, gateway, deadline) =
            (self.credential.clone(), self.gateway.clone(), pending_send.start_time + KEEP_ALIVE_DELAY);
        let mut result = Box::pin(async move {
            let _permit = permit;
            let (mut byte_count, mut response_permit) = (view.estimate_size(), None);
            let read_turn = async {
                while !view.state.ends_turn() {
                    // The view stays in memory for the whole turn.
                    drop(response_permit.take());
                    response_permit = gateway
                        .reserve_response_bytes(credential.principal(), byte_count)
                        .map_err(Error::into_unsent_result)?;
                    let frame = pending_send.read_frame().await?;
                    // A progress event replaces the previous one.
                    let retained_events = frame.events.iter().filter(|event| event.kind != EventKind::Progress);
                    byte_count += retained_events.map(hub_domain::Event::estimate_size).sum::<usize>();
                    frame.events.into_iter().for_each(|event| view.apply_event(event));
                }
                Ok::<_, Error>(())
            };
            credential.run_while_valid(&gateway, read_turn).await?;
            drop(response_permit);
            let response_permit = gateway
                .reserve_response_bytes(credential.principal(), view.estimate_size())
                .map_err(Error::into_unsent_result)?;
            span::record_task(&view);
            let event = compute_off_thread(byte_count, move || view.to_send_result()).await?;
            let guard = pending_send.finish_send().await;
            hold_until_sent(response_permit);
            Ok((event, guard))
        });
        match tokio::time::timeout_at(deadline.into(), &mut result).await {
            Ok(result) => result.map(|(event, guard)| SendResponse::Ready(event, guard)),
            Err(_) => Ok(SendResponse::Pending(result)),
        }
    }

    pub async fn send_streaming_message(&self, request: SendMessage) -> Result<EventStream> {
        let stream_permit = self.gateway.admit_stream(self.principal())?;
        let mut request = SendRequest { streaming: true, ..self.build_send_request(request).await? };
        // Google ADK's client would present the agent's previous question in the history as a new event.
        request.history_length = request.history_length.or((!request.task_id.is_empty()).then_some(1));
        let mut pending_send =
            PendingSend::start(self.gateway, self.credential, request, self.acquire_submission_permit()?);
        let mut frame = self.read_first_frame(&mut pending_send).await?;
        let frames = async_stream::try_stream! {
            while !frame.ends_turn() {
                yield frame;
                frame = pending_send.read_frame().await?;
            }
            pending_send.finish_send().await.disarm();
            yield frame;
        };
        Ok(self
            .decode_frames(stream_permit, frames.boxed(), State::ends_turn)
            .map_err(Error::into_unsent_result)
            .boxed())
    }

    pub async fn subscribe_to_task(&self, query: TaskQuery) -> Result<EventStream> {
        let stream_permit = self.gateway.admit_stream(self.principal())?;
        let frames = self.gateway.router_streams.clone().subscribe(self.build_task_request(query)?).await?.into_inner();
        let mut frames = join_segments::<hub_proto::Frame>(frames).map_ok(Frame::from).boxed();
        // The span ends with the response headers, so the snapshot is read first.
        let first_frame = frames.try_next().await?.ok_or_else(create_stream_closed_error)?;
        first_frame.task.iter().for_each(span::record_task);
        let frames = futures::stream::iter([Ok(first_frame)]).chain(frames).boxed();
        Ok(self.decode_frames(stream_permit, frames, State::is_terminal))
    }

    fn decode_frames(
        &self,
        permit: Permit,
        frames: BoxStream<'static, Result<Frame>>,
        is_final_state: fn(State) -> bool,
    ) -> EventStream {
        let mut frames = self.credential.guard_stream(self.gateway, permit, frames).boxed();
        let (gateway, credential) = (self.gateway.clone(), self.credential.clone());
        Box::pin(async_stream::try_stream! {
            let (mut view, mut artifact_ids, mut is_finished) = (TaskView::default(), HashSet::new(), false);
            while !is_finished {
                let frame = frames.try_next().await?.ok_or_else(create_stream_closed_error)?;
                let (byte_count, Frame { task: snapshot, events, .. }) = (frame.estimate_size(), frame);
                let decode_snapshot = move || snapshot.map(|snapshot| Ok((snapshot.seq, snapshot.to_task()?))).transpose();
                if let Some((seq, task)) = gateway.admit_stream_item(credential.principal(), byte_count, decode_snapshot).await? {
                    is_finished = is_final_state(task.status.state);
                    artifact_ids.extend(task.artifacts.iter().map(|artifact| artifact.artifact_id.clone()));
                    view = TaskView { id: task.id.clone(), context_id: task.context_id.clone(), ..TaskView::default() };
                    yield (seq.0.into(), Event::Task(task));
                }
                for event in events {
                    is_finished = event.is_status() && is_final_state(event.state);
                    let mut update = view.decode_update(&event, is_finished)?;
                    // Clients discard a chunk that appends to an artifact which they have not received.
                    if let Event::Artifact(chunk) = &mut update {
                        chunk.append &= !artifact_ids.insert(chunk.artifact.artifact_id.clone());
                    }
                    yield (event.seq.0.into(), update);
                }
            }
        })
    }

    pub fn build_task_request(&self, query: TaskQuery) -> Result<TaskRequest> {
        hub_model::names::require_id("id", &query.id)?;
        span::record_attribute("a2a.task.id", &query.id);
        let detail =
            Some(Detail { history_length: parse_history_length(query.history_length)?, artifacts: true, progress: 0 });
        Ok(TaskRequest {
            caller: self.to_caller(),
            id: query.id,
            executor: self.agent.clone(),
            detail,
            tenant: self.resolve_tenant(query.tenant),
        })
    }

    pub async fn get_task(&self, query: TaskQuery) -> Result<Task> {
        load_task(self.gateway, self.principal(), self.build_task_request(query)?)
            .await
            .inspect(span::record_task)?
            .to_task()
    }

    pub async fn cancel_task(&self, query: TaskQuery) -> Result<Task> {
        let view = cancel_task(self.gateway, self.principal(), self.build_task_request(query)?).await?;
        span::record_task(&view);
        view.to_task()
    }

    pub async fn list_tasks(&self, query: ListTasks) -> Result<TaskList> {
        let page_size = query.page_size.0.unwrap_or(DEFAULT_PAGE_SIZE);
        if !(1..=MAX_PAGE_SIZE).contains(&page_size) {
            return Err(Error::invalid("pageSize", format!("must be from 1 to {MAX_PAGE_SIZE}, not {page_size}")));
        }
        let timestamp_text = Some(&query.status_timestamp_after).filter(|timestamp_text| !timestamp_text.is_empty());
        let request = ListTasksRequest {
            caller: self.to_caller(),
            changed_since: timestamp_text
                .map(|timestamp_text| time::parse_rfc3339("statusTimestampAfter", timestamp_text))
                .transpose()?
                .unwrap_or(0),
            page: Some(Page { limit: page_size as u32, cursor: query.page_token }),
            executor: self.agent.clone(),
            context_id: query.context_id,
            state: query.status as i32,
            detail: Some(Detail {
                history_length: parse_history_length(query.history_length)?,
                artifacts: query.include_artifacts,
                progress: 0,
            }),
            count: true,
            tenant: self.resolve_tenant(query.tenant),
        };
        let page = run_read(self.gateway, self.principal(), self.gateway.router.clone().list_tasks(request))
            .await
            .map_err(|error| match error {
                error if error.field.as_deref() == Some("cursor") => {
                    Error::invalid("pageToken", "was not issued for this filter and caller")
                }
                error => error,
            })?;

        Ok(TaskList {
            tasks: page.items.into_iter().map(|view| TaskView::from(view).to_task()).collect::<Result<_>>()?,
            next_page_token: page.next_cursor,
            page_size,
            total_size: page.total,
        })
    }
}
