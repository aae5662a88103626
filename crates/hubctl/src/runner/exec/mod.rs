//! Runs a command for each task, in its channel's workspace.

mod capture;
mod delegation;
mod isolation;
pub mod namespaces;
mod options;
mod process_group;
mod workspace;

use std::process::Stdio;
use std::sync::Arc;
use std::time::Duration;

use anyhow::{Context, Result, anyhow, bail, ensure};
use hub_client::model::names::check_name;
use hub_client::model::{Artifact, Json, Message, Part, State};
use hub_client::{Job, Reply};
use tokio::io::AsyncWriteExt;
use tokio::process::Command;
use tokio::sync::Semaphore;
use tokio_util::sync::CancellationToken;

use self::capture::{StderrCapture, StdoutCapture};
use self::isolation::Isolation;
pub use self::options::Options;
use self::process_group::ProcessGroup;
use self::workspace::{Workspace, Workspaces};

/// Linux limits an environment variable to 128 KiB.
const MAX_ENV_VARIABLE_BYTES: usize = 120 << 10;
const MAX_RETURNED_FILES: usize = 1000;
const MAX_LOCK_WAITERS: usize = 64;
const SLOT_RELEASE_TIMEOUT: Duration = Duration::from_millis(100);
const SIZE_CHECK_INTERVAL: Duration = Duration::from_secs(1);

pub struct Runner {
    command: String,
    options: Options,
    workspaces: Arc<Workspaces>,
    run_permits: Semaphore,
    /// Limits the tasks that release their worker slot while they wait for a workspace lock, so that other channels are
    /// not blocked.
    lock_waiter_permits: Semaphore,
}

fn render_prompt(job: &Job) -> String {
    job.task().request().map(Message::render_text).unwrap_or_default()
}

/// Returns the value of `key` in the message's metadata, or else in the request's metadata.
fn get_metadata_value<'a>(job: &'a Job, key: &str) -> Option<&'a Json> {
    let message_value = job.task().request().and_then(|message| message.metadata.get(key));
    message_value.into_iter().chain(job.task().metadata.get(key)).find(|value| value.text() != "null")
}

impl Runner {
    pub async fn start(command: String, options: Options, agent_id: &str, concurrency: usize) -> Result<Self> {
        check_name("--id", agent_id)?;
        let isolation = Isolation::new(&options, agent_id).await?;
        let workspaces = Workspaces::start(isolation, options.repo.as_deref(), options.workspace_ttl)?;
        let (run_permits, lock_waiter_permits) = (Semaphore::new(concurrency), Semaphore::new(MAX_LOCK_WAITERS));
        Ok(Self { command, options, workspaces, run_permits, lock_waiter_permits })
    }

    fn create_command(&self, job: &Job, workspace: &Workspace) -> Result<Command> {
        let (task, stamp) = (job.task(), job.task().stamp());
        let agentic_command =
            self.options.agentic_exec.as_ref().filter(|_| stamp.scopes.iter().any(|scope| scope == "agentic"));
        let model = get_metadata_value(job, "model").and_then(Json::parse).or(self.options.model.clone());
        let variables = [
            ("A2A_TASK_ID", task.id.clone()),
            ("A2A_CONTEXT_ID", task.context_id.clone()),
            ("A2A_ATTEMPT", job.attempt().to_string()),
            ("A2A_FROM", stamp.from),
            ("A2A_SKILL", stamp.skill),
            ("A2A_SCOPES", stamp.scopes.join(" ")),
            ("A2A_MODEL", model.unwrap_or_default()),
            ("A2A_METADATA", serde_json::to_string(&task.metadata)?),
            ("A2A_EXTENSIONS", stamp.extensions.join(" ")),
            ("A2A_ACCEPTED_OUTPUT_MODES", stamp.accepted_output_modes.join(",")),
            ("TRACEPARENT", stamp.traceparent),
            ("TRACESTATE", stamp.tracestate),
        ];
        for (name, value) in &variables {
            ensure!(
                value.len() <= MAX_ENV_VARIABLE_BYTES && !value.contains('\0'),
                "{name} would contain a NUL or more than {MAX_ENV_VARIABLE_BYTES} bytes."
            );
        }
        let mut command = self.workspaces.create_command("sh", workspace);
        command.arg("-c").arg(agentic_command.unwrap_or(&self.command)).envs(variables);
        command.env("A2A_QUESTION_FILE", workspace.get_question_path());
        command.stdin(Stdio::piped()).stdout(Stdio::piped()).stderr(Stdio::piped());
        Ok(command)
    }

