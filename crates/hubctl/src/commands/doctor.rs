//! Checks the connection to the hub.

use std::time::Duration;

use anyhow::{Context as _, Result, anyhow, ensure};
use chrono::{DateTime, Utc};
use futures::{StreamExt, stream};
use hub_client::{Identity, Method};
use serde_json::json;

use crate::context::Context;
use crate::exit::{self, ExitError};

const MAX_CLOCK_SKEW_SECONDS: i64 = 30;
/// The hub sends an SSE comment when a stream opens, and then every 3 s.
const STREAM_TIMEOUT: Duration = Duration::from_secs(5);
/// Some proxies count the bytes of a body, and others check only its `Content-Length`.
const SENT_BODY_BYTES: usize = 4 << 20;
/// The hub's default limit for a file.
const DECLARED_BODY_BYTES: usize = 1 << 30;
const SENT_BODY_TIMEOUT: Duration = Duration::from_secs(60);
const DECLARED_BODY_TIMEOUT: Duration = Duration::from_secs(1);

fn describe_identity(identity: Identity) -> String {
    let name = [identity.subject, identity.agent_id, identity.user_id].into_iter().find(|name| !name.is_empty());
    format!("{} {}", identity.kind, name.unwrap_or_default())
}

fn check_clock(response: &reqwest::Response) -> Result<String> {
    let date = response.headers().get("date").context("the response has no Date header")?.to_str()?;
    let skew_seconds = (Utc::now() - DateTime::parse_from_rfc2822(date)?.to_utc()).num_seconds();
    ensure!(
        skew_seconds.abs() <= MAX_CLOCK_SKEW_SECONDS,
        "the local clock is skewed by {skew_seconds} s from the hub's, so tokens may be renewed too late"
    );
    Ok(format!("within {} s of the hub's", skew_seconds.abs() + 1))
}

async fn check_streaming(context: &Context) -> Result<String> {
    let first_chunk_future = async {
        anyhow::Ok(
            context.hub.open_stream(&context.hub.build_request(Method::GET, "/relay/events")).await?.chunk().await?,
        )
    };
    let create_timeout_error =
        |_| anyhow!("no event within {STREAM_TIMEOUT:?}: disable response buffering in the hub's reverse proxy");
    tokio::time::timeout(STREAM_TIMEOUT, first_chunk_future)
        .await
        .map_err(create_timeout_error)??
        .context("the stream closed before its first event")?;
    Ok("events are not buffered".into())
}

/// Posts a body that the hub refuses without storing it. Only a response from the hub is its JSON error.
async fn is_refused_by_proxy(
    context: &Context,
    declared_bytes: usize,
    sent_bytes: usize,
    timeout: Duration,
) -> Result<bool> {
    let chunks = stream::iter([Ok::<_, std::io::Error>(vec![b' '; sent_bytes])]);
    let chunks = if sent_bytes < declared_bytes { chunks.chain(stream::pending()).boxed() } else { chunks.boxed() };
    let request = context.hub.build_request(Method::POST, "/rpc").header("content-length", declared_bytes);
    match request.body(reqwest::Body::wrap_stream(chunks)).timeout(timeout).send().await {
        // A proxy that accepts the declared length may wait for the whole body.
        Err(error) if error.is_timeout() && sent_bytes < declared_bytes => Ok(false),
        Err(error) => Err(anyhow!(error.without_url()).context(format!(
            "a request of {declared_bytes} bytes was interrupted: check the body size limit of the hub's reverse proxy"
        ))),
        Ok(response) => Ok(response.status() == 413
            && response.json::<serde_json::Value>().await.ok().is_none_or(|body| body["jsonrpc"].is_null())),
    }
}

async fn check_body_size(context: &Context) -> Result<String> {
    for (declared_bytes, sent_bytes, timeout) in
        [(DECLARED_BODY_BYTES, 128 << 10, DECLARED_BODY_TIMEOUT), (SENT_BODY_BYTES, SENT_BODY_BYTES, SENT_BODY_TIMEOUT)]
    {
        ensure!(
            !is_refused_by_proxy(context, declared_bytes, sent_bytes, timeout).await?,
            "a reverse proxy refuses a body of {} MiB with 413: raise its limit to the hub's A2A_MAX_ARTIFACT_BYTES",
            declared_bytes >> 20
        );
    }
    Ok(format!("no proxy refuses {} MiB", DECLARED_BODY_BYTES >> 20))
}

pub async fn run_checks(context: &Context) -> Result<()> {
    let checks = match context.hub.open_stream(&context.hub.build_request(Method::GET, "/readyz")).await {
        Err(error) => vec![("reachability", Err(error.into()))],
        Ok(response) => {
            let identity = async { anyhow::Ok(context.load_client()?.get_identity().await?) }.await;
            let warnings = identity.iter().flat_map(|identity| identity.warnings.clone()).collect::<Vec<_>>();
            let mut checks = vec![
                ("reachability", Ok(format!("{} is ready", context.hub.url()))),
                ("clock", check_clock(&response)),
                ("credential", identity.map(describe_identity)),
                ("streaming", check_streaming(context).await),
                ("body size", check_body_size(context).await),
            ];
            checks.extend(warnings.into_iter().map(|warning| ("tenant", Err(anyhow!(warning)))));
            checks
        }
    };
    let build_row = |(check, result): &(&str, Result<String>)| {
        json!({
            "check": check,
            "ok": result.is_ok(),
            "detail": result.as_ref().map_or_else(exit::describe_error, String::clone),
        })
    };
    context.output.print_table(
        &checks.iter().map(build_row).collect::<Vec<_>>(),
        &[("CHECK", "check"), ("OK", "ok"), ("DETAIL", "detail")],
    )?;
    let failures: Vec<_> = checks.iter().filter_map(|(check, result)| Some((check, result.as_ref().err()?))).collect();
    let Some((_, first_error)) = failures.first() else { return Ok(()) };
    let messages: Vec<_> =
        failures.iter().map(|(check, error)| format!("{check}: {}", exit::describe_error(error))).collect();
    Err(ExitError(exit::classify_error(first_error).0, messages.join("\n")).into())
}
