//! Request bodies, bounded in size and in time.

use std::time::Duration;

use axum::body::{Body, HttpBody};
use bytes::{Bytes, BytesMut};
use futures::Stream;
use http_body_util::BodyExt;
use hub_model::{Reason, Result};
use parking_lot::Mutex;

const IDLE_TIMEOUT: Duration = Duration::from_secs(30);
const READ_TIMEOUT: Duration = Duration::from_mins(5);
const RESERVATION_STEP_BYTES: usize = 32 << 10;
const DRAIN_TIMEOUT: Duration = Duration::from_secs(5);

/// The mutex is never locked: it only makes the type `Sync`.
#[derive(Default)]
pub struct RequestBody(Mutex<Option<Body>>);

impl RequestBody {
    pub fn new(body: Body) -> Self {
        Self(Mutex::new(Some(body).filter(|body| !body.is_end_stream())))
    }

    pub fn into_inner(mut self) -> Body {
        self.0.get_mut().take().unwrap_or_default()
    }

    async fn read_chunk(&mut self) -> Result<Option<Bytes>> {
        let remaining_body = self.0.get_mut();
        if let Some(body) = remaining_body {
            match tokio::time::timeout(IDLE_TIMEOUT, body.frame()).await {
                Ok(Some(Ok(frame))) => {
                    remaining_body.take_if(|body| body.is_end_stream());
                    return Ok(Some(frame.into_data().unwrap_or_default()));
                }
                Ok(None) => *remaining_body = None,
                Ok(Some(Err(_))) | Err(_) => {
                    *remaining_body = None;
                    return Err(Reason::Invalid.with_message(format!(
                        "request body was truncated, or idle for {} s",
                        IDLE_TIMEOUT.as_secs()
                    )));
                }
            }
        }
        Ok(None)
    }

    /// Reads at most `max_bytes`. For a body above `RESERVATION_STEP_BYTES`, calls `reserve_bytes` with the size of
    /// each additional reservation.
    pub async fn read_to_end(
        &mut self,
        max_bytes: usize,
        mut reserve_bytes: impl FnMut(usize) -> Result<()>,
    ) -> Result<Bytes> {
        let create_too_large_error = || {
            Reason::TooLarge
                .with_message(format!("the request is larger than {max_bytes} bytes"))
                .with_hint("Upload large content as a file.")
        };
        if self.0.get_mut().as_ref().is_some_and(|body| body.size_hint().lower() > max_bytes as u64) {
            return Err(create_too_large_error());
        }
        let (mut buffer, mut reserved_bytes, start_time) = (BytesMut::new(), 0, std::time::Instant::now());
        while let Some(chunk) = self.read_chunk().await? {
            let length = buffer.len() + chunk.len();
            if length > max_bytes {
                return Err(create_too_large_error());
            } else if length > reserved_bytes.max(RESERVATION_STEP_BYTES) {
                let required_bytes = length.next_multiple_of(RESERVATION_STEP_BYTES).min(max_bytes);
                reserve_bytes(required_bytes - std::mem::replace(&mut reserved_bytes, required_bytes))?;
            }
            if buffer.is_empty() && self.0.get_mut().is_none() {
                return Ok(chunk);
            } else if start_time.elapsed() > READ_TIMEOUT {
                return Err(Reason::Invalid
                    .with_message(format!("request body was not received within {} s", READ_TIMEOUT.as_secs())));
            }
            buffer.extend_from_slice(&chunk);
        }
        Ok(buffer.freeze())
    }

    pub fn into_stream(self) -> impl Stream<Item = Result<Bytes>> {
        futures::stream::try_unfold(self, |mut body| async { Ok(body.read_chunk().await?.map(|chunk| (chunk, body))) })
    }
}

impl Drop for RequestBody {
    /// Many clients read no response until they have sent the whole body, so an unread body is drained for up to
    /// [`DRAIN_TIMEOUT`].
    fn drop(&mut self) {
        if let (Some(mut body), Ok(runtime)) = (self.0.get_mut().take(), tokio::runtime::Handle::try_current()) {
            runtime.spawn(tokio::time::timeout(
                DRAIN_TIMEOUT,
                async move { while let Some(Ok(_)) = body.frame().await {} },
            ));
        }
    }
}
