//! File uploads. Each part is written to S3 while the next part is received.

use std::sync::Arc;
use std::time::Duration;

use bytes::Bytes;
use futures::TryStreamExt;
use futures::stream::BoxStream;
use hub_domain::{DurationMs, FileId};
use hub_model::{Error, Reason, Result};
use hub_runtime::Lifecycle;
use hub_runtime::fair_share::FairSemaphore;
use hub_stores::Db;
use uuid::Uuid;

use super::garbage_collection::GarbageCollector;
use super::part_reader::{BodyChunk, MAX_CONCURRENT_PARTS, PartReader, create_aborted_error};
use super::task_links::TaskLinks;
use crate::domain::file::{StoredFile, Upload};
use crate::domain::quota::{StorageQuota, get_overhead_bytes};
use crate::service::storage_usage::StorageUsage;
use crate::store::s3::Bucket;
use crate::store::usage::{self, Charge};
use crate::store::{file, idempotency};

/// A sequential upload buffers one part. A parallel upload buffers `MAX_CONCURRENT_PARTS` parts.
const MAX_CONCURRENT_UPLOADS: u32 = 128;
const MAX_PARALLEL_UPLOADS: u32 = 16;
const UNREFERENCED_FILE_LIFETIME: DurationMs = DurationMs::DAY;
/// An upload that stores no part within this timeout is assumed to belong to a crashed replica.
const ABANDONED_UPLOAD_TIMEOUT: DurationMs = DurationMs::HOUR;
/// The delay before a new file's first garbage collection check. The file must be linked to its task by then.
const LINK_TIMEOUT: DurationMs = DurationMs::from_seconds(30);

#[derive(Clone)]
pub struct UploadService {
    pub lifecycle: Lifecycle,
    pub db: Db,
    pub bucket: Bucket,
    pub links: TaskLinks,
    pub collector: GarbageCollector,
    pub quota: StorageQuota,
    pub usage: StorageUsage,
    pub semaphores: Arc<UploadSemaphores>,
}

pub struct UploadSemaphores {
    all_uploads: FairSemaphore,
    parallel_uploads: FairSemaphore,
}

impl Default for UploadSemaphores {
    fn default() -> Self {
        let create_semaphore =
            |capacity| FairSemaphore::new("uploads", capacity / 2, Duration::ZERO).with_capacity(capacity);
        Self {
            all_uploads: create_semaphore(MAX_CONCURRENT_UPLOADS),
            parallel_uploads: create_semaphore(MAX_PARALLEL_UPLOADS),
        }
    }
}

impl UploadService {
    pub async fn receive_file(mut self, upload: Upload, chunks: BoxStream<'static, BodyChunk>) -> Result<StoredFile> {
        if upload.principal.is_owner() {
            upload.principal.require_tenant()?;
        }
        let _permit = self.semaphores.all_uploads.try_acquire_permit()?;
        let parallel_permit = self.semaphores.parallel_uploads.try_acquire_permit().ok();
        self.quota = self.quota.apply_overrides(upload.principal.limits());
        let reader =
            PartReader::new(chunks, self.quota, if parallel_permit.is_some() { MAX_CONCURRENT_PARTS } else { 1 });
        if let Some(key) = &upload.idempotency_key
            && let Some(first_file) = idempotency::find_first_file(&self.db, key).await?
        {
            let sha256 = self.run_until_shutdown(reader.drain_and_compute_sha256()).await?;
            return self.replay_upload(&upload, &sha256, first_file).await;
        }
        self.links.attach_file(&upload, None).await?;
        self.bucket.ensure_exists().await?;

        let id = FileId(Uuid::new_v4());
        file::insert_file(&self.db, id, &upload, ABANDONED_UPLOAD_TIMEOUT).await?;
        match self.run_until_shutdown(self.store_file(id, &upload, reader)).await {
            Ok(file) => self.publish_file(&upload, file).await,
            Err(mut error) => {
                // A concurrent upload with the same key may have exhausted the quota. A retry returns its file.
                if let Some(key) = upload.idempotency_key.as_ref().filter(|_| error.reason == Reason::TooLarge)
                    && idempotency::has_concurrent_upload(&self.db, key, id).await?
                {
                    error = Reason::Unavailable.with_message("another upload with this Idempotency-Key is in progress");
                }
                self.discard_file(id).await;
                Err(error)
            }
        }
    }

    /// Assigns `upload.idempotency_key` to `file`, and links `file` to its task.
    async fn publish_file(&self, upload: &Upload, file: StoredFile) -> Result<StoredFile> {
        if let Some(key) = &upload.idempotency_key
            && !idempotency::assign_key(&self.db, key, file.id).await?
        {
            self.discard_file(file.id).await;
            let first_file = idempotency::find_first_file(&self.db, key).await?;
            let create_conflict_error =
                || Reason::Unavailable.with_message("a concurrent upload with this Idempotency-Key failed");
            return self.replay_upload(upload, &file.sha256, first_file.ok_or_else(create_conflict_error)?).await;
        }
        let result = self.links.attach_file(upload, Some(&file)).await;
        // After `Unavailable` the link may exist, so the file is left to garbage collection.
        if result.as_ref().is_err_and(|error| error.reason != Reason::Unavailable) {
            self.discard_file(file.id).await;
        }
        result.map(|()| file)
    }

