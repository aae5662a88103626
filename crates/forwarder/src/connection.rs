//! HTTP requests to the server: its credential, redirects within its origin, and bounded responses.

use std::any::Any;
use std::sync::Arc;
use std::time::Duration;

use anyhow::Context;
use bytes::Bytes;
use eventsource_stream::{EventStreamError, Eventsource};
use futures::stream::BoxStream;
use futures::{StreamExt, TryStreamExt};
use parking_lot::Mutex;
use reqwest::header::{AUTHORIZATION, HeaderMap, HeaderName, HeaderValue, LOCATION};
use reqwest::{Request, Response};
use url::Url;

use crate::error::ServerError;
use crate::origin::ServerOrigin;

const CONNECT_TIMEOUT: Duration = Duration::from_secs(10);
const MAX_REDIRECTS: usize = 5;

/// Reserves memory for a number of bytes until the result is dropped. Returns `None` if there is no capacity.
pub type MemoryBudget = Arc<dyn Fn(usize) -> Option<Box<dyn Any + Send + Sync>> + Send + Sync>;

#[derive(Clone, Default)]
pub struct ServerCredential {
    /// Empty if the server needs no credential.
    pub token: String,
    /// The name of the header whose value is `token`. If empty, `token` is sent as a bearer token.
    pub header_name: String,
}

impl ServerCredential {
    fn to_headers(&self) -> anyhow::Result<HeaderMap> {
        let token = self.token.trim();
        let (name, value) = match self.header_name.trim() {
            "" if token.is_empty() => return Ok(HeaderMap::new()),
            "" => (AUTHORIZATION, format!("Bearer {}", token.strip_prefix("Bearer ").unwrap_or(token))),
            name => (name.parse::<HeaderName>().context("the token's header name is invalid")?, token.to_owned()),
        };
        anyhow::ensure!(!token.is_empty(), "the token for the header {name} is empty");
        let is_reserved = ["host", "connection", "transfer-encoding"].contains(&name.as_str());
        anyhow::ensure!(
            !is_reserved && !name.as_str().starts_with("content-"),
            "the header {name} is reserved and cannot contain a token"
        );
        let mut value = HeaderValue::try_from(value).context("the server's token contains invalid characters")?;
        value.set_sensitive(true);
        Ok(HeaderMap::from_iter([(name, value)]))
    }
}

#[derive(Clone)]
pub struct Connection {
    pub(crate) http: reqwest::Client,
    pub(crate) origin: ServerOrigin,
    /// The limit on one response or streamed event, and on the files of one request.
    pub(crate) max_message_bytes: usize,
    /// The server's credential, without its scheme.
    pub(crate) token: Arc<str>,
    budget: MemoryBudget,
}

/// The memory reserved for one message. It is released on drop.
#[derive(Default)]
pub struct Reservation {
    total_bytes: usize,
    permits: Vec<Box<dyn Any + Send + Sync>>,
}

impl Connection {
    pub fn new(
        builder: reqwest::ClientBuilder,
        base_url: Url,
        credential: &ServerCredential,
        max_message_bytes: usize,
    ) -> anyhow::Result<Self> {
        let builder = builder.no_proxy().redirect(reqwest::redirect::Policy::none()).connect_timeout(CONNECT_TIMEOUT);
        // Loading the system's certificates is slow.
        let builder = if base_url.scheme() == "http" { builder.tls_certs_only([]) } else { builder };
        Ok(Self {
            http: builder.default_headers(credential.to_headers()?).build()?,
            origin: ServerOrigin { base_url, advertised_url: None },
            max_message_bytes,
            token: credential.token.split_whitespace().next_back().unwrap_or_default().into(),
            budget: Arc::new(|_| Some(Box::new(()))),
        })
    }

    pub fn with_budget(self, budget: MemoryBudget) -> Self {
        Self { budget, ..self }
    }

    pub(crate) fn reserve_bytes(&self, reservation: &mut Reservation, byte_count: usize) -> Result<(), ServerError> {
        reservation.total_bytes += byte_count;
        if reservation.total_bytes > self.max_message_bytes {
            return Err(ServerError::Failed(format!(
                "a message exceeds the limit of {} bytes",
                self.max_message_bytes
            )));
        }
        let create_error = || ServerError::Interrupted("the hub has no memory available for this tenant".into());
        reservation.permits.push((self.budget)(byte_count).ok_or_else(create_error)?);
        Ok(())
    }

    /// Repeats `request`, with its method and body, at each redirect within the server's origin.
    pub(crate) async fn send_request(&self, mut request: Request) -> Result<Response, ServerError> {
        for _ in 0..=MAX_REDIRECTS {
            let response = self.http.execute(request.try_clone().expect("the body is in memory")).await?;
            let location = response.headers().get(LOCATION).filter(|_| response.status().is_redirection());
            let Some(location) = location else { return Ok(response) };
            let target_url = location.to_str().ok().and_then(|location| request.url().join(location).ok());
            *request.url_mut() = target_url
                .and_then(|url| self.origin.resolve_own_url(&url))
                .ok_or_else(|| ServerError::Failed("the server redirects to another origin".into()))?;
        }
        Err(ServerError::Failed(format!("the server redirects more than {MAX_REDIRECTS} times")))
    }

    /// Returns the body of a response with any status.
    pub(crate) async fn read_body(&self, mut response: Response) -> Result<Bytes, ServerError> {
        let (mut body, mut reservation) = (Vec::new(), Reservation::default());
        while let Some(chunk) = response.chunk().await? {
            self.reserve_bytes(&mut reservation, chunk.len())?;
            body.extend_from_slice(&chunk);
        }
        Ok(body.into())
    }

    /// Returns the `data` field of each server-sent event, unless it is empty.
    pub(crate) fn read_events(&self, response: Response) -> BoxStream<'static, Result<String, ServerError>> {
        let (connection, mut chunks) = (self.clone(), response.bytes_stream());
        let reservation = Arc::new(Mutex::new(Reservation::default()));
        let chunk_reservation = reservation.clone();
        let complete_lines = async_stream::try_stream! {
            // The parser scans its whole buffer for each chunk, so a long line is passed to it only once.
            let mut pending_bytes = Vec::new();
            while let Some(chunk) = chunks.try_next().await? {
                let is_comment = pending_bytes.is_empty() && chunk.starts_with(b":") && chunk.len() < 256;
                if !is_comment {
                    let result = connection.reserve_bytes(&mut chunk_reservation.lock(), chunk.len());
                    result?;
                }
                pending_bytes.extend_from_slice(&chunk);
                if chunk.contains(&b'\n') {
                    yield std::mem::take(&mut pending_bytes);
                }
            }
            // Some servers omit the blank line after their last event.
            yield [&pending_bytes[..], b"\n\n"].concat();
        };
        let events = complete_lines.eventsource().map(move |event: Result<_, EventStreamError<ServerError>>| {
            *reservation.lock() = Reservation::default();
            event.map(|event| event.data).map_err(|error| match error {
                EventStreamError::Transport(error) => error,
                _ => ServerError::Interrupted("the event stream is malformed".into()),
            })
        });
        events.try_filter(|data| std::future::ready(!data.trim().is_empty())).boxed()
    }
}
