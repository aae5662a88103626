//! Loads tasks for a caller, and applies the access rule to them.

use hub_domain::{Principal, TaskId};
use hub_model::{Error, Result};
use hub_stores::Db;

use crate::domain::access::{Readable, TaskSelector, has_permanent_access};
use crate::domain::task::Task;
use crate::store::{channel, task};

/// Returns the `tasks` that `viewer` may read. Memberships are loaded only for tasks without permanent access.
pub async fn filter_readable_tasks(db: &Db, viewer: &Principal, tasks: Vec<Task>) -> Result<Vec<Readable>> {
    let tasks_without_permanent_access = tasks.iter().filter(|task| !has_permanent_access(viewer, &task.definition));
    let channels: Vec<_> = tasks_without_permanent_access.map(|task| task.definition.channel).collect();
    let memberships = channel::filter_memberships(db, viewer, &channels).await?;
    Ok(tasks.into_iter().filter_map(|task| Readable::authorize(viewer, task, &memberships)).collect())
}

/// The task's `metadata` is empty. `id` is `None` if the requested id is malformed.
pub async fn load_readable_task(db: &Db, viewer: &Principal, id: Option<TaskId>) -> Result<Readable> {
    viewer.require_sender()?;
    let task = task::find_task(db, id.ok_or_else(Error::unknown_task)?).await?;
    filter_readable_tasks(db, viewer, task.into_iter().collect()).await?.pop().ok_or_else(Error::unknown_task)
}

pub async fn load_readable_task_with_metadata(db: &Db, viewer: &Principal, id: Option<TaskId>) -> Result<Readable> {
    let tasks = task::find_tasks_with_metadata(db, id.as_slice(), i64::MAX).await?;
    filter_readable_tasks(db, viewer, tasks).await?.pop().ok_or_else(Error::unknown_task)
}

pub async fn load_selected_task(db: &Db, selector: &TaskSelector) -> Result<Readable> {
    selector.check_address(load_readable_task(db, &selector.principal, Some(selector.check_request()?)).await?)
}
