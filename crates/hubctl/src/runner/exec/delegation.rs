//! `--delegate`: lets a command create child tasks of its task.

use std::time::Duration;

use anyhow::Result;
use hub_client::Job;
use tokio::process::Command;

const MIN_POLL_INTERVAL: Duration = Duration::from_millis(200);
const MAX_POLL_INTERVAL: Duration = Duration::from_secs(3);
/// Covers the download of the task's attachments, which precedes the command's timeout.
const TOKEN_LIFETIME_MARGIN: Duration = Duration::from_hours(1);
const MAX_TOKEN_LIFETIME: Duration = Duration::from_hours(30 * 24);

pub async fn set_credential(job: &Job, command: &mut Command, command_timeout: Duration) -> Result<()> {
    let token = job.create_task_token((command_timeout + TOKEN_LIFETIME_MARGIN).min(MAX_TOKEN_LIFETIME)).await?;
    command.env("A2A_TOKEN", token).env("A2A_HUB_URL", job.client().url());
    Ok(())
}

/// Polls the task's tree, because the command sends its requests directly to the hub.
pub async fn wait_for_open_child(job: &Job) {
    let mut interval = MIN_POLL_INTERVAL;
    loop {
        tokio::time::sleep(interval).await;
        let tree = job.client().get_tree(&job.task().id).await;
        if tree.is_ok_and(|tree| tree.tasks.iter().skip(1).any(|task| !task.state.ends_turn())) {
            return;
        }
        interval = (interval * 5 / 4).min(MAX_POLL_INTERVAL);
    }
}
