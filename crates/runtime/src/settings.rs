//! Reads settings from environment variables, and collects validation errors so that start-up reports all of them.

use std::collections::{BTreeMap, HashMap};
use std::fmt::Display;
use std::net::{IpAddr, SocketAddr};
use std::str::FromStr;
use std::time::Duration;

use ipnet::IpNet;
use parking_lot::Mutex;
use url::{Host, Url};

pub const SECONDS_PER_DAY: f64 = 86_400.0;
const MIN_SECRET_BYTES: usize = 32;
/// Represents an unlimited duration. Adding it to a timestamp does not overflow.
const MAX_DURATION_MS: i64 = 1000 * 365 * 86_400_000;

pub struct Settings {
    values: HashMap<String, String>,
    errors: Mutex<Vec<String>>,
    /// Each variable that has been read, with its default if that is a constant.
    read_defaults: Mutex<BTreeMap<String, Option<String>>>,
}

impl Settings {
    pub fn new(values: impl IntoIterator<Item = (String, String)>) -> Self {
        let trimmed_values = values.into_iter().map(|(name, value)| (name, value.trim().to_owned()));
        let values = trimmed_values.filter(|(_, value)| !value.is_empty()).collect();
        Self { values, errors: Mutex::default(), read_defaults: Mutex::default() }
    }

    pub fn values(&self) -> &HashMap<String, String> {
        &self.values
    }

    pub fn set_value(&mut self, name: &str, value: impl ToString) {
        self.values.insert(name.into(), value.to_string());
    }

    pub fn remove_value(&mut self, name: &str) {
        self.values.remove(name);
    }

    pub fn set_default(&mut self, name: &str, value: impl ToString) {
        self.values.entry(name.into()).or_insert_with(|| value.to_string());
    }

    pub fn report_error(&self, name: &str, description: impl Display) {
        let (error, mut errors) = (format!("{name}: {description}"), self.errors.lock());
        if !errors.contains(&error) {
            errors.push(error);
        }
    }

    pub fn check_errors(&self) -> anyhow::Result<()> {
        let errors = std::mem::take(&mut *self.errors.lock());
        anyhow::ensure!(errors.is_empty(), "invalid configuration:\n  {}", errors.join("\n  "));
        Ok(())
    }

    /// Returns each variable that has been read, with its default, for the settings reference.
    pub fn into_read_defaults(self) -> BTreeMap<String, Option<String>> {
        self.read_defaults.into_inner()
    }

    fn apply_default<T: Display>(&self, name: &str, value: Option<T>, default_value: T) -> T {
        self.read_defaults.lock().insert(name.into(), Some(default_value.to_string()));
        value.unwrap_or(default_value)
    }

    pub fn get_text(&self, name: &str) -> Option<&str> {
        self.read_defaults.lock().entry(name.into()).or_default();
        self.values.get(name).map(String::as_str)
    }

    pub fn get_required_text(&self, name: &str) -> &str {
        self.read_defaults.lock().insert(name.into(), Some("required".into()));
        self.get_text(name).unwrap_or_else(|| {
            self.report_error(name, "is required");
            ""
        })
    }

    /// Error messages omit the value, which may contain a password.
    pub fn parse_value<T: FromStr>(&self, name: &str, expected_format: &str) -> Option<T> {
        self.get_text(name)?.parse().map_err(|_| self.report_error(name, format!("must be {expected_format}"))).ok()
    }

    pub fn get_optional_secret(&self, name: &str, min_length: usize) -> Option<String> {
        let secret = self.get_text(name)?;
        if secret.len() < min_length {
            self.report_error(name, format!("must have at least {min_length} characters; try `openssl rand -hex 32`"));
        } else if !secret.chars().all(|character| character.is_ascii_graphic() || character == ' ') {
            self.report_error(name, "must be printable ASCII");
        }
        Some(secret.into())
    }

    /// Returns the secret `name`, which signs, followed by `{name}_SECONDARY`, which is only accepted during rotation.
    pub fn get_optional_secrets(&self, name: &str) -> Vec<String> {
        let names = [name.to_owned(), format!("{name}_SECONDARY")];
        let [primary_secret, secondary_secret] =
            names.each_ref().map(|name| self.get_optional_secret(name, MIN_SECRET_BYTES));
        if primary_secret.is_none() && secondary_secret.is_some() {
            self.report_error(name, format!("is required when {} is set", names[1]));
        }
        primary_secret.into_iter().chain(secondary_secret).collect()
    }

    /// Like [`get_optional_secrets`](Self::get_optional_secrets), but `name` is required and the result is never empty.
    pub fn get_secrets(&self, name: &str) -> Vec<String> {
        self.get_required_text(name);
        Some(self.get_optional_secrets(name)).filter(|secrets| !secrets.is_empty()).unwrap_or(vec![String::new()])
    }

    pub fn get_flag(&self, name: &str) -> bool {
        let choices = [("true", true), ("false", false), ("1", true), ("0", false), ("yes", true), ("no", false)];
        self.apply_default(name, self.get_choice(name, &choices), false)
    }

    pub fn get_choice<T: Copy>(&self, name: &str, choices: &[(&str, T)]) -> Option<T> {
        let text = self.get_text(name)?;
        let matching_choice = choices.iter().find(|(keyword, _)| keyword.eq_ignore_ascii_case(text));
        if matching_choice.is_none() {
            let keywords: Vec<_> = choices.iter().map(|(keyword, _)| *keyword).collect();
            self.report_error(name, format!("must be one of {}", keywords.join(", ")));
        }
        matching_choice.map(|(_, value)| *value)
    }

