//! The `A2A-Extensions` header, in which a caller requests extensions and the hub lists the active ones.

use http::{HeaderMap, HeaderValue};
use hub_model::card::MAX_EXTENSION_COUNT;
use hub_model::names::check_extension_uri;
use hub_model::{Error, Result};

/// The header names in v1.0 and in v0.3.
const HEADER_NAMES: [&str; 2] = ["a2a-extensions", "x-a2a-extensions"];

pub fn read_requested_extensions(headers: &HeaderMap) -> Result<Vec<String>> {
    let mut uris = Vec::new();
    for value in HEADER_NAMES.iter().flat_map(|name| headers.get_all(*name)) {
        for uri in String::from_utf8_lossy(value.as_bytes()).split(',').map(str::trim).filter(|uri| !uri.is_empty()) {
            check_extension_uri("A2A-Extensions", uri)?;
            if uris.iter().all(|listed_uri| listed_uri != uri) {
                uris.push(uri.to_owned());
            }
            if uris.len() > MAX_EXTENSION_COUNT {
                return Err(Error::invalid("A2A-Extensions", format!("has more than {MAX_EXTENSION_COUNT} URIs")));
            }
        }
    }
    Ok(uris)
}

/// Lists `active_uris` under each header name that the request used.
pub fn build_response_headers(request_headers: &HeaderMap, active_uris: &[String]) -> HeaderMap {
    let mut headers = HeaderMap::new();
    if !active_uris.is_empty()
        && let Ok(value) = HeaderValue::try_from(active_uris.join(","))
    {
        for name in HEADER_NAMES.into_iter().filter(|name| request_headers.contains_key(*name)) {
            headers.insert(name, value.clone());
        }
    }
    headers
}
