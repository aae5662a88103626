//! References from message parts to hub files.

use hub_domain::Principal;
use hub_model::names::parse_file_url;
use hub_model::{Error, Part, Reason, Result};
use hub_proto::{FileLink, FileQuery};

use super::Gateway;

const MAX_FILE_NAME_BYTES: usize = 1024;
const MAX_FILE_REFERENCES: usize = 256;

/// Parses `url` as a URL of either download route.
fn parse_file_reference(public_url: &str, url: &str) -> Option<FileQuery> {
    if let Some(id) = parse_file_url(public_url, url) {
        return Some(FileQuery { id: id.into(), ..FileQuery::default() });
    }
    let path = url.strip_prefix(public_url).unwrap_or(url).split(['?', '#']).next()?;
    let (task, name) = path.strip_prefix("/v1/outputs/")?.split_once("/files/")?;
    let name = percent_encoding::percent_decode_str(name).decode_utf8_lossy().into();
    Some(FileQuery { task_id: task.into(), name, ..FileQuery::default() })
}

/// Returns the hub files that `parts` reference. Fails unless `principal` can read each of them.
pub async fn resolve_file_references(
    gateway: &Gateway,
    principal: &Principal,
    parts: Vec<&Part>,
) -> Result<Vec<FileLink>> {
    let mut links: Vec<FileLink> = Vec::new();
    for part in parts {
        let Some(query) = part.as_url().and_then(|url| parse_file_reference(&gateway.config.public_url, url)) else {
            continue;
        };
        if links.len() == MAX_FILE_REFERENCES {
            return Err(Error::invalid("parts", format!("reference more than {MAX_FILE_REFERENCES} files")));
        }
        let query = FileQuery { caller: Some(principal.into()), ..query };
        let file =
            Box::pin(gateway.artifacts.clone().describe(query)).await.map_err(|status| match Error::from(status) {
                error if error.reason == Reason::NotFound => {
                    Error::invalid("parts.url", "references a hub file that is unknown to the sender")
                }
                error => error,
            })?;
        let hub_proto::File { id, name, .. } = file.into_inner();
        links.push(FileLink {
            id,
            name: if part.filename.is_empty() { name } else { sanitize_file_name(&part.filename) },
        });
    }
    Ok(links)
}

pub fn collect_ids(links: &[FileLink]) -> Vec<String> {
    links.iter().map(|link| link.id.clone()).collect()
}

/// Called after a task accepts the files. Errors are ignored: the files are then retained for one day after upload
/// regardless of the task.
pub async fn mark_files_referenced(gateway: &Gateway, ids: Vec<String>) {
    if !ids.is_empty() {
        Box::pin(gateway.artifacts.clone().mark_referenced(hub_proto::FileIds { ids })).await.ok();
    }
}

/// Returns `name` as a relative path without `.` or `..` segments, which prevents path traversal.
pub fn sanitize_file_name(name: &str) -> String {
    let name = name[..name.floor_char_boundary(MAX_FILE_NAME_BYTES)].replace(char::is_control, "_");
    let segments: Vec<_> =
        name.split(['/', '\\']).filter(|segment| !["", ".", ".."].contains(&segment.trim())).collect();
    if segments.is_empty() { "file".into() } else { segments.join("/") }
}
