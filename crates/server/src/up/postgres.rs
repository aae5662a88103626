//! A private Postgres in the data directory.

use std::fs::{self, File};
use std::io::Write;
use std::net::SocketAddr;
use std::os::fd::{AsRawFd, OwnedFd};
use std::os::unix::fs::fchown;
use std::path::{Path, PathBuf};
use std::time::{Duration, Instant};

use anyhow::{Context, bail, ensure};
use hub_runtime::Settings;
use hub_stores::Database;
use nix::sys::signal::Signal;
use nix::unistd::{User, geteuid};
use tokio::process::Command;

use super::child::{Child, build_supervised_command};

/// Includes the WAL replay after a crash.
const START_TIMEOUT: Duration = Duration::from_secs(120);
const DIRECTORY_LOCK_TIMEOUT: Duration = Duration::from_secs(20);
const SERVER_OPTIONS: [&str; 7] = [
    "listen_addresses=127.0.0.1",
    "unix_socket_directories=",
    "shared_buffers=256MB",
    "max_wal_size=2GB",
    "dynamic_shared_memory_type=mmap",
    // By default, failed statements are logged with their data.
    "log_min_error_statement=panic",
    "log_error_verbosity=terse",
];

/// Returns the user to run Postgres as if this process is root, because Postgres cannot run as root.
fn find_unprivileged_user() -> anyhow::Result<Option<User>> {
    if !geteuid().is_root() {
        return Ok(None);
    }
    let user = ["postgres", "nobody"].into_iter().find_map(|name| User::from_name(name).ok().flatten());
    user.map(Some).context("as root, Postgres needs the user `postgres` or `nobody`")
}

/// An open, locked data directory. Postgres inherits the descriptor, so the lock is held until all its processes exit.
struct Cluster {
    _inherited_fd: OwnedFd,
    /// As root, this is the descriptor's `/proc` path, because `user` may lack access to the parent directories.
    path: PathBuf,
    user: Option<User>,
}

impl Cluster {
    async fn open(path: &Path) -> anyhow::Result<Self> {
        let (directory, user, start_time) = (File::open(path)?, find_unprivileged_user()?, Instant::now());
        while directory.try_lock().is_err() {
            ensure!(
                start_time.elapsed() < DIRECTORY_LOCK_TIMEOUT,
                "a previous Postgres process is still running in {}",
                path.display()
            );
            tokio::time::sleep(Duration::from_millis(50)).await;
        }
        if let Some(user) = &user {
            fchown(&directory, Some(user.uid.as_raw()), Some(user.gid.as_raw()))?;
        }
        // Duplicate the descriptor above 9, the highest that the shell uses, and clear close-on-exec.
        let inherited_fd = rustix::io::fcntl_dupfd_cloexec(&directory, 20)?;
        rustix::io::fcntl_setfd(&inherited_fd, rustix::io::FdFlags::empty())?;
        let descriptor_path = PathBuf::from(format!("/proc/self/fd/{}", inherited_fd.as_raw_fd()));
        let path = if user.is_some() && descriptor_path.exists() { descriptor_path } else { path.into() };
        Ok(Self { _inherited_fd: inherited_fd, path, user })
    }

    fn configure_command(&self, command: &mut Command) {
        command
            .arg("-D")
            .arg(&self.path)
            .current_dir("/")
            .env_clear()
            .env("LC_ALL", "C")
            .envs(std::env::var_os("PATH").map(|path| ("PATH", path)));
        if let Some(user) = &self.user {
            command.uid(user.uid.as_raw()).gid(user.gid.as_raw());
        }
    }
}

async fn get_major_version(bin_directory: &Path) -> Option<u32> {
    let output = Command::new(bin_directory.join("initdb")).arg("--version").output().await.ok()?;
    let version = String::from_utf8_lossy(&output.stdout).split_whitespace().nth(2)?.to_owned();
    version.split(|character: char| !character.is_ascii_digit()).next()?.parse().ok()
}

