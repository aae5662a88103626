//! Parses `A2A_DATABASE_URL`, in both of libpq's forms. The driver lacks some of libpq's parameters.

use std::collections::HashMap;
use std::time::Duration;

use anyhow::{Context, anyhow, bail, ensure};
use hub_runtime::Settings;
use percent_encoding::percent_decode_str;
use regex::Regex;
use tokio_postgres::Config;
use tokio_postgres::config::{Host, SslMode, TargetSessionAttrs};

use super::tls::{TlsMode, TlsSettings};

const DEFAULT_PORT: u16 = 5432;
const DEFAULT_SOCKET_DIRECTORY: &str = "/var/run/postgresql";
const TCP_TIMEOUT: Duration = Duration::from_secs(20);
const TLS_PARAMETERS: [&str; 4] = ["sslmode", "sslrootcert", "sslcert", "sslkey"];
/// These parameters affect neither security nor the choice of a server.
const IGNORED_PARAMETERS: [&str; 5] =
    ["client_encoding", "fallback_application_name", "keepalives_count", "sslcompression", "sslsni"];

#[derive(Default)]
pub struct ConnectionSettings {
    /// The description and the driver's configuration of each host.
    pub hosts: Vec<(String, Config)>,
    pub tls: TlsSettings,
}

/// Returns the connection string for the driver, and the TLS parameters that were removed from it.
fn extract_tls_parameters(text: &str) -> anyhow::Result<(String, HashMap<String, String>)> {
    let mut parameters = HashMap::new();
    let mut is_driver_parameter = |name: &str, value: String| {
        if TLS_PARAMETERS.contains(&name) {
            parameters.insert(name.to_owned(), value);
            return false;
        }
        !IGNORED_PARAMETERS.contains(&name) && (name != "gssencmode" || value == "require")
    };
    let driver_text = if let Some(("postgres" | "postgresql", location)) = text.split_once("://") {
        // A password can contain a question mark.
        let host_index = location.find('@').filter(|index| !location[..*index].contains('/')).unwrap_or(0);
        let query = location[host_index..].split_once('?').map_or("", |(_, query)| query);
        let pairs = query.split('&').filter(|pair| {
            let (name, value) = pair.split_once('=').unwrap_or((pair, ""));
            !pair.is_empty() && is_driver_parameter(name, percent_decode_str(value).decode_utf8_lossy().into())
        });
        format!("{}{}", &text[..text.len() - query.len()], pairs.collect::<Vec<_>>().join("&"))
    } else {
        let (pair_pattern, escape_pattern) =
            (Regex::new(r"(\w+)\s*=\s*(?:'((?:[^'\\]|\\.)*)'|((?:[^\s\\]|\\.)*))")?, Regex::new(r"\\(.)")?);
        if !pair_pattern.replace_all(text, "").trim().is_empty() {
            bail!("must be a URL such as postgres://user:password@host/database");
        }
        let pairs = pair_pattern.captures_iter(text).filter(|pair| {
            let value = pair.get(2).or(pair.get(3)).map_or("", |value| value.as_str());
            is_driver_parameter(&pair[1], escape_pattern.replace_all(value, "$1").into())
        });
        pairs.map(|pair| pair[0].to_owned()).collect::<Vec<_>>().join(" ")
    };
    Ok((driver_text, parameters))
}

/// The driver tries its hosts one after another and without a timeout, so each host gets a configuration of its own.
fn select_host(config: &Config, index: usize, tls_mode: TlsMode) -> (String, Config) {
    let port = config.get_ports().get(index).or(config.get_ports().first()).copied().unwrap_or(DEFAULT_PORT);
    let (mut host_config, address) = (Config::new(), config.get_hostaddrs().get(index));
    host_config
        .port(port)
        .ssl_mode(tls_mode.to_driver_mode())
        .ssl_negotiation(config.get_ssl_negotiation())
        .channel_binding(config.get_channel_binding())
        .target_session_attrs(TargetSessionAttrs::ReadWrite)
        .keepalives_idle(TCP_TIMEOUT)
        .tcp_user_timeout(TCP_TIMEOUT);
    config.get_user().map(|user| host_config.user(user));
    config.get_password().map(|password| host_config.password(password));
    config.get_dbname().map(|name| host_config.dbname(name));
    config.get_options().map(|options| host_config.options(options));
    config.get_application_name().map(|name| host_config.application_name(name));
    let host = match (config.get_hosts().get(index), address.inspect(|address| _ = host_config.hostaddr(**address))) {
        (Some(Host::Tcp(name)), _) if !name.is_empty() => name.clone(),
        (Some(Host::Unix(path)), _) => path.display().to_string(),
        (_, Some(address)) => address.to_string(),
        (_, None) => DEFAULT_SOCKET_DIRECTORY.into(),
    };
    if host.starts_with('/') {
        host_config.ssl_mode(SslMode::Disable);
    }
    host_config.host(&host);
    (format!("{host}:{port}"), host_config)
}

