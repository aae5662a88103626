//! A sender's operations: admits and commits its messages, and cancels its tasks.

use std::sync::Arc;

use bytes::Bytes;
use hub_domain::{Frame, Principal, SendReceipt, TaskId, TaskView};
use hub_model::{Error, Reason, Result};
use hub_runtime::fair_share::SharePermit;
use hub_stores::Db;

use super::authorization::{load_readable_task, load_readable_task_with_metadata, load_selected_task};
use super::channel_resolution::{ResolvedChannel, resolve_channel};
use super::fanout::Fanout;
use super::route_cache::RouteCache;
use super::subscription::EventReader;
use super::webhook::config::create_webhook;
use super::writer::handle::Writer;
use crate::domain::access::{self, Readable, TaskSelector};
use crate::domain::admission::Route;
use crate::domain::command::{Command, DeliveryCommand, IdempotencyRecord, SendCommand};
use crate::domain::lineage::Lineage;
use crate::domain::rate_limit::RateLimiter;
use crate::domain::send::{SendOptions, SendRequest};
use crate::domain::task::{Detail, TaskDefinition};
use crate::domain::webhook::WebhookPolicy;
use crate::service::content_reader::ContentReader;
use crate::store::task;

pub struct SendService {
    pub db: Db,
    pub content_reader: Arc<ContentReader>,
    pub writer: Writer,
    pub fanout: Arc<Fanout>,
    pub routes: RouteCache,
    pub webhook_policy: Arc<WebhookPolicy>,
    pub rate_limiter: Arc<RateLimiter>,
}

impl SendService {
    /// Returns the response's first frame once the message is committed, a reader of the later events, and
    /// the permit for a large frame.
    pub async fn send_message(&self, mut request: SendRequest) -> Result<(Frame, EventReader, Option<SharePermit>)> {
        let delegate = request.resolve_delegate()?;
        let (send, extensions) = self.admit_message(&mut request, delegate.as_ref()).await?;
        let (sender, history_length) = (delegate.unwrap_or(request.principal), request.history_length);
        let fingerprint = Bytes::copy_from_slice(send.fingerprint.0.as_bytes());
        let mut subscription = self.fanout.subscribe_to_task(send.definition.id);
        let command = Command::Send(Box::new(send));
        let permit = self.writer.reserve_payload_bytes(false, command.payload_bytes()).await?;
        let result = self.writer.submit_command(command).await?;
        drop(permit);
        let mut task = Readable::authorize_permanent(&sender, result.task)?;
        if task.id() != subscription.task {
            // The message was deduplicated to an earlier task, which may have changed before this subscription.
            subscription = self.fanout.subscribe_to_task(task.id());
            task = Box::pin(load_readable_task(&self.db, &sender, Some(task.id()))).await?;
        }
        let mut permit = None;
        let view = match result.first_event {
            Some(event) => task.to_view(&sender, vec![event], history_length),
            None => {
                let load_view = async {
                    permit = self.content_reader.reserve_unsent_bytes(task.estimate_size(true)).await?;
                    self.content_reader.load_view(&sender, &task, Detail { history_length, ..Detail::FULL }).await
                };
                Box::pin(load_view).await.map_err(Error::into_unsent_result)?
            }
        };
        let reader = EventReader::new(&self.content_reader, &task, subscription, view.seq);
        Ok((
            Frame {
                receipt: SendReceipt { fingerprint, is_duplicate: result.is_duplicate, extensions },
                ..Frame::from_task(view)
            },
            reader,
            permit,
        ))
    }

    pub async fn record_delivery(&self, delivery: DeliveryCommand) -> Result<()> {
        self.writer.submit_command(Command::RecordDelivery(delivery)).await.map(drop)
    }

    pub async fn cancel_task(&self, selector: &TaskSelector) -> Result<TaskView> {
        let (principal, task) = (&selector.principal, load_selected_task(&self.db, selector).await?);
        access::check_control(principal, &task.definition)?;
        let result = self.writer.submit_command(Command::Cancel(task.id())).await?;
        let task = Readable::authorize_permanent(principal, result.task)?;
        self.content_reader.load_view(principal, &task, Detail::FULL).await.map_err(Error::into_unsent_result)
    }

