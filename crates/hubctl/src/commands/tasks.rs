//! Lists, shows and cancels tasks.

use anyhow::Result;
use clap::Args;
use hub_client::model::{Message, Role, State, Task, TaskTree, TreeNode};
use serde_json::json;

use super::list::{ListOptions, print_list};
use crate::context::Context;

#[derive(Args)]
pub struct Options {
    /// Show this task in full
    id: Option<String>,
    /// Show the states, waits and durations of the task and its readable descendants
    #[arg(long, requires = "id")]
    tree: bool,
    /// List only tasks in this state, such as `working`
    #[arg(long)]
    state: Option<State>,
    /// List only tasks of this channel
    #[arg(long)]
    context: Option<String>,
    #[command(flatten)]
    list_options: ListOptions<100>,
}

fn format_transcript(task: &Task) -> String {
    let (stamp, status) = (task.stamp(), &task.status);
    let mut lines = vec![
        format!("{} from {} to {}, in {}", task.id, stamp.from, stamp.to, task.context_id),
        format!("{} since {}", status.state, status.timestamp),
    ];
    let status_message = status.message.iter().filter(|message| task.history.last() != Some(message));
    for message in task.history.iter().chain(status_message) {
        lines.push(format!(
            "\n{}: {}",
            if message.role == Role::Agent { &stamp.to } else { &stamp.from },
            message.render_text()
        ));
    }
    let status_text = status.message.as_ref().map(Message::render_text);
    for artifact in task.artifacts.iter().filter(|artifact| Some(artifact.render_text()) != status_text) {
        let urls: String = artifact.parts.iter().filter_map(|part| Some(format!(" {}", part.as_url()?))).collect();
        lines.push(format!("\n[{}]{urls} {}", artifact.name, artifact.render_text()));
    }
    lines.join("\n")
}

fn format_tree(tree: &TaskTree) -> String {
    let root_depth = tree.tasks.first().map_or(0, |root| root.depth);
    let format_node = |node: &TreeNode| {
        let TreeNode { id, from, to, state, wait_seconds, duration_seconds, .. } = node;
        let (indent, suffix) =
            ("  ".repeat((node.depth - root_depth) as usize), if node.detached { ", detached" } else { "" });
        format!("{indent}{id} {from} -> {to}: {state}, waited {wait_seconds:.1} s, ran {duration_seconds:.1} s{suffix}")
    };
    tree.tasks.iter().map(format_node).collect::<Vec<_>>().join("\n")
}

pub async fn show_tasks(context: &Context, options: Options) -> Result<()> {
    let client = context.load_client()?;
    if let Some(id) = options.id.as_ref().filter(|_| options.tree) {
        let tree = client.get_tree(id).await?;
        return context.output.print_result(&tree, format_tree(&tree));
    } else if let Some(id) = options.id {
        let task = client.task(&id).await?;
        return context.output.print_result(&task, format_transcript(&task));
    }
    let (state, channel) = (options.state.unwrap_or_default().to_string(), options.context.unwrap_or_default());
    let (query, limit) =
        ([("state", &state[..]), ("contextId", &channel)], options.list_options.get_limit(&context.output));
    print_list(client.list_first_items("/relay/tasks", &query, limit).await?, |tasks| print_tasks(context, tasks))
}

fn print_tasks(context: &Context, tasks: &[Task]) -> Result<()> {
    if context.output.is_json {
        return context.output.print_result(&tasks, "");
    }
    let build_row = |task: &Task| {
        let (stamp, text) = (task.stamp(), task.history.first().map(Message::render_text));
        json!({
            "id": task.id,
            "state": task.status.state.to_string(),
            "since": task.status.timestamp,
            "from": stamp.from,
            "to": stamp.to,
            "text": text,
        })
    };
    let columns =
        [("ID", "id"), ("STATE", "state"), ("SINCE", "since"), ("FROM", "from"), ("TO", "to"), ("REQUEST", "text")];
    context.output.print_table(&tasks.iter().map(build_row).collect::<Vec<_>>(), &columns)
}

pub async fn cancel_task(context: &Context, id: &str) -> Result<()> {
    context.output.print_result(&context.load_client()?.cancel(id).await?, format!("Canceled {id}."))
}
