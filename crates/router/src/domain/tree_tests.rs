//! The limits and deadlines of task trees.

use std::sync::Arc;

use hub_domain::{DurationMs, TaskId, Timestamp};
use hub_model::{ErrorCode, Result};

use super::batch::Batch;
use super::command::{Command, SendCommand};
use super::lineage::Lineage;
use super::test_support::{create_agent, create_context, create_send};

/// `limits` are the task's `maxDepth` and `maxTasks`. Its timeout is longer than that of any earlier task.
fn send_task(batch: &mut Batch, parent: Option<TaskId>, limits: [Option<i64>; 2]) -> Result<TaskId> {
    let task_count = batch.entries.len();
    let mut send = SendCommand { timeout: Some(DurationMs(10 + task_count as i64)), ..create_send(task_count as u8) };
    let mut lineage = match parent {
        Some(parent) => Lineage::for_child(&create_agent(2, 20), &batch.entries[&parent].task)?,
        None => Lineage::default(),
    };
    [lineage.max_depth, lineage.max_tasks] = limits;
    let definition = Arc::make_mut(&mut send.definition);
    (definition.parent, definition.lineage) = (parent, Some(lineage));
    Ok(batch.apply_command(&Command::Send(Box::new(send)))?.task.id())
}

/// Adds children to the root, or to the latest task if `is_chain` is set, until a send is rejected.
fn fill_tree(limits: [Option<i64>; 2], is_chain: bool) -> (usize, ErrorCode) {
    let mut batch = Batch::new(create_context(), []);
    let mut parent = send_task(&mut batch, None, limits).unwrap();
    loop {
        match send_task(&mut batch, Some(parent), [Some(99); 2]) {
            Ok(child) if is_chain => parent = child,
            Ok(_) => {}
            Err(error) => return (batch.entries.len(), error.code),
        }
    }
}

#[test]
fn lowest_limit_of_the_hub_and_the_ancestors_applies() {
    assert_eq!(fill_tree([None, None], true), (4, ErrorCode::TreeDepthExceeded));
    assert_eq!(fill_tree([Some(1), None], true), (2, ErrorCode::TreeDepthExceeded));
    assert_eq!(fill_tree([None, None], false), (6, ErrorCode::TreeSizeExceeded));
    assert_eq!(fill_tree([None, Some(3)], true), (3, ErrorCode::TreeSizeExceeded));
}

#[test]
fn child_has_its_parents_deadline_and_needs_an_open_parent_that_its_sender_executes() {
    let mut batch = Batch::new(create_context(), []);
    let root = send_task(&mut batch, None, [None; 2]).unwrap();
    let child = send_task(&mut batch, Some(root), [None; 2]).unwrap();
    assert_eq!(batch.entries[&child].task.execution.deadline, Some(Timestamp(10)));
    assert!(Lineage::for_child(&create_agent(2, 21), &batch.entries[&root].task).is_err());
    batch.apply_command(&Command::Cancel(root)).unwrap();
    assert!(batch.entries[&root].needs_cascade());
    assert_eq!(send_task(&mut batch, Some(root), [None; 2]).unwrap_err().code, ErrorCode::Conflict);
}
