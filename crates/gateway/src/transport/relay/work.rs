//! An executor's updates, claims and leases.

use axum::extract;
use bytes::Bytes;
use hub_domain::{Principal, TaskView};
use hub_model::json::Seconds;
use hub_model::relay::{Claim, Outcome, Update};
use hub_model::{
    Dialect, Error, Json, Message, Object, Result, Role, STAMP_URI, State, Task, define_lenient_struct, json,
};
use hub_proto::WorkRequest;

use crate::service::Gateway;
use crate::service::file;
use crate::service::task::submit_work;
use crate::transport::http::auth::{AgentOnly, AnyParty, Auth};
use crate::transport::http::errors;
use crate::transport::http::errors::ErrorFormat;
use crate::transport::http::extract::{IdempotencyKey, JsonBody, PathId, Query};
use crate::transport::http::response::{JsonResponse, OkResponse, define_response_body, respond_json, respond_ok_with};
use crate::transport::http::table::Table;

const MAX_BATCH_SIZE: i64 = 1000;
const MAX_WAIT_MS: i64 = 60_000;
const DEFAULT_LEASE_MS: i64 = 30_000;
const MAX_LEASE_MS: i64 = 3_600_000;

pub fn add_routes(table: &mut Table) {
    table
        .add_route(ErrorFormat::Relay, "POST /relay/tasks/claim", "Send updates, and claim waiting tasks", claim_tasks)
        .with_body::<Claim>()
        .with_idempotency_key();
    table
        .add_route(ErrorFormat::Relay, "POST /relay/tasks/{id}/update", "Update a task that you execute", update_task)
        .with_body::<Update>()
        .with_idempotency_key();
    table
        .add_route(ErrorFormat::Relay, "POST /relay/tasks/{id}/lease", "Extend a lease", renew_lease)
        .with_body::<Renewal>();
}

define_lenient_struct! {
    #[derive(schemars::JsonSchema)]
    struct LeaseQuery {
        lease: String,
    }
}

define_lenient_struct! {
    #[derive(schemars::JsonSchema)]
    struct Renewal {
        lease: String,
        /// Also restarts the task's inactivity timeout.
        keep_alive | "keep_alive": bool,
    }
}

define_response_body!(
    struct UpdatedState {
        state: State,
    }
);

define_response_body!(
    #[schemars(rename = "Claimed")]
    struct ClaimedTask {
        #[schemars(with = "Task")]
        task: Json,
        lease: String,
        attempt: i32,
    }
);

define_response_body!(
    #[schemars(rename = "Work")]
    struct ClaimResponse {
        tasks: Vec<ClaimedTask>,
        updates: Vec<Outcome>,
    }
);

pub fn parse_wait_ms(seconds: Seconds) -> Result<i64> {
    Ok(seconds.to_millis("wait")?.unwrap_or(0).min(MAX_WAIT_MS))
}

/// Omits the keys that the hub sets.
fn encode_metadata(mut metadata: Object) -> Bytes {
    metadata.retain(|key, _| ![STAMP_URI, "to", "skipPermissions"].contains(&key.as_str()));
    if metadata.is_empty() { Bytes::new() } else { json::write_bytes(&metadata).into() }
}

async fn encode_update(gateway: &Gateway, principal: &Principal, update: Update) -> Result<hub_proto::Update> {
    update.check_fields()?;
    let parts = update
        .message
        .iter()
        .flat_map(|message| &message.parts)
        .chain(update.artifacts.iter().flat_map(|artifact| &artifact.parts));
    let files =
        file::resolve_file_references(gateway, principal, parts.filter(|part| part.as_url().is_some()).collect())
            .await?;
    let encode_message = |message| {
        json::write_bytes(&Message { role: Role::Agent, task_id: String::new(), context_id: String::new(), ..message })
    };
    Ok(hub_proto::Update {
        task_id: update.task_id,
        lease: update.lease,
        step: update.step.try_into().map_err(|_| Error::invalid("step", format!("{} is out of range", update.step)))?,
        state: update.state.unwrap_or_default() as i32,
        message: update.message.map(encode_message).unwrap_or_default().into(),
        artifacts: update.artifacts.iter().map(|artifact| json::write_bytes(artifact).into()).collect(),
        direct: update.direct,
        metadata: encode_metadata(update.metadata),
        keep_in_history: update.keep_in_history,
        is_resumable: update.resumable,
        retry_delay: update.retry_after_seconds.unwrap_or_default().to_millis("retryAfterSeconds")?,
        read_message_count: update.messages_read.unwrap_or_default(),
        keeps_alive: false,
        files,
        idempotency_key: String::new(),
    })
}

fn decode_result(result: hub_proto::UpdateResult) -> Result<State> {
    if result.error.is_empty() { Ok(State::from_stored(result.state)) } else { Err(json::read_bytes(&result.error)?) }
}

