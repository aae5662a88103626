//! The process group of a command and its descendants.

use std::process::Stdio;
use std::time::Duration;

use nix::sys::signal::{Signal, killpg};
use nix::unistd::Pid;
use tokio::process::{Child, Command};

const TERMINATION_TIMEOUT: Duration = Duration::from_secs(5);

/// Sends SIGKILL to the group when dropped.
pub struct ProcessGroup {
    pub leader: Child,
    /// `None` after the group has exited, because the kernel can then reuse its id.
    id: Option<Pid>,
    /// Kills the group when its stdin reaches EOF, which happens when this process exits for any reason.
    _watchdog: Child,
}

impl ProcessGroup {
    pub fn spawn(command: &mut Command) -> std::io::Result<Self> {
        let leader = command.process_group(0).spawn()?;
        let id = Pid::from_raw(leader.id().expect("a child that was just started has an id") as i32);
        let mut watchdog = Command::new("/bin/sh");
        watchdog
            .arg("-c")
            .arg(format!("read -r _; kill -s KILL -- -{id}"))
            .env_clear()
            .process_group(0)
            .kill_on_drop(true);
        let watchdog = watchdog.stdin(Stdio::piped()).stdout(Stdio::null()).stderr(Stdio::null()).spawn();
        let _watchdog = watchdog.inspect_err(|_| _ = killpg(id, Signal::SIGKILL))?;
        Ok(Self { leader, id: Some(id), _watchdog })
    }

    /// Returns true if the group still has a process. A `signal` of `None` only checks for existence.
    fn send_signal(&mut self, signal: Option<Signal>) -> bool {
        self.id.take_if(|id| killpg(*id, signal).is_err());
        self.id.is_some()
    }

    /// Sends SIGTERM, then SIGKILL if a process remains after `TERMINATION_TIMEOUT`.
    pub async fn terminate_processes(&mut self) {
        self.send_signal(Some(Signal::SIGTERM));
        let group_exit_future = async {
            self.leader.wait().await.ok();
            while self.send_signal(None) {
                tokio::time::sleep(Duration::from_millis(20)).await;
            }
        };
        if tokio::time::timeout(TERMINATION_TIMEOUT, group_exit_future).await.is_err() {
            self.send_signal(Some(Signal::SIGKILL));
            self.id = None;
            self.leader.wait().await.ok();
        }
    }
}

impl Drop for ProcessGroup {
    fn drop(&mut self) {
        self.send_signal(Some(Signal::SIGKILL));
    }
}
