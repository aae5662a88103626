//! `a2a-hub backup` and `a2a-hub restore`.

mod create;
mod manifest;
mod restore;

use std::path::{Path, PathBuf};

use anyhow::ensure;
use hub_artifacts::{BucketConfig, FileArchiver};
use hub_runtime::Settings;
use hub_stores::Database;
use hub_stores::postgres::AdminSession;

pub use self::create::BackupArgs;
pub use self::restore::RestoreArgs;
use crate::up::local_stores::{LocalStores, find_running_stores};
use crate::up::{self, secrets};

const MAX_CONCURRENT_FILES: usize = 8;

#[derive(clap::Args)]
struct StoreArgs {
    /// The data directory of `up` [default: .hub, unless A2A_DATABASE_URL is set]
    #[arg(long)]
    data_dir: Option<PathBuf>,
}

pub enum Operation {
    Backup(BackupArgs),
    Restore(RestoreArgs),
}

impl StoreArgs {
    /// Returns `None` if all stores are external.
    fn resolve_data_directory(&self, settings: &Settings) -> Option<PathBuf> {
        self.data_dir.clone().or_else(|| settings.get_text("A2A_DATABASE_URL").is_none().then(|| ".hub".into()))
    }

    /// Opens the data directory, if one applies, and returns its path. It must already contain a hub.
    async fn open_existing_hub(
        &self,
        local_stores: &mut LocalStores,
        settings: &mut Settings,
    ) -> anyhow::Result<Option<PathBuf>> {
        let Some(data_directory) = self.resolve_data_directory(settings) else { return Ok(None) };
        let has_hub = !secrets::read_secrets_file(&data_directory)?.is_empty();
        ensure!(
            has_hub,
            "{} is not a data directory: pass --data-dir, or set A2A_DATABASE_URL",
            data_directory.display()
        );
        open_data_directory(&data_directory, local_stores, settings).await?;
        Ok(Some(data_directory))
    }
}

/// Adds the stores of `data_directory` to `settings`, and starts them unless `up` is running.
async fn open_data_directory(
    data_directory: &Path,
    local_stores: &mut LocalStores,
    settings: &mut Settings,
) -> anyhow::Result<()> {
    let data_directory = up::create_data_directory(data_directory)?;
    let password = secrets::load_store_password(&data_directory)?;
    if !find_running_stores(&data_directory, &password, settings)? {
        local_stores.allocate_addresses(&data_directory, &password, settings)?;
        local_stores.start_servers(settings, false).await?;
    }
    Ok(())
}

async fn connect_to_database(settings: &Settings, purpose: &str) -> anyhow::Result<AdminSession> {
    let database = Database::from_settings(settings);
    settings.check_errors()?;
    AdminSession::connect(&database, purpose).await
}

async fn connect_to_bucket(settings: &Settings) -> anyhow::Result<FileArchiver> {
    let config = BucketConfig::from_settings(settings);
    settings.check_errors()?;
    Ok(FileArchiver::connect(&config).await)
}

pub async fn run_operation(
    operation: Operation,
    mut settings: Settings,
    termination: impl Future<Output = anyhow::Result<()>>,
) -> anyhow::Result<()> {
    // A backup contains secrets and users' data, so only its owner may read it.
    nix::sys::stat::umask(nix::sys::stat::Mode::from_bits_truncate(0o077));
    let mut local_stores = LocalStores::default();
    let operation_future = async {
        match operation {
            Operation::Backup(args) => args.create_backup(&mut local_stores, &mut settings).await,
            Operation::Restore(args) => args.restore_hub(&mut local_stores, &mut settings).await,
        }
    };
    let result = tokio::select! {
        result = operation_future => result,
        result = termination => result.and(Err(anyhow::anyhow!("interrupted by a signal"))),
    };
    local_stores.stop_servers().await;
    result
}
