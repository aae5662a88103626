//! `a2a-hub up`: runs all services and their stores on one machine.

mod child;
pub mod local_stores;
mod postgres;
mod redis;
mod s3;
pub mod secrets;
mod split;

use std::fs::DirBuilder;
use std::net::SocketAddr;
use std::os::unix::fs::DirBuilderExt;
use std::path::{Path, PathBuf};

use anyhow::Context;
use hub_runtime::Settings;
use hub_stores::Database;
use hub_stores::postgres::SecretKeyCheck;

use self::child::Child;
use self::local_stores::LocalStores;
use crate::services::{self, EPHEMERAL_LOOPBACK_ADDRESS, ProcessConfig, Role, RunningServices};

/// The started components, in shutdown order.
#[derive(Default)]
struct Components {
    gateway: Option<Child>,
    services: Vec<Child>,
    in_process_services: Option<RunningServices>,
    stores: LocalStores,
}

fn find_free_address() -> anyhow::Result<SocketAddr> {
    Ok(services::bind_listener(EPHEMERAL_LOOPBACK_ADDRESS)?.local_addr()?)
}

pub fn create_private_directory(path: &Path) -> anyhow::Result<()> {
    DirBuilder::new()
        .recursive(true)
        .mode(0o700)
        .create(path)
        .with_context(|| format!("cannot create directory {}", path.display()))
}

/// Returns the absolute path.
pub fn create_data_directory(path: &Path) -> anyhow::Result<PathBuf> {
    create_private_directory(path)?;
    if !path.join(".gitignore").exists() {
        // The default data directory is in the working directory, which may be a git work tree.
        std::fs::write(path.join(".gitignore"), "/.gitignore\n/files/\n/lock\n/postgres*\n/redis*\n/secrets.env\n")?;
    }
    Ok(path.canonicalize()?)
}

pub async fn run_hub(
    data_directory: &Path,
    is_split: bool,
    settings: Settings,
    termination: impl Future<Output = anyhow::Result<()>>,
) -> anyhow::Result<()> {
    let mut components = Components::default();
    let result = tokio::select! {
        Err(error) = components.start_components(data_directory, is_split, settings) => Err(error),
        result = termination => result,
    };
    futures::future::join_all(components.gateway.map(Child::stop_process)).await;
    futures::future::join_all(components.services.into_iter().map(Child::stop_process)).await;
    futures::future::join_all(components.in_process_services.map(RunningServices::stop_services)).await;
    components.stores.stop_servers().await;
    result
}

impl Components {
    async fn start_components(
        &mut self,
        data_directory: &Path,
        is_split: bool,
        mut settings: Settings,
    ) -> anyhow::Result<()> {
        let data_directory = &create_data_directory(data_directory)?;
        secrets::load_secrets(data_directory, &mut settings)?;
        settings.set_default("A2A_ADMISSION", "open");
        settings.remove_value("A2A_DRAIN_DELAY");

        // Complete and validate the settings before starting any component.
        self.stores.allocate_addresses(
            data_directory,
            &secrets::load_store_password(data_directory)?,
            &mut settings,
        )?;
        ProcessConfig::from_settings(Role::All, &settings)?;
        let listen_address = services::bind_listener(settings.get_listen_address(8123))?.local_addr()?;
        settings.set_value("A2A_LISTEN", listen_address);

        self.stores.start_servers(&settings, true).await?;
        services::migrate_schemas(&settings).await?;
        self.stores.detect_copy(&settings).await?;
        // A separate process would be restarted after failing this check, so it also runs here.
        Database::from_settings(&settings)
            .check_schemas(&Role::All.list_schemas(), Some(&SecretKeyCheck::from_settings(&settings)))
            .await?;
        let url = settings.get_public_url();
        settings.set_value("A2A_PUBLIC_URL", &url);
        if is_split {
            split::start_processes(&mut settings, &mut self.services, &mut self.gateway).await?;
        } else {
            self.in_process_services
                .insert(services::start_services(Role::All, &mut settings).await?)
                .readiness
                .wait()
                .await;
        }
        print_startup_message(&url, data_directory);
        Ok(())
    }
}

fn print_startup_message(url: &str, data_directory: &Path) {
    let bin_directory = std::env::current_exe().ok().and_then(|program| Some(program.parent()?.display().to_string()));
    println!(
        "\nA2A Hub is running at {url}, and its console at {url}/console/\nIts data and secrets are in {}. Ctrl-C stops it.\n\n\
         Next, in another terminal:\n  export PATH=\"{}:$PATH\" A2A_HUB_URL={url}\n  \
         hubctl register echo --owner me\n  hubctl register asker --owner me\n  \
         hubctl agent --id echo --echo &\n  hubctl send echo \"Hello\"\n",
        data_directory.display(),
        bin_directory.unwrap_or_default(),
    );
}
