//! The credential store: a file that only its owner can read and that several processes can share.

use std::collections::BTreeMap;
use std::fs::{DirBuilder, File};
use std::io::{ErrorKind, Write};
use std::os::unix::fs::DirBuilderExt;
use std::path::{Path, PathBuf};

use serde::{Deserialize, Serialize};

use crate::{Error, Result};

#[derive(Clone)]
pub struct Store {
    directory: PathBuf,
}

/// The credentials for one hub. Keys are in lower case.
#[derive(Default, Serialize, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub struct HubRecord {
    pub last_agent: Option<String>,
    pub last_owner: Option<String>,
    pub owners: BTreeMap<String, OwnerRecord>,
    /// Keyed by `id` or `id/instance`.
    pub(crate) agents: BTreeMap<String, AgentRecord>,
}

#[derive(Clone, Default, Serialize, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub struct OwnerRecord {
    /// The tenant's long-lived secret.
    pub user_token: Option<String>,
    /// The short-lived token that a login returns.
    pub owner_token: Option<String>,
}

#[derive(Clone, Default, Serialize, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub(crate) struct AgentRecord {
    pub id: String,
    pub owner: String,
    pub instance: String,
    pub token: String,
    pub renew_at: i64,
    pub expires_at: i64,
    /// The `Idempotency-Key` of a registration whose response has not been saved.
    #[serde(rename = "pending")]
    pub pending_idempotency_key: Option<String>,
    /// The token from the environment that was imported. `token` is its latest replacement.
    #[serde(rename = "replaces")]
    pub imported_token: Option<String>,
}

/// The store's contents, under an exclusive inter-process lock.
pub(crate) struct StoreGuard {
    _lock: File,
    path: PathBuf,
    hub_url: String,
    records: BTreeMap<String, HubRecord>,
}

/// Atomically replaces `path` with a file that only its owner can read.
pub fn write_private_file(path: &Path, bytes: &[u8]) -> Result<()> {
    let write_file = || {
        let directory = path.parent().unwrap_or(Path::new("."));
        DirBuilder::new().recursive(true).mode(0o700).create(directory)?;
        let mut file = tempfile::NamedTempFile::new_in(directory)?;
        file.write_all(bytes)?;
        file.as_file().sync_all()?;
        file.persist(path)?;
        File::open(directory)?.sync_all()
    };
    write_file().map_err(Error::for_file(path))
}

fn read_records(path: &Path) -> Result<BTreeMap<String, HubRecord>> {
    let bytes = match std::fs::read(path) {
        Err(error) if error.kind() == ErrorKind::NotFound => Vec::new(),
        bytes => bytes.map_err(Error::for_file(path))?,
    };
    hub_model::json::read_bytes(&bytes).map_err(|error| Error::for_file(path)(std::io::Error::other(error)))
}

impl Store {
    pub fn at(directory: impl Into<PathBuf>) -> Self {
        Self { directory: directory.into() }
    }

    /// The store in `A2A_HOME`, or else in `~/.config/a2a-hub`.
    pub fn of_user() -> Self {
        let configured_directory =
            std::env::var_os("A2A_HOME").filter(|directory| !directory.is_empty()).map(PathBuf::from);
        Self::at(configured_directory.unwrap_or_else(Self::default_directory))
    }

    /// The store directory that is used when `A2A_HOME` is not set.
    pub fn default_directory() -> PathBuf {
        std::env::home_dir().unwrap_or_default().join(".config/a2a-hub")
    }

    pub fn directory(&self) -> &Path {
        &self.directory
    }

    fn path(&self) -> PathBuf {
        self.directory.join("credentials.json")
    }

    pub fn read_record(&self, hub_url: &str) -> Result<HubRecord> {
        Ok(read_records(&self.path())?.remove(hub_url).unwrap_or_default())
    }

    /// Returns the URLs of the hubs for which `agent` has a stored token.
    pub fn find_hub_urls(&self, agent: &str) -> Result<Vec<String>> {
        Ok(read_records(&self.path())?
            .into_iter()
            .filter(|(_, record)| record.find_owner(agent).is_some())
            .map(|(url, _)| url)
            .collect())
    }

    pub async fn update_record(&self, hub_url: &str, update: impl FnOnce(&mut HubRecord)) -> Result<()> {
        let mut guard = self.acquire_lock(hub_url).await?;
        update(guard.record_mut());
        guard.save_records()
    }

    pub(crate) async fn acquire_lock(&self, hub_url: &str) -> Result<StoreGuard> {
        let directory = self.directory.clone();
        let lock_task = tokio::task::spawn_blocking(move || {
            DirBuilder::new().recursive(true).mode(0o700).create(&directory)?;
            let lock = File::open(directory)?;
            lock.lock().map(|()| lock)
        });
        let lock =
            lock_task.await.map_err(std::io::Error::other).flatten().map_err(Error::for_file(&self.directory))?;
        Ok(StoreGuard { _lock: lock, records: read_records(&self.path())?, path: self.path(), hub_url: hub_url.into() })
    }
}

impl StoreGuard {
    pub fn record_mut(&mut self) -> &mut HubRecord {
        self.records.entry(self.hub_url.clone()).or_default()
    }

    pub fn save_records(&self) -> Result<()> {
        write_private_file(&self.path, &hub_model::json::write_bytes(&self.records))
    }
}

impl HubRecord {
    pub fn find_owner_credential(&self, owner: &str) -> Option<String> {
        let record = self.owners.get(&owner.to_ascii_lowercase())?;
        record.user_token.clone().or(record.owner_token.clone())
    }

    /// Returns the owner of any stored instance of `agent`.
    pub fn find_owner(&self, agent: &str) -> Option<&str> {
        self.agents
            .values()
            .find(|record| record.id.eq_ignore_ascii_case(agent) && !record.token.is_empty())
            .map(|record| &record.owner[..])
    }
}
