//! The router's settings.

use hub_domain::{DurationMs, Limit};
use hub_runtime::Settings;
use hub_runtime::keys::Key;
use hub_runtime::rpc::{Peer, Service};
use hub_runtime::settings::SECONDS_PER_DAY;
use hub_stores::redis_bus::Redis;
use ipnet::IpNet;

use crate::domain::context::Limits;

pub struct Config {
    pub(crate) redis: Redis,
    pub(crate) identity: Peer,
    pub(crate) directory: Peer,
    pub(crate) limits: Limits,
    pub(crate) tasks_per_minute: Limit,
    pub(crate) retention: DurationMs,
    pub(crate) purge_interval: DurationMs,
    pub(crate) webhook_allowlist: Vec<IpNet>,
    pub(crate) webhook_key: Key,
    pub(crate) cursor_key: Key,
}

impl Config {
    pub fn from_settings(settings: &Settings) -> Self {
        let (root_secrets, retention) =
            (settings.get_secrets("A2A_SECRET_KEY"), DurationMs(settings.get_retention_ms()));
        Self {
            redis: Redis::from_settings(settings),
            identity: Peer::from_settings(settings, Service::Identity),
            directory: Peer::from_settings(settings, Service::Directory),
            limits: Limits {
                queue_timeout: DurationMs(settings.get_timeout_ms("A2A_QUEUE_TIMEOUT", 7.0 * SECONDS_PER_DAY)),
                task_timeout: DurationMs(settings.get_timeout_ms("A2A_TASK_TIMEOUT", 3600.0)),
                lease_grace: DurationMs(settings.get_interval_ms("A2A_LEASE_GRACE", 900.0)),
                tree_depth: Limit::new(settings.get_limit("A2A_MAX_TREE_DEPTH", 8)),
                tree_tasks: Limit::new(settings.get_limit("A2A_MAX_TREE_TASKS", 10_000)),
                storage_bytes: Limit::new(settings.get_storage_limit()),
                output_bytes: Limit::new(settings.get_limit("A2A_MAX_OUTPUT_BYTES", 32 << 20)),
                active_tasks: Limit::new(settings.get_limit("A2A_MAX_ACTIVE_TASKS", 0)),
                active_tasks_per_owner: Limit::new(settings.get_limit("A2A_MAX_ACTIVE_TASKS_PER_OWNER", 100_000)),
            },
            tasks_per_minute: Limit::new(settings.get_limit("A2A_TASKS_PER_MINUTE", 6000)),
            retention,
            purge_interval: DurationMs(settings.get_sweep_interval_ms()).min(retention),
            webhook_allowlist: settings.get_networks("A2A_PUSH_ALLOW"),
            webhook_key: Key::derive(&root_secrets, "push configurations"),
            cursor_key: Key::derive(&root_secrets, "router cursors"),
        }
    }
}
