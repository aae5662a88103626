//! Secrets that are generated once and stored in the data directory.

use std::collections::BTreeMap;
use std::fs::File;
use std::io::{ErrorKind, Write};
use std::path::Path;

use anyhow::Context;
use hub_runtime::Settings;
use hub_runtime::keys::generate_token;

pub const SECRET_VARIABLES: [&str; 4] =
    ["A2A_INTERNAL_TOKEN", "A2A_SECRET_KEY", "A2A_OWNER_JWT_SECRET", "A2A_ADMIN_TOKEN"];
const STORE_PASSWORD_VARIABLE: &str = "A2A_STORE_PASSWORD";
const FILE_NAME: &str = "secrets.env";

pub type SecretValues = BTreeMap<String, String>;

/// Returns no value if `directory` has no secrets file.
pub fn read_secrets_file(directory: &Path) -> anyhow::Result<SecretValues> {
    let path = directory.join(FILE_NAME);
    let text = match std::fs::read_to_string(&path) {
        Err(error) if error.kind() == ErrorKind::NotFound => String::new(),
        result => result.with_context(|| format!("cannot read {}", path.display()))?,
    };
    let lines = text.lines().filter_map(|line| line.split_once('='));
    Ok(lines.map(|(name, value)| (name.trim().into(), value.trim().into())).collect())
}

/// Calls `update` on the secrets of `directory` while holding its lock, and stores any change.
pub fn update_secrets_file<T>(directory: &Path, update: impl FnOnce(&mut SecretValues) -> T) -> anyhow::Result<T> {
    let locked_directory = File::open(directory)?;
    locked_directory.lock()?;
    let mut secrets = read_secrets_file(directory)?;
    let (initial_secrets, output) = (secrets.clone(), update(&mut secrets));
    if secrets != initial_secrets {
        // The temporary file is created with mode 0600, and replaces the previous file atomically.
        let mut file = tempfile::NamedTempFile::new_in(directory)?;
        secrets.iter().try_for_each(|(name, value)| writeln!(file, "{name}={value}"))?;
        file.as_file().sync_all()?;
        file.persist(directory.join(FILE_NAME))?;
        locked_directory.sync_all()?;
    }
    Ok(output)
}

fn get_or_generate(secrets: &mut SecretValues, name: &str) -> String {
    secrets.entry(name.into()).or_insert_with(|| generate_token("")).clone()
}

/// Returns the password of the stores that `up` runs.
pub fn load_store_password(data_directory: &Path) -> anyhow::Result<String> {
    update_secrets_file(data_directory, |secrets| get_or_generate(secrets, STORE_PASSWORD_VARIABLE))
}

/// Sets each unset secret from `secrets.env`, generating it if needed. Secrets from the environment are never saved.
pub fn load_secrets(data_directory: &Path, settings: &mut Settings) -> anyhow::Result<()> {
    update_secrets_file(data_directory, |secrets| {
        for name in SECRET_VARIABLES {
            let secondary_name = format!("{name}_SECONDARY");
            if settings.get_text(name).is_none() {
                settings.set_value(name, get_or_generate(secrets, name));
                secrets.get(&secondary_name).inspect(|value| settings.set_default(&secondary_name, value));
            }
        }
    })
}
