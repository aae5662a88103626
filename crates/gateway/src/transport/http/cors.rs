//! CORS for the routes that accept only bearer tokens, which a browser never adds by itself.

use std::time::Duration;

use http::{HeaderName, HeaderValue};
use tower_http::cors::{AllowHeaders, AllowMethods, AllowOrigin, CorsLayer};

const PREFLIGHT_LIFETIME: Duration = Duration::from_hours(2);
const EXPOSED_HEADERS: [&str; 9] = [
    "a2a-extensions",
    "x-a2a-extensions",
    "accept-ranges",
    "content-disposition",
    "content-range",
    "etag",
    "retry-after",
    "www-authenticate",
    "x-request-id",
];

/// Allows any origin if `origins` is `None`.
pub fn build_layer(origins: Option<&[HeaderValue]>) -> CorsLayer {
    CorsLayer::new()
        .allow_origin(origins.map_or_else(AllowOrigin::any, |origins| AllowOrigin::list(origins.to_vec())))
        .allow_methods(AllowMethods::mirror_request())
        .allow_headers(AllowHeaders::mirror_request())
        .expose_headers(EXPOSED_HEADERS.map(HeaderName::from_static))
        .max_age(PREFLIGHT_LIFETIME)
}