    /// Reads a count or size. 0 means no limit, and is returned as `i64::MAX`.
    pub fn get_limit(&self, name: &str, default_value: u64) -> i64 {
        match self.apply_default(name, self.parse_value(name, "a positive integer, or 0 for no limit"), default_value) {
            0 => i64::MAX,
            limit => limit.try_into().unwrap_or(i64::MAX),
        }
    }

    /// Reads seconds and returns milliseconds. 0 means no limit.
    pub fn get_timeout_ms(&self, name: &str, default_value: f64) -> i64 {
        let seconds = self.apply_default(name, self.parse_value(name, "a number of seconds"), default_value);
        if !(seconds >= 0.0 && seconds.is_finite()) {
            self.report_error(name, "must be 0 or more seconds");
        }
        if seconds > 0.0 { ((seconds * 1000.0).ceil() as i64).min(MAX_DURATION_MS) } else { MAX_DURATION_MS }
    }

    /// Reads seconds and returns milliseconds. 0 is an error.
    pub fn get_interval_ms(&self, name: &str, default_value: f64) -> i64 {
        if self.parse_value(name, "a number of seconds") == Some(0.0) {
            self.report_error(name, "must be more than 0 seconds");
        }
        self.get_timeout_ms(name, default_value)
    }

    /// Reads a duration in seconds. The default is 0.
    pub fn get_delay(&self, name: &str) -> Duration {
        let seconds = self.apply_default(name, self.parse_value(name, "a number of seconds"), 0.0);
        Duration::try_from_secs_f64(seconds)
            .map_err(|_| self.report_error(name, "must be 0 or more seconds"))
            .unwrap_or_default()
    }

    pub fn get_list(&self, name: &str) -> Vec<&str> {
        self.get_text(name).unwrap_or_default().split([',', ' ']).filter(|item| !item.is_empty()).collect()
    }

    pub fn get_networks(&self, name: &str) -> Vec<IpNet> {
        let parse_network = |item: &str| {
            let network = item.parse().or_else(|_| item.parse::<IpAddr>().map(IpNet::from));
            network.map_err(|_| self.report_error(name, format!("`{item}` is not a CIDR such as 10.0.0.0/8"))).ok()
        };
        self.get_list(name).into_iter().filter_map(parse_network).collect()
    }

    pub fn get_listen_address(&self, default_port: u16) -> SocketAddr {
        let expected_format = "an address such as 127.0.0.1:8123";
        self.parse_value("A2A_LISTEN", expected_format).unwrap_or(SocketAddr::from(([127, 0, 0, 1], default_port)))
    }

    pub fn get_ops_address(&self) -> Option<SocketAddr> {
        self.parse_value("A2A_OPS_LISTEN", "an address such as 127.0.0.1:9464")
    }

    /// Returns the origin and path prefix of every published URL, without a trailing slash.
    pub fn get_public_url(&self) -> String {
        const NAME: &str = "A2A_PUBLIC_URL";
        let listen_address = self.get_listen_address(8123);
        let (is_exposed, is_forwarded) = (!listen_address.ip().is_loopback(), self.get_flag("A2A_ALLOW_LOOPBACK_URL"));
        let Some(url) = self.parse_value::<Url>(NAME, "a URL such as https://hub.example.com") else {
            if is_exposed && self.get_text(NAME).is_none() {
                self.report_error(NAME, "is required when the hub does not listen on loopback");
            }
            return format!("http://{listen_address}");
        };
        let has_extra_components = url.query().is_some() || url.fragment().is_some() || !url.username().is_empty();
        let address = get_host_address(&url);
        if !matches!(url.scheme(), "http" | "https") || has_extra_components {
            self.report_error(NAME, "must be an http or https URL with no user, query or fragment");
        } else if address
            .is_some_and(|address| address.is_unspecified() || (is_exposed && !is_forwarded && address.is_loopback()))
        {
            self.report_error(NAME, "must be an address that clients can reach, not a loopback or wildcard one");
        }
        url.as_str().trim_end_matches('/').into()
    }

    pub fn get_storage_limit(&self) -> i64 {
        self.get_limit("A2A_MAX_STORAGE_BYTES_PER_OWNER", 50 << 30)
    }

    pub fn get_retention_ms(&self) -> i64 {
        self.get_timeout_ms("A2A_RETENTION", 30.0 * SECONDS_PER_DAY)
    }

    pub fn get_online_window_ms(&self) -> i64 {
        self.get_interval_ms("A2A_ONLINE_WINDOW", 30.0)
    }

    pub fn get_sweep_interval_ms(&self) -> i64 {
        self.get_interval_ms("A2A_SWEEP_INTERVAL", 10.0)
    }

    pub fn get_default_agent(&self) -> String {
        let agent = self.get_text("A2A_DEFAULT_AGENT").unwrap_or_default();
        if !agent.is_empty() && !hub_model::names::is_name(agent) {
            self.report_error("A2A_DEFAULT_AGENT", "must be an agent's id");
        }
        agent.into()
    }
}

/// Returns the IP address of the host of `url` if it is an IP literal or a `localhost` name. Does not query DNS.
pub fn get_host_address(url: &Url) -> Option<IpAddr> {
    match url.host()? {
        Host::Ipv4(address) => Some(address.into()),
        Host::Ipv6(address) => Some(address.to_canonical()),
        Host::Domain(name) => {
            let name = name.trim_end_matches('.');
            (name == "localhost" || name.ends_with(".localhost")).then_some(IpAddr::from([127, 0, 0, 1]))
        }
    }
}
