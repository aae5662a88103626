//! A private Redis. Persistence is disabled, because it stores no durable state.

use std::fs::File;
use std::io::Write;
use std::net::SocketAddr;
use std::os::unix::fs::OpenOptionsExt;
use std::path::Path;

use anyhow::Context;
use nix::sys::signal::Signal;

use super::child::{Child, build_supervised_command};

pub fn start_server(data_directory: &Path, address: SocketAddr, password: &str) -> anyhow::Result<Child> {
    let program = ["redis-server", "valkey-server"].into_iter().find_map(|name| which::which(name).ok());
    let program = program.context("Redis is not installed: run `make run`, or set A2A_REDIS_URL")?;
    // The password is passed in a private file, because other users can read a process's arguments.
    let config_path = data_directory.join("redis.conf");
    let mut file = File::options().write(true).create(true).truncate(true).mode(0o600).open(&config_path)?;
    writeln!(file, "bind {}\nrequirepass {password}\nsave \"\"\nappendonly no", address.ip())?;
    let (mut redis_command, log_file) =
        (build_supervised_command(program, Signal::SIGKILL), File::create(data_directory.join("redis.log"))?);
    redis_command
        .arg(config_path)
        .arg("--port")
        .arg(address.port().to_string())
        .current_dir(data_directory)
        .env_clear()
        .stdout(log_file.try_clone()?)
        .stderr(log_file);
    Child::spawn_supervised("redis", redis_command, Signal::SIGTERM)
}
