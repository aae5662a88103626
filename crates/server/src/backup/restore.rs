//! `a2a-hub restore`.

use std::path::{Path, PathBuf};

use anyhow::{Context, bail, ensure};
use futures::{StreamExt, TryStreamExt};
use hub_runtime::Settings;
use hub_stores::Schema;
use hub_stores::postgres::{AdminSession, SchemaDump};

use super::manifest::{self, DATABASE_DIRECTORY, FILE_DIRECTORY, Manifest};
use super::{MAX_CONCURRENT_FILES, StoreArgs};
use crate::services::{self, Role};
use crate::up::local_stores::LocalStores;
use crate::up::secrets::{self, SecretValues};

#[derive(clap::Args)]
pub struct RestoreArgs {
    /// A backup, or a directory of backups of which to use the newest
    #[arg(required_unless_present = "is_in_place")]
    backup: Option<PathBuf>,
    /// Complete the restore of a database that was restored by other means
    #[arg(long = "in-place", conflicts_with = "backup")]
    is_in_place: bool,
    #[command(flatten)]
    stores: StoreArgs,
    /// Keep agent and guest tokens, including those that were revoked after the backup
    #[arg(long = "keep-tokens")]
    keeps_tokens: bool,
}

fn find_backup(path: &Path) -> anyhow::Result<PathBuf> {
    for backup in std::iter::once(path.into()).chain(manifest::list_backups(path)?.into_iter().rev()) {
        if manifest::is_complete(&backup)? {
            return Ok(backup);
        }
    }
    bail!("{} has no manifest.json and contains no complete backup", path.display())
}

fn match_schemas(manifest: &Manifest) -> anyhow::Result<Vec<(Schema, &SchemaDump)>> {
    let match_schema = |schema: Schema| {
        let dump =
            manifest.schemas.get(schema.name).with_context(|| format!("the backup has no schema `{}`", schema.name))?;
        ensure!(
            dump.version <= schema.get_latest_version(),
            "the backup is of a newer release: restore it with a2a-hub {} or later",
            manifest.hub_version
        );
        Ok((schema, dump))
    };
    Role::All.list_schemas().into_iter().map(match_schema).collect()
}

fn check_secret_key(backup_secrets: &SecretValues, settings: &Settings, backup: &Path) -> anyhow::Result<()> {
    let [backup_keys, own_keys] =
        [backup_secrets.clone(), SecretValues::from_iter(settings.values().clone())].map(|mut values| {
            Vec::from_iter(
                ["A2A_SECRET_KEY", "A2A_SECRET_KEY_SECONDARY"].into_iter().filter_map(|name| values.remove(name)),
            )
        });
    ensure!(
        backup_keys.is_empty() || own_keys.is_empty() || own_keys.iter().any(|key| backup_keys.contains(key)),
        "A2A_SECRET_KEY differs from the backup's: use the value in {}",
        backup.join("secrets.env").display()
    );
    Ok(())
}

async fn require_unused_database(session: &AdminSession) -> anyhow::Result<()> {
    session.acquire_exclusive_use().await?;
    if session.has_schema(hub_identity::SCHEMA).await? {
        session.select_schema(hub_identity::SCHEMA).await?;
        ensure!(
            !hub_identity::has_user_data(session).await?,
            "the database has tenants or accounts: restore into an empty database or a new data directory"
        );
    }
    Ok(())
}

impl RestoreArgs {
    async fn revoke_tokens(&self, session: &AdminSession) -> anyhow::Result<()> {
        if !self.keeps_tokens {
            session.select_schema(hub_identity::SCHEMA).await?;
            hub_identity::revoke_restored_tokens(session).await?;
        }
        Ok(())
    }

    async fn restore_in_place(&self, local_stores: &mut LocalStores, settings: &mut Settings) -> anyhow::Result<()> {
        self.stores.open_existing_hub(local_stores, settings).await?;
        let session = super::connect_to_database(settings, "restore").await?;
        ensure!(session.has_schema(hub_identity::SCHEMA).await?, "the database of A2A_DATABASE_URL has no hub data");
        services::migrate_schemas(settings).await?;
        session.begin_transaction().await?;
        // Every change to identity locks `change_counter` first, so the epochs start before the tokens are revoked.
        for schema in Role::All.list_schemas() {
            session.start_epoch(schema).await?;
        }
        self.revoke_tokens(&session).await?;
        session.commit_transaction().await
    }

    /// Until the transaction commits, the database has no user data, so an interrupted restore can be repeated.
    async fn load_backup(
        &self,
        backup: &Path,
        local_stores: &mut LocalStores,
        settings: &mut Settings,
    ) -> anyhow::Result<()> {
        let (manifest, backup_secrets) = (Manifest::read_file(backup)?, secrets::read_secrets_file(backup)?);
        let (schemas, data_directory) = (match_schemas(&manifest)?, self.stores.resolve_data_directory(settings));
        check_secret_key(&backup_secrets, settings, backup)?;
        if let Some(data_directory) = &data_directory {
            super::open_data_directory(data_directory, local_stores, settings).await?;
        }
        let (archiver, mut session) =
            (super::connect_to_bucket(settings).await?, super::connect_to_database(settings, "restore").await?);

        require_unused_database(&session).await?;
        let file_directory = backup.join(FILE_DIRECTORY);
        (futures::stream::iter(&manifest.files).map(Ok))
            .try_for_each_concurrent(MAX_CONCURRENT_FILES, |file| archiver.import_file(file, &file_directory))
            .await?;

        if let Some(data_directory) = &data_directory {
            secrets::update_secrets_file(data_directory, |secrets| secrets.extend(backup_secrets.clone()))?;
        }
        for (schema, dump) in &schemas {
            session.recreate_schema(*schema, dump).await?;
        }
        session.begin_transaction().await?;
        for (schema, dump) in schemas {
            session.load_schema(schema, dump, &backup.join(DATABASE_DIRECTORY)).await?;
            session.mark_restored(schema).await?;
        }
        self.revoke_tokens(&session).await?;
        session.commit_transaction().await?;
        drop(session);
        services::migrate_schemas(settings).await?;
        println!("Restored {}. Files: {}.", backup.display(), manifest.files.len());
        if !manifest.missing_files.is_empty() {
            println!("Files that the backup lacks, as listed in its manifest: {}.", manifest.missing_files.len());
        }
        if backup_secrets.is_empty() {
            println!("The backup has no secrets. Start the hub with its previous A2A_SECRET_KEY.");
        } else if data_directory.is_none() {
            println!("Start the hub with the secrets in {}.", backup.join("secrets.env").display());
        }
        Ok(())
    }

    pub(super) async fn restore_hub(
        self,
        local_stores: &mut LocalStores,
        settings: &mut Settings,
    ) -> anyhow::Result<()> {
        match &self.backup {
            Some(path) => self.load_backup(&find_backup(path)?, local_stores, settings).await?,
            None => self.restore_in_place(local_stores, settings).await?,
        }
        println!(
            "{}",
            match self.keeps_tokens {
                true => "Tokens were kept. Repeat every revocation that was made after the backup.",
                false => "Agent and guest tokens were revoked. Owners must register their agents again.",
            }
        );
        Ok(())
    }
}