    /// Moves the message, the files and the trace context out of `request`. Also returns the active extensions.
    /// If `delegate` is set, only the tasks that it can read may be continued or referenced.
    async fn admit_message(
        &self,
        request: &mut SendRequest,
        delegate: Option<&Principal>,
    ) -> Result<(SendCommand, Vec<String>)> {
        let (sender, party) = (&request.principal, request.principal.require_party()?);
        sender.check_tenant_scope(&request.tenant_name)?;
        let viewer = delegate.unwrap_or(sender);
        let retried_task = match request.options.retry_of.is_empty() || !request.task_id.is_empty() {
            true => None,
            false => Some(Box::pin(self.inherit_options(viewer, &mut request.options)).await?),
        };
        let continued_task = match request.task_id.is_empty() {
            true => None,
            false => Some(Box::pin(self.load_continued_task(viewer, request)).await?.definition.clone()),
        };
        let route = match &continued_task {
            Some(task) => self.routes.find_route(sender, &task.executor_name).await?,
            None => self.find_target(request).await?,
        };
        if continued_task.as_ref().is_some_and(|task| task.executor != route.agent.id) {
            return Err(Error::not_authorized());
        }
        let skill = match &continued_task {
            Some(task) if request.skill.is_empty() => task.skill.clone(),
            _ => route.select_skill(sender, &request.skill)?,
        };
        route.check_file_types(&request.media_types)?;
        let extensions = route.negotiate_extensions(&request.requested_extensions)?;
        let lineage = match &continued_task {
            Some(task) => task.lineage.clone(),
            None => self.resolve_lineage(request).await?,
        };
        let metadata = request.build_metadata(
            &route.agent,
            &skill,
            &extensions,
            continued_task.as_ref().or(retried_task.as_ref()).map_or(&[], |task| &task.metadata),
            lineage.as_ref(),
        )?;
        for id in &request.referenced_task_ids {
            Box::pin(load_readable_task(&self.db, viewer, TaskId::parse(id))).await?;
        }
        self.rate_limiter.admit_send(&party, sender.limits())?;

        let fingerprint = request.compute_fingerprint(&party, route.agent.id, &skill);
        let idempotency = IdempotencyRecord::new(
            &party,
            "send",
            &request.idempotency_key,
            [fingerprint.0.as_bytes(), &request.metadata[..]],
        );
        let is_follow_up = continued_task.is_some();
        let ResolvedChannel { channel, new_members, joins_shared_channel } =
            match is_follow_up || request.context_id.is_empty() {
                true => ResolvedChannel::generate(),
                false => Box::pin(resolve_channel(&self.db, &self.routes, request, &route.agent)).await?,
            };
        let mut definition = match continued_task {
            Some(task) => Arc::unwrap_or_clone(task),
            None => {
                let notify_sender = request.is_relay && sender.as_agent().is_some();
                let parent = TaskId::parse(&request.options.parent_task_id);
                TaskDefinition {
                    notify_sender,
                    parent,
                    is_detached: parent.is_some() && request.options.is_detached,
                    lineage,
                    one_way_grant: route.terms.map(|terms| terms.grant),
                    priority: route.terms.map_or(0, |terms| terms.priority),
                    ..TaskDefinition::new(sender, &route.agent, channel)?
                }
            }
        };
        let webhook = request
            .webhook
            .as_ref()
            .map(|config| create_webhook(&self.webhook_policy, sender, definition.id, config))
            .transpose()?;
        (definition.skill, definition.metadata) = (skill, metadata);
        (definition.traceparent, definition.tracestate) =
            (std::mem::take(&mut request.traceparent), std::mem::take(&mut request.tracestate));
        let command = SendCommand {
            charged_tenant: sender.into(),
            definition: Arc::new(definition),
            is_follow_up,
            message: std::mem::take(&mut request.message),
            fingerprint,
            idempotency,
            tracks_delivery: idempotency.is_none() && request.waits_for_turn,
            timeout: request.timeout,
            not_before: request.options.not_before,
            terms: route.terms.filter(|terms| !is_follow_up && terms.has_limits()),
            files: std::mem::take(&mut request.files),
            new_members,
            joins_shared_channel,
            webhook,
        };
        Ok((command, extensions))
    }

