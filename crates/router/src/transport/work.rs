//! Serves an executor's `Work` request.

use bytes::Bytes;
use hub_domain::{DurationMs, LeaseId, WorkerTag};
use hub_model::{Result, State, json};
use hub_proto::convert::decode_principal;
use hub_proto::{ClaimedTask, UpdateResult, WorkRequest, WorkResponse};
use hub_runtime::keys::compute_digest;

use super::convert::decode_update;
use crate::domain::lease::LeaseRequest;
use crate::service::work::{self, ClaimRequest, WorkService};

fn encode_result(result: Result<State>) -> UpdateResult {
    match result {
        Ok(state) => UpdateResult { state: state as i32, error: Bytes::new() },
        Err(error) => UpdateResult { state: 0, error: json::write_bytes(&error).into() },
    }
}

fn encode_claimed_task(work::ClaimedTask { view, lease, attempt }: work::ClaimedTask) -> ClaimedTask {
    ClaimedTask { task: view.map(Into::into), lease: lease.map(LeaseId::format_id).unwrap_or_default(), attempt }
}

fn compute_worker_tag(worker_id: &str) -> Option<WorkerTag> {
    let worker_id = Some(worker_id).filter(|id| !id.is_empty())?;
    compute_digest([worker_id.as_bytes()]).first_chunk().copied().map(WorkerTag)
}

pub async fn serve_request(service: &WorkService, request: WorkRequest) -> Result<WorkResponse> {
    let principal = decode_principal(request.caller);
    let party = principal.require_party()?;
    let updates = request.updates.into_iter().map(|update| decode_update(&principal, &party, update)).collect();
    let results = service.apply_updates(&principal, updates).await?.into_iter().map(encode_result).collect();
    let claim = ClaimRequest {
        max_tasks: request.max as usize,
        wait_timeout: DurationMs(request.wait),
        lease: LeaseRequest {
            length: DurationMs(request.lease),
            worker: compute_worker_tag(&request.worker_id),
            accepts_messages: request.accepts_messages,
        },
    };
    let tasks = if claim.max_tasks == 0 { Vec::new() } else { service.claim_tasks(&principal, claim).await? };
    Ok(WorkResponse { results, tasks: tasks.into_iter().map(encode_claimed_task).collect() })
}
