//! One persistent directory per channel, locked by one task at a time across all processes.

use std::collections::{BTreeMap, HashMap};
use std::fs::{self, File};
use std::io::Read;
use std::os::unix::fs::{MetadataExt, OpenOptionsExt};
use std::path::{Path, PathBuf};
use std::sync::{Arc, Weak};
use std::time::{Duration, SystemTime};

use anyhow::{Context, Result, ensure};
use hub_client::model::Content;
use hub_client::{FileNamer, Job};
use nix::fcntl::{OFlag, openat};
use nix::sys::stat::Mode;
use tokio::sync::{Mutex, OwnedMutexGuard};
use walkdir::os::unix::MetadataExt as _;

use super::isolation::Isolation;
use crate::runner::files::encode_file_name;

const LOCK_SUFFIX: &str = ".lock";
const QUESTION_FILE_NAME: &str = "question";
const MAX_QUESTION_BYTES: u64 = 64 << 10;
const LOCK_RETRY_INTERVAL: Duration = Duration::from_millis(25);
/// The upper bound of the file system's timestamp resolution.
const TIMESTAMP_RESOLUTION: Duration = Duration::from_millis(12);

pub struct Workspaces {
    isolation: Isolation,
    root: PathBuf,
    repo: Option<PathBuf>,
    /// FIFO locks that order this process's tasks in each channel. The lock files exclude other processes.
    channel_locks: parking_lot::Mutex<HashMap<String, Weak<Mutex<()>>>>,
}

pub struct Workspace {
    pub path: PathBuf,
    /// The command's `A2A_HOME`, which only this channel's commands can read.
    command_store: PathBuf,
    /// The lock file. Its modification time is the workspace's last use time.
    lock: File,
    _channel_guard: OwnedMutexGuard<()>,
}

/// Each regular file's size, inode and change time.
pub struct Snapshot(BTreeMap<PathBuf, (u64, u64, i64, i64)>);

/// Returns `None` if another process holds the lock or has just removed the lock file.
fn try_lock_file(path: &Path) -> Result<Option<File>> {
    let lock = File::options().create(true).append(true).open(path).with_context(|| path.display().to_string())?;
    let is_held = lock.try_lock().is_ok()
        && path.metadata().is_ok_and(|path_metadata| {
            lock.metadata().is_ok_and(|lock_metadata| lock_metadata.ino() == path_metadata.ino())
        });
    Ok(is_held.then_some(lock))
}

impl Workspaces {
    pub fn start(isolation: Isolation, repo: Option<&Path>, ttl: Duration) -> Result<Arc<Self>> {
        let repo =
            repo.map(|repo| repo.canonicalize().with_context(|| format!("--repo {}", repo.display()))).transpose()?;
        for directory in &isolation.hidden_directories {
            ensure!(
                repo.as_ref().is_none_or(|repo| !repo.starts_with(directory)),
                "--repo is inside {}, which is hidden from the command",
                directory.display()
            );
        }
        let root = isolation.agent_directory.clone();
        let workspaces = Arc::new(Self { root, isolation, repo, channel_locks: Default::default() });
        let cleanup_handle = workspaces.clone();
        tokio::spawn(async move {
            loop {
                let cleanup_handle = cleanup_handle.clone();
                if let Ok(Err(error)) =
                    tokio::task::spawn_blocking(move || cleanup_handle.remove_idle_workspaces(ttl)).await
                {
                    tracing::warn!("cannot remove idle workspaces: {error:#}");
                }
                tokio::time::sleep((ttl / 2).min(Duration::from_mins(10))).await;
            }
        });
        Ok(workspaces)
    }

    /// Returns the paths of a channel's default workspace, its worktree, and its commands' credential store.
    fn list_directories(&self, name: &str) -> [PathBuf; 3] {
        ["", ".worktree", ".hubctl"].map(|suffix| self.root.join(format!("{name}{suffix}")))
    }

    pub fn create_command(&self, program: &str, workspace: &Workspace) -> tokio::process::Command {
        self.isolation.create_command(program, &workspace.path, &workspace.command_store)
    }

