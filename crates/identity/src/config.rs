//! The settings of the identity service.

use hub_domain::{DurationMs, Limit};
use hub_runtime::Settings;
use hub_runtime::keys::Key;
use hub_runtime::settings::SECONDS_PER_DAY;

use crate::domain::admission::{AdmissionMode, AdmissionPolicy};
use crate::domain::agent::CardScanMode;
use crate::domain::jwt::OwnerJwtVerifier;

pub struct Config {
    pub(crate) admission: AdmissionPolicy,
    pub(crate) card_scan: CardScanMode,
    pub(crate) admin_token: Option<String>,
    /// Unless the operator sets its secret, only the hub can sign owner tokens.
    pub(crate) owner_jwt: OwnerJwtVerifier,
    pub(crate) guest_key: Key,
    pub(crate) task_key: Key,
    pub(crate) replay_key: Key,
    pub(crate) remote_agent_key: Key,
    pub(crate) remote_agents_per_user: Limit,
    pub(crate) cursor_key: Key,
    pub(crate) agent_token_lifetime: DurationMs,
    pub(crate) owner_token_lifetime: DurationMs,
    pub(crate) audit_retention: DurationMs,
    pub(crate) registrations_per_hour: Limit,
}

/// Returns the values in the variable `name`, or else the hub's public URL with and without a trailing slash.
fn read_claim_values(settings: &Settings, name: &str, has_secret: bool) -> Vec<String> {
    let values = settings.get_list(name);
    if values.is_empty() {
        let public_url = settings.get_text("A2A_PUBLIC_URL").map(|url| url.trim_end_matches('/'));
        return public_url.into_iter().flat_map(|url| [url.to_owned(), format!("{url}/")]).collect();
    } else if !has_secret {
        settings.report_error(name, "has no effect unless A2A_OWNER_JWT_SECRET is set");
    }
    values.into_iter().map(String::from).collect()
}

impl Config {
    pub fn from_settings(settings: &Settings) -> Self {
        use AdmissionMode::*;

        let root_secrets = settings.get_secrets("A2A_SECRET_KEY");
        let issuer_secrets = settings.get_optional_secrets("A2A_OWNER_JWT_SECRET");
        let modes = [("jwt", Jwt), ("allowlist", Allowlist), ("open", Open), ("closed", Closed)];
        let mode =
            settings.get_choice("A2A_ADMISSION", &modes).unwrap_or(if issuer_secrets.is_empty() { Open } else { Jwt });
        let allowlist: Vec<_> = settings.get_list("A2A_ALLOWLIST").into_iter().map(str::to_ascii_lowercase).collect();
        match mode {
            Jwt if issuer_secrets.is_empty() => {
                settings.report_error("A2A_OWNER_JWT_SECRET", "is required when A2A_ADMISSION is jwt")
            }
            Allowlist if allowlist.is_empty() => {
                settings.report_error("A2A_ALLOWLIST", "is required when A2A_ADMISSION is allowlist")
            }
            Open | Jwt if !allowlist.is_empty() => {
                let mode_name = if mode == Jwt { "jwt" } else { "open" };
                settings.report_error(
                    "A2A_ALLOWLIST",
                    format!("is set, but A2A_ADMISSION is `{mode_name}`; expected `allowlist`"),
                )
            }
            _ => {}
        }
        for internal_name in
            ["A2A_SECRET_KEY", "A2A_SECRET_KEY_SECONDARY", "A2A_INTERNAL_TOKEN", "A2A_INTERNAL_TOKEN_SECONDARY"]
        {
            for shared_name in ["A2A_OWNER_JWT_SECRET", "A2A_OWNER_JWT_SECRET_SECONDARY", "A2A_ADMIN_TOKEN"] {
                if settings.get_text(shared_name).is_some()
                    && settings.get_text(shared_name) == settings.get_text(internal_name)
                {
                    settings.report_error(
                        shared_name,
                        format!("must differ from {internal_name}, because it is shared outside the hub"),
                    );
                }
            }
        }
        let [audiences, issuers] = ["A2A_OWNER_JWT_AUDIENCE", "A2A_OWNER_JWT_ISSUER"]
            .map(|name| read_claim_values(settings, name, !issuer_secrets.is_empty()));
        let owner_secrets = match issuer_secrets.is_empty() {
            true => Key::derive(&root_secrets, "owner tokens").versions().iter().map(Vec::from).collect(),
            false => issuer_secrets.into_iter().map(String::into_bytes).collect(),
        };
        let scan_modes = [("off", CardScanMode::Off), ("warn", CardScanMode::Warn), ("enforce", CardScanMode::Enforce)];
        Self {
            admission: AdmissionPolicy {
                mode,
                allowlist,
                agents_per_user: Limit::new(settings.get_limit("A2A_MAX_AGENTS_PER_USER", 1000)),
            },
            card_scan: settings.get_choice("A2A_CARD_SCAN", &scan_modes).unwrap_or(CardScanMode::Enforce),
            admin_token: settings.get_optional_secret("A2A_ADMIN_TOKEN", 16),
            owner_jwt: OwnerJwtVerifier::new(owner_secrets, &audiences, &issuers),
            guest_key: Key::derive(&root_secrets, "guest tokens"),
            task_key: Key::derive(&root_secrets, "task tokens"),
            remote_agent_key: Key::derive(&root_secrets, "remote agents"),
            remote_agents_per_user: Limit::new(settings.get_limit("A2A_MAX_REMOTE_AGENTS_PER_USER", 50)),
            replay_key: Key::derive(&root_secrets, "registration replays"),
            cursor_key: Key::derive(&root_secrets, "identity cursors"),
            agent_token_lifetime: DurationMs(settings.get_interval_ms("A2A_TOKEN_TTL", SECONDS_PER_DAY)),
            owner_token_lifetime: DurationMs(settings.get_interval_ms("A2A_OWNER_TOKEN_TTL", 3600.0)),
            audit_retention: DurationMs(settings.get_timeout_ms("A2A_AUDIT_RETENTION", 365.0 * SECONDS_PER_DAY)),
            registrations_per_hour: Limit::new(settings.get_limit("A2A_REGISTRATIONS_PER_HOUR", 60)),
        }
    }
}
