//! Maps errors to the relay, HTTP+JSON, JSON-RPC and gRPC formats.

use std::collections::HashMap;
use std::convert::Infallible;

use axum::response::{IntoResponse, Response};
use http::header::{RETRY_AFTER, WWW_AUTHENTICATE};
use http::{HeaderValue, StatusCode};
use hub_model::{Error, ErrorCode, Json, Reason, json};
use hub_runtime::telemetry::{request_id, spans};
use serde_json::{Value, json};
use tonic::Code;
use tonic_types::{ErrorDetails, StatusExt};

use super::response::{build_json_response, define_response_body};
use super::telemetry::{ServerError, log_server_error};

const ERROR_DOMAIN: &str = "a2a-protocol.org";

/// The format of a route's errors.
#[derive(Clone, Copy, PartialEq)]
pub enum ErrorFormat {
    Relay,
    /// The handler encodes its own errors.
    JsonRpc,
    /// A2A's HTTP+JSON format, with a `WWW-Authenticate` challenge.
    Rest,
    /// The relay format, with a `WWW-Authenticate` challenge.
    Jobs,
}

impl ErrorFormat {
    pub fn encode_error(self, error: &Error) -> Response {
        match self {
            Self::Rest => to_rest_response(error),
            Self::Jobs => add_auth_challenge(error, to_relay_response(error)),
            Self::Relay | Self::JsonRpc => to_relay_response(error),
        }
    }
}

/// The error of an extractor.
pub struct Rejection(pub Error);

impl From<Error> for Rejection {
    fn from(error: Error) -> Self {
        Self(error)
    }
}

impl From<Infallible> for Rejection {
    fn from(error: Infallible) -> Self {
        match error {}
    }
}

impl IntoResponse for Rejection {
    fn into_response(self) -> Response {
        to_relay_response(&self.0)
    }
}

struct ErrorMapping {
    http_status: u16,
    json_rpc_code: i32,
    grpc_code: Code,
    /// The value of `ErrorInfo.reason`.
    name: &'static str,
    hint: &'static str,
}

define_response_body!(
    #[schemars(rename = "RelayRefusal")]
    pub struct RelayErrorBody {
        ok: bool,
        error: String,
        /// How to resolve the error.
        hint: String,
        /// The error code. Unlike the text of `error`, it is stable across releases.
        code: ErrorCode,
        /// The value of `X-Request-Id`, in an error with status 500 or 503.
        #[serde(skip_serializing_if = "Option::is_none")]
        request_id: Option<String>,
    }
);

define_response_body!(
    #[schemars(rename = "RestRefusal")]
    pub struct RestErrorBody {
        error: RestError,
    }
);

define_response_body!(
    struct RestError {
        code: u16,
        status: &'static str,
        message: String,
        details: Vec<Value>,
    }
);

define_response_body!(
    #[schemars(rename = "RpcRefusal")]
    pub struct RpcErrorBody {
        jsonrpc: &'static str,
        id: Option<Json>,
        error: RpcError,
    }
);

define_response_body!(
    struct RpcError {
        code: i32,
        message: String,
        data: Vec<Value>,
    }
);

fn get_mapping(reason: Reason) -> ErrorMapping {
    use Reason::*;
    let (http_status, json_rpc_code, grpc_code, name, hint) = match reason {
        NotJson => (400, -32700, Code::InvalidArgument, "PARSE_ERROR", "Send one JSON object, in UTF-8."),
        InvalidEnvelope => (400, -32600, Code::InvalidArgument, "INVALID_REQUEST", "Send a JSON-RPC 2.0 request."),
        UnknownMethod => (404, -32601, Code::Unimplemented, "METHOD_NOT_FOUND", "Check the method's name and version."),
        Invalid => (400, -32602, Code::InvalidArgument, "INVALID_PARAMS", "Correct the request and send it again."),
        TaskNotFound => {
            (404, -32001, Code::NotFound, "TASK_NOT_FOUND", "Check the id, and that this credential may read it.")
        }
        TaskNotCancelable => {
            (400, -32002, Code::FailedPrecondition, "TASK_NOT_CANCELABLE", "Read the task for its result.")
        }
        UnsupportedOperation => {
            (400, -32004, Code::FailedPrecondition, "UNSUPPORTED_OPERATION", "Check the task's state.")
        }
        ContentTypeNotSupported => {
            (400, -32005, Code::InvalidArgument, "CONTENT_TYPE_NOT_SUPPORTED", "See the agent's card.")
        }
        ExtensionSupportRequired => (
            400,
            -32008,
            Code::FailedPrecondition,
            "EXTENSION_SUPPORT_REQUIRED",
            "List the extension's URI in the A2A-Extensions header.",
        ),
        VersionNotSupported => {
            (400, -32009, Code::FailedPrecondition, "VERSION_NOT_SUPPORTED", "See the agent's card.")
        }
        MissingCredential => {
            (403, -31401, Code::Unauthenticated, "UNAUTHENTICATED", "Send `Authorization: Bearer <token>`.")
        }
        InvalidCredential => {
            (403, -31401, Code::Unauthenticated, "UNAUTHENTICATED", "Register or log in again for a new token.")
        }
        Forbidden => {
            (403, -31403, Code::PermissionDenied, "PERMISSION_DENIED", "Use a credential that has this permission.")
        }
        NotFound => (404, -31404, Code::NotFound, "NOT_FOUND", "Check the id, and that this credential may read it."),
        Conflict => (409, -31409, Code::Aborted, "CONFLICT", "Read the current state before trying again."),
        TooLarge => (
            413,
            -31413,
            Code::ResourceExhausted,
            "TOO_LARGE",
            "Reduce the size, or ask the operator for a higher limit.",
        ),
        TooMany => (429, -31429, Code::ResourceExhausted, "TOO_MANY", "Try again after Retry-After seconds."),
        Unavailable => (503, -31503, Code::Unavailable, "UNAVAILABLE", "Keep your token, and retry after a delay."),
        Internal => {
            (500, -32603, Code::Internal, "INTERNAL", "Try again; if the error persists, contact the operator.")
        }
    };
    ErrorMapping { http_status, json_rpc_code, grpc_code, name, hint }
}

