//! Serves every agent as a standard A2A server. `session` implements the operations, and each binding encodes them.

pub mod cards;
mod extensions;
pub mod grpc;
mod jobs;
mod jsonrpc;
mod protobuf;
mod push;
mod reply;
mod rest;
mod send_response;
mod session;
mod span;

use http::request::Parts;
use hub_model::{Dialect, Reason, Result};

use crate::transport::http::errors::ErrorFormat;
use crate::transport::http::head::{get_header, get_query_param};
use crate::transport::http::table::Table;

pub fn add_routes(table: &mut Table) {
    jsonrpc::add_route(table, "/rpc", true);
    table
        .add_route(
            ErrorFormat::Relay,
            "GET /.well-known/jwks.json",
            "Get the keys that sign cards",
            cards::get_signing_keys,
        )
        .with_cors();
    for base_path in ["", "/agents/{agent}"] {
        let endpoints = ["", "/", "/a2a", "/a2a/v1/jsonrpc", "/a2a/jsonrpc", "/v0.3", "/v0.3/"]
            .map(|path| format!("{base_path}{path}"));
        for path in endpoints.iter().filter(|path| !path.is_empty()) {
            jsonrpc::add_route(table, path, false);
        }
        cards::add_routes(table, base_path);
        jobs::add_routes(table, base_path);
        for path_prefix in ["", "/{tenant}", "/a2a/v1", "/a2a/v1/{tenant}"] {
            rest::add_routes(table, &format!("{base_path}{path_prefix}"));
        }
    }
}

/// Parses an `A2A-Version` value. Only the major and minor versions are significant.
fn parse_version(requested_version: Option<&str>) -> Result<Option<Dialect>> {
    let Some(requested_version) = requested_version else { return Ok(None) };
    match requested_version.split('.').take(2).collect::<Vec<_>>()[..] {
        ["1", "0"] | ["1"] => Ok(Some(Dialect::V1)),
        ["0", "3"] => Ok(Some(Dialect::V03)),
        _ => Err(Reason::VersionNotSupported
            .with_message(format!("A2A version `{requested_version}` is not supported; expected 1.0 or 0.3"))),
    }
}

fn get_requested_version(head: &Parts) -> Result<Option<Dialect>> {
    match get_header(&head.headers, "a2a-version") {
        None => parse_version(get_query_param(head, "a2a-version").as_deref()),
        requested_version => parse_version(requested_version),
    }
}

fn require_v1(version: Option<Dialect>) -> Result<()> {
    match version {
        Some(Dialect::V03) => Err(Reason::VersionNotSupported.with_message("A2A 0.3 is served over JSON-RPC only")),
        _ => Ok(()),
    }
}

/// Also accepts the form media type, which `curl -d` sends by default.
fn require_json(head: &Parts) -> Result<()> {
    let Some(content_type) = get_header(&head.headers, "content-type") else { return Ok(()) };
    let is_json = |content_type: mime::Mime| {
        [mime::JSON, mime::WWW_FORM_URLENCODED].contains(&content_type.suffix().unwrap_or(content_type.subtype()))
    };
    if content_type == "application/json" || content_type.parse().is_ok_and(is_json) {
        return Ok(());
    }
    Err(Reason::ContentTypeNotSupported
        .with_message(format!("the body must be JSON, not {content_type}"))
        .with_hint("Send application/json."))
}
