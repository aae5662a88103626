//! Regroups an upload's chunks into S3 parts, and computes its size and digest.

use aws_lc_rs::digest;
use bytes::{Bytes, BytesMut};
use futures::StreamExt;
use futures::stream::BoxStream;
use hub_model::{Error, Reason, Result};

use crate::domain::quota::{PART_BYTES, StorageQuota};

/// The maximum number of parts of one upload that are received or stored concurrently.
pub const MAX_CONCURRENT_PARTS: usize = 3;
const MAX_CHUNK_BYTES: usize = 256 << 10;
/// Once `received_bytes` exceeds this value, each buffer is preallocated with capacity for a whole part.
const MAX_SMALL_FILE_BYTES: i64 = 1 << 20;

pub struct BodyChunk {
    pub data: Bytes,
    pub is_last: bool,
}

pub struct PartReader {
    chunks: BoxStream<'static, BodyChunk>,
    quota: StorageQuota,
    digest: digest::Context,
    pub received_bytes: i64,
    is_complete: bool,
    /// Received bytes that belong to the next part.
    excess_bytes: Vec<u8>,
    /// A ring of reused buffers, because allocating a part takes as long as copying it.
    buffers: Vec<BytesMut>,
}

pub fn create_aborted_error() -> Error {
    Reason::Invalid.with_message("the upload ended before its last byte")
}

impl PartReader {
    pub fn new(chunks: BoxStream<'static, BodyChunk>, quota: StorageQuota, buffer_count: usize) -> Self {
        let digest = digest::Context::new(&digest::SHA256);
        Self {
            chunks,
            quota,
            digest,
            received_bytes: 0,
            is_complete: false,
            excess_bytes: Vec::new(),
            buffers: vec![BytesMut::new(); buffer_count],
        }
    }

    pub fn has_more_parts(&self) -> bool {
        !self.is_complete || !self.excess_bytes.is_empty()
    }

    pub fn get_buffer_count(&self) -> usize {
        self.buffers.len()
    }

    /// Returns the next part, or an empty buffer at the end of the stream.
    pub async fn read_part(&mut self) -> Result<Bytes> {
        self.buffers.rotate_left(1);
        let part = &mut self.buffers[0];
        part.extend_from_slice(&std::mem::take(&mut self.excess_bytes));
        while !self.is_complete && part.len() < PART_BYTES {
            let chunk = self.chunks.next().await.ok_or_else(create_aborted_error)?;
            (self.received_bytes, self.is_complete) = (self.received_bytes + chunk.data.len() as i64, chunk.is_last);
            self.quota.check_file_size(self.received_bytes)?;
            self.digest.update(&chunk.data);
            if self.received_bytes > MAX_SMALL_FILE_BYTES {
                part.reserve((PART_BYTES + MAX_CHUNK_BYTES).saturating_sub(part.len()));
            }
            part.extend_from_slice(&chunk.data);
        }
        // Some stores require every part but the last to have the same size.
        if part.len() > PART_BYTES {
            self.excess_bytes = part[PART_BYTES..].to_vec();
            part.truncate(PART_BYTES);
        }
        Ok(part.split().freeze())
    }

    /// Discards any parts that remain, and returns the SHA-256 of the whole upload in hex.
    pub async fn drain_and_compute_sha256(mut self) -> Result<String> {
        while !self.is_complete {
            self.read_part().await?;
        }
        Ok(hex::encode(self.digest.finish()))
    }
}
