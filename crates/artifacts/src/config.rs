//! The artifact service's settings.

use aws_sdk_s3::config::Credentials;
use hub_domain::{DurationMs, Limit};
use hub_runtime::Settings;
use hub_runtime::rpc::{Peer, Service};

use crate::domain::quota::StorageQuota;

pub struct Config {
    pub(crate) router: Peer,
    pub(crate) bucket: BucketConfig,
    pub(crate) public_url: String,
    pub(crate) quota: StorageQuota,
    pub(crate) retention: DurationMs,
    pub(crate) sweep_interval: DurationMs,
}

impl Config {
    pub fn from_settings(settings: &Settings) -> Self {
        Self {
            router: Peer::from_settings(settings, Service::Router),
            bucket: BucketConfig::from_settings(settings),
            public_url: settings.get_public_url(),
            quota: StorageQuota {
                file_bytes: Limit::new(settings.get_limit("A2A_MAX_ARTIFACT_BYTES", 1 << 30)),
                tenant_bytes: Limit::new(settings.get_storage_limit()),
            },
            retention: DurationMs(settings.get_retention_ms()),
            sweep_interval: DurationMs(settings.get_sweep_interval_ms()),
        }
    }
}

pub struct BucketConfig {
    pub endpoint: Option<String>,
    pub name: String,
    pub region: Option<String>,
    /// If absent, the SDK uses its credential chain, which includes workload identity.
    pub credentials: Option<Credentials>,
    pub sends_checksums: bool,
}

impl BucketConfig {
    pub fn from_settings(settings: &Settings) -> Self {
        let get_text = |name| settings.get_text(name).map(str::to_owned);
        let endpoint = get_text("A2A_S3_ENDPOINT");
        if endpoint.as_ref().is_some_and(|url| !url.starts_with("http://") && !url.starts_with("https://")) {
            settings.report_error("A2A_S3_ENDPOINT", "must be an http or https URL");
        } else if endpoint.is_none() && get_text("A2A_S3_BUCKET").is_none() {
            settings.report_error("A2A_S3_BUCKET", "is required unless A2A_S3_ENDPOINT is set");
        }
        let (key_pair, session_token) =
            (get_text("AWS_ACCESS_KEY_ID").zip(get_text("AWS_SECRET_ACCESS_KEY")), get_text("AWS_SESSION_TOKEN"));
        Self {
            name: get_text("A2A_S3_BUCKET").unwrap_or("a2a-hub".into()),
            region: get_text("AWS_REGION")
                .or(get_text("AWS_DEFAULT_REGION"))
                .or(endpoint.as_ref().map(|_| "us-east-1".into())),
            credentials: key_pair.map(|(id, secret)| Credentials::new(id, secret, session_token, None, "settings")),
            sends_checksums: settings
                .get_choice("AWS_REQUEST_CHECKSUM_CALCULATION", &[("when_supported", true), ("when_required", false)])
                .unwrap_or(true),
            endpoint,
        }
    }
}
