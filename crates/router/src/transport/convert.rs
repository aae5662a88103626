//! Converts between the router's protobuf messages and its domain types.

use hub_domain::{AgentId, DurationMs, FileId, InboxSeq, LeaseId, Party, Principal, TaskId, Timestamp};
use hub_model::{Error, Result, State};
use hub_proto as proto;
use hub_proto::convert::{decode_page, decode_principal};

use crate::domain::access::TaskSelector;
use crate::domain::channel::VisibleChannel;
use crate::domain::command::{FileLink, IdempotencyRecord, UpdateCommand};
use crate::domain::inbox::{InboxPage, ItemKind};
use crate::domain::send::{SendOptions, SendRequest};
use crate::domain::task::{Detail, TaskFilter};
use crate::domain::webhook::WebhookConfig;
use crate::service::inbox::InboxRequest;
use crate::service::query::ListRequest;

pub fn parse_task_id(text: &str) -> Result<TaskId> {
    TaskId::parse(text).ok_or_else(Error::unknown_task)
}

pub fn decode_file(file: proto::FileLink) -> Result<FileLink> {
    Ok(FileLink { id: FileId::parse(&file.id).ok_or_else(Error::unknown_file)?, name: file.name })
}

fn decode_detail(detail: Option<proto::Detail>) -> Detail {
    detail.map_or(Detail::FULL, |detail| Detail {
        history_length: detail.history_length,
        has_artifacts: detail.artifacts,
        progress_count: detail.progress,
    })
}

pub fn decode_task_request(
    proto::TaskRequest { caller, id, executor, detail, tenant }: proto::TaskRequest,
) -> (TaskSelector, Detail) {
    let selector = TaskSelector {
        principal: decode_principal(caller),
        id: TaskId::parse(&id),
        executor_name: executor,
        tenant_name: tenant,
    };
    (selector, decode_detail(detail))
}

pub fn decode_list_request(request: proto::ListTasksRequest) -> ListRequest {
    let filter = TaskFilter {
        context_id: request.context_id,
        executor_name: request.executor.to_ascii_lowercase(),
        tenant_name: request.tenant.to_ascii_lowercase(),
        state: State::from_stored(request.state),
        changed_since: Timestamp(request.changed_since),
    };
    let (viewer, page, detail) =
        (decode_principal(request.caller), decode_page(request.page), decode_detail(request.detail));
    ListRequest { viewer, filter, page, detail, needs_total: request.count }
}

fn decode_webhook(config: proto::PushConfig) -> WebhookConfig {
    WebhookConfig { id: config.id, json: config.json, is_legacy: config.legacy }
}

pub fn decode_push_request(request: proto::PushRequest) -> (TaskSelector, WebhookConfig) {
    (decode_task_request(request.task.unwrap_or_default()).0, request.config.map(decode_webhook).unwrap_or_default())
}

pub fn encode_webhooks(configs: Vec<WebhookConfig>) -> proto::PushConfigs {
    let encode_config = |WebhookConfig { id, json, is_legacy }| proto::PushConfig { id, json, legacy: is_legacy };
    proto::PushConfigs { items: configs.into_iter().map(encode_config).collect() }
}

fn decode_send_options(options: proto::SendOptions) -> SendOptions {
    let proto::SendOptions { parent_task_id, is_detached, max_depth, max_tasks, not_before, retry_of } = options;
    SendOptions { parent_task_id, is_detached, max_depth, max_tasks, not_before: not_before.map(Timestamp), retry_of }
}

pub fn decode_send(request: proto::SendRequest) -> Result<SendRequest> {
    Ok(SendRequest {
        principal: decode_principal(request.caller),
        target_name: request.target,
        tenant_name: request.tenant,
        is_target_pinned: request.pinned,
        message: request.message,
        metadata: request.metadata,
        context_id: request.context_id,
        task_id: request.task_id,
        skill: request.skill,
        media_types: request.media_types,
        requested_extensions: request.requested_extensions,
        accepted_output_modes: request.accepted_output_modes,
        referenced_task_ids: request.references,
        files: request.files.into_iter().map(decode_file).collect::<Result<_>>()?,
        idempotency_key: request.idempotency_key,
        is_relay: request.relay,
        waits_for_turn: request.blocking || request.streaming,
        history_length: request.history_length,
        timeout: request.timeout.map(DurationMs),
        extra_scopes: request.extra_scopes,
        extra_scopes_agent: AgentId::decode(request.extra_scopes_agent),
        traceparent: request.traceparent,
        tracestate: request.tracestate,
        skips_permissions: request.skip_permissions,
        webhook: request.push.map(decode_webhook),
        options: request.options.map(decode_send_options).unwrap_or_default(),
    })
}

pub fn decode_update(principal: &Principal, party: &Party, update: proto::Update) -> Result<UpdateCommand> {
    // The digest of this content is stored, so its layout must not change.
    let flags = [update.state as u8, update.direct.into()];
    let content = [&flags[..], &update.message]
        .into_iter()
        .chain(update.artifacts.iter().map(|artifact| &artifact[..]))
        .chain(Some(&update.metadata[..]).filter(|metadata| !metadata.is_empty()));
    Ok(UpdateCommand {
        charged_tenant: principal.into(),
        idempotency: IdempotencyRecord::new(party, &update.task_id, &update.idempotency_key, content),
        task: parse_task_id(&update.task_id)?,
        executor: party.agent(),
        lease: LeaseId::parse(&update.lease),
        step: update.step,
        state: Some(State::from_stored(update.state)).filter(|state| *state != State::Unspecified),
        message: update.message,
        artifacts: update.artifacts,
        is_direct: update.direct,
        metadata: update.metadata,
        keeps_in_history: update.keep_in_history,
        is_resumable: update.is_resumable,
        retry_delay: update.retry_delay.map(DurationMs),
        read_message_count: update.read_message_count.try_into().unwrap_or(i32::MAX),
        keeps_alive: update.keeps_alive,
        files: update.files.into_iter().map(decode_file).collect::<Result<_>>()?,
    })
}

pub fn decode_inbox_request(request: proto::InboxRequest) -> InboxRequest {
    let kinds = if request.kinds.is_empty() {
        ItemKind::ALL.into()
    } else {
        request.kinds.into_iter().map(ItemKind::from_stored).collect()
    };
    InboxRequest {
        principal: decode_principal(request.caller),
        agent_name: request.agent_id,
        after_seq: request.after.map(InboxSeq),
        limit: request.limit.max(1).into(),
        wait_timeout: DurationMs(request.wait),
        history_length: request.history_length,
        kinds,
    }
}

pub fn encode_inbox_page(page: InboxPage) -> proto::InboxPage {
    let items = page.items.into_iter().map(|(item, view)| proto::InboxItem {
        seq: item.seq.0,
        kind: item.kind as i32,
        state: item.state as i32,
        task: Some(view.into()),
        is_superseded: item.is_superseded,
    });
    proto::InboxPage { items: items.collect(), cursor: page.cursor.0, gap: page.has_gap }
}

pub fn encode_channel(channel: VisibleChannel) -> proto::Channel {
    proto::Channel {
        id: channel.private_name.unwrap_or_else(|| channel.id.format_id()),
        context_id: channel.id.format_id(),
        admin: channel.admin_name,
        members: channel.members.into_iter().map(|(agent_id, name)| proto::Member { agent_id, name }).collect(),
        created_at: channel.id.created_at().as_seconds(),
    }
}
