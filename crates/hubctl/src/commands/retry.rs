//! Retries failed tasks. Each retry references its original task.

use std::collections::HashSet;

use anyhow::{Context as _, Result, ensure};
use clap::{ArgGroup, Args};
use hub_client::model::{Json, Message, State, Task, time};
use hub_client::{Client, Outgoing};
use serde_json::json;

use crate::context::Context;

#[derive(Args)]
#[command(group = ArgGroup::new("selection").required(true).multiple(true).args(["id", "all", "to", "context", "since"]))]
pub struct Options {
    /// The failed task
    #[arg(conflicts_with_all = ["all", "to", "context", "since"])]
    id: Option<String>,
    /// Every failed task that you sent, and that has no retry yet
    #[arg(long)]
    all: bool,
    /// Only tasks that were sent to this agent
    #[arg(long, value_name = "AGENT")]
    to: Option<String>,
    /// Only tasks of this channel
    #[arg(long)]
    context: Option<String>,
    /// Only tasks that failed at or after this RFC 3339 time
    #[arg(long, value_name = "TIME", value_parser = |text: &str| time::parse_rfc3339("--since", text))]
    since: Option<i64>,
}

/// Returns the ids of the matching tasks, oldest first.
async fn find_failed_tasks(client: &Client, options: &Options) -> Result<Vec<String>> {
    let identity = client.get_identity().await?;
    let sender = match &identity.kind[..] {
        "guest" => format!("guest:{}", identity.subject),
        "owner" => identity.user_id,
        _ => identity.agent_id,
    };
    let [to, channel] = [&options.to, &options.context].map(|filter| filter.as_deref().unwrap_or_default());
    let query = [("to", to), ("contextId", channel), ("historyLength", "0"), ("includeArtifacts", "false")];
    let mut tasks: Vec<Task> = client.list_all_items("/relay/tasks", &query).await?;
    tasks.retain(|task| task.stamp().from == sender);
    let retried_ids: HashSet<_> = tasks.iter().map(|task| task.stamp().retry_of).collect();
    let is_selected = |task: &Task| {
        task.status.state == State::Failed
            && !retried_ids.contains(&task.id)
            && time::parse_rfc3339("timestamp", &task.status.timestamp).ok() >= options.since
    };
    let mut ids: Vec<_> = tasks.into_iter().filter(is_selected).map(|task| task.id).collect();
    ids.sort_unstable();
    Ok(ids)
}

async fn retry_task(client: &Client, id: &str) -> Result<Task> {
    let task = client.task(id).await?;
    let (stamp, state) = (task.stamp(), task.status.state);
    ensure!(state == State::Failed, "{id} is {state}; only a failed task can be retried");
    let message = task.history.into_iter().next().context("the task has no message")?;
    let mut outgoing_message = Outgoing::new(&stamp.to, "");
    // The message id is the idempotency key, so a repeated command sends one retry.
    let message_id = format!("retry-{id}");
    outgoing_message.message = Message { message_id, task_id: String::new(), context_id: task.context_id, ..message };
    // The hub copies the original request's metadata, but reads these two keys only from the new request.
    outgoing_message.metadata.insert("skill".into(), Json::of(&stamp.skill));
    outgoing_message.metadata.extend(task.metadata.into_iter().filter(|(key, _)| key == "timeoutSeconds"));
    outgoing_message.extensions = [stamp.extensions, stamp.undeclared_extensions].concat();
    (outgoing_message.accepted_output_modes, outgoing_message.options.retry_of) =
        (stamp.accepted_output_modes, task.id);
    Ok(client.submit(&outgoing_message).await?)
}

pub async fn retry_tasks(context: &Context, options: Options) -> Result<()> {
    let client = context.load_client()?;
    let ids = match &options.id {
        Some(id) => vec![id.clone()],
        None => find_failed_tasks(&client, &options).await?,
    };
    let (mut rows, mut first_error) = (Vec::new(), None);
    for id in ids {
        match retry_task(&client, &id).await.with_context(|| format!("cannot retry {id}")) {
            Ok(task) => rows.push(json!({"id": task.id, "retryOf": id})),
            Err(error) if first_error.is_none() => first_error = Some(error),
            Err(error) => tracing::error!("{error:#}"),
        }
    }
    if !rows.is_empty() || first_error.is_none() {
        context.output.print_table(&rows, &[("ID", "id"), ("RETRY OF", "retryOf")])?;
    }
    first_error.map_or(Ok(()), Err)
}
