//! Calls to the router, which owns the links between files and tasks.

use std::collections::HashSet;
use std::sync::Arc;

use hub_domain::{FileId, Principal};
use hub_model::{Error, Result, json};
use hub_proto::router_client::RouterClient;
use hub_proto::{AttachRequest, FileIds, FileLink, FileQuery};
use hub_runtime::rpc::Transport;

use crate::domain::file::{FileLookup, StoredFile, Upload};

#[derive(Clone)]
pub struct TaskLinks {
    router: RouterClient<Transport>,
    public_url: Arc<str>,
}

impl TaskLinks {
    pub fn new(router: RouterClient<Transport>, public_url: String) -> Self {
        Self { router, public_url: public_url.into() }
    }

    /// Links `file` to `upload.target`, if that is set. If `file` is `None`, only validates the request.
    pub async fn attach_file(&self, upload: &Upload, file: Option<&StoredFile>) -> Result<()> {
        let Some(target) = &upload.target else { return Ok(()) };
        let request = AttachRequest {
            caller: Some((&upload.principal).into()),
            task_id: target.task_id.clone(),
            lease: target.lease.clone(),
            file: file.map(|file| FileLink { id: file.id.format_id(), name: file.name.clone() }),
            artifact: file
                .map(|file| json::write_bytes(&file.to_artifact(&self.public_url)))
                .unwrap_or_default()
                .into(),
        };
        Ok(self.router.clone().attach(request).await.map(drop)?)
    }

    /// Fails unless `principal` can read a task that the file is linked to.
    pub async fn find_linked_file(&self, principal: &Principal, lookup: FileLookup) -> Result<FileId> {
        let id = lookup.id.map(FileId::format_id).unwrap_or_default();
        let query = FileQuery { caller: Some(principal.into()), id, task_id: lookup.task_id, name: lookup.name };
        FileId::parse(&self.router.clone().find_file(query).await?.get_ref().id).ok_or_else(Error::unknown_file)
    }

    pub async fn filter_linked_files(&self, ids: impl Iterator<Item = FileId>) -> Result<HashSet<FileId>> {
        let request = FileIds { ids: ids.map(FileId::format_id).collect() };
        let response = self.router.clone().filter_linked_files(request).await?;
        Ok(response.get_ref().ids.iter().filter_map(|id| FileId::parse(id)).collect())
    }
}