    pub async fn run_job(self: Arc<Self>, job: Job) -> Result<Reply> {
        let use_worktree = get_metadata_value(&job, "worktree")
            .is_some_and(|value| !["false", "\"\"", "\"false\"", "0"].contains(&value.text()));
        // The workspace is acquired first, so that a channel's tasks run in claim order.
        let acquisition_future = async {
            let mut workspace_future =
                std::pin::pin!(self.workspaces.acquire_workspace(&job.task().context_id, use_worktree));
            let (workspace, lock_waiter_permit) =
                match tokio::time::timeout(SLOT_RELEASE_TIMEOUT, &mut workspace_future).await {
                    Ok(workspace) => (workspace?, None),
                    Err(_) => {
                        let lock_waiter_permit =
                            self.lock_waiter_permits.try_acquire().ok().inspect(|_| job.release_slot());
                        (workspace_future.await?, lock_waiter_permit)
                    }
                };
            anyhow::Ok((workspace, lock_waiter_permit, self.run_permits.acquire().await?))
        };
        let (workspace, _lock_waiter_permit, run_permit) = tokio::select! {
            result = acquisition_future => result?,
            () = job.canceled() => bail!("Canceled."),
        };
        if let Some(rejection) = job.reject_external_urls().await? {
            return Ok(rejection);
        }
        let mut command = match self.create_command(&job, &workspace) {
            Ok(command) => command,
            Err(reason) => return Ok(Reply::rejected(reason.to_string())),
        };
        if self.options.delegate {
            delegation::set_credential(&job, &mut command, self.options.timeout).await?;
        }
        // An earlier command that failed may have left a question.
        workspace.take_question().ok();
        workspace.save_attachments(&job, self.options.max_workspace_bytes).await?;
        let baseline_snapshot = workspace.take_baseline_snapshot().await?;
        let (mut stdout_capture, mut stderr_capture) =
            (StdoutCapture::new(self.options.max_output_bytes), StderrCapture::default());
        let mut run_permit = Some(run_permit);
        let slot_release = async {
            if self.options.delegate {
                delegation::wait_for_open_child(&job).await;
                job.release_slot();
                run_permit.take();
            }
            std::future::pending().await
        };
        let supervision = self.supervise_command(&job, command, &workspace, &mut stdout_capture, &mut stderr_capture);
        let exit_result = tokio::select! {
            result = supervision => result,
            result = slot_release => result,
        };
        let final_snapshot = workspace.take_snapshot().await?;
        let status =
            exit_result.and_then(|status| self.check_workspace_size(final_snapshot.total_bytes()).map(|()| status))?;

        let mut changed_paths = final_snapshot.list_changed_files(&baseline_snapshot);
        let omitted_count = changed_paths.split_off(changed_paths.len().min(MAX_RETURNED_FILES)).len();
        for path in changed_paths {
            let name = path.to_string_lossy();
            let part = job.upload_as_part(&workspace.open_file(path)?, &name).await?;
            job.artifact(Artifact { artifact_id: String::new(), ..Artifact::named(&name, part) }).await?;
        }
        if omitted_count > 0 {
            let notice =
                format!("{omitted_count} more changed files stay in the workspace; {MAX_RETURNED_FILES} are returned.");
            job.artifact(Artifact::named("unreturned-files", Part::text(notice))).await?;
        }
        ensure!(status.success(), "The command failed with {status}.\n{}", stderr_capture.format_last_lines());
        let mut reply = match workspace.take_question()? {
            Some(question) => Reply::ask(question),
            None => Reply::new(State::Completed, Some(Message::agent(stdout_capture.summary()))),
        };
        reply.0.artifacts.extend(stdout_capture.build_last_chunk());
        Ok(reply)
    }

    fn check_workspace_size(&self, size_bytes: u64) -> Result<()> {
        let max_bytes = self.options.max_workspace_bytes;
        ensure!(size_bytes <= max_bytes, "The workspace size exceeded {max_bytes} bytes. Continue in a new context.");
        Ok(())
    }

    /// Runs `command`, and returns after every process in its process group has exited.
    async fn supervise_command(
        &self,
        job: &Job,
        mut command: Command,
        workspace: &Workspace,
        stdout_capture: &mut StdoutCapture,
        stderr_capture: &mut StderrCapture,
    ) -> Result<std::process::ExitStatus> {
        let mut process_group = ProcessGroup::spawn(&mut command).context("The command could not be started")?;
        let pipes = process_group
            .leader
            .stdin
            .take()
            .zip(process_group.leader.stdout.take())
            .zip(process_group.leader.stderr.take());
        let ((mut stdin, stdout), stderr) = pipes.context("The command has no pipes")?;
        let (exit_token, stdout_failure_token) = (CancellationToken::new(), CancellationToken::new());
        let size_monitor = async {
            loop {
                tokio::time::sleep(SIZE_CHECK_INTERVAL).await;
                self.check_workspace_size(workspace.take_snapshot().await?.total_bytes())?;
            }
        };
        let process_future = async {
            let process_result = tokio::select! {
                status = process_group.leader.wait() => status.map_err(anyhow::Error::from),
                result = size_monitor => result,
                () = tokio::time::sleep(self.options.timeout)
                    => Err(anyhow!("The command timed out after {:?}.", self.options.timeout)),
                () = stdout_failure_token.cancelled()
                    => Err(anyhow!("The command's output could not be sent to the hub.")),
                () = job.canceled() => Err(anyhow!("Canceled.")),
            };
            process_group.terminate_processes().await;
            exit_token.cancel();
            process_result
        };
        // A write error is ignored, because the command may not read stdin.
        let stdin_future =
            exit_token.run_until_cancelled(async move { stdin.write_all(render_prompt(job).as_bytes()).await });
        let stdout_future = async {
            stdout_capture.stream_output(job, stdout, &exit_token).await.inspect_err(|_| stdout_failure_token.cancel())
        };
        let (process_result, _, stdout_result, ()) = tokio::join!(
            process_future,
            stdin_future,
            stdout_future,
            stderr_capture.stream_output(job, stderr, &exit_token)
        );
        stdout_result.and(process_result)
    }
}