    /// Returns `first_file`, and links it to the task in case the first upload failed before linking it.
    async fn replay_upload(&self, upload: &Upload, sha256: &str, first_file: StoredFile) -> Result<StoredFile> {
        upload.check_same_content(sha256, &first_file)?;
        self.links.attach_file(upload, Some(&first_file)).await.map(|()| first_file)
    }

    /// Ignores errors, because garbage collection retries the deletion.
    async fn discard_file(&self, id: FileId) {
        // The charge is released first, so that the router does not refuse messages while S3 deletes the object.
        usage::release_charge(&self.db, id, false).await.ok();
        self.collector.delete_file(id, None).await.ok();
    }

    async fn run_until_shutdown<T>(&self, transfer: impl Future<Output = Result<T>>) -> Result<T> {
        tokio::select! {
            result = transfer => result,
            () = self.lifecycle.wait_for_shutdown() => Err(Error::shutting_down()),
        }
    }

    async fn store_file(&self, id: FileId, upload: &Upload, mut reader: PartReader) -> Result<StoredFile> {
        let message_bytes = self.usage.load_message_bytes(&upload.principal).await?;
        let first_part = reader.read_part().await?;
        if !reader.has_more_parts() {
            let overhead_bytes = get_overhead_bytes(&upload.name, &upload.media_type, first_part.len());
            self.charge_quota(
                Charge { file: id, bytes: first_part.len(), overhead_bytes, multipart_upload: None },
                message_bytes,
            )
            .await?;
            self.bucket.put_object(id, first_part).await?;
        } else {
            self.store_parts(id, first_part, &mut reader, message_bytes).await?;
        }
        let (name, media_type, size) = (upload.name.clone(), upload.media_type.clone(), reader.received_bytes);
        let file = StoredFile { id, name, media_type, size, sha256: reader.drain_and_compute_sha256().await? };
        let access_period = if upload.target.is_none() { UNREFERENCED_FILE_LIFETIME } else { DurationMs::ZERO };
        let check_delay = LINK_TIMEOUT.min(self.collector.retention + DurationMs::from_seconds(2));
        file::complete_file(&self.db, &file, access_period, check_delay).await.map(|()| file)
    }

    async fn store_parts(
        &self,
        id: FileId,
        mut part: Bytes,
        reader: &mut PartReader,
        message_bytes: i64,
    ) -> Result<()> {
        let buffer_count = reader.get_buffer_count();
        let upload_id = self.bucket.create_multipart_upload(id).await?;
        let store_part = async |part_number, part: Bytes| {
            self.charge_quota(
                Charge { file: id, bytes: part.len(), overhead_bytes: 0, multipart_upload: Some(&upload_id) },
                message_bytes,
            )
            .await?;
            self.bucket.upload_part(id, &upload_id, part_number, part).await
        };
        let requests = async_stream::try_stream! {
            for part_number in 1.. {
                yield store_part(part_number, part);
                part = reader.read_part().await?;
                if part.is_empty() {
                    break;
                }
            }
        };
        let parts = requests.map_err(|error: Error| error).try_buffered(buffer_count).try_collect().await?;
        self.bucket.complete_multipart_upload(id, &upload_id, parts).await
    }

    /// Adds `charge` to the usage before its part is stored, so that concurrent uploads cannot exceed the quota.
    async fn charge_quota(&self, charge: Charge<'_>, message_bytes: i64) -> Result<()> {
        let used_bytes = usage::add_charge(&self.db, charge, ABANDONED_UPLOAD_TIMEOUT).await?;
        self.quota.check_tenant_usage(used_bytes.ok_or_else(create_aborted_error)? + message_bytes)
    }
}

#[cfg(test)]
mod tests {
    use hub_runtime::fair_share::run_as_tenant;

    use super::*;

    #[tokio::test]
    async fn uploads_and_parallel_uploads_are_bounded_per_tenant_and_in_total() {
        let semaphores = UploadSemaphores::default();
        for (semaphore, share) in [(&semaphores.all_uploads, 64), (&semaphores.parallel_uploads, 8)] {
            let mut permits = Vec::new();
            for tenant in 1..=3 {
                let acquire_permits =
                    async { Vec::from_iter(std::iter::from_fn(|| semaphore.try_acquire_permit().ok())) };
                permits.push(run_as_tenant(Some(tenant), acquire_permits).await);
            }
            assert_eq!(Vec::from_iter(permits.iter().map(Vec::len)), [share, share, 0]);
        }
    }
}
