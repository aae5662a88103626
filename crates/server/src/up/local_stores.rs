//! The stores in a data directory: each of Postgres, Redis and S3 whose URL is not set.

use std::fs::File;
use std::io::{ErrorKind, Write};
use std::net::SocketAddr;
use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};

use anyhow::Context;
use hub_runtime::Settings;
use hub_stores::Database;
use hub_stores::postgres::AdminSession;
use serde::{Deserialize, Serialize};
use tokio::net::TcpListener;

use super::child::Child;
use super::{find_free_address, postgres, redis, s3};
use crate::services::{self, EPHEMERAL_LOOPBACK_ADDRESS, Role};

/// Locked by the process that runs the stores.
const ADDRESS_FILE_NAME: &str = "postgres-s3-addresses.json";
const ORIGIN_FILE_NAME: &str = "postgres.origin";

#[derive(Default, Serialize, Deserialize)]
struct Addresses {
    postgres: Option<SocketAddr>,
    s3: Option<SocketAddr>,
}

#[derive(Default)]
pub struct LocalStores {
    data_directory: PathBuf,
    password: String,
    addresses: Addresses,
    redis_address: Option<SocketAddr>,
    s3_listener: Option<TcpListener>,
    processes: Vec<Child>,
    locked_files: Vec<File>,
}

impl Addresses {
    fn apply_settings(&self, settings: &mut Settings, password: &str) {
        if let Some(address) = self.postgres {
            settings
                .set_value("A2A_DATABASE_URL", format!("postgres://hub:{password}@{address}/postgres?sslmode=disable"));
        }
        if let Some(address) = self.s3 {
            s3::set_client_settings(settings, address, password);
        }
    }
}

/// A copy of a file has another inode or creation time.
fn describe_file_identity(file: &File) -> std::io::Result<String> {
    file.metadata().map(|metadata| format!("{} {:?}", metadata.ino(), metadata.created().ok()))
}

/// If another process runs the stores of `data_directory`, adds their addresses to `settings` and returns true.
pub fn find_running_stores(data_directory: &Path, password: &str, settings: &mut Settings) -> anyhow::Result<bool> {
    let Some(file) =
        File::open(data_directory.join(ADDRESS_FILE_NAME)).ok().filter(|file| file.try_lock_shared().is_err())
    else {
        return Ok(false);
    };
    let mut addresses: Addresses = serde_json::from_reader(file)?;
    addresses.postgres.take_if(|_| settings.get_text("A2A_DATABASE_URL").is_some());
    addresses.s3.take_if(|_| settings.get_text("A2A_S3_ENDPOINT").is_some());
    addresses.apply_settings(settings, password);
    Ok(true)
}

impl LocalStores {
    /// Chooses the addresses of the stores and adds them to `settings`.
    pub fn allocate_addresses(
        &mut self,
        data_directory: &Path,
        password: &str,
        settings: &mut Settings,
    ) -> anyhow::Result<()> {
        let is_unset = |name| settings.get_text(name).is_none();
        (self.data_directory, self.password) = (data_directory.into(), password.into());
        self.s3_listener =
            is_unset("A2A_S3_ENDPOINT").then(|| services::bind_listener(EPHEMERAL_LOOPBACK_ADDRESS)).transpose()?;
        self.addresses = Addresses {
            postgres: is_unset("A2A_DATABASE_URL").then(find_free_address).transpose()?,
            s3: self.s3_listener.as_ref().map(TcpListener::local_addr).transpose()?,
        };
        self.redis_address = is_unset("A2A_REDIS_URL").then(find_free_address).transpose()?;
        self.addresses.apply_settings(settings, password);
        self.redis_address
            .inspect(|address| settings.set_value("A2A_REDIS_URL", format!("redis://:{password}@{address}")));
        Ok(())
    }

    pub async fn start_servers(&mut self, settings: &Settings, needs_redis: bool) -> anyhow::Result<()> {
        let (data_directory, password) = (&self.data_directory, &self.password);
        if self.addresses.postgres.is_some() {
            let lock = self.locked_files.push_mut(File::create(data_directory.join("lock"))?);
            lock.try_lock().with_context(|| format!("another hub is using {}", data_directory.display()))?;
        }
        if let Some(listener) = self.s3_listener.take() {
            s3::start_server(&data_directory.join("files"), listener, password)?;
        }
        if let Some(address) = self.redis_address.filter(|_| needs_redis) {
            self.processes.push(redis::start_server(data_directory, address, password)?);
        }
        if let Some(address) = self.addresses.postgres {
            self.processes.push(postgres::start_server(data_directory, address, password).await?);
            postgres::wait_until_ready(data_directory, settings).await?;
        }
        let mut file = tempfile::NamedTempFile::new_in(data_directory)?;
        file.as_file().lock()?;
        serde_json::to_writer(&mut file, &self.addresses)?;
        self.locked_files.push(file.persist(data_directory.join(ADDRESS_FILE_NAME))?);
        Ok(())
    }

    /// Treats a copy of the data directory as a restore, which Postgres cannot distinguish from a restart. The origin
    /// file contains its own identity, and is replaced at each start. Call it after the migrations.
    pub async fn detect_copy(&self, settings: &Settings) -> anyhow::Result<()> {
        if self.addresses.postgres.is_none() {
            return Ok(());
        }
        let path = self.data_directory.join(ORIGIN_FILE_NAME);
        let is_copy = match File::open(&path) {
            Err(error) if error.kind() == ErrorKind::NotFound => false,
            file => std::fs::read_to_string(&path)? != describe_file_identity(&file?)?,
        };
        if is_copy {
            let session = AdminSession::connect(&Database::from_settings(settings), "restore").await?;
            for schema in Role::All.list_schemas() {
                session.mark_restored(schema).await?;
            }
        }
        let mut file = tempfile::NamedTempFile::new_in(&self.data_directory)?;
        let identity = describe_file_identity(file.as_file())?;
        file.write_all(identity.as_bytes())?;
        file.as_file().sync_all()?;
        Ok(file.persist(path).map(drop)?)
    }

    pub async fn stop_servers(self) {
        futures::future::join_all(self.processes.into_iter().map(Child::stop_process)).await;
    }
}