    /// Git runs isolated, because a command can change the repository's hooks. The worktree is locked, because
    /// `git worktree prune` in another workspace cannot access it and would unregister it.
    async fn add_worktree(&self, repo: &Path, workspace: &Workspace) -> Result<()> {
        let mut git_command = self.create_command("git", workspace);
        git_command
            .arg("-C")
            .arg(repo)
            .args(["worktree", "add", "--detach", "--lock", "--force", "--force"])
            .arg(&workspace.path);
        let output = git_command.kill_on_drop(true).output().await.context("git could not be run")?;
        ensure!(output.status.success(), "git failed: {}", String::from_utf8_lossy(&output.stderr).trim());
        Ok(())
    }

    fn remove_workspace(&self, name: &str) -> std::io::Result<()> {
        let [default_directory, worktree, command_store] = self.list_directories(name);
        if worktree.symlink_metadata().is_ok() {
            fs::remove_dir_all(&worktree)?;
            if let Some(repo) = &self.repo {
                // This only unregisters the worktree, and runs no hook. It fails if the worktree was never added.
                let mut git_command = std::process::Command::new("git");
                git_command
                    .arg("-C")
                    .arg(repo)
                    .args(["worktree", "remove", "--force", "--force"])
                    .arg(&worktree)
                    .output()?;
            }
        }
        [default_directory, command_store]
            .iter()
            .filter(|path| path.symlink_metadata().is_ok())
            .try_for_each(fs::remove_dir_all)
    }

    fn remove_idle_workspaces(&self, ttl: Duration) -> Result<()> {
        let is_idle = |lock: &Path| {
            lock.metadata()
                .and_then(|metadata| metadata.modified())
                .is_ok_and(|last_used_at| last_used_at.elapsed().is_ok_and(|idle_time| idle_time > ttl))
        };
        for entry in fs::read_dir(&self.root)? {
            let path = entry?.path();
            let Some(name) = path.file_name().and_then(|name| name.to_str()?.strip_suffix(LOCK_SUFFIX)) else {
                continue;
            };
            if is_idle(&path)
                && let Some(_lock) = try_lock_file(&path)?
                && is_idle(&path)
            {
                match self.remove_workspace(name) {
                    Ok(()) => fs::remove_file(&path)?,
                    Err(error) => tracing::warn!("cannot remove the workspace {name}: {error}"),
                }
            }
        }
        Ok(())
    }

    pub async fn acquire_workspace(&self, channel: &str, use_worktree: bool) -> Result<Workspace> {
        let name = encode_file_name(channel);
        let channel_lock = {
            let mut channel_locks = self.channel_locks.lock();
            channel_locks.retain(|_, channel_lock| channel_lock.strong_count() > 0);
            let channel_lock = channel_locks.get(&name).and_then(Weak::upgrade).unwrap_or_default();
            channel_locks.insert(name.clone(), Arc::downgrade(&channel_lock));
            channel_lock
        };
        let _channel_guard = channel_lock.lock_owned().await;
        let lock = loop {
            match try_lock_file(&self.root.join(format!("{name}{LOCK_SUFFIX}")))? {
                Some(lock) => break lock,
                None => tokio::time::sleep(LOCK_RETRY_INTERVAL).await,
            }
        };
        let repo = self.repo.as_ref().filter(|_| use_worktree);
        let [default_directory, worktree, command_store] = self.list_directories(&name);
        let path = if repo.is_some() { worktree } else { default_directory };
        for directory in [&path, &command_store] {
            if !directory.symlink_metadata().is_ok_and(|metadata| metadata.is_dir()) {
                fs::remove_file(directory).ok();
                fs::create_dir(directory)?;
            }
        }
        let workspace = Workspace { path, command_store, lock, _channel_guard };
        if let Some(repo) = repo
            && fs::read_dir(&workspace.path)?.next().is_none()
        {
            self.add_worktree(repo, &workspace).await?;
        }
        Ok(workspace)
    }
}

impl Drop for Workspace {
    fn drop(&mut self) {
        self.lock.set_modified(SystemTime::now()).ok();
    }
}

impl Workspace {
    pub fn get_question_path(&self) -> PathBuf {
        self.command_store.join(QUESTION_FILE_NAME)
    }

