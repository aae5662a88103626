//! Splits the messages of a long-lived stream into segments, and joins them again.

use bytes::{Bytes, BytesMut};
use futures::{Stream, TryStreamExt, stream};
use hub_model::{Error, Reason, Result};
use prost::Message;

use crate::Segment;

const MAX_SEGMENT_BYTES: usize = 32 << 10;

pub fn split_messages<M: Message>(messages: impl Stream<Item = Result<M>>) -> impl Stream<Item = Result<Segment>> {
    let split_message = |message: M| {
        let mut remainder = Some(Bytes::from(message.encode_to_vec()));
        stream::iter(std::iter::from_fn(move || {
            let mut bytes = remainder.take()?;
            let segment = Segment {
                data: bytes.split_to(bytes.len().min(MAX_SEGMENT_BYTES)),
                remaining_bytes: bytes.len() as u64,
            };
            remainder = Some(bytes).filter(|bytes| !bytes.is_empty());
            Some(Ok(segment))
        }))
    };
    messages.map_ok(split_message).try_flatten()
}

pub fn join_segments<M: Message + Default>(
    segments: impl Stream<Item = tonic::Result<Segment>>,
) -> impl Stream<Item = Result<M>> {
    let mut buffer = BytesMut::new();
    let mut add_segment = move |Segment { mut data, remaining_bytes }| {
        if remaining_bytes > 0 || !buffer.is_empty() {
            buffer.reserve(data.len() + remaining_bytes as usize);
            buffer.extend_from_slice(&data);
            if remaining_bytes > 0 {
                return Ok(None);
            }
            data = std::mem::take(&mut buffer).freeze();
        }
        M::decode(data).map(Some).map_err(|_| Reason::Internal.with_message("a service sent a malformed message"))
    };
    segments.map_err(Error::from).try_filter_map(move |segment| std::future::ready(add_segment(segment)))
}

#[cfg(test)]
mod tests {
    use futures::{FutureExt, StreamExt};

    use super::*;
    use crate::DownloadChunk;

    #[test]
    fn messages_of_any_size_are_restored() {
        let sizes = [0, 1, MAX_SEGMENT_BYTES - 4, 3 * MAX_SEGMENT_BYTES, 0];
        let messages = sizes.map(|size| DownloadChunk { data: vec![7; size].into() });
        let segments = split_messages(stream::iter(messages.clone()).map(Ok))
            .inspect_ok(|segment| assert!(segment.data.len() <= MAX_SEGMENT_BYTES));
        let joined_messages = join_segments::<DownloadChunk>(segments.map_err(tonic::Status::from));
        assert_eq!(joined_messages.try_collect::<Vec<_>>().now_or_never().unwrap().unwrap(), messages);
    }
}
