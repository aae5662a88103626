//! Authorizes reads of files, and streams their bytes.

use bytes::Bytes;
use futures::Stream;
use hub_domain::Principal;
use hub_model::{Error, Result};
use hub_stores::Db;

use super::task_links::TaskLinks;
use crate::domain::file::{FileLookup, StoredFile};
use crate::store::file;
use crate::store::s3::Bucket;

pub struct DownloadService {
    pub db: Db,
    pub bucket: Bucket,
    pub links: TaskLinks,
}

impl DownloadService {
    /// Returns `unknown_file` both if the file does not exist and if `principal` may not read it.
    pub async fn find_readable_file(&self, principal: &Principal, lookup: FileLookup) -> Result<StoredFile> {
        principal.require_sender()?;
        let id = match lookup.id.filter(|_| lookup.task_id.is_empty()) {
            Some(id) if file::has_uploader_access(&self.db, id, principal).await? => id,
            _ => self.links.find_linked_file(principal, lookup).await?,
        };
        file::find_complete_file(&self.db, id).await?.ok_or_else(Error::unknown_file)
    }

    pub async fn read_range(
        &self,
        principal: &Principal,
        lookup: FileLookup,
        offset: u64,
        length: u64,
    ) -> Result<impl Stream<Item = Result<Bytes>> + use<>> {
        let file = self.find_readable_file(principal, lookup).await?;
        self.bucket.get_object(file.id, offset, length.max(1)).await
    }
}
