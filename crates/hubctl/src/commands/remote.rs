//! Sets, shows and removes the A2A server that the hub forwards an agent's tasks to.

use anyhow::{Context as _, Result};
use clap::Args;
use hub_client::{Client, Method, build_path};
use serde_json::{Value, json};
use url::Url;

use crate::context::Context;
use crate::registration::{CardOptions, print_warnings};
use crate::server_options::{ServerOptions, parse_server_url};

#[derive(Args)]
#[group(id = "remote")]
pub struct RegisterOptions {
    /// Make the hub forward the agent's tasks to the A2A server at this URL, with the credential in A2A_SERVER_TOKEN
    #[arg(long = "remote", value_name = "URL", value_parser = parse_remote_url)]
    pub server_url: Option<Url>,
    /// The maximum number of concurrent tasks that each gateway replica sends to the server [default: 16]
    #[arg(long, requires = "server_url")]
    concurrency: Option<u32>,
    #[command(flatten)]
    server: ServerOptions,
}

#[derive(Args)]
pub struct Options {
    agent: String,
    /// Stop forwarding, and delete the server's URL and credential
    #[arg(long)]
    remove: bool,
}

/// A URL without a scheme or a port defaults to `https`.
fn parse_remote_url(text: &str) -> Result<Url, url::ParseError> {
    let url = parse_server_url(text)?;
    if text.contains("://") || url.port().is_some() { Ok(url) } else { format!("https://{text}").parse() }
}

fn build_remote_path(agent: &str) -> String {
    build_path(&["relay", "agents", agent, "remote"])
}

pub async fn set_server(client: &Client, agent: &str, options: &RegisterOptions, card: &CardOptions) -> Result<()> {
    let credential = options.server.read_credential();
    let body = json!({
        "url": options.server_url.as_ref().map(Url::as_str),
        "token": credential.token,
        "tokenHeader": credential.header_name,
        "concurrency": options.concurrency,
        "allowUrls": options.server.allow_urls,
        "cardOverrides": card.build_overrides()?,
    });
    let result = client.send_json(Method::PUT, &build_remote_path(agent), &body).await;
    print_warnings(&result.with_context(|| format!("{agent} is registered, but its server was not set"))?);
    Ok(())
}

pub async fn show_or_remove_server(context: &Context, Options { agent, remove }: Options) -> Result<()> {
    let client = context.find_managing_client(&agent).await?;
    if remove {
        let response: Value = client.send_json(Method::DELETE, &build_remote_path(&agent), &json!({})).await?;
        return context.output.print_result(&response, format!("The hub no longer forwards the tasks of {agent}."));
    }
    let status: Value = client.get_json(&build_remote_path(&agent)).await?;
    let summary = match (status["server"]["url"].as_str(), status["serverError"].as_str()) {
        (None, _) => format!("{agent} is not a remote agent."),
        (Some(url), None) => format!("{agent} is forwarded to {url}, which is reachable."),
        (Some(url), Some(error)) => format!("{agent} is forwarded to {url}, which is unavailable: {error}"),
    };
    context.output.print_result(&status, crate::output::sanitize_text(&summary))
}
