//! `--forward`: connects to a local A2A server, and stores its task and context ids on disk.

use std::path::PathBuf;
use std::time::Duration;

use anyhow::{Context, Result};
use futures::FutureExt;
use futures::future::BoxFuture;
use hub_client::model::json;
use hub_forwarder::{Connection, IdStore, Server, ServerIds};
use url::Url;

use super::files::encode_file_name;
use crate::server_options::ServerOptions;

const MAX_MESSAGE_BYTES: usize = 256 << 20;
const DISCOVERY_INTERVAL: Duration = Duration::from_secs(1);
/// Equal to the hub's default task retention.
const MAX_ENTRY_AGE: Duration = Duration::from_hours(30 * 24);
const CLEANUP_INTERVAL: Duration = Duration::from_hours(1);

pub fn create_connection(url: Url, options: &ServerOptions) -> Result<Connection> {
    Connection::new(reqwest::Client::builder(), url, &options.read_credential(), MAX_MESSAGE_BYTES)
}

/// Retries until the server accepts connections, then reads its card.
pub async fn wait_for_server(connection: &Connection) -> Result<Server> {
    loop {
        match Server::discover(connection.clone()).await {
            Err(error) if error.is_transient() => tracing::warn!("waiting for the server: {error}"),
            result => return result.context("--forward: cannot use the server's card"),
        }
        tokio::time::sleep(DISCOVERY_INTERVAL).await;
    }
}

/// Stores the server's ids in one file per hub task id or context id.
pub struct DirectoryIdStore(PathBuf);

impl DirectoryIdStore {
    pub fn start(directory: PathBuf) -> Self {
        let cleanup_directory = directory.clone();
        tokio::spawn(async move {
            loop {
                let entries = std::fs::read_dir(&cleanup_directory).into_iter().flatten().flatten();
                let get_age = |entry: &std::fs::DirEntry| entry.metadata().ok()?.modified().ok()?.elapsed().ok();
                entries
                    .filter(|entry| get_age(entry) > Some(MAX_ENTRY_AGE))
                    .for_each(|entry| drop(std::fs::remove_file(entry.path())));
                tokio::time::sleep(CLEANUP_INTERVAL).await;
            }
        });
        Self(directory)
    }
}

impl IdStore for DirectoryIdStore {
    fn read_ids<'a>(&'a self, hub_id: &'a str) -> BoxFuture<'a, Result<ServerIds>> {
        let bytes = std::fs::read(self.0.join(encode_file_name(hub_id))).unwrap_or_default();
        std::future::ready(Ok(json::read_bytes(&bytes).unwrap_or_default())).boxed()
    }

    fn write_ids<'a>(&'a self, hub_id: &'a str, ids: &'a ServerIds) -> BoxFuture<'a, Result<()>> {
        let (path, bytes) = (self.0.join(encode_file_name(hub_id)), json::write_bytes(ids));
        async move { Ok(tokio::task::spawn_blocking(move || hub_client::write_private_file(&path, &bytes)).await??) }
            .boxed()
    }
}
