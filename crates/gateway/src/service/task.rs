//! Task reads, and executors' updates and claims.

use hub_domain::{Principal, TaskView};
use hub_model::{Error, Reason, Result};
use hub_proto::batch_request::Kind;
use hub_proto::batch_response::Output;
use hub_proto::{TaskRequest, WorkRequest, WorkResponse};
use hub_runtime::unsent::hold_until_encoded;

use super::authentication::VerifiedCredential;
use super::capacity::CapacityKey;
use super::{Gateway, file};
use crate::upstream::batcher::is_batchable;

/// Runs a read whose response may be large. A per-tenant permit limits the number of concurrent reads.
pub async fn run_read<T: prost::Message>(
    gateway: &Gateway,
    principal: &Principal,
    call: impl Future<Output = tonic::Result<tonic::Response<T>>>,
) -> Result<T> {
    let permits = gateway.read_limiter.acquire_permits().await?;
    let response = call.await?.into_inner();
    let byte_count = response.encoded_len();
    gateway.read_limiter.record_response(byte_count);
    hold_until_encoded(permits);
    gateway.admit_response(principal, byte_count).await.map(|()| response)
}

pub async fn load_task(gateway: &Gateway, principal: &Principal, request: TaskRequest) -> Result<TaskView> {
    if is_batchable()
        && let Some(Output::Task(view)) =
            gateway.read_batcher.submit_request(Kind::Read(request.clone()), None).receive_output().await?
    {
        return Ok(view.into());
    }
    Box::pin(run_read(gateway, principal, gateway.router.clone().get_task(request))).await.map(TaskView::from)
}

pub async fn cancel_task(gateway: &Gateway, principal: &Principal, request: TaskRequest) -> Result<TaskView> {
    let view = TaskView::from(gateway.router.clone().cancel_task(request).await?.into_inner());
    gateway.admit_response(principal, view.estimate_size()).await.map(|()| view).map_err(Error::into_unsent_result)
}

async fn call_work(gateway: &Gateway, request: WorkRequest) -> Result<WorkResponse> {
    if !is_batchable() {
        return Ok(Box::pin(gateway.router.clone().work(request)).await?.into_inner());
    }
    match gateway.work_batcher.submit_request(Kind::Work(request), None).receive_output().await? {
        Some(Output::Work(response)) => Ok(response),
        _ => Err(Reason::Internal.with_message("the router's batch has no output for a work request")),
    }
}

/// Applies `request.updates`, then claims up to `request.max` tasks. `credential` must not be anonymous.
pub async fn submit_work(
    gateway: &Gateway,
    credential: &VerifiedCredential,
    request: WorkRequest,
) -> Result<WorkResponse> {
    let capacity_key = CapacityKey::from_principal(credential.principal());
    let permit = gateway.update_limiter.acquire_permit(capacity_key, request.updates.len());
    let _permit = permit.map_err(|error| error.into_error("updates"))?;
    let file_ids: Vec<_> = request.updates.iter().map(|update| file::collect_ids(&update.files)).collect();
    if request.max > 0 {
        gateway.check_claim_capacity(credential.principal())?;
    }
    let is_long_poll = request.max > 0 && request.wait > 0;
    let (has_updates, work_future) = (!request.updates.is_empty(), call_work(gateway, request));
    let result = if is_long_poll { credential.run_while_valid(gateway, work_future).await } else { work_future.await };
    let response = match result {
        // At shutdown, a long poll returns no task. With `request.updates` it fails, because their outcome is unknown.
        Err(error) if is_long_poll && !has_updates && error == Error::shutting_down() => WorkResponse::default(),
        result => result?,
    };
    let accepted_updates = file_ids.into_iter().zip(&response.results).filter(|(_, result)| result.error.is_empty());
    file::mark_files_referenced(gateway, accepted_updates.flat_map(|(ids, _)| ids).collect::<Vec<_>>()).await;
    let byte_count = response.tasks.iter().map(prost::Message::encoded_len).sum();
    gateway.admit_claim_response(credential.principal(), byte_count).await.map(|()| response)
}
