//! `hubctl agent`: serves an agent by echoing, by running a command, or by forwarding to a local A2A server.

pub mod exec;
mod files;
mod forward;

use std::num::NonZeroUsize;
use std::sync::Arc;
use std::time::Duration;

use anyhow::{Result, ensure};
use clap::{ArgGroup, Args};
use hub_client::model::Object;
use hub_client::{Client, Error, Job, Method, Reply, Worker, build_path, retry_transient_errors};
use serde_json::{Value, json};
use tokio::signal::unix::{SignalKind, signal};
use tokio_util::sync::CancellationToken;

use crate::context::{Context, read_env_variable};
use crate::registration::{RegistrationOptions, print_warnings};
use crate::server_options::{ServerOptions, parse_server_url};
use hub_forwarder::Forwarder;

const CONNECT_RETRY_INTERVAL: Duration = Duration::from_secs(1);

#[derive(Args)]
#[command(group = ArgGroup::new("mode").required(true).args(["echo", "server_url", "exec"]))]
pub struct Options {
    /// The agent's id
    #[arg(long)]
    id: String,
    #[command(flatten)]
    registration: RegistrationOptions,
    /// The maximum number of concurrent tasks
    #[arg(long, default_value = "4")]
    concurrency: NonZeroUsize,
    /// The lease duration, after which the tasks of an unresponsive process are reassigned
    #[arg(long, value_name = "SECONDS", default_value = "30", value_parser = crate::args::parse_seconds)]
    lease: Duration,
    /// Reply with the text of the request
    #[arg(long)]
    echo: bool,
    /// Publish the A2A server (v1.0 or v0.3) at this URL, with the credential in A2A_SERVER_TOKEN
    #[arg(long = "forward", value_name = "URL", value_parser = parse_server_url)]
    server_url: Option<url::Url>,
    #[command(flatten)]
    server_options: ServerOptions,
    /// Run this shell command for each task, with the prompt on stdin
    #[arg(long, value_name = "COMMAND")]
    exec: Option<String>,
    #[command(flatten)]
    exec_options: exec::Options,
}

/// Returns a client for the agent `id`, registering it if necessary. Updates its card only if one is specified.
async fn connect_agent(
    context: &Context,
    id: &str,
    registration: &RegistrationOptions,
    forwarded_card: Option<Object>,
) -> Result<Client> {
    let existing_client = match context.import_env_token().await? {
        None => {
            context.hub.load_agent(&context.store, id, &registration.instance, read_env_variable("A2A_OWNER_TOKEN"))?
        }
        imported_client => imported_client,
    };
    let card = registration.card.build_card(context, id, forwarded_card).await?;
    let Some(client) = existing_client else { return registration.register_agent(context, id, card, None).await };
    let identity = client.get_identity().await?;
    ensure!(
        identity.kind == "agent" && identity.agent_id.eq_ignore_ascii_case(id),
        "A2A_TOKEN is not the token of the agent {id}"
    );
    if let Some(card) = card {
        print_warnings(
            &client
                .send_json::<Value>(Method::PUT, &build_path(&["relay", "agents", id, "card"]), &json!({"card": card}))
                .await?,
        );
    }
    Ok(client)
}

async fn serve_agent(context: &Context, options: Options, stop_token: CancellationToken) -> Result<()> {
    let (store_directory, id) = (context.store.directory().to_owned(), options.id.to_ascii_lowercase());
    // Starts before registration, because it fails on a system that cannot isolate commands.
    let runner = match options.exec {
        Some(command) => {
            Some(exec::Runner::start(command, options.exec_options, &id, options.concurrency.get()).await?)
        }
        None => None,
    };
    let connection =
        options.server_url.map(|url| forward::create_connection(url, &options.server_options)).transpose()?;
    let server = match &connection {
        Some(connection) => stop_token.run_until_cancelled(forward::wait_for_server(connection)).await.transpose()?,
        None => None,
    };
    let card = server.as_ref().map(|server| server.card.clone());
    let mut logged_error = String::new();
    let client = loop {
        match connect_agent(context, &options.id, &options.registration, card.clone()).await {
            _ if stop_token.is_cancelled() => return Ok(()),
            Err(error)
                if error.downcast_ref().is_some_and(|error: &Error| error.is_transient() || error.is_suspension()) =>
            {
                if std::mem::replace(&mut logged_error, error.to_string()) != logged_error {
                    tracing::warn!("{error}; retrying");
                }
            }
            result => break result?,
        }
        tokio::time::sleep(CONNECT_RETRY_INTERVAL).await;
    };
    let Some(public_url) = stop_token.run_until_cancelled(retry_transient_errors(|| client.public_url())).await else {
        return Ok(());
    };
    tracing::info!("serving {}/agents/{}/", public_url?, options.id);
    let worker =
        Worker::new(client.clone()).concurrency(options.concurrency.get()).lease(options.lease).stop_on(stop_token);
    if let Some(connection) = connection {
        let (card_options, id_store) =
            (&options.registration.card, forward::DirectoryIdStore::start(store_directory.join("forwarded").join(id)));
        let forwarder_options = hub_forwarder::Options {
            agent_id: options.id,
            card_overrides: (!card_options.has_card_file()).then(|| card_options.build_overrides()).transpose()?,
            allows_external_urls: options.server_options.allow_urls,
            requeue_token: CancellationToken::new(),
        };
        Forwarder::new(client, connection, id_store, forwarder_options).serve(worker).await?;
    } else if let Some(runner) = runner.map(Arc::new) {
        worker.keep_alive().serve(move |job| report_failure(runner.clone().run_job(job))).await?;
    } else {
        worker.serve(async |job: Job| anyhow::Ok(Reply::done(job.text()))).await?;
    }
    Ok(())
}

/// Converts a runner's error, whose text is intended for the caller, to the status message of a failed task.
async fn report_failure(handler: impl Future<Output = Result<Reply>>) -> Result<Reply> {
    Ok(handler.await.unwrap_or_else(|error| Reply::failed(format!("{error:#}"))))
}

/// The first signal stops claims and waits for the running tasks. The second aborts them.
pub async fn run_agent(context: &Context, options: Options) -> Result<()> {
    let (mut sigterm_stream, mut sigint_stream) = (signal(SignalKind::terminate())?, signal(SignalKind::interrupt())?);
    let mut wait_for_signal = async || {
        tokio::select! { _ = sigterm_stream.recv() => {}, _ = sigint_stream.recv() => {} }
    };
    let stop_token = CancellationToken::new();
    let signal_future = async {
        wait_for_signal().await;
        tracing::info!("finishing the running tasks; signal again to stop now");
        stop_token.cancel();
        wait_for_signal().await;
    };
    tokio::select! {
        result = serve_agent(context, options, stop_token.clone()) => result,
        () = signal_future => {
            anyhow::bail!("stopped with tasks running; the hub requeues them when their leases expire")
        }
    }
}
