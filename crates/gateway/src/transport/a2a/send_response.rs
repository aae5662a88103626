//! The response to a unary send. It keeps the connection active during a long turn, and detects an undelivered
//! response.

use axum::body::Body;
use axum::response::Response;
use bytes::Bytes;
use futures::future::BoxFuture;
use http::HeaderValue;
use http::header::{CACHE_CONTROL, CONTENT_LENGTH};
use hub_model::{Error, Event, Result};
use tokio::time::Duration;

use crate::service::capacity::Permit;
use crate::service::delivery::DeliveryGuard;
use crate::transport::http::response::build_json_response;
use crate::transport::http::sse;

/// The delay before the response headers and keep-alive whitespace are sent. It is below the idle timeout of common
/// proxies (at least 30 s). An error within this delay sets the HTTP status.
pub const KEEP_ALIVE_DELAY: Duration = Duration::from_secs(15);
const KEEP_ALIVE_INTERVAL: Duration = Duration::from_secs(5);
/// A larger body is written in chunks of this size, so that a disconnect during the transfer is detected.
const CHUNK_BYTES: usize = 256 << 10;

#[expect(clippy::large_enum_variant, reason = "`Ready` is the common case, and `Reply` boxes the whole enum")]
pub enum SendResponse {
    Ready(Event, DeliveryGuard),
    /// The turn has lasted longer than [`KEEP_ALIVE_DELAY`].
    Pending(BoxFuture<'static, Result<(Event, DeliveryGuard)>>),
}

/// Encodes the result or error of a send as JSON for one binding.
pub trait SendEncoder: Send + 'static {
    /// True if only the HTTP status distinguishes an error from a result. An error after status 200 was sent must then
    /// abort the connection.
    const NEEDS_ERROR_STATUS: bool;

    fn encode_event(&self, event: &Event) -> Vec<u8>;
    fn encode_error(&self, error: &Error) -> Vec<u8>;
}

impl SendResponse {
    /// Waits for the result and disarms the delivery guard, for a binding that writes the response itself.
    pub async fn into_event(self) -> Result<Event> {
        let (event, guard) = match self {
            Self::Ready(event, guard) => (event, guard),
            Self::Pending(result) => result.await?,
        };
        guard.disarm();
        Ok(event)
    }

    /// A pending send still has its message in memory, so its body stream retains `buffer_permits`.
    pub fn into_json<E: SendEncoder>(self, encoder: E, buffer_permits: Vec<Permit>) -> Response {
        let mut result = match self {
            Self::Ready(event, guard) => return create_response(encoder.encode_event(&event).into(), guard),
            Self::Pending(result) => result,
        };
        let chunks = async_stream::stream! {
            let _buffer_permits = buffer_permits;
            let result = loop {
                // JSON allows whitespace before a value.
                yield Ok(Bytes::from_static(b" "));
                if let Ok(result) = tokio::time::timeout(KEEP_ALIVE_INTERVAL, &mut result).await {
                    break result;
                }
            };
            match result {
                Ok((event, guard)) => {
                    for chunk in split_body(encoder.encode_event(&event).into(), guard) {
                        yield Ok(chunk);
                    }
                }
                Err(error) => {
                    yield Ok(encoder.encode_error(&error).into());
                    if E::NEEDS_ERROR_STATUS {
                        tokio::time::sleep(sse::FLUSH_DELAY).await;
                        yield Err(error);
                    }
                }
            }
        };
        let mut response = build_json_response(Body::from_stream(chunks));
        // Buffering or compression in a proxy would delay the whitespace.
        response.headers_mut().insert("x-accel-buffering", HeaderValue::from_static("no"));
        response.headers_mut().insert(CACHE_CONTROL, HeaderValue::from_static("no-transform"));
        response
    }
}

/// Disarms `guard` when the last chunk is yielded.
fn split_body(mut body: Bytes, guard: DeliveryGuard) -> impl Iterator<Item = Bytes> {
    let mut guard = Some(guard);
    std::iter::from_fn(move || {
        let chunk = body.split_to(body.len().min(CHUNK_BYTES));
        if let Some(guard) = guard.take_if(|_| body.is_empty()) {
            guard.disarm();
        }
        Some(chunk).filter(|chunk| !chunk.is_empty())
    })
}

fn create_response(body: Bytes, guard: DeliveryGuard) -> Response {
    let length = body.len();
    if length <= CHUNK_BYTES {
        guard.disarm();
        return build_json_response(body);
    }
    let chunks = futures::stream::iter(split_body(body, guard).map(Ok::<_, Error>));
    let mut response = build_json_response(Body::from_stream(chunks));
    response.headers_mut().insert(CONTENT_LENGTH, length.into());
    response
}