pub fn get_relay_status(error: &Error) -> u16 {
    match error.reason {
        Reason::TaskNotCancelable => 409,
        reason => get_mapping(reason).http_status,
    }
}

fn is_server_error(error: &Error) -> bool {
    matches!(error.reason, Reason::Unavailable | Reason::Internal)
}

/// Other errors omit the id, so that those for a hidden and for a missing resource stay identical.
fn get_request_id(error: &Error) -> Option<String> {
    is_server_error(error).then(request_id::get_current_id)?
}

/// Marks the current span as failed, with the reason that the response's `ErrorInfo` has.
pub fn record_span_error(error: &Error) {
    if spans::is_sampled() {
        spans::end_span(&tracing::Span::current(), [], Some(get_mapping(error.reason).name));
    }
}

fn is_credential_error(error: &Error) -> bool {
    matches!(error.reason, Reason::MissingCredential | Reason::InvalidCredential)
}

/// Whether `error` has a hub-specific JSON-RPC code, as opposed to one that A2A or JSON-RPC defines.
pub fn is_hub_error(error: &Error) -> bool {
    get_mapping(error.reason).json_rpc_code > -32000
}

pub fn build_response(status: u16, error: &Error, body: &impl serde::Serialize) -> Response {
    let mut response = build_json_response(json::write_bytes(body));
    *response.status_mut() = StatusCode::from_u16(status).unwrap_or(StatusCode::INTERNAL_SERVER_ERROR);
    if matches!(status, 429 | 503) || error.retry_after.is_some() {
        response.headers_mut().insert(RETRY_AFTER, error.retry_after.unwrap_or(1).into());
    }
    if is_server_error(error) {
        response.extensions_mut().insert(ServerError(error.message.clone()));
    }
    response
}

/// Whether `response` has status 429, or the equivalent gRPC status.
pub fn is_throttling_response(response: &Response) -> bool {
    let is_throttling =
        |status: tonic::Status| status.code() == Code::ResourceExhausted && status.get_details_retry_info().is_some();
    response.status() == StatusCode::TOO_MANY_REQUESTS
        || tonic::Status::from_header_map(response.headers()).is_some_and(is_throttling)
}

