//! `a2a-hub backup`.

use std::collections::BTreeMap;
use std::fs::File;
use std::num::NonZeroUsize;
use std::path::{Path, PathBuf};

use anyhow::{Context, ensure};
use futures::{StreamExt, TryStreamExt};
use hub_artifacts::{ArchivedFile, FileArchiver};
use hub_runtime::Settings;
use hub_stores::postgres::{AdminSession, SecretKeyCheck};

use super::manifest::{self, DATABASE_DIRECTORY, FILE_DIRECTORY, Manifest};
use super::{MAX_CONCURRENT_FILES, StoreArgs};
use crate::services::Role;
use crate::up::create_private_directory;
use crate::up::local_stores::LocalStores;
use crate::up::secrets::{self, SECRET_VARIABLES, SecretValues};

const MAX_LISTED_FILES: usize = 20;

#[derive(clap::Args)]
pub struct BackupArgs {
    /// The directory in which to create the backup, which is named by its time
    directory: PathBuf,
    #[command(flatten)]
    stores: StoreArgs,
    /// Afterwards, delete all but this number of the newest backups in the directory
    #[arg(long = "keep", value_name = "N")]
    retained_count: Option<NonZeroUsize>,
    /// Omit the secrets, if they are backed up elsewhere
    #[arg(long = "no-secrets")]
    omits_secrets: bool,
}

/// As for `up`, a secret in the environment takes precedence over the one in `data_directory`.
fn collect_secrets(settings: &Settings, data_directory: Option<&Path>) -> anyhow::Result<SecretValues> {
    let stored_secrets = data_directory.map(secrets::read_secrets_file).transpose()?.unwrap_or_default();
    let names = SECRET_VARIABLES.into_iter().flat_map(|name| [name.into(), format!("{name}_SECONDARY")]);
    let find_value = |name: String| {
        let value = settings.values().get(&name).or(stored_secrets.get(&name))?.clone();
        Some((name, value))
    };
    let secrets: SecretValues = names.filter_map(find_value).collect();
    ensure!(secrets.contains_key("A2A_SECRET_KEY"), "A2A_SECRET_KEY is required, unless you pass --no-secrets");
    Ok(secrets)
}

/// Refuses to create a backup that would replace usable ones with one that cannot restore the hub.
async fn check_source(
    session: &AdminSession,
    secrets: Option<&SecretValues>,
    previous_backup: Option<&PathBuf>,
) -> anyhow::Result<()> {
    ensure!(
        session.has_schema(hub_identity::SCHEMA).await?,
        "the database of A2A_DATABASE_URL is not a hub database: it has no schema `identity`"
    );
    session.select_schema(hub_identity::SCHEMA).await?;
    if let Some(secrets) = secrets {
        let key = SecretKeyCheck::from_settings(&Settings::new(secrets.clone()));
        ensure!(
            session.is_secret_key_accepted(&key).await?,
            "A2A_SECRET_KEY is not the key of this database: set the value with which the hub runs"
        );
    }
    if let Some(previous_backup) = previous_backup
        && !hub_identity::has_user_data(session).await?
    {
        ensure!(
            !Manifest::read_file(previous_backup)?.has_user_data,
            "the database has no tenant or account, unlike {}: restore that backup, or use another directory",
            previous_backup.display()
        );
    }
    Ok(())
}

async fn write_contents(
    session: &AdminSession,
    archiver: &FileArchiver,
    backup: &Path,
    previous_backup: Option<&PathBuf>,
) -> anyhow::Result<Manifest> {
    let [database_directory, file_directory] = [DATABASE_DIRECTORY, FILE_DIRECTORY].map(|name| backup.join(name));
    [&database_directory, &file_directory].into_iter().try_for_each(|path| create_private_directory(path))?;
    let mut schemas = BTreeMap::new();
    for schema in Role::All.list_schemas() {
        schemas.insert(schema.name.into(), session.dump_schema(schema, &database_directory).await?);
    }
    session.select_schema(hub_identity::SCHEMA).await?;
    let has_user_data = hub_identity::has_user_data(session).await?;
    session.select_schema(hub_artifacts::SCHEMA).await?;
    let listed_files = FileArchiver::list_files(session).await?;
    session.end_snapshot().await?;
    let previous_directory = previous_backup.map(|backup| backup.join(FILE_DIRECTORY));
    let export_file = async |file: ArchivedFile| {
        let result = archiver.export_file(&file, &file_directory, previous_directory.as_deref()).await;
        result.with_context(|| format!("cannot copy the object {}", file.get_key())).map(|is_intact| (file, is_intact))
    };
    let mut results = futures::stream::iter(listed_files).map(export_file).buffer_unordered(MAX_CONCURRENT_FILES);
    let (mut files, mut missing_files) = (Vec::new(), Vec::new());
    while let Some((file, is_intact)) = results.try_next().await? {
        if is_intact { files.push(file) } else { missing_files.push(file.get_key()) }
    }
    Ok(Manifest {
        format: manifest::FORMAT,
        hub_version: env!("CARGO_PKG_VERSION").into(),
        has_user_data,
        schemas,
        files,
        missing_files,
    })
}

impl BackupArgs {
    pub(super) async fn create_backup(
        self,
        local_stores: &mut LocalStores,
        settings: &mut Settings,
    ) -> anyhow::Result<()> {
        let data_directory = self.stores.open_existing_hub(local_stores, settings).await?;
        let secret_values =
            (!self.omits_secrets).then(|| collect_secrets(settings, data_directory.as_deref())).transpose()?;
        let (archiver, session) =
            (super::connect_to_bucket(settings).await?, super::connect_to_database(settings, "backup").await?);
        create_private_directory(&self.directory)?;
        let directory_lock = File::open(&self.directory)?;
        directory_lock
            .try_lock()
            .with_context(|| format!("another backup is writing to {}", self.directory.display()))?;
        let mut older_backups = Vec::new();
        for backup in manifest::list_backups(&self.directory)? {
            if manifest::is_complete(&backup)? { older_backups.push(backup) } else { manifest::delete_backup(&backup)? }
        }
        check_source(&session, secret_values.as_ref(), older_backups.last()).await?;

        session.begin_snapshot().await?;
        let backup = self.directory.join(chrono::Utc::now().format(manifest::NAME_FORMAT).to_string());
        let manifest = write_contents(&session, &archiver, &backup, older_backups.last()).await;
        let manifest = manifest.inspect_err(|_| drop(manifest::delete_backup(&backup)))?;
        secrets::update_secrets_file(&backup, |secrets| secrets.extend(secret_values.into_iter().flatten()))?;
        manifest.write_file(&backup)?;
        println!("{}", backup.display());

        let missing_count = manifest.missing_files.len();
        ensure!(
            missing_count == 0,
            "the backup lacks {missing_count} files that are missing from the bucket or corrupt; see its manifest: {}",
            manifest.missing_files[..missing_count.min(MAX_LISTED_FILES)].join(", ")
        );
        older_backups
            .truncate(self.retained_count.map_or(0, |count| (older_backups.len() + 1).saturating_sub(count.get())));
        older_backups.iter().try_for_each(|backup| manifest::delete_backup(backup))
    }
}
