//! The options of `--exec`.

use std::path::PathBuf;
use std::time::Duration;

use clap::Args;

use crate::args::parse_seconds;

#[derive(Args)]
#[group(id = "exec_options")]
#[command(next_help_heading = "With --exec")]
pub struct Options {
    /// The command that replaces --exec for callers with the `agentic` scope
    #[arg(long, value_name = "COMMAND", requires = "exec")]
    pub agentic_exec: Option<String>,
    /// Give the command an A2A_TOKEN that can only send children of its task
    #[arg(long, requires = "exec")]
    pub delegate: bool,
    /// Let the command read the credential store, other channels' workspaces and this process's environment
    #[arg(long, requires = "exec")]
    pub no_isolation: bool,
    /// Hide this directory from the command too; may be repeated
    #[arg(long = "hide", value_name = "DIR", requires = "exec", conflicts_with = "no_isolation")]
    pub hidden_directories: Vec<PathBuf>,
    /// A directory for workspaces only, which replicas must share [default: ~/.local/state/a2a-hub/workspaces, or
    /// $A2A_HOME-workspaces]
    #[arg(long, value_name = "DIR", requires = "exec")]
    pub workspaces: Option<PathBuf>,
    /// The idle timeout after which a workspace is removed
    #[arg(long, value_name = "SECONDS", default_value = "604800", value_parser = parse_seconds)]
    pub workspace_ttl: Duration,
    /// Fail a task whose workspace exceeds this size
    #[arg(long, value_name = "N", default_value_t = 5 << 30)]
    pub max_workspace_bytes: u64,
    /// The command's timeout, after which the task fails
    #[arg(long, value_name = "SECONDS", default_value = "3600", value_parser = parse_seconds)]
    pub timeout: Duration,
    /// Fail a task whose command's stdout exceeds this size
    #[arg(long, value_name = "N", default_value_t = 16 << 20)]
    pub max_output_bytes: usize,
    /// The value of A2A_MODEL if the caller specifies no model
    #[arg(long, requires = "exec")]
    pub model: Option<String>,
    /// Run tasks that set `worktree` in a worktree of this git repository
    #[arg(long, value_name = "DIR", requires = "exec")]
    pub repo: Option<PathBuf>,
}