/// Sets status 401 and `WWW-Authenticate` if `error` is a missing or invalid credential.
pub fn add_auth_challenge(error: &Error, mut response: Response) -> Response {
    if is_credential_error(error) {
        let is_invalid = error.reason == Reason::InvalidCredential;
        let challenge =
            if is_invalid { r#"Bearer realm="a2a-hub", error="invalid_token""# } else { r#"Bearer realm="a2a-hub""# };
        *response.status_mut() = StatusCode::UNAUTHORIZED;
        response.headers_mut().insert(WWW_AUTHENTICATE, HeaderValue::from_static(challenge));
    }
    response
}

fn get_hint(error: &Error) -> &str {
    error.hint.as_deref().unwrap_or(get_mapping(error.reason).hint)
}

pub fn to_relay_response(error: &Error) -> Response {
    to_relay_response_with_status(get_relay_status(error), error)
}

pub fn to_relay_response_with_status(status: u16, error: &Error) -> Response {
    build_response(
        status,
        error,
        &RelayErrorBody {
            ok: false,
            error: error.message.clone(),
            hint: get_hint(error).into(),
            code: error.code,
            request_id: get_request_id(error),
        },
    )
}

fn build_metadata(error: &Error) -> HashMap<String, String> {
    let field = error.field.clone().map(|field| ("field".into(), field));
    field
        .into_iter()
        .chain([("hint".into(), get_hint(error).into()), ("code".into(), error.code.to_string())])
        .chain(get_request_id(error).map(|id| ("requestId".into(), id)))
        .collect()
}

fn build_details(error: &Error) -> Vec<Value> {
    let to_type_url = |name| format!("type.googleapis.com/google.rpc.{name}");
    let metadata: std::collections::BTreeMap<_, _> = build_metadata(error).into_iter().collect();
    let error_info = json!({
        "@type": to_type_url("ErrorInfo"),
        "reason": get_mapping(error.reason).name,
        "domain": ERROR_DOMAIN,
        "metadata": metadata,
    });
    let build_violation = |field| {
        json!({
            "@type": to_type_url("BadRequest"),
            "fieldViolations": [{"field": field, "description": error.message}],
        })
    };
    std::iter::once(error_info).chain(error.field.as_ref().map(build_violation)).collect()
}

pub fn to_json_rpc_body(id: &Option<Json>, error: &Error) -> RpcErrorBody {
    let error = RpcError {
        code: get_mapping(error.reason).json_rpc_code,
        message: error.message.clone(),
        data: build_details(error),
    };
    RpcErrorBody { jsonrpc: "2.0", id: id.clone(), error }
}

pub fn to_rest_body(error: &Error) -> RestErrorBody {
    let ErrorMapping { http_status, grpc_code, .. } = get_mapping(error.reason);
    let (code, status) =
        (if is_credential_error(error) { 401 } else { http_status }, hub_runtime::rpc::get_code_name(grpc_code));
    RestErrorBody { error: RestError { code, status, message: error.message.clone(), details: build_details(error) } }
}

pub fn to_rest_response(error: &Error) -> Response {
    add_auth_challenge(error, build_response(get_mapping(error.reason).http_status, error, &to_rest_body(error)))
}

pub fn to_grpc_status(error: Error) -> tonic::Status {
    record_span_error(&error);
    if is_server_error(&error) {
        log_server_error("gRPC", &error.message);
    }
    let mapping = get_mapping(error.reason);
    let mut details = ErrorDetails::with_error_info(mapping.name, ERROR_DOMAIN, build_metadata(&error));
    if let Some(field) = &error.field {
        details.add_bad_request_violation(field, &error.message);
    }
    if matches!(mapping.http_status, 429 | 503) || error.retry_after.is_some() {
        details.set_retry_info(Some(std::time::Duration::from_secs(error.retry_after.unwrap_or(1).into())));
    }
    tonic::Status::with_error_details(mapping.grpc_code, error.message, details)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn each_binding_has_its_own_status_for_a_reason() {
        for (reason, relay_status, rest_status, json_rpc_code, grpc_code) in [
            (Reason::Invalid, 400, 400, -32602, Code::InvalidArgument),
            (Reason::TaskNotFound, 404, 404, -32001, Code::NotFound),
            (Reason::TaskNotCancelable, 409, 400, -32002, Code::FailedPrecondition),
            (Reason::MissingCredential, 403, 401, -31401, Code::Unauthenticated),
            (Reason::Forbidden, 403, 403, -31403, Code::PermissionDenied),
            (Reason::TooMany, 429, 429, -31429, Code::ResourceExhausted),
            (Reason::Unavailable, 503, 503, -31503, Code::Unavailable),
        ] {
            let error = reason.with_message("cause");
            let (relay_response, rest_response) = (to_relay_response(&error), to_rest_response(&error));
            assert_eq!(
                (relay_response.status().as_u16(), rest_response.status().as_u16()),
                (relay_status, rest_status)
            );
            assert_eq!(rest_response.headers().contains_key(WWW_AUTHENTICATE), rest_status == 401);
            assert_eq!(relay_response.headers().contains_key(RETRY_AFTER), matches!(relay_status, 429 | 503));
            assert_eq!(to_json_rpc_body(&None, &error).error.code, json_rpc_code);
            assert_eq!(to_grpc_status(error).code(), grpc_code);
        }
    }

    #[test]
    fn error_info_has_the_stable_code() {
        let error = Error::tenant_suspended();
        assert_eq!(to_rest_body(&error).error.details[0]["metadata"]["code"], "TENANT_SUSPENDED");
        assert_eq!(to_grpc_status(error).get_details_error_info().unwrap().metadata["code"], "TENANT_SUSPENDED");
    }
}
