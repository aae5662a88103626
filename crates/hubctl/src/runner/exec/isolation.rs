//! Starts programs that process untrusted input, without access to hub credentials or other channels' workspaces.

use std::fs::DirBuilder;
use std::os::unix::fs::DirBuilderExt;
use std::path::{Path, PathBuf};

use anyhow::{Context, Result, ensure};
use hub_client::Store;
use tokio::process::Command;

use super::options::Options;
use crate::context::read_env_variable;

const REMOVED_ENV_VARIABLES: [&str; 14] = [
    "A2A_AGENT",
    "A2A_TOKEN",
    "A2A_OWNER_TOKEN",
    "A2A_ADMIN_TOKEN",
    "A2A_SERVER_TOKEN",
    "A2A_INTERNAL_TOKEN",
    "A2A_INTERNAL_TOKEN_SECONDARY",
    "A2A_SECRET_KEY",
    "A2A_SECRET_KEY_SECONDARY",
    "A2A_OWNER_JWT_SECRET",
    "A2A_OWNER_JWT_SECRET_SECONDARY",
    "A2A_STORE_PASSWORD",
    "A2A_DATABASE_URL",
    "A2A_REDIS_URL",
];

/// The default credential store of the Python SDK, and the default data directory of `a2a-hub up`.
const SECRET_DIRECTORY_NAMES: [&str; 2] = [".tokens", ".hub"];

pub struct Isolation {
    /// The parent directory of this agent's workspaces.
    pub agent_directory: PathBuf,
    /// Canonical paths. Empty if isolation is disabled.
    pub hidden_directories: Vec<PathBuf>,
}

/// Creates `path` with mode 0700 and returns its canonical path.
fn create_private_directory(path: &Path) -> Result<PathBuf> {
    let result = DirBuilder::new().recursive(true).mode(0o700).create(path).and_then(|()| path.canonicalize());
    result.with_context(|| path.display().to_string())
}

fn get_home_workspaces_directory() -> PathBuf {
    std::env::home_dir().unwrap_or_default().join(".local/state/a2a-hub/workspaces")
}

fn get_default_workspaces_directory() -> PathBuf {
    let store_sibling_directory =
        read_env_variable("A2A_HOME").map(|home| format!("{}-workspaces", home.trim_end_matches('/')).into());
    store_sibling_directory.unwrap_or_else(get_home_workspaces_directory)
}

impl Isolation {
    /// Fails if isolation is enabled and this system cannot enforce it.
    pub async fn new(options: &Options, agent_id: &str) -> Result<Self> {
        let workspaces_directory = options.workspaces.as_deref();
        let workspaces_directory =
            create_private_directory(workspaces_directory.unwrap_or(&get_default_workspaces_directory()))?;
        let agent_directory = create_private_directory(&workspaces_directory.join(agent_id))?;
        let mut isolation = Self { agent_directory, hidden_directories: Vec::new() };
        if !options.no_isolation {
            // This user's other runners may start later and use the default locations, so those are created now.
            let default_directories =
                [Store::default_directory(), get_home_workspaces_directory(), get_default_workspaces_directory()];
            isolation.hidden_directories =
                vec![create_private_directory(Store::of_user().directory())?, workspaces_directory];
            isolation
                .hidden_directories
                .extend(default_directories.iter().flat_map(|path| create_private_directory(path)));

            let project_directories = std::iter::once(Path::new(".")).chain(options.repo.as_deref());
            let secret_directories =
                project_directories.flat_map(|parent| SECRET_DIRECTORY_NAMES.map(|name| parent.join(name)));
            isolation
                .hidden_directories
                .extend(secret_directories.filter(|path| path.is_dir()).flat_map(|path| path.canonicalize()));
            for path in &options.hidden_directories {
                ensure!(path.is_dir(), "--hide {}: not a directory", path.display());
                isolation.hidden_directories.push(path.canonicalize()?);
            }

            let mut probe_command =
                isolation.create_command("sh", &isolation.agent_directory, &isolation.agent_directory);
            let output = probe_command.args(["-c", ":"]).output().await.context("cannot start an isolated command")?;
            ensure!(
                output.status.success(),
                "this system cannot isolate --exec commands: {}\nAllow unprivileged user namespaces, or pass \
                 --no-isolation. A caller who controls the command can then read your hub credentials and other \
                 callers' workspaces.",
                String::from_utf8_lossy(&output.stderr).trim().trim_start_matches("hubctl: ")
            );
        }
        Ok(isolation)
    }

    /// Returns a command that runs `program` in `workspace`, with `command_store` as its `A2A_HOME`.
    pub fn create_command(&self, program: &str, workspace: &Path, command_store: &Path) -> Command {
        let mut command = if !self.hidden_directories.is_empty() {
            // On Linux this link works even after an upgrade has replaced the executable.
            let executable_link = cfg!(target_os = "linux").then(|| PathBuf::from("/proc/self/exe"));
            let mut command =
                Command::new(executable_link.or_else(|| std::env::current_exe().ok()).unwrap_or_default());
            command.arg("isolate");
            for path in &self.hidden_directories {
                command.arg("--hide").arg(path);
            }
            command.arg("--keep").arg(workspace).arg("--keep").arg(command_store).args(["--", program]);
            command
        } else {
            Command::new(program)
        };
        for name in REMOVED_ENV_VARIABLES {
            command.env_remove(name);
        }
        command.env("A2A_HOME", command_store).current_dir(workspace);
        command
    }
}
