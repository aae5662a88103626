//! `a2a-hub`: the server.

mod backup;
mod ops;
mod reference;
mod services;
mod up;

use std::io::Write;
use std::net::SocketAddr;
use std::path::PathBuf;
use std::process::ExitCode;

use clap::{Parser, Subcommand};
use hub_runtime::{Settings, supervision, telemetry};
use nix::sys::resource::{Resource, getrlimit, setrlimit};
use tokio::signal::unix::{SignalKind, signal};

use crate::backup::Operation;
use crate::services::Role;

#[global_allocator]
static ALLOCATOR: mimalloc::MiMalloc = mimalloc::MiMalloc;

/// A2A Hub: discovery and task delegation between agents of different owners.
///
/// Settings come from A2A_* variables; `a2a-hub settings` lists them.
#[derive(Parser)]
#[command(name = "a2a-hub", version)]
struct Cli {
    #[command(subcommand)]
    command: Command,
}

#[derive(Subcommand)]
enum Command {
    /// Run all services on this machine, with a local Postgres, Redis and S3 unless their URLs are set
    Up {
        /// The directory for store data and generated secrets
        #[arg(long, default_value = ".hub")]
        data_dir: PathBuf,
        /// The address to serve on [default: A2A_LISTEN, or 127.0.0.1:8123]
        #[arg(long = "listen", value_name = "LISTEN", value_parser = resolve_address)]
        listen_address: Option<SocketAddr>,
        /// Run each service in a separate process
        #[arg(long = "split")]
        is_split: bool,
    },
    /// Run one service, or all, with external stores
    Serve {
        /// The service to run
        role: Role,
    },
    /// Apply pending database migrations
    Migrate,
    /// Back up the database, the files and the secrets, while the hub runs or not
    Backup(backup::BackupArgs),
    /// Restore a backup into empty stores
    Restore(backup::RestoreArgs),
    /// Print every setting with its default and meaning, as Markdown
    Settings,
    #[command(hide = true)]
    Reference,
}

fn resolve_address(address: &str) -> Result<SocketAddr, String> {
    let addresses = std::net::ToSocketAddrs::to_socket_addrs(address).map_err(|error| error.to_string())?;
    addresses.min_by_key(SocketAddr::is_ipv6).ok_or_else(|| "the host name resolves to no IP address".into())
}

/// Installs the signal handlers immediately. The future resolves on SIGTERM or SIGINT, or when a supervised task fails.
fn listen_for_termination() -> std::io::Result<impl Future<Output = anyhow::Result<()>>> {
    let (mut sigterm_stream, mut sigint_stream) = (signal(SignalKind::terminate())?, signal(SignalKind::interrupt())?);
    Ok(async move {
        tokio::select! {
            _ = sigterm_stream.recv() => Ok(()),
            _ = sigint_stream.recv() => Ok(()),
            error = supervision::wait_for_failure() => Err(error),
        }
    })
}

async fn run_command(command: Command, mut settings: Settings) -> anyhow::Result<()> {
    let role = if let Command::Serve { role } = command { role } else { Role::All };
    telemetry::init_telemetry(&role.service_name(), &settings)?;
    match command {
        Command::Settings => Ok(writeln!(std::io::stdout(), "{}", reference::render_settings()?)?),
        Command::Reference => Ok(write!(std::io::stdout(), "{}", reference::render_commands::<Cli>())?),
        Command::Migrate => services::migrate_schemas(&settings).await,
        Command::Backup(args) => {
            backup::run_operation(Operation::Backup(args), settings, listen_for_termination()?).await
        }
        Command::Restore(args) => {
            backup::run_operation(Operation::Restore(args), settings, listen_for_termination()?).await
        }
        Command::Serve { role } => {
            let termination = listen_for_termination()?;
            let running_services = services::start_services(role, &mut settings).await?;
            let result = termination.await;
            if result.is_ok() {
                running_services.begin_drain().await;
            }
            running_services.stop_services().await;
            result
        }
        Command::Up { data_dir, listen_address, is_split } => {
            if let Some(listen_address) = listen_address {
                settings.set_value("A2A_LISTEN", listen_address);
            }
            up::run_hub(&data_dir, is_split, settings, listen_for_termination()?).await
        }
    }
}

fn main() -> ExitCode {
    let command = Cli::parse().command;
    let to_lossy_string = |text: std::ffi::OsString| text.to_string_lossy().into_owned();
    let settings =
        Settings::new(std::env::vars_os().map(|(name, value)| (to_lossy_string(name), to_lossy_string(value))));
    // Each open stream uses a file descriptor, so the soft limit is raised to the hard limit.
    if let Ok((_, hard_limit)) = getrlimit(Resource::RLIMIT_NOFILE) {
        setrlimit(Resource::RLIMIT_NOFILE, hard_limit, hard_limit).ok();
    }
    // With one worker, the current-thread runtime avoids wake-ups between the worker and the main thread.
    let mut runtime_builder = match settings.get_text("TOKIO_WORKER_THREADS") {
        Some("1") => tokio::runtime::Builder::new_current_thread(),
        _ => tokio::runtime::Builder::new_multi_thread(),
    };
    let result = runtime_builder.enable_all().build().map_err(anyhow::Error::from).and_then(|runtime| {
        let result = runtime.block_on(async {
            let result = run_command(command, settings).await;
            telemetry::flush_exporters().await;
            result
        });
        runtime.shutdown_background();
        result
    });
    result.map_or_else(
        |error| {
            eprintln!("a2a-hub: {error:#}");
            ExitCode::FAILURE
        },
        |()| ExitCode::SUCCESS,
    )
}
