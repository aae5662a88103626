//! Stored files, and the upload and lookup requests.

use hub_domain::{FileId, Party, Principal, TenantId};
use hub_model::{Artifact, Content, Error, Json, Object, Part, Result};
use hub_runtime::keys::{Digest, compute_digest};

#[derive(Clone, Debug, PartialEq)]
pub struct StoredFile {
    pub id: FileId,
    pub name: String,
    pub media_type: String,
    pub size: i64,
    pub sha256: String,
}

impl StoredFile {
    /// Returns the artifact that is appended to a task when its executor uploads this file.
    pub fn to_artifact(&self, public_url: &str) -> Artifact {
        let part = Part {
            content: Content::Url(format!("{public_url}/relay/artifacts/{}", self.id.format_id())),
            filename: self.name.clone(),
            media_type: self.media_type.clone(),
            metadata: Object::from([("size".into(), Json::of(&self.size)), ("sha256".into(), Json::of(&self.sha256))]),
        };
        Artifact { artifact_id: self.id.format_id(), ..Artifact::named(&self.name, part) }
    }
}

/// The task that an upload is attached to. The router parses and validates `task_id` and `lease`.
pub struct UploadTarget {
    pub task_id: String,
    pub lease: String,
}

pub struct Upload {
    pub principal: Principal,
    pub uploader: Party,
    pub target: Option<UploadTarget>,
    pub name: String,
    pub media_type: String,
    pub idempotency_key: Option<IdempotencyKey>,
}

impl Upload {
    /// The tenant whose storage quota the file counts against. `None` for the local guest.
    pub fn quota_tenant(&self) -> Option<TenantId> {
        self.principal.issuing_tenant()
    }

    /// Checks that this upload's `name`, `media_type` and `sha256` equal those of `first_file`.
    pub fn check_same_content(&self, sha256: &str, first_file: &StoredFile) -> Result<()> {
        let is_same =
            self.name == first_file.name && self.media_type == first_file.media_type && sha256 == first_file.sha256;
        if is_same { Ok(()) } else { Err(Error::idempotency_key_reused()) }
    }
}

/// An `Idempotency-Key`, scoped to its uploader and task.
pub struct IdempotencyKey(Digest);

impl IdempotencyKey {
    pub fn new(uploader: &Party, task_id: &str, key: &str) -> Option<Self> {
        (!key.is_empty()).then(|| Self(compute_digest([&uploader.to_string(), task_id, key].map(str::as_bytes))))
    }

    pub fn as_bytes(&self) -> &[u8] {
        &self.0
    }
}

/// Identifies a file by `id`, by `id` and `task_id`, or by `name` and `task_id`. The router parses `task_id`.
pub struct FileLookup {
    pub id: Option<FileId>,
    pub task_id: String,
    pub name: String,
}

#[cfg(test)]
mod tests {
    use hub_domain::AgentId;

    use super::*;

    #[test]
    fn idempotency_key_is_scoped_to_its_uploader_and_task() {
        let create_key = |agent_id, task_id, key| {
            IdempotencyKey::new(&Party::Agent(AgentId::decode(agent_id).unwrap()), task_id, key).map(|key| key.0)
        };
        assert_eq!(create_key(1, "t-1", "key"), create_key(1, "t-1", "key"));
        for other_key in [create_key(2, "t-1", "key"), create_key(1, "t-2", "key"), create_key(1, "t-1k", "ey")] {
            assert_ne!(other_key, create_key(1, "t-1", "key"));
        }
        assert_eq!(create_key(1, "t-1", ""), None);
    }
}
