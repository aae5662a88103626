//! Server-sent events. A stream that fails aborts its connection, so that clients can distinguish a failure from a
//! normal end of stream.

use std::time::Duration;

use axum::body::Body;
use axum::response::{IntoResponse, Response};
use bytes::Bytes;
use futures::{Stream, StreamExt};
use hub_model::{Error, Result};
use serde::Serialize;

const KEEP_ALIVE_INTERVAL: Duration = Duration::from_secs(3);
/// The comment omits the blank line, which some parsers report as an empty event after an event with an `id`.
const KEEP_ALIVE_COMMENT: &[u8] = b":\n";
/// The delay for writing the last event before the connection is aborted.
pub const FLUSH_DELAY: Duration = Duration::from_millis(50);

/// The bytes of one event.
#[derive(Default)]
pub struct Event(Bytes);

/// The JSON is one line, because [`hub_model::Json`] has no line breaks.
fn encode_data(fields: String, data: &impl Serialize) -> Event {
    let mut bytes = (fields + "data: ").into_bytes();
    serde_json::to_writer(&mut bytes, data).expect("all serialized maps have string keys");
    bytes.extend(b"\n\n");
    Event(bytes.into())
}

fn encode_comment(text: &str) -> Event {
    Event(format!(": {}\n\n", text.replace(char::is_control, " ")).into())
}

pub fn encode_event(id: Option<i64>, data: &impl Serialize) -> Event {
    encode_data(id.map(|id| format!("id: {id}\n")).unwrap_or_default(), data)
}

pub fn encode_error(data: &impl Serialize) -> Event {
    encode_data("event: error\n".into(), data)
}

pub fn build_response(
    events: impl Stream<Item = Result<Event>> + Send + 'static,
    encode_final_event: impl FnOnce(&Error) -> Event + Send + 'static,
) -> Response {
    let mut events = events.boxed();
    let chunks = async_stream::stream! {
        loop {
            match tokio::time::timeout(KEEP_ALIVE_INTERVAL, events.next()).await {
                Err(_) => yield Ok(Bytes::from_static(KEEP_ALIVE_COMMENT)),
                Ok(None) => break,
                Ok(Some(Ok(event))) => yield Ok(event.0),
                Ok(Some(Err(error))) => {
                    yield Ok(encode_final_event(&error).0);
                    tokio::time::sleep(FLUSH_DELAY).await;
                    yield Err(error);
                    break;
                }
            }
        }
    };
    let headers = [("content-type", "text/event-stream"), ("cache-control", "no-cache"), ("x-accel-buffering", "no")];
    (headers, Body::from_stream(chunks)).into_response()
}

/// Builds the response of a relay stream, in which every `data:` line is an item. The initial comment lets a client
/// detect buffering.
pub fn build_feed_response(events: impl Stream<Item = Result<Event>> + Send + 'static) -> Response {
    let open_comment = futures::stream::iter([Ok(encode_comment("open"))]);
    build_response(open_comment.chain(events), |error| encode_comment(&error.message))
}
