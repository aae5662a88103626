//! `hubctl`: the command-line client for A2A Hub.

mod args;
mod cli;
mod commands;
mod context;
mod exit;
mod mcp;
mod output;
mod registration;
mod runner;
mod server_options;
mod task_files;

use std::process::ExitCode;

use clap::{CommandFactory, Parser};
use tracing_subscriber::EnvFilter;

use crate::cli::{Cli, Command};
use crate::commands::*;
use crate::context::Context;

#[global_allocator]
static ALLOCATOR: mimalloc::MiMalloc = mimalloc::MiMalloc;

async fn run_command(cli: Cli) -> anyhow::Result<()> {
    let context = &Context::new(cli.global_options)?;
    match cli.command {
        Command::Register(options) => identity::register_agent(context, options).await,
        Command::Login(options) => identity::log_in_owner(context, options).await,
        Command::Revoke { agent } => identity::revoke_agent(context, &agent).await,
        Command::Remote(options) => remote::show_or_remove_server(context, options).await,
        Command::Agents(options) => directory::list_agents(context, options).await,
        Command::Allow(options) => contacts::allow_contact(context, options).await,
        Command::Contacts(options) => contacts::manage_contacts(context, options).await,
        Command::Request { to, note } => contacts::send_request(context, &to, &note).await,
        Command::Requests => contacts::list_requests(context).await,
        Command::Approve { id, terms } => contacts::approve_request(context, &id, terms).await,
        Command::Deny { id, block } => contacts::deny_request(context, &id, block).await,
        Command::Retry(options) => retry::retry_tasks(context, options).await,
        Command::Send(options) => send::send_task(context, options).await,
        Command::Tasks(options) => tasks::show_tasks(context, options).await,
        Command::Cancel { id } => tasks::cancel_task(context, &id).await,
        Command::Queue { agent } => commands::usage::show_queue(context, agent).await,
        Command::Usage(options) => commands::usage::show_usage(context, options).await,
        Command::Download(options) => download::download_files(context, options).await,
        Command::Token(command) => tokens::run_command(context, command).await,
        Command::Admin(command) => admin::run_command(context, command).await,
        Command::Card(options) => card::preview_card(context, options),
        Command::Doctor => doctor::run_checks(context).await,
        Command::Agent(options) => runner::run_agent(context, *options).await,
        Command::Mcp(options) => mcp::serve_stdio(context, options).await,
        Command::Isolate(_) => unreachable!("main runs this command before it starts the runtime"),
        Command::Reference => {
            let options = clap_markdown::MarkdownOptions::new().title("hubctl".into()).show_footer(false);
            output::print_line(clap_markdown::help_markdown_custom::<Cli>(&options))
        }
        Command::Completions { shell } => {
            let mut script = Vec::new();
            clap_complete::generate(shell, &mut Cli::command(), "hubctl", &mut script);
            output::print_line(String::from_utf8_lossy(&script))
        }
    }
}

fn run_async_command(cli: Cli) -> anyhow::Result<()> {
    let log_filter = EnvFilter::try_from_default_env()
        .unwrap_or_else(|_| EnvFilter::new("warn,hubctl=info,hub_client=info,hub_forwarder=info"));
    tracing_subscriber::fmt()
        .with_env_filter(log_filter)
        .with_writer(std::io::stderr)
        .with_target(false)
        .with_ansi(false)
        .init();
    let runtime = tokio::runtime::Builder::new_current_thread().enable_all().build()?;
    let result = runtime.block_on(run_command(cli));
    // A read of stdin may still be blocking a thread.
    runtime.shutdown_background();
    result
}

fn main() -> ExitCode {
    let cli = Cli::parse();
    let result = match &cli.command {
        Command::Isolate(options) => runner::exec::namespaces::exec_isolated(options),
        _ => run_async_command(cli),
    };
    result.map_or_else(|error| exit::report_error(&error), |()| ExitCode::SUCCESS)
}