    /// Reads and removes the question that a command wrote. A symlink is never followed.
    pub fn take_question(&self) -> Result<Option<String>> {
        let (path, mut bytes) = (self.get_question_path(), Vec::new());
        if path.symlink_metadata().is_err() {
            return Ok(None);
        }
        let flags = OFlag::O_NOFOLLOW | OFlag::O_NONBLOCK;
        let file = File::options().read(true).custom_flags(flags.bits()).open(&path);
        let result = file.and_then(|file| file.take(MAX_QUESTION_BYTES + 1).read_to_end(&mut bytes));
        fs::remove_file(&path).or_else(|_| fs::remove_dir_all(&path)).ok();
        result.context("A2A_QUESTION_FILE cannot be read")?;
        ensure!(bytes.len() as u64 <= MAX_QUESTION_BYTES, "A2A_QUESTION_FILE exceeds {MAX_QUESTION_BYTES} bytes.");
        Ok(Some(String::from_utf8_lossy(&bytes).trim().to_owned()).filter(|question| !question.is_empty()))
    }

    /// Saves each attachment under its base name, up to `remaining_bytes` in total. An existing file or symlink is
    /// replaced, and a symlink is never followed.
    pub async fn save_attachments(&self, job: &Job, mut remaining_bytes: u64) -> Result<()> {
        let mut namer = FileNamer::new(&self.path);
        let mut allocate_path = |name: &str, size: u64| {
            remaining_bytes =
                remaining_bytes.checked_sub(size).context("The attachments exceed the workspace size limit.")?;
            anyhow::Ok(namer.assign_path(name, |path| !path.symlink_metadata().is_ok_and(|entry| entry.is_dir())))
        };
        for part in job.parts() {
            match &part.content {
                Content::Raw(bytes) => {
                    hub_client::write_private_file(&allocate_path(&part.filename, bytes.len() as u64)?, bytes)?
                }
                Content::Url(url) => {
                    let download = job.download(url).await?;
                    let path = allocate_path(
                        if part.filename.is_empty() { &download.name } else { &part.filename },
                        download.size,
                    )?;
                    download.save_file(&path, |_| {}).await?;
                }
                Content::Text(_) | Content::Data(_) => {}
            }
        }
        Ok(())
    }

    pub async fn take_snapshot(&self) -> Result<Snapshot> {
        let root = self.path.clone();
        let scan_files = move || {
            // Without `max_open`, a deep tree exhausts the file descriptors and its files are omitted.
            let entries = walkdir::WalkDir::new(&root).follow_root_links(false).max_open(16).into_iter().flatten();
            let files = entries.filter(|entry| entry.file_type().is_file()).filter_map(|entry| {
                let (path, metadata) = (entry.path().strip_prefix(&root).ok()?, entry.metadata().ok()?);
                Some((path.to_owned(), (metadata.len(), metadata.ino(), metadata.ctime(), metadata.ctime_nsec())))
            });
            Snapshot(files.collect())
        };
        Ok(tokio::task::spawn_blocking(scan_files).await?)
    }

    /// Takes a snapshot, then waits for `TIMESTAMP_RESOLUTION`, so that any later write has a different change time.
    pub async fn take_baseline_snapshot(&self) -> Result<Snapshot> {
        let snapshot = self.take_snapshot().await?;
        if !snapshot.0.is_empty() {
            tokio::time::sleep(TIMESTAMP_RESOLUTION).await;
        }
        Ok(snapshot)
    }

    /// Opens each component of `name` without following a symlink. A process that outlives its command could
    /// otherwise replace a directory with a link to a hidden one.
    pub fn open_file(&self, name: &Path) -> Result<File> {
        let flags = OFlag::O_RDONLY | OFlag::O_NOFOLLOW | OFlag::O_NONBLOCK | OFlag::O_CLOEXEC;
        let open_child = |parent: File, component| openat(&parent, component, flags, Mode::empty()).map(File::from);
        name.iter()
            .try_fold(File::open(&self.path)?, open_child)
            .with_context(|| format!("{} cannot be read", name.display()))
    }
}

impl Snapshot {
    pub fn total_bytes(&self) -> u64 {
        self.0.values().map(|(size, ..)| size).sum()
    }

    /// Returns new and modified files outside `.git`, sorted by depth, so that truncation drops deeply nested files
    /// first.
    pub fn list_changed_files(&self, baseline: &Self) -> Vec<&PathBuf> {
        let changed_paths =
            self.0.iter().filter(|(path, file)| baseline.0.get(*path) != Some(file)).map(|(path, _)| path);
        let mut changed_paths: Vec<_> =
            changed_paths.filter(|path| path.iter().all(|component| component != ".git")).collect();
        changed_paths.sort_by_key(|path| path.iter().count());
        changed_paths
    }
}
