//! Serves the console's static files. They are identical for all users, and load data through the public API.

use axum::response::{IntoResponse, Redirect, Response};
use axum::routing::get;
use headers::{ETag, HeaderMapExt, IfNoneMatch};
use http::header::{CACHE_CONTROL, CONTENT_SECURITY_POLICY, CONTENT_TYPE, REFERRER_POLICY, X_CONTENT_TYPE_OPTIONS};
use http::{HeaderMap, StatusCode};

/// With no Trusted Types policy allowed, a browser blocks the parsing of any string as markup.
const CSP: &str = "default-src 'none'; script-src 'self'; style-src 'self'; img-src 'self'; connect-src 'self'; \
    base-uri 'none'; form-action 'none'; frame-ancestors 'none'; require-trusted-types-for 'script'; trusted-types 'none'";

#[derive(rust_embed::Embed)]
#[folder = "../../console/src"]
struct ConsoleFiles;

pub fn build_redirect(path_prefix: &str) -> Redirect {
    Redirect::temporary(&format!("{path_prefix}/console/"))
}

/// Each file has a separate route, because a wildcard would shadow the routes of a tenant named `console`.
pub fn build_router(path_prefix: &str) -> axum::Router {
    let redirect = get(build_redirect(path_prefix));
    let pages = ConsoleFiles::iter()
        .map(|name| (format!("/console/{name}"), name))
        .chain([("/console/".into(), "index.html".into())]);
    pages.fold(axum::Router::new().route("/console", redirect), |router, (path, name)| {
        router
            .route(&path, get(async move |headers: HeaderMap| serve_file(&name, &headers).ok_or(StatusCode::NOT_FOUND)))
    })
}

fn serve_file(name: &str, request_headers: &HeaderMap) -> Option<Response> {
    let file = ConsoleFiles::get(name)?;
    let etag: ETag = format!("\"{}\"", hex::encode(&file.metadata.sha256_hash()[..16])).parse().ok()?;
    let is_not_modified =
        request_headers.typed_get::<IfNoneMatch>().is_some_and(|condition| !condition.precondition_passes(&etag));
    let headers = [
        (CONTENT_TYPE, &format!("{}; charset=utf-8", file.metadata.mimetype())[..]),
        (CONTENT_SECURITY_POLICY, CSP),
        (X_CONTENT_TYPE_OPTIONS, "nosniff"),
        (REFERRER_POLICY, "no-referrer"),
        (CACHE_CONTROL, "no-cache"),
    ];
    let mut response = match is_not_modified {
        true => (StatusCode::NOT_MODIFIED, headers).into_response(),
        false => (headers, file.data).into_response(),
    };
    response.headers_mut().typed_insert(etag);
    Some(response)
}