    /// Returns the task that `options.retry_of` names, and copies its limits and its open parent to `options`.
    async fn inherit_options(&self, viewer: &Principal, options: &mut SendOptions) -> Result<Arc<TaskDefinition>> {
        let original_task = load_readable_task_with_metadata(&self.db, viewer, TaskId::parse(&options.retry_of)).await;
        let original_task = original_task.map_err(|error| error.with_hint("Check retryOf."))?.definition.clone();
        if !access::is_sender(viewer, &original_task) {
            return Err(Error::not_authorized().with_hint("Only a task's sender can retry it."));
        }
        if let Some(lineage) = &original_task.lineage {
            (options.max_depth, options.max_tasks) =
                (options.max_depth.or(lineage.max_depth), options.max_tasks.or(lineage.max_tasks));
        }
        if let Some(id) = original_task.parent.filter(|_| options.parent_task_id.is_empty())
            && task::find_task(&self.db, id).await?.is_some_and(|parent| !parent.state().is_terminal())
        {
            (options.parent_task_id, options.is_detached) = (id.format_id(), original_task.is_detached);
        }
        Ok(original_task)
    }

    /// Verifies the request's parent. Returns `None` if it sets no option that a lineage stores.
    async fn resolve_lineage(&self, request: &SendRequest) -> Result<Option<Lineage>> {
        let (sender, options, mut lineage) = (&request.principal, &request.options, Lineage::default());
        if !options.parent_task_id.is_empty() {
            let parent = Box::pin(load_readable_task(&self.db, sender, TaskId::parse(&options.parent_task_id))).await;
            let parent = parent.map_err(|error| error.with_hint("Check parentTaskId."))?;
            lineage = Lineage::for_child(sender, &parent)?;
        }
        lineage.retry_of = Some(options.retry_of.clone()).filter(|id| !id.is_empty());
        (lineage.max_depth, lineage.max_tasks) = (options.max_depth, options.max_tasks);
        Ok(Some(lineage).filter(|lineage| *lineage != Lineage::default()))
    }

    /// Unless `is_target_pinned` is set, `tenant_name` is resolved first as the target, and then as the target's owner.
    async fn find_target(&self, request: &SendRequest) -> Result<Arc<Route>> {
        let SendRequest { principal: sender, target_name, tenant_name, .. } = request;
        if target_name.is_empty() && tenant_name.is_empty() {
            return Err(Error::invalid("metadata.to", "is required, and must be the id of the target agent"));
        }
        if !request.is_target_pinned && !tenant_name.is_empty() {
            match self.routes.find_route(sender, tenant_name).await {
                Err(error) if error.reason == Reason::Forbidden && !target_name.is_empty() => {}
                result => return result,
            }
        }
        let route = self.routes.find_route(sender, target_name).await?;
        if tenant_name.is_empty()
            || [&route.agent.name, &route.agent.tenant_name].iter().any(|name| name.eq_ignore_ascii_case(tenant_name))
        {
            return Ok(route);
        }
        Err(Error::not_authorized().with_hint("The tenant must be the agent's id or its owner's."))
    }

    async fn load_continued_task(&self, sender: &Principal, request: &SendRequest) -> Result<Readable> {
        let task = load_readable_task_with_metadata(&self.db, sender, TaskId::parse(&request.task_id)).await?;
        let executor_name = if request.is_target_pinned { &request.target_name[..] } else { "" };
        let task = access::check_address(task, executor_name, &request.tenant_name)?;
        if !access::is_sender(sender, &task.definition) {
            return Err(Error::not_authorized().with_hint("Only the task's sender can continue it."));
        }
        if ![String::new(), task.definition.get_context_id(sender), task.definition.channel.format_id()]
            .contains(&request.context_id)
        {
            return Err(Error::invalid(
                "message.contextId",
                "does not match the contextId of the task in message.taskId",
            ));
        }
        Ok(task)
    }
}
