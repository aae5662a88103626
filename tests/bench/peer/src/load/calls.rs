//! Closed-loop load: each caller sends its next request after it receives the previous response.

use std::sync::Arc;
use std::sync::atomic::{AtomicUsize, Ordering};
use std::time::{Duration, Instant};

use anyhow::{Result, ensure};
use bytes::Bytes;
use memchr::memmem;
use serde::Deserialize;
use tokio::task::JoinSet;

use crate::LoadResult;
use crate::http::{HttpClient, RESPONSE_TIMEOUT, Route, format_excerpt};
use crate::template::Template;

/// Over HTTP/2, the callers of one client share a connection, as gRPC callers do.
const CALLERS_PER_CLIENT: usize = 32;
const JOB_POLL_INTERVAL: Duration = Duration::from_millis(50);

/// The response check in addition to the route's `expected_substrings`.
#[derive(Deserialize)]
#[serde(rename_all = "snake_case")]
enum Expectation {
    Substrings,
    /// The response contains the request's id, followed by this text.
    Echo(String),
    /// Like `Echo`, but checks the output of the job that the request starts.
    Job(String),
    /// A stream of numbered chunks, each once and in order. The recorded latencies are the intervals between chunks.
    Chunks {
        count: usize,
        text: String,
    },
}

#[derive(Deserialize)]
pub struct CallWorkload {
    /// Calls select from these routes round-robin.
    routes: Vec<Route>,
    body: Template,
    expect: Expectation,
    grpc: bool,
    callers: usize,
    /// The run ends after `seconds` or `count` calls, whichever is first, once the calls in progress have completed.
    seconds: Option<f64>,
    count: Option<usize>,
    #[serde(skip)]
    next_index: AtomicUsize,
}

impl CallWorkload {
    pub async fn run_workload(self) -> Result<LoadResult> {
        let (workload, start_time, mut callers) = (Arc::new(self), Instant::now(), JoinSet::new());
        let clients: Vec<_> =
            (0..workload.callers.div_ceil(CALLERS_PER_CLIENT)).map(|_| HttpClient::new(workload.grpc)).collect();
        for client in clients.iter().cycle().take(workload.callers) {
            callers.spawn(workload.clone().run_caller(client.clone(), start_time));
        }
        let mut total_result = LoadResult::default();
        callers.join_all().await.into_iter().for_each(|result| total_result.merge_result(result));
        Ok(LoadResult { seconds: start_time.elapsed().as_secs_f64(), ..total_result })
    }

    async fn run_caller(self: Arc<Self>, client: HttpClient, start_time: Instant) -> LoadResult {
        let mut result = LoadResult::default();
        while self.seconds.is_none_or(|seconds| start_time.elapsed().as_secs_f64() < seconds) {
            let index = self.next_index.fetch_add(1, Ordering::Relaxed);
            if self.count.is_some_and(|call_count| index >= call_count) {
                break;
            }
            match self.execute_call(&client, index, &mut result).await {
                Ok(()) => result.success_count += 1,
                Err(error) => result.record_failure(error),
            }
        }
        result
    }

    async fn execute_call(&self, client: &HttpClient, index: usize, result: &mut LoadResult) -> Result<()> {
        let (route, request_id) = (&self.routes[index % self.routes.len()], self.body.format_request_id(index));
        let (body, start_time) = (self.body.render_body(&request_id), Instant::now());
        let response = match &self.expect {
            Expectation::Substrings | Expectation::Echo(_) => {
                client.send_request(&route.url, &route.token, body).await?
            }
            Expectation::Job(_) => poll_job_output(client, route, body).await?,
            Expectation::Chunks { count: chunk_count, text } => {
                return read_chunks(client, route, body, *chunk_count, text, result).await;
            }
        };
        let latency = start_time.elapsed();
        route.check_response(&response)?;
        if let Expectation::Echo(text) | Expectation::Job(text) = &self.expect {
            let is_echo = |offset: usize| response[offset + request_id.len()..].starts_with(text.as_bytes());
            ensure!(
                memmem::find_iter(&response, &request_id).any(is_echo),
                "expected the echo of request {request_id} in {}",
                format_excerpt(&response)
            );
        }
        result.record_latency(latency);
        Ok(())
    }
}

async fn poll_job_output(client: &HttpClient, route: &Route, body: Vec<u8>) -> Result<Bytes> {
    #[derive(Deserialize)]
    struct Job {
        id: String,
    }
    let Job { id } = serde_json::from_slice(&client.send_request(&route.url, &route.token, body).await?)?;
    let (url, start_time) = (format!("{}/{id}/output", route.url), Instant::now());
    loop {
        tokio::time::sleep(JOB_POLL_INTERVAL).await;
        let output = client.send_request(&url, &route.token, Vec::new()).await?;
        if route.check_response(&output).is_ok() || start_time.elapsed() > RESPONSE_TIMEOUT {
            return Ok(output);
        }
    }
}

async fn read_chunks(
    client: &HttpClient,
    route: &Route,
    body: Vec<u8>,
    chunk_count: usize,
    text: &str,
    result: &mut LoadResult,
) -> Result<()> {
    let (mut previous_time, mut received_count, mut has_ended) = (Instant::now(), 0, false);
    let (mut stream, chunk_finder) = (client.open_stream(route, body).await?, memmem::Finder::new("chunk "));
    while let Some(lines) = stream.read_lines().await? {
        let now = Instant::now();
        for offset in chunk_finder.find_iter(&lines) {
            let expected_prefix = format!("chunk {received_count} {text}");
            ensure!(
                lines[offset..].starts_with(expected_prefix.as_bytes()),
                "chunk {received_count} is {}",
                format_excerpt(&lines[offset..])
            );
            result.record_latency(now - std::mem::replace(&mut previous_time, now));
            received_count += 1;
        }
        has_ended |= received_count == chunk_count && route.check_response(&lines).is_ok();
    }
    ensure!(has_ended, "the stream ended after {received_count} of {chunk_count} chunks, without completing");
    Ok(())
}