async fn apply_update(
    gateway: &Gateway,
    auth: &Auth<AnyParty>,
    update: hub_proto::Update,
) -> Result<OkResponse<UpdatedState>> {
    let request = WorkRequest { caller: auth.to_caller(), updates: vec![update], ..WorkRequest::default() };
    let result = submit_work(gateway, &auth.credential, request).await?.results.pop();
    respond_ok_with(UpdatedState { state: decode_result(result.unwrap_or_default())? })
}

async fn update_task(
    extract::State(gateway): extract::State<Gateway>,
    auth: Auth<AnyParty>,
    PathId(id): PathId,
    Query(query): Query<LeaseQuery>,
    IdempotencyKey(idempotency_key): IdempotencyKey,
    JsonBody { body, .. }: JsonBody<Update>,
) -> Result<OkResponse<UpdatedState>> {
    let mut update = Update { task_id: id, ..body };
    if update.lease.is_empty() {
        update.lease = query.lease;
    }

    apply_update(
        &gateway,
        &auth,
        hub_proto::Update { idempotency_key, ..encode_update(&gateway, auth.principal(), update).await? },
    )
    .await
}

async fn renew_lease(
    extract::State(gateway): extract::State<Gateway>,
    auth: Auth<AnyParty>,
    PathId(id): PathId,
    JsonBody { body, .. }: JsonBody<Renewal>,
) -> Result<OkResponse<UpdatedState>> {
    let Renewal { lease, keep_alive } = body;
    hub_model::names::require_id("lease", &lease)?;
    apply_update(
        &gateway,
        &auth,
        hub_proto::Update { task_id: id, lease, keeps_alive: keep_alive, ..Default::default() },
    )
    .await
}

async fn claim_tasks(
    extract::State(gateway): extract::State<Gateway>,
    auth: Auth<AgentOnly>,
    IdempotencyKey(key): IdempotencyKey,
    JsonBody { body: claim, .. }: JsonBody<Claim>,
) -> Result<JsonResponse<ClaimResponse>> {
    let agent_id = auth.principal().require_agent()?.id;

    let max_tasks = u32::try_from(claim.max.0.unwrap_or(1).min(MAX_BATCH_SIZE))
        .map_err(|_| Error::invalid("max", "must be 0 or more"))?;
    let (wait_ms, lease_ms) = (parse_wait_ms(claim.wait)?, claim.lease_seconds.to_positive_millis("leaseSeconds")?);
    if claim.updates.len() as i64 > MAX_BATCH_SIZE {
        return Err(Error::invalid("updates", format!("has more than {MAX_BATCH_SIZE} entries")));
    }
    // A malformed update fails individually, like one that the router rejects.
    let (mut updates, mut validation_results) = (Vec::new(), Vec::new());
    let key = Some(&key[..]).filter(|key| !key.is_empty());
    for (update_index, update) in claim.updates.into_iter().enumerate() {
        let idempotency_key = key.map(|key| format!("{key}#{update_index}")).unwrap_or_default();
        let task_id = update.task_id.clone();
        let encode_result = encode_update(&gateway, auth.principal(), update).await;
        validation_results
            .push((task_id, encode_result.map(|update| updates.push(hub_proto::Update { idempotency_key, ..update }))));
    }

    let _presence_guard = gateway.presence.mark_online(agent_id).await;
    let request = WorkRequest {
        caller: auth.to_caller(),
        updates,
        max: max_tasks,
        wait: wait_ms,
        lease: lease_ms.unwrap_or(DEFAULT_LEASE_MS).min(MAX_LEASE_MS),
        worker_id: claim.worker_id,
        accepts_messages: claim.accepts_messages,
    };
    let response = submit_work(&gateway, &auth.credential, request).await?;
    let mut results = response.results.into_iter();
    let updates = validation_results.into_iter().map(|(task_id, validation_result)| {
        match validation_result.and_then(|()| decode_result(results.next().unwrap_or_default())) {
            Ok(state) => Outcome { task_id, ok: true, state: Some(state), ..Outcome::default() },
            Err(error) => Outcome {
                task_id,
                status: Some(errors::get_relay_status(&error)),
                code: Some(error.code),
                error: Some(error.message),
                ..Outcome::default()
            },
        }
    });
    let to_claimed_task = |hub_proto::ClaimedTask { task, lease, attempt }| {
        let task = TaskView::from(task.unwrap_or_default()).to_task()?;
        Ok(ClaimedTask { task: Json::of(&Dialect::Relay.to_view(&task)), lease, attempt })
    };
    respond_json(&ClaimResponse {
        tasks: response.tasks.into_iter().map(to_claimed_task).collect::<Result<_>>()?,
        updates: updates.collect(),
    })
}