/// Returns the binary directory of Postgres `data_version`, or of the newest installed version if that is `None`.
async fn find_bin_directory(data_version: Option<u32>) -> anyhow::Result<PathBuf> {
    let path_directories = which::which_all("initdb")
        .into_iter()
        .flatten()
        .filter_map(|program| Some(program.canonicalize().ok()?.parent()?.into()));
    let package_directories =
        fs::read_dir("/usr/lib/postgresql").into_iter().flatten().flatten().map(|entry| entry.path().join("bin"));
    let mut installations = Vec::new();
    for bin_directory in path_directories
        .chain(package_directories)
        .filter(|path: &PathBuf| path.join("postgres").exists())
        .collect::<Vec<_>>()
    {
        installations.extend(get_major_version(&bin_directory).await.map(|version| (version, bin_directory)));
    }
    match (
        installations
            .into_iter()
            .filter(|(version, _)| data_version.is_none_or(|expected_version| expected_version == *version))
            .max(),
        data_version,
    ) {
        (Some((_, bin_directory)), _) => Ok(bin_directory),
        (None, Some(version)) => {
            bail!(
                "the data directory requires Postgres {version}, which is not installed: install it, or run pg_upgrade"
            )
        }
        (None, None) => bail!("Postgres is not installed: run `make run`, or set A2A_DATABASE_URL"),
    }
}

/// Initializes a temporary directory and renames it to `path`, so that an interruption leaves no partial cluster.
async fn create_cluster(bin_directory: &Path, path: &Path, password: &str) -> anyhow::Result<()> {
    let temporary_path = path.with_extension("new");
    super::create_private_directory(&temporary_path)?;
    drop(Cluster::open(&temporary_path).await?);
    fs::remove_dir_all(&temporary_path)?;
    super::create_private_directory(&temporary_path)?;
    let cluster = Cluster::open(&temporary_path).await?;
    let mut password_file = tempfile::NamedTempFile::new_in("/tmp")?;
    writeln!(password_file, "{password}")?;
    fchown(password_file.as_file(), cluster.user.as_ref().map(|user| user.uid.as_raw()), None)?;
    let mut initdb_command = Command::new(bin_directory.join("initdb"));
    cluster.configure_command(
        initdb_command.args(["-U", "hub", "-A", "scram-sha-256", "-E", "UTF8", "--pwfile"]).arg(password_file.path()),
    );
    let output = initdb_command.kill_on_drop(true).output().await.context("cannot run initdb")?;
    ensure!(output.status.success(), "initdb failed: {}", String::from_utf8_lossy(&output.stderr));
    fs::rename(temporary_path, path)?;
    Ok(File::open(path.parent().unwrap_or(path))?.sync_all()?)
}

pub async fn start_server(data_directory: &Path, address: SocketAddr, password: &str) -> anyhow::Result<Child> {
    let path = data_directory.join("postgres");
    let data_version = fs::read_to_string(path.join("PG_VERSION")).ok().and_then(|version| version.trim().parse().ok());
    let bin_directory = find_bin_directory(data_version).await?;
    if !path.exists() {
        create_cluster(&bin_directory, &path, password).await?;
    }
    let cluster = Cluster::open(&path).await?;
    // Holding the lock proves that no Postgres is running, even if another process has reused its pid.
    fs::remove_file(path.join("postmaster.pid")).ok();
    let mut postgres_command = build_supervised_command(bin_directory.join("postgres"), Signal::SIGQUIT);
    cluster.configure_command(
        postgres_command
            .arg("-p")
            .arg(address.port().to_string())
            .args(SERVER_OPTIONS.iter().flat_map(|option| ["-c", option])),
    );
    let log_file = File::create(data_directory.join("postgres.log"))?;
    postgres_command.stdout(log_file.try_clone()?).stderr(log_file);
    // The descriptor must stay open for as long as Postgres may be restarted.
    std::mem::forget(cluster);
    Child::spawn_supervised("postgres", postgres_command, Signal::SIGINT)
}

pub async fn wait_until_ready(data_directory: &Path, settings: &Settings) -> anyhow::Result<()> {
    let (database, start_time) = (Database::from_settings(settings), Instant::now());
    while let Err(error) = database.check_connection().await {
        let log_text = fs::read_to_string(data_directory.join("postgres.log")).unwrap_or_default();
        let has_fatal_error =
            log_text.lines().any(|line| line.contains("FATAL") && !line.contains("the database system is"));
        ensure!(
            !has_fatal_error && start_time.elapsed() < START_TIMEOUT,
            "Postgres did not start ({error}):\n{log_text}"
        );
        tokio::time::sleep(Duration::from_millis(25)).await;
    }
    Ok(())
}
