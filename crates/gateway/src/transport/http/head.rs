//! Reads a request's headers, path parameters, query and client address.

use std::hash::{BuildHasher, BuildHasherDefault, DefaultHasher};
use std::net::{IpAddr, SocketAddr};

use axum::extract::ConnectInfo;
use http::HeaderMap;
use http::request::Parts;
use hub_domain::Principal;
use hub_model::{Error, Result};
use ipnet::IpNet;
use serde::de::DeserializeOwned;

use crate::service::Gateway;
use crate::service::capacity::CapacityKey;

/// The name and value of each path parameter. The route table stores it in the request's extensions.
#[derive(Clone, Default)]
pub struct PathParams(pub Vec<(String, String)>);

impl PathParams {
    /// Returns an empty string if the route has no parameter `name`.
    pub fn get(&self, name: &str) -> String {
        self.0.iter().find(|(key, _)| key == name).map(|(_, value)| value.clone()).unwrap_or_default()
    }
}

pub fn get_header<'a>(headers: &'a HeaderMap, name: &str) -> Option<&'a str> {
    headers
        .get(name)
        .and_then(|value| str::from_utf8(value.as_bytes()).ok())
        .map(str::trim)
        .filter(|value| !value.is_empty())
}

/// Returns the `Idempotency-Key` header, or an empty string.
pub fn read_idempotency_key(headers: &HeaderMap) -> Result<&str> {
    let key = get_header(headers, "idempotency-key").unwrap_or_default();
    hub_model::names::check_id("Idempotency-Key", key).map(|()| key)
}

pub fn get_path_param(head: &Parts, name: &str) -> String {
    head.extensions.get::<PathParams>().map(|params| params.get(name)).unwrap_or_default()
}

pub fn parse_query_pairs(query: Option<&str>) -> url::form_urlencoded::Parse<'_> {
    url::form_urlencoded::parse(query.unwrap_or_default().as_bytes())
}

pub fn get_query_param(head: &Parts, name: &str) -> Option<String> {
    parse_query_pairs(head.uri.query())
        .find(|(key, value)| key.eq_ignore_ascii_case(name) && !value.is_empty())
        .map(|(_, value)| value.into())
}

pub fn parse_query<T: DeserializeOwned>(head: &Parts) -> Result<T> {
    serde_path_to_error::deserialize(serde_urlencoded::Deserializer::new(parse_query_pairs(head.uri.query())))
        .map_err(|error| Error::invalid(error.path().to_string(), error.inner()))
}

/// Returns the nearest address that is not a trusted proxy. The client controls earlier `X-Forwarded-For` entries.
pub fn get_client_address(head: &Parts, trusted_proxies: &[IpNet]) -> String {
    let Some(ConnectInfo(peer)) = head.extensions.get::<ConnectInfo<SocketAddr>>() else { return String::new() };
    let forwarded_values = head.headers.get_all("x-forwarded-for").iter().rev();
    let mut hops = forwarded_values.flat_map(|value| value.as_bytes().rsplit(|byte| *byte == b',')).map_while(|hop| {
        let hop = str::from_utf8(hop).ok()?.trim();
        hop.parse::<IpAddr>().ok().or_else(|| Some(hop.parse::<SocketAddr>().ok()?.ip()))
    });
    let mut address = peer.ip().to_canonical();
    while trusted_proxies.iter().any(|proxies| proxies.contains(&address))
        && let Some(hop) = hops.next()
    {
        address = hop.to_canonical();
    }
    address.to_string()
}

/// Returns the key of the capacity share that a request uses. Anonymous callers are keyed by address.
pub fn get_capacity_key(gateway: &Gateway, head: &Parts, principal: &Principal) -> CapacityKey {
    if !principal.is_anonymous() {
        return CapacityKey::from_principal(principal);
    }
    let address = get_client_address(head, &gateway.config.trusted_proxies);
    CapacityKey::Address(BuildHasherDefault::<DefaultHasher>::new().hash_one(address))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn forwarded_addresses_are_used_only_from_trusted_proxies() {
        let get_address = |peer: &str, forwarded_for| {
            let request = http::Request::builder().header("x-forwarded-for", forwarded_for);
            let request = request.extension(ConnectInfo(peer.parse::<SocketAddr>().unwrap())).body(()).unwrap();
            get_client_address(&request.into_parts().0, &["10.0.0.0/8".parse().unwrap()])
        };
        assert_eq!(get_address("192.0.2.1:80", "198.51.100.1"), "192.0.2.1");
        assert_eq!(get_address("10.0.0.1:80", "198.51.100.1, 192.0.2.1:443, 10.0.0.2"), "192.0.2.1");
        assert_eq!(get_address("10.0.0.1:80", "198.51.100.1, unknown"), "10.0.0.1");
    }
}
