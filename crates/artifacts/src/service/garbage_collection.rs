//! Deletes files that no task references, and abandoned uploads.

use hub_domain::{DurationMs, FileId, Timestamp};
use hub_model::Result;
use hub_stores::Db;

use super::task_links::TaskLinks;
use crate::store::s3::Bucket;
use crate::store::{file, usage};

const BATCH_SIZE: i64 = 200;

#[derive(Clone)]
pub struct GarbageCollector {
    pub db: Db,
    pub bucket: Bucket,
    pub links: TaskLinks,
    pub retention: DurationMs,
}

impl GarbageCollector {
    fn get_check_interval(&self) -> DurationMs {
        self.retention.min(DurationMs::HOUR)
    }

    /// Returns whether more files may be due.
    pub async fn collect_garbage(self) -> Result<bool> {
        let due_files = file::claim_due_files(&self.db, self.get_check_interval(), BATCH_SIZE).await?;
        if due_files.is_empty() {
            return Ok(false);
        }
        let linked_ids = self.links.filter_linked_files(due_files.iter().map(|(id, _)| *id)).await?;
        for (id, check_time) in due_files.iter().filter(|(id, _)| !linked_ids.contains(id)) {
            self.delete_file(*id, Some(*check_time)).await?;
        }
        Ok(due_files.len() as i64 == BATCH_SIZE)
    }

    /// Ends uploader access to the files `ids`, so that each is retained only while a task references it.
    pub async fn mark_files_referenced(&self, ids: &[FileId]) -> Result<()> {
        file::end_uploader_access(&self.db, ids, self.get_check_interval()).await
    }

    /// The row is deleted last, so that the next collection retries after a failure.
    ///
    /// With `expected_check_time`, a file that was referenced or uploaded again since it was claimed is retained.
    pub async fn delete_file(&self, id: FileId, expected_check_time: Option<Timestamp>) -> Result<()> {
        let Some(deletion) = file::begin_deletion(&self.db, id, expected_check_time).await? else { return Ok(()) };
        let has_marker = deletion.has_retained_versions
            || self.bucket.delete_object(id, deletion.multipart_upload.as_deref()).await?;
        if self.bucket.delete_versions(id, has_marker).await.is_err() {
            return usage::release_charge(&self.db, id, true).await;
        }
        usage::delete_file_and_charge(&self.db, id).await
    }
}
