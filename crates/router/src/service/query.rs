//! Reads and lists tasks.

use std::collections::HashMap;
use std::sync::Arc;

use hub_domain::{Page, PageRequest, Principal, TaskId, TaskView, Timestamp};
use hub_model::names::check_id;
use hub_model::{Reason, Result, State, TaskTree};
use hub_runtime::keys::Key;
use hub_stores::{Db, Paginator};

use super::authorization::{filter_readable_tasks, load_selected_task};
use crate::domain::access::{Readable, TaskSelector};
use crate::domain::task::{Detail, MAX_PAGE_BYTES, TaskFilter};
use crate::domain::tree::build_tree;
use crate::service::authorization::load_readable_task;
use crate::service::content_reader::ContentReader;
use crate::store::event::{self, ViewRequest};
use crate::store::task_list::TaskQuery;
use crate::store::{channel, task, tree};

/// The maximum size of a task in a batched read. A larger task would delay the other callers in the batch.
const MAX_SMALL_TASK_BYTES: i64 = 32 << 10;

pub struct QueryService {
    pub db: Db,
    pub content_reader: Arc<ContentReader>,
    pub list_db: Db,
    pub cursor_key: Key,
}

pub struct ListRequest {
    pub viewer: Principal,
    pub filter: TaskFilter,
    pub page: PageRequest,
    pub detail: Detail,
    pub needs_total: bool,
}

fn parse_position(position: String) -> Option<(Timestamp, TaskId)> {
    let (time, id) = position.split_once(' ')?;
    Some((Timestamp(time.parse().ok()?), TaskId::parse(id)?))
}

impl QueryService {
    pub async fn get_task(&self, selector: &TaskSelector, detail: Detail) -> Result<TaskView> {
        self.content_reader.load_view(&selector.principal, &load_selected_task(&self.db, selector).await?, detail).await
    }

    pub async fn get_tree(&self, selector: &TaskSelector) -> Result<TaskTree> {
        let (viewer, root) = (&selector.principal, load_selected_task(&self.db, selector).await?);
        let descendants = tree::list_descendants(&self.db, &root).await?;
        let mut tasks = filter_readable_tasks(&self.db, viewer, descendants).await?;
        let parent = match load_readable_task(&self.db, viewer, root.definition.parent).await {
            Err(error) if error.reason == Reason::TaskNotFound => None,
            result => Some(result?.id()),
        };
        tasks.push(root);
        Ok(build_tree(tasks, parent, Timestamp::now()))
    }

    /// Returns views by the index of their request. Omits errors, large tasks and reads by channel members.
    pub async fn get_small_tasks(&self, requests: &[(TaskSelector, Detail)]) -> Result<Vec<(usize, TaskView)>> {
        let ids: Vec<_> = requests.iter().filter_map(|(selector, _)| selector.id).collect();
        let tasks = task::find_tasks_with_metadata(&self.db, &ids, MAX_SMALL_TASK_BYTES).await?;
        let tasks: HashMap<_, _> = tasks.into_iter().map(|task| (task.id(), task)).collect();
        let authorize_read = |selector: &TaskSelector| {
            let task = tasks.get(&selector.check_request().ok()?)?.clone();
            selector.check_address(Readable::authorize(&selector.principal, task, &[])?).ok()
        };
        let readable_tasks: Vec<_> = requests
            .iter()
            .enumerate()
            .filter_map(|(index, (selector, _))| Some((index, authorize_read(selector)?)))
            .collect();
        let view_requests: Vec<_> = readable_tasks
            .iter()
            .map(|(index, task)| ViewRequest {
                viewer: &requests[*index].0.principal,
                task,
                detail: requests[*index].1,
            })
            .collect();
        Ok(readable_tasks
            .iter()
            .map(|(index, _)| *index)
            .zip(event::load_views(&self.db, &view_requests).await?)
            .collect())
    }

    /// Returns a page, and the total task count if `request.needs_total` is set, otherwise 0.
    pub async fn list_tasks(&self, request: ListRequest) -> Result<(Page<TaskView>, i64)> {
        let ListRequest { viewer, filter, page, detail, needs_total } = &request;
        if viewer.is_anonymous() {
            return Ok((Page { items: self.list_latest_states(filter.state).await?, next_cursor: String::new() }, 0));
        }
        viewer.require_party()?;
        let TaskFilter { context_id, executor_name, tenant_name, state, changed_since } = filter;
        viewer.check_tenant_scope(tenant_name)?;
        for (field, id) in [("contextId", context_id), ("tenant", tenant_name), ("agent", executor_name)] {
            check_id(field, id)?;
        }
        let channels = if context_id.is_empty() {
            None
        } else {
            Some(channel::find_candidates(&self.db, viewer, context_id).await?)
        };
        let query = TaskQuery::new(viewer, filter, channels)?;
        let cursor_scope =
            format!("tasks\n{context_id}\n{}\n{}\n{executor_name}\n{tenant_name}", *state as i32, changed_since.0);
        let mut paginator = Paginator::new(&self.cursor_key, viewer, &cursor_scope, page)?;
        let tasks = query
            .list_tasks(&self.list_db, paginator.get_position().and_then(parse_position), paginator.get_row_limit())
            .await?;
        paginator.limit_bytes(MAX_PAGE_BYTES, tasks.iter().map(|task| task.estimate_size(detail.has_artifacts)));
        let page =
            paginator.truncate_page(tasks, |task| format!("{} {}", task.execution.status_at.0, task.id().format_id()));
        let tasks = filter_readable_tasks(&self.db, viewer, page.items).await?;
        let view_requests: Vec<_> = tasks.iter().map(|task| ViewRequest { viewer, task, detail: *detail }).collect();
        let items = self.content_reader.load_views(&view_requests).await?;
        let total_count = if *needs_total { query.count_tasks(&self.list_db).await? } else { 0 };
        Ok((Page { items, next_cursor: page.next_cursor }, total_count))
    }

    /// Returns only `state` and `status_at` of the latest tasks, for an anonymous caller.
    async fn list_latest_states(&self, expected_state: State) -> Result<Vec<TaskView>> {
        let states = task::list_latest_states(&self.db).await?.into_iter();
        let states = states.filter(|(state, _)| [State::Unspecified, *state].contains(&expected_state));
        Ok(states.map(|(state, status_at)| TaskView { state, status_at, ..TaskView::default() }).collect())
    }
}
