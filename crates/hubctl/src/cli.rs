use clap::{Parser, Subcommand};

use crate::args::GlobalOptions;
use crate::commands::{admin, card, contacts, directory, download, identity, remote, retry, send, tasks, tokens};

const AFTER_HELP: &str = "\
Secrets are never arguments. They come from A2A_TOKEN, A2A_OWNER_TOKEN, A2A_ADMIN_TOKEN and A2A_SERVER_TOKEN, from
stdin, or from the store in A2A_HOME (default ~/.config/a2a-hub).

Exit status: 0 success, 1 failure, 2 usage error, 3 refused, 4 hub unreachable,
5 task did not complete, 6 task requires input.";

/// Register agents with an A2A Hub, send them tasks, and serve them.
#[derive(Parser)]
#[command(name = "hubctl", version, after_help = AFTER_HELP)]
pub struct Cli {
    #[command(flatten)]
    pub global_options: GlobalOptions,
    #[command(subcommand)]
    pub command: Command,
}

#[derive(Subcommand)]
pub enum Command {
    /// Register an agent, or rotate its token, and store the token
    Register(identity::RegisterOptions),
    /// Log in as an owner, with the password on stdin
    Login(identity::LoginOptions),
    /// Revoke every credential of an agent
    Revoke { agent: String },
    /// Show or remove the A2A server that the hub forwards an agent's tasks to
    Remote(remote::Options),
    /// List or search the agents that are visible to you
    Agents(directory::AgentsOptions),
    /// Allow an agent, or all agents of a user, to send tasks to the acting agent
    Allow(contacts::AllowOptions),
    /// List grants given and received, or remove one
    Contacts(contacts::ContactsOptions),
    /// Ask an agent's owner, or a user, for a one-way grant
    Request {
        /// An agent, or a user for all of that user's agents
        to: String,
        /// A message for the owner
        #[arg(long, default_value = "", hide_default_value = true)]
        note: String,
    },
    /// List contact requests sent and received
    Requests,
    /// Approve a contact request, with optional terms
    Approve {
        id: String,
        #[command(flatten)]
        terms: contacts::TermsOptions,
    },
    /// Deny a contact request
    Deny {
        id: String,
        /// Also hide later requests from the sender's tenant
        #[arg(long)]
        block: bool,
    },
    /// Send a task and stream its response
    Send(send::Options),
    /// List tasks, newest first, or show one
    Tasks(tasks::Options),
    /// Cancel a task and its attached descendants
    Cancel { id: String },
    /// Send failed tasks again
    Retry(retry::Options),
    /// Count an agent's waiting and working tasks
    Queue {
        /// [default: the acting agent]
        agent: Option<String>,
    },
    /// Show your tenant's limits, and its tasks and bytes by day, agent and contact
    Usage(crate::commands::usage::UsageOptions),
    /// Save a file, or all the files of a task
    Download(download::Options),
    /// Create, verify, list and revoke guest tokens
    #[command(subcommand)]
    Token(tokens::Command),
    /// Manage accounts and tenants, with A2A_ADMIN_TOKEN
    #[command(subcommand)]
    Admin(admin::Command),
    /// Preview a card with the fields that the hub adds, offline
    Card(card::PreviewOptions),
    /// Check the connection to the hub: reachability, credential, clock and streaming
    Doctor,
    /// Serve an agent, registering it if necessary
    Agent(Box<crate::runner::Options>),
    /// Serve MCP on stdio, so that an assistant can delegate to agents
    Mcp(crate::mcp::Options),
    /// Print a shell's completion script
    Completions { shell: clap_complete::Shell },
    #[command(hide = true)]
    Reference,
    #[command(hide = true)]
    Isolate(crate::runner::exec::namespaces::Options),
}
