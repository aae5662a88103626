//! The layout of a backup. It is complete once it has a manifest.

use std::collections::BTreeMap;
use std::fs::File;
use std::io::{BufReader, BufWriter};
use std::path::{Path, PathBuf};

use anyhow::{Context, ensure};
use chrono::NaiveDateTime;
use hub_artifacts::ArchivedFile;
use hub_stores::postgres::SchemaDump;
use serde::{Deserialize, Serialize};

pub const FORMAT: u32 = 1;
pub const DATABASE_DIRECTORY: &str = "database";
pub const FILE_DIRECTORY: &str = "files";
/// The format of a backup's directory name, which sorts by time.
pub const NAME_FORMAT: &str = "%Y%m%dT%H%M%S%.3fZ";
const FILE_NAME: &str = "manifest.json";

#[derive(Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct Manifest {
    pub format: u32,
    pub hub_version: String,
    /// Whether the hub had any tenant or account.
    pub has_user_data: bool,
    pub schemas: BTreeMap<String, SchemaDump>,
    pub files: Vec<ArchivedFile>,
    /// The keys of the objects that were missing from the bucket, or corrupt.
    pub missing_files: Vec<String>,
}

pub fn is_complete(backup: &Path) -> anyhow::Result<bool> {
    backup.join(FILE_NAME).try_exists().with_context(|| format!("cannot read {}", backup.display()))
}

/// Returns the complete and incomplete backups in `directory`, oldest first.
pub fn list_backups(directory: &Path) -> anyhow::Result<Vec<PathBuf>> {
    let mut backups = Vec::new();
    for entry in std::fs::read_dir(directory).with_context(|| format!("cannot read {}", directory.display()))? {
        let entry = entry?;
        if entry.file_name().to_str().is_some_and(|name| NaiveDateTime::parse_from_str(name, NAME_FORMAT).is_ok()) {
            backups.push(entry.path());
        }
    }
    backups.sort();
    Ok(backups)
}

/// Deletes the manifest first, so that an interruption leaves no backup that appears complete.
pub fn delete_backup(backup: &Path) -> anyhow::Result<()> {
    let result = if is_complete(backup)? { std::fs::remove_file(backup.join(FILE_NAME)) } else { Ok(()) };
    result.and_then(|()| std::fs::remove_dir_all(backup)).with_context(|| format!("cannot delete {}", backup.display()))
}

impl Manifest {
    pub fn read_file(backup: &Path) -> anyhow::Result<Self> {
        let path = backup.join(FILE_NAME);
        let manifest: Self = serde_json::from_reader(BufReader::new(
            File::open(&path).with_context(|| format!("cannot read {}", path.display()))?,
        ))
        .with_context(|| format!("{} is corrupt, or of a newer release", path.display()))?;
        ensure!(
            manifest.format == FORMAT,
            "{} has backup format {}, which requires a newer release",
            path.display(),
            manifest.format
        );
        Ok(manifest)
    }

    /// Makes the whole backup durable, and then complete.
    pub fn write_file(&self, backup: &Path) -> anyhow::Result<()> {
        let mut writer = BufWriter::new(tempfile::NamedTempFile::new_in(backup)?);
        serde_json::to_writer_pretty(&mut writer, self)?;
        let file = writer.into_inner().map_err(std::io::IntoInnerError::into_error)?;
        file.as_file().sync_all()?;
        let sync_directories =
            |names: [&str; 2]| names.iter().try_for_each(|name| File::open(backup.join(name))?.sync_all());
        sync_directories([DATABASE_DIRECTORY, FILE_DIRECTORY])?;
        file.persist(backup.join(FILE_NAME))?;
        Ok(sync_directories([".", ".."])?)
    }
}
