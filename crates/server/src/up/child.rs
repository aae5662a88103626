//! A child process that is restarted if it exits, and is terminated when `up` exits, even on SIGKILL.

use std::ffi::OsStr;
use std::process::Stdio;
use std::time::Duration;

use anyhow::Context;
use nix::sys::signal::{Signal, kill};
use nix::unistd::Pid;
use tokio::process::Command;
use tokio::sync::oneshot;
use tokio::task::JoinHandle;

const RESTART_INTERVAL: Duration = Duration::from_millis(500);
const STOP_TIMEOUT: Duration = Duration::from_millis(2800);

pub struct Child {
    stop_sender: oneshot::Sender<()>,
    supervisor: JoinHandle<()>,
}

/// Builds a shell command that forks a watcher and then execs `program`. Only `up` holds the write end of the watcher's
/// stdin pipe, so when `up` exits for any reason, the watcher reads EOF and sends `orphan_signal` to `program`.
pub fn build_supervised_command(program: impl AsRef<OsStr>, orphan_signal: Signal) -> Command {
    let signal_name = orphan_signal.as_str().trim_start_matches("SIG");
    let script = format!(
        r#"exec 9<&0; (read -r _ <&9; kill -s {signal_name} $$) >/dev/null 2>&1 & exec "$0" "$@" </dev/null 9<&-"#
    );
    let mut command = Command::new("/bin/sh");
    // A separate process group, so that only `up` receives Ctrl-C and can stop its children in order.
    command.arg("-c").arg(script).arg(program).stdin(Stdio::piped()).process_group(0);
    command
}

impl Child {
    pub fn spawn_supervised(name: &'static str, mut command: Command, stop_signal: Signal) -> anyhow::Result<Self> {
        let mut process = command.spawn().with_context(|| format!("cannot start {name}"))?;
        let (stop_sender, mut stop_receiver) = oneshot::channel();
        let supervisor = tokio::spawn(async move {
            loop {
                // `wait` would close stdin, which triggers the watcher.
                let watcher_pipe = process.stdin.take();
                tokio::select! {
                    status = process.wait() => tracing::warn!(process = name, ?status, "child exited; restarting"),
                    _ = &mut stop_receiver => {
                        process.id().map(|id| kill(Pid::from_raw(id as i32), stop_signal));
                        if tokio::time::timeout(STOP_TIMEOUT, process.wait()).await.is_err() {
                            process.kill().await.ok();
                        }
                        return;
                    }
                }
                drop(watcher_pipe);
                if tokio::time::timeout(RESTART_INTERVAL, &mut stop_receiver).await.is_ok() {
                    return;
                }
                match command.spawn() {
                    Ok(new_process) => process = new_process,
                    Err(error) => tracing::error!(process = name, %error, "cannot restart child"),
                }
            }
        });
        Ok(Self { stop_sender, supervisor })
    }

    pub async fn stop_process(self) {
        self.stop_sender.send(()).ok();
        self.supervisor.await.ok();
    }
}
