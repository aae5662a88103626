//! Copies files between the bucket and a backup, and verifies each against its SHA-256.

use std::io::{ErrorKind, Read};
use std::path::Path;
use std::pin::pin;

use anyhow::ensure;
use aws_lc_rs::digest;
use futures::TryStreamExt;
use hub_domain::FileId;
use hub_stores::Sql;
use serde::{Deserialize, Serialize};
use tokio::io::{AsyncReadExt, AsyncWriteExt};
use uuid::Uuid;

use crate::config::BucketConfig;
use crate::domain::quota::PART_BYTES;
use crate::store::file;
use crate::store::s3::{Bucket, format_object_key};

const BUFFER_BYTES: usize = 256 << 10;

#[derive(Serialize, Deserialize)]
pub struct ArchivedFile {
    #[serde(with = "uuid::serde::simple")]
    id: Uuid,
    size: u64,
    sha256: String,
}

pub struct FileArchiver(Bucket);

impl ArchivedFile {
    /// The key of its object, which is also its name in a backup.
    pub fn get_key(&self) -> String {
        format_object_key(FileId(self.id))
    }

    /// Whether `directory` has this file with the expected contents.
    async fn is_intact_in(&self, directory: &Path) -> anyhow::Result<bool> {
        let path = directory.join(self.get_key());
        let compute_sha256 = move || {
            let (mut file, mut context, mut buffer) =
                (std::fs::File::open(path)?, digest::Context::new(&digest::SHA256), vec![0; BUFFER_BYTES]);
            while let length @ 1.. = file.read(&mut buffer)? {
                context.update(&buffer[..length]);
            }
            Ok::<_, std::io::Error>(hex::encode(context.finish()))
        };
        match tokio::task::spawn_blocking(compute_sha256).await? {
            Err(error) if error.kind() == ErrorKind::NotFound => Ok(false),
            sha256 => Ok(sha256? == self.sha256),
        }
    }
}

impl FileArchiver {
    pub async fn connect(config: &BucketConfig) -> Self {
        Self(Bucket::connect(config).await)
    }

    pub async fn list_files(db: &impl Sql) -> anyhow::Result<Vec<ArchivedFile>> {
        let files = file::list_complete_files(db).await?.into_iter();
        Ok(files.map(|(id, size, sha256)| ArchivedFile { id: id.0, size: size as u64, sha256 }).collect())
    }

    /// Writes `file` to `directory`, or links it from `previous_directory`. Returns false if its object is missing or
    /// corrupt.
    pub async fn export_file(
        &self,
        file: &ArchivedFile,
        directory: &Path,
        previous_directory: Option<&Path>,
    ) -> anyhow::Result<bool> {
        let (id, path) = (FileId(file.id), directory.join(file.get_key()));
        if let Some(previous_directory) = previous_directory
            && file.is_intact_in(previous_directory).await?
            && std::fs::hard_link(previous_directory.join(file.get_key()), &path).is_ok()
        {
            return Ok(true);
        }
        if self.0.get_object_size(id).await? != Some(file.size as i64) {
            return Ok(false);
        }
        let mut output = tokio::io::BufWriter::with_capacity(BUFFER_BYTES, tokio::fs::File::create_new(&path).await?);
        let mut context = digest::Context::new(&digest::SHA256);
        if file.size > 0 {
            let mut chunks = pin!(self.0.get_object(id, 0, file.size).await?);
            while let Some(chunk) = chunks.try_next().await? {
                context.update(&chunk);
                output.write_all(&chunk).await?;
            }
        }
        output.flush().await?;
        output.get_ref().sync_all().await?;
        let is_intact = hex::encode(context.finish()) == file.sha256;
        if !is_intact {
            tokio::fs::remove_file(path).await?;
        }
        Ok(is_intact)
    }

    pub async fn import_file(&self, file: &ArchivedFile, directory: &Path) -> anyhow::Result<()> {
        let (id, path) = (FileId(file.id), directory.join(file.get_key()));
        ensure!(file.is_intact_in(directory).await?, "{} is missing or corrupt", path.display());
        self.0.ensure_exists().await?;
        let mut input = tokio::fs::File::open(path).await?;
        let mut read_part = async || {
            let mut part = Vec::with_capacity(PART_BYTES.min(file.size as usize));
            (&mut input).take(PART_BYTES as u64).read_to_end(&mut part).await.map(|_| part.into())
        };
        if file.size <= PART_BYTES as u64 {
            return Ok(self.0.put_object(id, read_part().await?).await?);
        }
        let (upload_id, mut parts) = (self.0.create_multipart_upload(id).await?, Vec::new());
        for part_number in 1..=file.size.div_ceil(PART_BYTES as u64) as i32 {
            parts.push(self.0.upload_part(id, &upload_id, part_number, read_part().await?).await?);
        }
        Ok(self.0.complete_multipart_upload(id, &upload_id, parts).await?)
    }
}
