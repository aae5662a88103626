//! The upstream A2A server of a remote agent: its options, and a connection that enforces the egress allowlist.

use std::sync::Arc;
use std::time::Duration;

use hub_forwarder::{Connection, Server, ServerCredential};
use hub_model::card::Endpoints;
use hub_model::json::Integer;
use hub_model::names::check_id;
use hub_model::{Error, Object, Result, define_lenient_struct, json};
use hub_proto::RemoteServer;
use hub_runtime::egress::{check_url, create_client_builder};
use serde::Serialize;

use super::Gateway;
use super::capacity::CapacityKey;

const DEFAULT_CONCURRENCY: i64 = 16;
const MAX_CONCURRENCY: i64 = 64;
const MAX_TOKEN_BYTES: usize = 8 << 10;
const MAX_OPTIONS_BYTES: usize = 64 << 10;
const MAX_MESSAGE_BYTES: usize = 32 << 20;
const DISCOVERY_TIMEOUT: Duration = Duration::from_secs(15);

define_lenient_struct! {
    /// Identity stores this as JSON, so the field names must not change.
    #[derive(Serialize, schemars::JsonSchema)]
    #[schemars(rename = "RemoteServer")]
    pub struct ServerConfig {
        /// The server's base URL, below which it serves its card.
        pub url: String,
        /// Sent to the origin of `url` as a bearer token. It is never returned.
        #[serde(skip_serializing_if = "String::is_empty")]
        pub token: String,
        /// If set, `token` is the whole value of this header instead.
        pub token_header | "token_header": String,
        /// The maximum number of concurrent tasks from each gateway replica, from 1 to 64. The default is 16.
        pub concurrency: Integer,
        /// Passes `url` parts that are not hub files to the server, which may then fetch them.
        pub allow_urls | "allow_urls": bool,
        /// Fields that replace those of the server's card.
        pub card_overrides | "card_overrides": Object,
    }
}

impl ServerConfig {
    pub fn decode_server(server: &RemoteServer) -> Result<Self> {
        json::read_object(&server.options)
    }

    /// Also validates the fields that `create_connection` does not validate.
    pub fn encode_server(&self, gateway: &Gateway, agent_name: &str) -> Result<RemoteServer> {
        check_id("url", &self.url)?;
        let url = check_url(&self.url, &gateway.config.egress_allowlist)?;
        let (options, own_url) = (
            hub_model::Json::of(self).text().to_owned(),
            Endpoints::new(&gateway.config.public_url, agent_name, false).url,
        );
        if !url.username().is_empty() || url.password().is_some() {
            Err(Error::invalid("url", "must not contain a credential; use `token`"))
        } else if format!("{url}/").to_ascii_lowercase().starts_with(&format!("{own_url}/").to_ascii_lowercase()) {
            Err(Error::invalid("url", "is the URL of this agent itself"))
        } else if !(1..=MAX_CONCURRENCY).contains(&self.concurrency.0.unwrap_or(DEFAULT_CONCURRENCY)) {
            Err(Error::invalid("concurrency", format!("must be from 1 to {MAX_CONCURRENCY}")))
        } else if self.token.len() > MAX_TOKEN_BYTES {
            Err(Error::invalid("token", format!("is longer than {MAX_TOKEN_BYTES} bytes")))
        } else if options.len() > MAX_OPTIONS_BYTES {
            Err(Error::invalid(
                "cardOverrides",
                format!("makes the configuration larger than {MAX_OPTIONS_BYTES} bytes"),
            ))
        } else {
            Ok(RemoteServer { url: url.as_str().trim_end_matches('/').into(), options })
        }
    }

    pub fn get_concurrency(&self) -> usize {
        self.concurrency.0.unwrap_or(DEFAULT_CONCURRENCY) as usize
    }

    /// The server's messages are buffered within the share of `capacity_key`.
    pub fn create_connection(&self, gateway: &Gateway, capacity_key: CapacityKey) -> Result<Connection> {
        let (allowlist, gateway) = (&gateway.config.egress_allowlist, gateway.clone());
        let credential = ServerCredential { token: self.token.clone(), header_name: self.token_header.clone() };
        let connection = Connection::new(
            create_client_builder(allowlist),
            check_url(&self.url, allowlist)?,
            &credential,
            MAX_MESSAGE_BYTES,
        );
        Ok(connection.map_err(|error| Error::invalid("token", error))?.with_budget(Arc::new(move |byte_count| {
            Some(Box::new(gateway.buffer_limiter.acquire_permit(capacity_key, byte_count).ok()?))
        })))
    }

    /// Returns the card to publish for the server.
    pub async fn fetch_card(&self, gateway: &Gateway, capacity_key: CapacityKey) -> Result<Object> {
        let discovery =
            tokio::time::timeout(DISCOVERY_TIMEOUT, Server::discover(self.create_connection(gateway, capacity_key)?));
        let to_error =
            |cause: &dyn std::fmt::Display| Error::invalid("url", format!("cannot read the server's card: {cause}"));
        let server = discovery.await.map_err(|error| to_error(&error))?.map_err(|error| to_error(&error))?;
        Ok(server.card.into_iter().chain(self.card_overrides.clone()).collect())
    }
}