impl ConnectionSettings {
    /// `settings` has libpq's environment variables, which are the defaults. No error contains the password.
    pub fn parse(text: &str, settings: &Settings) -> anyhow::Result<Self> {
        let get_default = |name: &str| settings.values().get(&format!("PG{}", name.to_uppercase())).cloned();
        let (driver_text, mut parameters) = extract_tls_parameters(text)?;
        let mut config: Config = driver_text.parse().map_err(|error| anyhow!("{:#}", anyhow::Error::new(error)))?;
        ensure!(
            config.get_ssl_mode() == SslMode::Prefer,
            "has a user name or password whose `/` or `?` must be percent-encoded"
        );
        if let (None, Some(password)) = (config.get_password(), get_default("password")) {
            config.password(password);
        }
        let [mode, root_certificate, certificate, key] = TLS_PARAMETERS
            .map(|name| parameters.remove(name).or_else(|| get_default(name)).filter(|value| !value.is_empty()));
        let home_directory = settings.values().get("HOME").map(String::as_str);
        let tls = TlsSettings::new(mode.as_deref(), root_certificate, certificate, key, home_directory)?;
        tls.check_files().context("cannot configure TLS")?;
        let host_count = config.get_hosts().len().max(config.get_hostaddrs().len()).max(1);
        Ok(Self { hosts: (0..host_count).map(|index| select_host(&config, index, tls.mode)).collect(), tls })
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn parse_text(text: &str) -> anyhow::Result<ConnectionSettings> {
        ConnectionSettings::parse(text, &Settings::new([("PGPASSWORD".into(), "from-env".into())]))
    }

    #[test]
    fn both_forms_give_one_configuration_for_each_host() {
        for text in [
            "postgres://hub:a?b@one:6000,two:6001/tasks?sslmode=require&sslsni=1&application_name=x",
            r"host=one,two port=6000,6001 user=hub password='a?b' sslmode = 'require' dbname=tasks application_name=x",
        ] {
            let settings = parse_text(text).unwrap();
            assert_eq!(Vec::from_iter(settings.hosts.iter().map(|host| &host.0[..])), ["one:6000", "two:6001"]);
            let config = &settings.hosts[1].1;
            assert_eq!((config.get_password(), config.get_dbname()), (Some(&b"a?b"[..]), Some("tasks")));
            assert_eq!((config.get_ssl_mode(), config.get_application_name()), (SslMode::Require, Some("x")));
        }
    }

    #[test]
    fn defaults_are_those_of_libpq() {
        let [tcp, socket] =
            ["postgresql://db", "postgres:///hub"].map(|text| parse_text(text).unwrap().hosts.remove(0));
        assert_eq!((tcp.1.get_ssl_mode(), tcp.1.get_password()), (SslMode::Prefer, Some(&b"from-env"[..])));
        assert_eq!((&socket.0[..], socket.1.get_ssl_mode()), ("/var/run/postgresql:5432", SslMode::Disable));
    }

    #[test]
    fn errors_name_the_parameter_and_omit_the_password() {
        for (query, expected_text) in [
            ("sslmode=strict", "sslmode"),
            ("sslcrl=/a", "sslcrl"),
            ("gssencmode=require", "gssencmode"),
            ("sslmode=verify-ca&sslrootcert=/missing", "sslrootcert"),
            ("sslcert=/missing", "sslkey"),
        ] {
            let message = format!("{:#}", parse_text(&format!("postgres://u:s3cret@db/x?{query}")).err().unwrap());
            assert!(message.contains(expected_text) && !message.contains("s3cret"), "{message}");
        }
        assert!(parse_text("mysql://db?a=b").is_err());
    }
}
