//! The links between files and tasks. The artifact service stores the file contents.

use bytes::Bytes;
use hub_domain::{FileId, LeaseId, Principal, TaskId};
use hub_model::{Error, Reason, Result};
use hub_stores::Db;

use super::authorization::load_readable_task;
use super::writer::handle::Writer;
use crate::domain::access::is_party;
use crate::domain::command::{AttachCommand, Command, FileLink, IdempotencyRecord};
use crate::store::task_file;

pub struct FileService {
    pub db: Db,
    pub writer: Writer,
}

pub struct AttachRequest {
    pub principal: Principal,
    pub task: Option<TaskId>,
    pub lease: Option<LeaseId>,
    pub file: Option<FileLink>,
    /// The artifact that is appended to the task if `principal` is its executor.
    pub artifact: Bytes,
}

impl FileService {
    pub async fn attach_file(
        &self,
        AttachRequest { principal, task, lease, file, artifact }: AttachRequest,
    ) -> Result<()> {
        let task = load_readable_task(&self.db, &principal, task).await?;
        if !is_party(&principal, &task.definition) {
            return Err(Error::not_authorized().with_hint("Only the task's two parties can add files to it."));
        }
        // A repeated upload attaches the same file again, which must add no second event.
        let file_id = file.as_ref().map(|file| file.id.format_id()).unwrap_or_default();
        let idempotency = IdempotencyRecord::new(&principal.require_sender()?, "attach", &file_id, []);
        let is_by_executor = principal.agent_id() == Some(task.definition.executor);
        let command = AttachCommand {
            charged_tenant: (&principal).into(),
            task: task.id(),
            is_by_executor,
            lease,
            file,
            artifact,
            idempotency,
        };
        self.writer.submit_command(Command::Attach(Box::new(command))).await.map(drop)
    }

    pub async fn find_file(&self, viewer: &Principal, id: Option<FileId>) -> Result<FileLink> {
        viewer.require_sender()?;
        task_file::find_readable_link(&self.db, viewer, id).await?.ok_or_else(Error::unknown_file)
    }

    pub async fn find_file_in_task(
        &self,
        viewer: &Principal,
        task: Option<TaskId>,
        id: Option<FileId>,
        name: &str,
    ) -> Result<FileLink> {
        let task = load_readable_task(&self.db, viewer, task).await;
        let task =
            task.map_err(|error| if error.reason == Reason::TaskNotFound { Error::unknown_file() } else { error })?;
        let name = Some(name).filter(|name| !name.is_empty() && !name.contains('\0'));
        task_file::find_link_in_task(&self.db, &task, id, name).await?.ok_or_else(Error::unknown_file)
    }

    pub async fn filter_linked_files(&self, ids: &[FileId]) -> Result<Vec<FileId>> {
        task_file::filter_linked_files(&self.db, ids).await
    }
}
