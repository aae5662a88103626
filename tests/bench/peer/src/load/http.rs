//! Requests over HTTP/1.1, or over HTTP/2 for gRPC.

use std::time::Duration;

use anyhow::{Context, Result, bail, ensure};
use bytes::Bytes;
use http_body_util::{BodyExt, Full};
use hyper::body::Incoming;
use hyper::{Method, Request};
use hyper_util::client::legacy::Client;
use hyper_util::client::legacy::connect::HttpConnector;
use hyper_util::rt::TokioExecutor;
use memchr::{memmem, memrchr};
use serde::Deserialize;
use tokio::time::timeout;

/// The timeout for a response, or for the next frame of a stream.
pub const RESPONSE_TIMEOUT: Duration = Duration::from_secs(30);

#[derive(Clone, Deserialize)]
pub struct Route {
    pub url: String,
    pub token: String,
    /// The substrings that a correct response contains.
    pub expected_substrings: Vec<String>,
}

impl Route {
    pub fn check_response(&self, response: &[u8]) -> Result<()> {
        for substring in &self.expected_substrings {
            ensure!(
                memmem::find(response, substring.as_bytes()).is_some(),
                "expected {substring:?} in {}",
                format_excerpt(response)
            );
        }
        Ok(())
    }
}

pub fn format_excerpt(response: &[u8]) -> String {
    String::from_utf8_lossy(&response[..response.len().min(400)]).into()
}

/// Clones share their connections.
#[derive(Clone)]
pub struct HttpClient {
    client: Client<HttpConnector, Full<Bytes>>,
    is_grpc: bool,
}

impl HttpClient {
    pub fn new(is_grpc: bool) -> Self {
        let mut connector = HttpConnector::new();
        connector.set_nodelay(true);
        Self { client: Client::builder(TokioExecutor::new()).http2_only(is_grpc).build(connector), is_grpc }
    }

    /// Sends a POST, or a GET if `body` is empty, and returns the response body unread.
    async fn start_request(&self, url: &str, token: &str, body: Vec<u8>) -> Result<Incoming> {
        let method = if body.is_empty() { Method::GET } else { Method::POST };
        let mut request = Request::builder().method(method).uri(url);
        request = if self.is_grpc {
            request.header("content-type", "application/grpc").header("te", "trailers")
        } else {
            request.header("content-type", "application/json")
        };
        if token.is_empty() {
            // Only the peer servers have no token, and they do not infer the protocol version from the method name.
            request = request.header("a2a-version", "1.0");
        } else {
            request = request.header("authorization", format!("Bearer {token}"));
        }
        let (head, body) = self.client.request(request.body(Full::from(body))?).await?.into_parts();
        if !head.status.is_success() {
            bail!("{}: {}", head.status, format_excerpt(&body.collect().await?.to_bytes()));
        }
        if let Some(error_message) = head.headers.get("grpc-message") {
            bail!("gRPC: {error_message:?}");
        }
        Ok(body)
    }

    pub async fn send_request(&self, url: &str, token: &str, body: Vec<u8>) -> Result<Bytes> {
        let response_future = async { anyhow::Ok(self.start_request(url, token, body).await?.collect().await?) };
        let response =
            timeout(RESPONSE_TIMEOUT, response_future).await.context("no response within RESPONSE_TIMEOUT")??;
        if self.is_grpc {
            let status = response.trailers().and_then(|trailers| trailers.get("grpc-status"));
            ensure!(status.is_some_and(|status| status == "0"), "gRPC: {:?}", response.trailers());
        }
        Ok(response.to_bytes())
    }

    pub async fn open_stream(&self, route: &Route, body: Vec<u8>) -> Result<LineReader> {
        let body = timeout(RESPONSE_TIMEOUT, self.start_request(&route.url, &route.token, body))
            .await
            .context("no response within RESPONSE_TIMEOUT")??;
        Ok(LineReader { body, buffer: Vec::new() })
    }
}

pub struct LineReader {
    body: Incoming,
    buffer: Vec<u8>,
}

impl LineReader {
    /// Returns the complete lines received since the previous call, or `None` at the end of the stream.
    pub async fn read_lines(&mut self) -> Result<Option<Vec<u8>>> {
        while let Some(frame) =
            timeout(RESPONSE_TIMEOUT, self.body.frame()).await.context("no frame within RESPONSE_TIMEOUT")?
        {
            let data = frame?.into_data().unwrap_or_default();
            self.buffer.extend_from_slice(&data);
            if let Some(newline_index) = memrchr(b'\n', &self.buffer) {
                let partial_line = self.buffer.split_off(newline_index + 1);
                return Ok(Some(std::mem::replace(&mut self.buffer, partial_line)));
            }
        }
        Ok(None)
    }
}
