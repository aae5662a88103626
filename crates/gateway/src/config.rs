use std::time::Duration;

use http::HeaderValue;
use hub_domain::Limit;
use hub_runtime::Settings;
use hub_runtime::rpc::{Peer, Service};
use hub_runtime::settings::get_host_address;
use ipnet::IpNet;
use nix::sys::resource::{Resource, getrlimit};
use url::Url;

const MIN_CONNECTIONS: u64 = 8;

pub struct Config {
    pub(crate) identity: Peer,
    pub(crate) directory: Peer,
    pub(crate) router: Peer,
    pub(crate) artifacts: Peer,
    pub(crate) public_url: String,
    /// The path of `public_url`. It is optional in a request path, because a proxy can strip it.
    pub(crate) path_prefix: String,
    pub(crate) trusted_proxies: Vec<IpNet>,
    /// The non-public networks that remote agents may be in.
    pub(crate) egress_allowlist: Vec<IpNet>,
    /// `None` allows any origin.
    pub(crate) cors_origins: Option<Vec<HeaderValue>>,
    pub(crate) default_agent: String,
    pub(crate) allow_anonymous: bool,
    pub(crate) online_window_ms: i64,
    pub(crate) max_request_bytes: usize,
    pub(crate) max_buffered_bytes: usize,
    pub(crate) max_buffered_response_bytes: usize,
    pub(crate) max_connections: usize,
    /// Also the timeout for reading request headers, and for the response to an HTTP/2 ping.
    pub(crate) idle_timeout: Duration,
    pub(crate) streams_per_owner: Limit,
    pub(crate) max_prompt_chars: usize,

    pub(crate) max_concurrent_submissions: usize,
}

pub(crate) fn is_loopback(url: &str) -> bool {
    Url::parse(url).ok().and_then(|url| get_host_address(&url)).is_some_and(|address| address.is_loopback())
}

fn read_cors_origins(settings: &Settings) -> Option<Vec<HeaderValue>> {
    let parse_origin = |text: &str| {
        let origin = Url::parse(text)
            .ok()
            .filter(|url| matches!(url.path(), "" | "/") && url.host_str().is_some_and(|host| !host.contains('*')));
        if origin.is_none() {
            settings.report_error(
                "A2A_CORS_ORIGINS",
                format!("has `{text}`; expected origins such as https://app.example.com, or `none`"),
            );
        }
        origin?.as_str().trim_end_matches('/').parse().ok()
    };
    match &settings.get_list("A2A_CORS_ORIGINS")[..] {
        [] | ["*"] => None,
        ["none"] => Some(Vec::new()),
        origins => Some(origins.iter().copied().filter_map(parse_origin).collect()),
    }
}

/// Reserves a quarter of the file descriptors for outgoing connections and for the operations port.
fn read_max_connections(settings: &Settings) -> usize {
    let descriptor_limit = getrlimit(Resource::RLIMIT_NOFILE).map_or(u64::MAX, |(soft_limit, _)| soft_limit);
    let max_connections = settings.get_limit("A2A_MAX_CONNECTIONS", 32_768) as u64;
    if max_connections < MIN_CONNECTIONS {
        settings.report_error("A2A_MAX_CONNECTIONS", format!("must be at least {MIN_CONNECTIONS}"));
    }
    max_connections.min(descriptor_limit / 4 * 3) as usize
}

impl Config {
    pub fn from_settings(settings: &Settings) -> Self {
        let (public_url, allow_anonymous) = (settings.get_public_url(), settings.get_flag("A2A_ALLOW_ANONYMOUS"));
        if allow_anonymous && !(settings.get_listen_address(8123).ip().is_loopback() && is_loopback(&public_url)) {
            settings.report_error(
                "A2A_ALLOW_ANONYMOUS",
                "requires loopback addresses for both the listener and the public URL",
            );
        }
        let max_request_bytes = settings.get_limit("A2A_MAX_REQUEST_BYTES", 16 << 20) as usize;
        let min_buffered_bytes = max_request_bytes.saturating_mul(2).min(i64::MAX as usize);
        let max_buffered_bytes =
            settings.get_limit("A2A_MAX_BUFFERED_BYTES", min_buffered_bytes.max(512 << 20) as u64) as usize;
        if max_buffered_bytes < min_buffered_bytes {
            settings.report_error("A2A_MAX_BUFFERED_BYTES", "must be at least twice A2A_MAX_REQUEST_BYTES");
        }
        Self {
            identity: Peer::from_settings(settings, Service::Identity),
            directory: Peer::from_settings(settings, Service::Directory),
            router: Peer::from_settings(settings, Service::Router),
            artifacts: Peer::from_settings(settings, Service::Artifacts),
            path_prefix: Url::parse(&public_url).map(|url| url.path().trim_end_matches('/').into()).unwrap_or_default(),
            public_url,
            trusted_proxies: settings.get_networks("A2A_TRUSTED_PROXIES"),
            egress_allowlist: settings.get_networks("A2A_PUSH_ALLOW"),
            cors_origins: read_cors_origins(settings),
            default_agent: settings.get_default_agent(),
            allow_anonymous,
            online_window_ms: settings.get_online_window_ms(),
            max_request_bytes,
            max_buffered_bytes,
            max_buffered_response_bytes: settings.get_limit("A2A_MAX_BUFFERED_RESPONSE_BYTES", 512 << 20) as usize,
            max_connections: read_max_connections(settings),
            // The default exceeds the 600 s for which some load balancers keep an idle connection.
            idle_timeout: Duration::from_millis(settings.get_interval_ms("A2A_IDLE_TIMEOUT", 620.0) as u64),
            streams_per_owner: Limit::new(settings.get_limit("A2A_MAX_STREAMS_PER_OWNER", 2000)),
            max_prompt_chars: settings.get_limit("A2A_MAX_PROMPT_CHARS", 4_000_000) as usize,

            max_concurrent_submissions: settings.get_limit("A2A_MAX_CONCURRENT_SUBMISSIONS", 10_000) as usize,
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn get_config_errors(listen_address: &str, public_url: &str, allow_anonymous: &str) -> String {
        let variables =
            [("A2A_LISTEN", listen_address), ("A2A_PUBLIC_URL", public_url), ("A2A_ALLOW_ANONYMOUS", allow_anonymous)];
        let mut settings = Settings::new(variables.map(|(name, value)| (name.into(), value.into())));
        settings.set_value("A2A_INTERNAL_TOKEN", "x".repeat(32));
        Config::from_settings(&settings);
        settings.check_errors().err().map(|errors| errors.to_string()).unwrap_or_default()
    }

    #[test]
    fn public_url_must_be_reachable_unless_listening_on_loopback() {
        for url in
            ["", "http://127.0.0.1:8123", "http://localhost", "http://[::1]", "http://0.0.0.0", "hub.example.com"]
        {
            assert!(get_config_errors("0.0.0.0:8123", url, "").contains("A2A_PUBLIC_URL"), "{url}");
        }
        assert_eq!(get_config_errors("0.0.0.0:8123", "https://hub.example.com/a2a/", ""), "");
    }

    #[test]
    fn allow_anonymous_requires_loopback_addresses() {
        assert!(get_config_errors("0.0.0.0:8123", "https://hub.example.com", "true").contains("A2A_ALLOW_ANONYMOUS"));
        assert!(get_config_errors("127.0.0.1:8123", "https://hub.example.com", "true").contains("A2A_ALLOW_ANONYMOUS"));
        assert_eq!(get_config_errors("127.0.0.1:8123", "", "true"), "");
    }
}
