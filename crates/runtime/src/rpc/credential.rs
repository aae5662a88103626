use http::header::AUTHORIZATION;
use http::{HeaderMap, HeaderValue};
use tonic::{Request, Status};

use super::tls::Tls;
use crate::{Settings, keys};

/// Services of different storage formats must not call each other. A format 1 service omits this header.
const FORMAT_HEADER: &str = "hub-storage-format";
const STORAGE_FORMAT: &str = "2";

/// The bearer tokens and TLS certificate with which the services authenticate each other.
#[derive(Clone)]
pub struct Credential {
    /// Clients send the first header value. Servers accept any of them.
    bearer_headers: Vec<HeaderValue>,
    pub(super) tls: Option<Tls>,
}

impl Credential {
    pub fn from_settings(settings: &Settings) -> Self {
        let to_header =
            |token| HeaderValue::try_from(format!("Bearer {token}")).unwrap_or(HeaderValue::from_static(""));
        Self {
            bearer_headers: settings.get_secrets("A2A_INTERNAL_TOKEN").iter().map(to_header).collect(),
            tls: Tls::from_settings(settings),
        }
    }

    pub(super) fn add_headers(&self, headers: &mut HeaderMap) {
        headers.insert(AUTHORIZATION, self.bearer_headers[0].clone());
        headers.insert(FORMAT_HEADER, HeaderValue::from_static(STORAGE_FORMAT));
    }

    pub(super) fn verify_request(&self, request: Request<()>) -> Result<Request<()>, Status> {
        let actual_header = request.metadata().get("authorization").map(|value| value.as_bytes());
        let is_match = |expected_header: &HeaderValue| {
            actual_header
                .is_some_and(|actual_header| keys::is_equal_constant_time(actual_header, expected_header.as_bytes()))
        };
        if !self.bearer_headers.iter().any(is_match) {
            Err(Status::unauthenticated("internal credential required"))
        } else if request.metadata().get(FORMAT_HEADER).is_none_or(|format| format != STORAGE_FORMAT) {
            Err(Status::unavailable(format!(
                "the calling service does not use storage format {STORAGE_FORMAT}; upgrade it"
            )))
        } else {
            Ok(request)
        }
    }
}
