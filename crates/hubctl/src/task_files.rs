//! Lists and saves a task's files, for `hubctl download` and the MCP server.

use std::path::{Path, PathBuf};

use anyhow::{Context as _, Result};
use hub_client::model::{Content, Part, Task};
use hub_client::{Client, Download, FileNamer};

use crate::output;

/// Returns the file parts of the task's artifacts and status message.
pub fn list_file_parts(task: &Task) -> impl DoubleEndedIterator<Item = &Part> {
    let parts = task
        .artifacts
        .iter()
        .flat_map(|artifact| &artifact.parts)
        .chain(task.status.message.iter().flat_map(|message| &message.parts));
    parts.filter(|part| matches!(part.content, Content::Raw(_) | Content::Url(_)))
}

pub async fn save_download(download: Download, path: &Path) -> Result<u64> {
    let progress_bar = output::create_progress_bar(&download.name, download.size);
    let size = download.save_file(path, |received_bytes| progress_bar.set_position(received_bytes)).await;
    progress_bar.finish_and_clear();
    Ok(size?)
}

/// Saves `part` and returns its path and size. Returns `None` for a URL outside the hub, which is not fetched.
pub async fn save_part(
    client: &Client,
    task: &Task,
    part: &Part,
    namer: &mut FileNamer,
) -> Result<Option<(PathBuf, u64)>> {
    let path = namer.assign_unused_path(&part.filename);
    let size = if let Content::Raw(bytes) = &part.content {
        std::fs::write(&path, bytes).with_context(|| path.display().to_string())?;
        bytes.len() as u64
    } else if let Some(id) = client.resolve_file_id(part.as_url().unwrap_or_default()).await? {
        save_download(client.download(id, Some(&task.id)).await?, &path).await?
    } else {
        return Ok(None);
    };
    Ok(Some((path, size)))
}
