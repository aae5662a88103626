//! Stops the process when a background task that it depends on panics or exits.
//!
//! Such a task owns state that cannot be recovered, such as a queue's receiver. An external supervisor restarts the
//! process.

use std::panic::AssertUnwindSafe;
use std::sync::LazyLock;

use futures::FutureExt;
use tokio::sync::SetOnce;

static PROCESS_SUPERVISOR: LazyLock<Supervisor> = LazyLock::new(Supervisor::default);

#[derive(Default)]
struct Supervisor {
    first_failure: SetOnce<String>,
}

impl Supervisor {
    async fn run_task(&self, name: &str, is_exit_expected: impl FnOnce() -> bool, task: impl Future) {
        let outcome = match AssertUnwindSafe(task.map(drop)).catch_unwind().await {
            Ok(()) if is_exit_expected() => return,
            Ok(()) => "exited",
            Err(_) => "panicked",
        };
        tracing::error!(task = name, outcome, "a background task failed; stopping the process");
        self.first_failure.set(format!("the background task `{name}` {outcome}")).ok();
    }
}

/// Runs `task`, and reports a failure if it panics, or if it returns while `is_exit_expected` is false.
pub async fn supervise_task(name: &str, is_exit_expected: impl FnOnce() -> bool, task: impl Future) {
    PROCESS_SUPERVISOR.run_task(name, is_exit_expected, task).await;
}

/// Spawns a task that must run until the process exits.
pub fn spawn_permanent_task(name: &'static str, task: impl Future<Output: Send> + Send + 'static) {
    tokio::spawn(supervise_task(name, || false, task));
}

/// Stops the process, which then prints `error`.
pub fn report_failure(error: &anyhow::Error) {
    PROCESS_SUPERVISOR.first_failure.set(format!("{error:#}")).ok();
}

/// Resolves with the first failure of a supervised task.
pub async fn wait_for_failure() -> anyhow::Error {
    anyhow::anyhow!("{}", PROCESS_SUPERVISOR.first_failure.wait().await)
}

#[cfg(test)]
mod tests {
    use super::*;

    async fn get_failure(is_exit_expected: bool, task: impl Future) -> Option<String> {
        let supervisor = Supervisor::default();
        supervisor.run_task("writer", || is_exit_expected, task).await;
        supervisor.first_failure.into_inner()
    }

    #[tokio::test]
    async fn panic_or_unexpected_exit_is_a_failure() {
        assert_eq!(get_failure(true, async {}).await, None);
        assert_eq!(get_failure(false, async {}).await.unwrap(), "the background task `writer` exited");
        assert_eq!(get_failure(true, async { panic!() }).await.unwrap(), "the background task `writer` panicked");
    }
}
