//! An executor's updates and claims.

use std::collections::HashMap;
use std::sync::Arc;
use std::time::Instant;

use hub_domain::{DurationMs, LeaseId, Principal, TaskId, TaskView};
use hub_model::{Error, Reason, Result, State};
use hub_stores::Db;

use super::authorization::load_readable_task;
use super::writer::handle::Writer;
use crate::domain::access::Readable;
use crate::domain::command::{Command, UpdateCommand};
use crate::domain::lease::LeaseRequest;
use crate::domain::task::Detail;
use crate::service::content_reader::ContentReader;
use crate::store::event::ViewRequest;

pub struct WorkService {
    pub db: Db,
    pub content_reader: Arc<ContentReader>,
    pub writer: Writer,
}

pub struct ClaimRequest {
    pub max_tasks: usize,
    pub wait_timeout: DurationMs,
    pub lease: LeaseRequest,
}

pub struct ClaimedTask {
    pub view: Option<TaskView>,
    pub lease: Option<LeaseId>,
    pub attempt: i32,
}

/// In a claim, the executor's metadata keys must not override the values of the caller's latest message.
fn clear_executor_metadata(view: TaskView) -> TaskView {
    TaskView { executor_metadata: Default::default(), ..view }
}

impl WorkService {
    /// Returns the task's state after each update. An `Err` in `updates` is a parse error, and is returned unchanged.
    pub async fn apply_updates(
        &self,
        principal: &Principal,
        updates: Vec<Result<UpdateCommand>>,
    ) -> Result<Vec<Result<State>>> {
        let byte_count = updates.iter().flatten().map(UpdateCommand::payload_bytes).sum();
        let _permit = self.writer.reserve_payload_bytes(true, byte_count).await?;
        // All updates are queued before any is awaited, so that they retain their order and share a batch.
        let submit_update =
            |update: UpdateCommand| (update.task, self.writer.submit_command(Command::Update(Box::new(update))));
        let submissions: Vec<_> = updates.into_iter().map(|update| update.map(submit_update)).collect();
        let (mut results, mut unavailable_errors) = (Vec::new(), HashMap::new());
        for submission in submissions {
            results.push(match submission {
                Err(error) => Err(error),
                Ok((task, response)) => match response.await {
                    Ok(result) => Ok(result.task.state()),
                    Err(error) => {
                        Err(Box::pin(self.refine_error(principal, task, error, &mut unavailable_errors)).await)
                    }
                },
            });
        }
        Ok(results)
    }

    async fn refine_error(
        &self,
        principal: &Principal,
        task: TaskId,
        error: Error,
        unavailable_errors: &mut HashMap<TaskId, Error>,
    ) -> Error {
        if error.reason == Reason::Unavailable {
            unavailable_errors.insert(task, error.clone());
        }
        if let Some(unavailable_error) = unavailable_errors.get(&task) {
            // A step that was rejected because an earlier one failed must be retried with it.
            return unavailable_error.clone();
        }
        // The writer returns `TaskNotFound` to all but the executor. A caller with read access gets `Forbidden`.
        if error.reason == Reason::TaskNotFound && load_readable_task(&self.db, principal, Some(task)).await.is_ok() {
            return Error::not_authorized().with_hint("Only the task's executor can update it.");
        }
        error
    }

    pub async fn claim_tasks(&self, viewer: &Principal, request: ClaimRequest) -> Result<Vec<ClaimedTask>> {
        let (agent, deadline) = (viewer.require_agent()?.id, Instant::now() + request.wait_timeout.to_std());
        let leased_tasks =
            self.writer.claim_tasks(agent, request.max_tasks, request.lease, deadline).await?.into_iter();
        let tasks = leased_tasks
            .map(|(task, events)| Ok((Readable::authorize_permanent(viewer, task)?, events)))
            .collect::<Result<Vec<_>>>()?;
        let unloaded_tasks = tasks.iter().filter(|(_, events)| events.is_none());
        let requests: Vec<_> =
            unloaded_tasks.map(|(task, _)| ViewRequest { viewer, task, detail: Detail::FULL }).collect();
        let mut loaded_views = self.content_reader.load_views(&requests).await?.into_iter();
        let claimed_tasks = tasks.into_iter().map(|(task, events)| ClaimedTask {
            view: events
                .map(|events| task.to_view(viewer, events, None))
                .or_else(|| loaded_views.next())
                .map(clear_executor_metadata),
            lease: task.execution.lease,
            attempt: task.execution.attempt + task.execution.retry_count,
        });
        Ok(claimed_tasks.collect())
    }
}
