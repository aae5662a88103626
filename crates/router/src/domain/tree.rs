//! Task trees: the admission of a child, the cancellation of descendants, and the view of a tree.

use std::collections::HashSet;

use hub_domain::{DurationMs, Limit, Principal, TaskId, Timestamp};
use hub_model::{Error, ErrorCode, Reason, Result, State, TaskTree, TreeNode};

use super::access::Readable;
use super::context::{Limits, RuleContext};
use super::lineage::Lineage;
use super::task::{Task, TaskDefinition};
use super::transition::{TaskChangeSet, encode_status_text};

impl Lineage {
    /// Fails unless `sender` is the executor of `parent`.
    pub fn for_child(sender: &Principal, parent: &Task) -> Result<Self> {
        if sender.agent_id() != Some(parent.definition.executor) {
            return Err(Error::not_authorized().with_hint("parentTaskId must be a task that the sender is executing."));
        }
        let ancestors = parent.definition.iter_ancestors().chain([parent.id()]).map(TaskId::format_id).collect();
        Ok(Self { ancestors, max_deadline: parent.execution.deadline.map(|time| time.0), ..Self::default() })
    }
}

impl TaskDefinition {
    /// From the root to the parent.
    pub fn iter_ancestors(&self) -> impl Iterator<Item = TaskId> {
        self.lineage.iter().flat_map(|lineage| &lineage.ancestors).filter_map(|id| TaskId::parse(id))
    }

    pub fn get_depth(&self) -> i64 {
        self.lineage.as_ref().map_or(0, |lineage| lineage.ancestors.len() as i64)
    }
}

/// Checks a new task against its ancestors' limits and the hub's.
pub fn check_new_child(limits: Limits, child: &TaskDefinition, ancestors: &[&Task]) -> Result<()> {
    let parent = ancestors.last().filter(|task| Some(task.id()) == child.parent).ok_or_else(Error::unknown_task)?;
    if parent.state().is_terminal() {
        return Err(Reason::Conflict.with_message(format!("the parent task is already {}", parent.state())));
    }
    let check_limit = |code, limit: Option<Limit>, total, name: &str| match limit {
        Some(limit) if !limit.allows_total(total) => {
            let measure = if code == ErrorCode::TreeDepthExceeded { "depth" } else { "task count" };
            let message = format!("the task tree would exceed its {measure} limit: {name} is {limit}");
            Err(Reason::Forbidden.with_message(message).with_code(code).with_hint("Check for a delegation loop."))
        }
        _ => Ok(()),
    };
    check_limit(ErrorCode::TreeDepthExceeded, Some(limits.tree_depth), child.get_depth(), "A2A_MAX_TREE_DEPTH")?;
    for Task { definition, execution } in ancestors {
        // The subtree includes the ancestor and the new task.
        let (distance, task_count) = (child.get_depth() - definition.get_depth(), execution.descendant_count + 2);
        check_limit(ErrorCode::TreeSizeExceeded, Some(limits.tree_tasks), task_count, "A2A_MAX_TREE_TASKS")?;
        if let Some(lineage) = &definition.lineage {
            check_limit(ErrorCode::TreeDepthExceeded, lineage.max_depth.map(Limit::new), distance, "maxDepth")?;
            check_limit(ErrorCode::TreeSizeExceeded, lineage.max_tasks.map(Limit::new), task_count, "maxTasks")?;
        }
    }
    Ok(())
}

impl TaskChangeSet {
    /// Whether this transaction ends the task in a state that cancels its attached descendants.
    pub fn needs_cascade(&self) -> bool {
        let (state, has_descendants) = (self.task.state(), self.task.execution.descendant_count > 0);
        (self.was_open || self.is_new) && has_descendants && state.is_terminal() && state != State::Completed
    }

    pub fn cancel_descendant(&mut self, context: RuleContext) -> &mut Self {
        if self.task.state().is_terminal() {
            return self;
        }
        self.stop_task(context, State::Canceled, encode_status_text("An ancestor task was canceled or has failed."))
    }
}

/// `parent` is the parent of the first task, if the viewer may read it.
pub fn build_tree(mut tasks: Vec<Readable>, parent: Option<TaskId>, now: Timestamp) -> TaskTree {
    tasks.sort_by_cached_key(|task| task.definition.iter_ancestors().chain([task.id()]).collect::<Vec<_>>());
    let readable_ids: HashSet<_> = tasks.iter().map(|task| task.id()).chain(parent).collect();
    let build_node = |task: &Readable| {
        let (definition, execution, created_at) = (&task.definition, &task.execution, task.id().created_at());
        let ended_at = task.state().is_terminal().then_some(execution.status_at);
        let end_time = ended_at.unwrap_or(now);
        let start_time = execution.started_at.unwrap_or(end_time);
        let parent = definition.parent.filter(|id| readable_ids.contains(id));
        TreeNode {
            id: task.id().format_id(),
            parent_task_id: parent.map(TaskId::format_id).unwrap_or_default(),
            depth: definition.get_depth() as u32,
            from: definition.sender_name.clone(),
            to: definition.executor_name.clone(),
            state: task.state(),
            detached: definition.is_detached,
            created_at: created_at.to_rfc3339(),
            started_at: execution.started_at.map(Timestamp::to_rfc3339),
            ended_at: ended_at.map(Timestamp::to_rfc3339),
            wait_seconds: (start_time - created_at).max(DurationMs::ZERO).as_seconds(),
            duration_seconds: (end_time - start_time).max(DurationMs::ZERO).as_seconds(),
        }
    };
    TaskTree { tasks: tasks.iter().map(build_node).collect() }
}
