//! The hidden subcommand that runs a program in Linux user and mount namespaces, with some directories hidden.
//!
//! Landlock is unsuitable: it forbids mounts, so bubblewrap would not work inside it. A process in a child user
//! namespace also fails the kernel's ptrace check for every process outside it, which blocks `/proc/PID/environ` and
//! `/proc/PID/cwd` of the runner and of other tasks.

use std::ffi::OsString;
use std::os::unix::process::CommandExt;
use std::path::PathBuf;

use anyhow::{Context, Result};
use clap::Args;

#[derive(Args)]
pub struct Options {
    /// Canonical directories that appear empty
    #[arg(long = "hide")]
    hidden_directories: Vec<PathBuf>,
    /// Canonical directories that stay accessible, although they are inside a hidden one
    #[arg(long = "keep")]
    exposed_directories: Vec<PathBuf>,
    #[arg(last = true, required = true)]
    command: Vec<OsString>,
}

/// Replaces this process, which must have one thread, with the command. Returns only on failure.
pub fn exec_isolated(options: &Options) -> Result<()> {
    hide_directories(options)?;
    let (program, arguments) = options.command.split_first().context("the command is empty")?;
    Err(std::process::Command::new(program).args(arguments).exec()).with_context(|| program.display().to_string())
}

#[cfg(not(target_os = "linux"))]
fn hide_directories(_: &Options) -> Result<()> {
    anyhow::bail!("this operating system has no user namespaces")
}

#[cfg(target_os = "linux")]
use linux::hide_directories;

#[cfg(target_os = "linux")]
mod linux {
    use std::collections::BTreeSet;
    use std::fs::{self, File};
    use std::os::fd::AsRawFd;
    use std::path::Path;
    use std::process::{Command, Stdio};

    use anyhow::{Context, Result, ensure};
    use nix::mount::{MsFlags, mount};
    use nix::sched::{CloneFlags, unshare};
    use nix::unistd::{AccessFlags, access, getegid, geteuid};

    use super::Options;

    pub fn hide_directories(Options { hidden_directories, exposed_directories, .. }: &Options) -> Result<()> {
        let working_directory = std::env::current_dir()?;
        let is_nested = |path: &Path| {
            hidden_directories.iter().any(|other_path| other_path != path && path.starts_with(other_path))
        };
        let hidden_roots: BTreeSet<_> = hidden_directories.iter().filter(|path| !is_nested(path)).collect();
        enter_namespaces()?;

        // A mount point cannot be renamed. Renaming an ancestor would expose the directory to the next command.
        let is_renamable = |path: &&Path| path.parent().is_some_and(|parent| access(parent, AccessFlags::W_OK).is_ok());
        let ancestors: BTreeSet<_> =
            hidden_roots.iter().flat_map(|path| path.ancestors().skip(1)).filter(is_renamable).collect();
        ancestors.into_iter().try_for_each(|path| bind_directory(path, path))?;

        let exposed_files = exposed_directories.iter().map(File::open).collect::<Result<Vec<_>, _>>()?;
        for path in &hidden_roots {
            mount(Some("tmpfs"), *path, Some("tmpfs"), MsFlags::empty(), Some("mode=0700"))
                .with_context(|| format!("cannot mount over {}", path.display()))?;
        }
        for (path, file) in exposed_directories.iter().zip(exposed_files) {
            fs::create_dir_all(path)?;
            bind_directory(Path::new(&format!("/proc/self/fd/{}", file.as_raw_fd())), path)?;
        }
        for path in &hidden_roots {
            mount(None::<&str>, *path, None::<&str>, MsFlags::MS_REMOUNT | MsFlags::MS_RDONLY, None::<&str>)
                .with_context(|| format!("cannot make {} read-only", path.display()))?;
        }

        // The kernel locks the mounts that a nested user namespace inherits, so that even its root cannot remove them.
        enter_namespaces()?;
        // The old working directory is under the new mounts, where `..` resolves to a hidden directory.
        Ok(std::env::set_current_dir(working_directory)?)
    }

    fn bind_directory(source: &Path, target: &Path) -> Result<()> {
        mount(Some(source), target, None::<&str>, MsFlags::MS_BIND | MsFlags::MS_REC, None::<&str>)
            .with_context(|| format!("cannot bind {}", target.display()))
    }

    /// Moves this process into new user and mount namespaces, with unchanged user and group ids.
    fn enter_namespaces() -> Result<()> {
        let create_namespaces =
            || unshare(CloneFlags::CLONE_NEWUSER | CloneFlags::CLONE_NEWNS).context("cannot create a user namespace");
        let (user_id, group_id) = (geteuid(), getegid());
        if !user_id.is_root() {
            create_namespaces()?;
            let id_maps = [format!("{user_id} {user_id} 1"), "deny".into(), format!("{group_id} {group_id} 1")];
            return ["uid_map", "setgroups", "gid_map"].iter().zip(id_maps).try_for_each(|(name, contents)| {
                fs::write(format!("/proc/self/{name}"), contents).with_context(|| format!("cannot write {name}"))
            });
        }
        // Root retains access to other users' files only if every id is mapped, which a process in the parent
        // namespace must do. The helper process waits for EOF on stdin.
        const WRITE_MAPS_SCRIPT: &str =
            r#"read -r _; printf %s "$1" >/proc/$PPID/uid_map && printf %s "$2" >/proc/$PPID/gid_map"#;
        let id_maps = [create_identity_map("uid_map")?, create_identity_map("gid_map")?];
        let mut map_writer = Command::new("/bin/sh");
        map_writer.args(["-c", WRITE_MAPS_SCRIPT, "sh"]).args(id_maps).stdin(Stdio::piped()).stderr(Stdio::null());
        let mut map_writer = map_writer.spawn()?;
        let result = create_namespaces();
        let status = map_writer.wait()?;
        result?;
        ensure!(status.success(), "cannot write uid_map and gid_map: /bin/sh failed with {status}");
        Ok(())
    }

    /// Maps each id of the current user namespace to itself.
    fn create_identity_map(name: &str) -> Result<String> {
        let map_range = |line: &str| {
            let mut fields = line.split_whitespace();
            let (first_id, id_count) = (fields.next()?, fields.last()?);
            Some(format!("{first_id} {first_id} {id_count}\n"))
        };
        Ok(fs::read_to_string(format!("/proc/self/{name}"))?.lines().filter_map(map_range).collect())
    }
}
