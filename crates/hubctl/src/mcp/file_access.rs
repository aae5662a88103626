//! Restricts the local files that the MCP server can attach, and selects its download directory.

use std::fs::File;
use std::os::unix::fs::{MetadataExt, OpenOptionsExt};
use std::path::{Path, PathBuf};

use anyhow::{Context, Result, ensure};
use hub_client::Store;
use nix::fcntl::OFlag;
use nix::unistd::{User, geteuid};

/// The Python SDK's credential store, and the secrets of `a2a-hub up`.
const SECRET_NAMES: [&str; 2] = [".tokens", "secrets.env"];

#[derive(Clone)]
pub struct FileAccess {
    /// The canonical directory whose files can be attached.
    root_directory: Option<PathBuf>,
}

/// Returns false for `/`, the home directory and its ancestors. Editors start servers there by default, so these do not
/// identify a project.
fn is_project_directory(directory: &Path) -> bool {
    let account_home = User::from_uid(geteuid()).ok().flatten().map(|user| user.dir);
    let mut home_directories = [std::env::home_dir(), account_home]
        .into_iter()
        .flatten()
        .flat_map(|home_directory| home_directory.canonicalize());
    directory.parent().is_some() && !home_directories.any(|home_directory| home_directory.starts_with(directory))
}

fn is_secret(path: &Path, metadata: &std::fs::Metadata) -> bool {
    let is_same_file = |other_metadata: std::fs::Metadata| {
        (other_metadata.dev(), other_metadata.ino()) == (metadata.dev(), metadata.ino())
    };
    let is_in_store = |store: PathBuf| {
        store.canonicalize().is_ok_and(|store| path.starts_with(store))
            || store.join("credentials.json").metadata().is_ok_and(is_same_file)
    };
    // `/proc/PID/environ` contains tokens.
    path.starts_with("/proc")
        || path.iter().any(|name| SECRET_NAMES.iter().any(|secret_name| name == *secret_name))
        || [Store::of_user().directory().into(), Store::default_directory()].into_iter().any(is_in_store)
}

impl FileAccess {
    pub fn new(root_directory: Option<&Path>) -> Result<Self> {
        let root_directory = match root_directory {
            Some(root_directory) => {
                ensure!(root_directory.is_dir(), "--root {}: not a directory", root_directory.display());
                Some(root_directory.canonicalize()?)
            }
            None => Some(std::env::current_dir()?.canonicalize()?).filter(|directory| is_project_directory(directory)),
        };
        Ok(Self { root_directory })
    }

    /// Opens `path`, which is absolute or relative to the root, and returns it with its name.
    pub fn open_attachment(&self, path: &Path) -> Result<(File, String)> {
        let root_directory = self.root_directory.as_ref().context(
            "no file can be attached, because the server was started in / or a home directory; \
             add `--root DIR` to its arguments",
        )?;
        let describe_path = || path.display().to_string();
        let canonical_path = root_directory.join(path).canonicalize().with_context(describe_path)?;
        ensure!(
            canonical_path.starts_with(root_directory),
            "{} is outside the root directory {}",
            path.display(),
            root_directory.display()
        );
        // Without O_NONBLOCK, opening a FIFO would block.
        let flags = (OFlag::O_NOFOLLOW | OFlag::O_NONBLOCK).bits();
        let file = File::options().read(true).custom_flags(flags).open(&canonical_path).with_context(describe_path)?;
        let metadata = file.metadata()?;
        ensure!(!is_secret(&canonical_path, &metadata), "{}: credentials are never sent", path.display());
        let is_hidden =
            canonical_path.strip_prefix(root_directory)?.iter().any(|name| name.as_encoded_bytes().starts_with(b"."));
        ensure!(!is_hidden, "{}: hidden files often hold secrets, and are never sent", path.display());
        ensure!(metadata.is_file(), "{}: not a regular file", path.display());
        Ok((file, canonical_path.file_name().unwrap_or_default().to_string_lossy().into()))
    }

    /// The path is relative if the root is the working directory, or if there is no root.
    pub fn get_download_directory(&self) -> PathBuf {
        let root_directory = self
            .root_directory
            .clone()
            .filter(|root_directory| std::env::current_dir().ok().as_ref() != Some(root_directory));
        root_directory.unwrap_or_default().join("a2a-files")
    }
}
