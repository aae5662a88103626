//! The directory's settings.

use hub_domain::{DurationMs, Limit};
use hub_runtime::Settings;
use hub_runtime::keys::Key;
use hub_runtime::rpc::{Peer, Service};
use hub_stores::redis_bus::Redis;

use crate::domain::visibility::VisibilityPolicy;

pub struct Config {
    pub(crate) redis: Redis,
    pub(crate) identity: Peer,
    pub(crate) public_url: String,
    pub(crate) visibility: VisibilityPolicy,
    pub(crate) online_window: DurationMs,
    pub(crate) sweep_interval: DurationMs,
    pub(crate) contact_requests_per_day: Limit,
    pub(crate) signing_key: Key,
    pub(crate) cursor_key: Key,
}

impl Config {
    pub fn from_settings(settings: &Settings) -> Self {
        let root_secrets = settings.get_secrets("A2A_SECRET_KEY");
        Self {
            redis: Redis::from_settings(settings),
            identity: Peer::from_settings(settings, Service::Identity),
            public_url: settings.get_public_url(),
            visibility: VisibilityPolicy {
                is_open_directory: settings.get_flag("A2A_OPEN_DIRECTORY"),
                default_agent: settings.get_default_agent(),
            },
            online_window: DurationMs(settings.get_online_window_ms()),
            sweep_interval: DurationMs(settings.get_sweep_interval_ms()),
            contact_requests_per_day: Limit::new(settings.get_limit("A2A_CONTACT_REQUESTS_PER_DAY", 50)),
            signing_key: Key::derive(&root_secrets, "card signatures"),
            cursor_key: Key::derive(&root_secrets, "directory cursors"),
        }
    }
}
