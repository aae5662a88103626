use std::time::Duration;

use hub_model::ErrorCode;
use serde::Deserialize;

pub type Result<T, E = Error> = std::result::Result<T, E>;

#[derive(Debug, thiserror::Error)]
pub enum Error {
    /// The hub returned an error response. For a JSON-RPC error, `status` is the equivalent HTTP status.
    #[error("{message}")]
    Refused { status: u16, code: ErrorCode, message: String, hint: String, retry_after: Option<Duration> },
    #[error("cannot reach the hub at {hub}: {cause}")]
    Unreachable { hub: String, cause: String },
    #[error("there is no credential for this hub")]
    NoCredential,
    /// The task was canceled, timed out, or was reassigned to another worker.
    #[error("this worker no longer holds the task's lease")]
    Canceled,
    #[error("{0}")]
    Invalid(#[from] hub_model::Error),
    #[error("{}: {source}", path.display())]
    File { path: std::path::PathBuf, source: std::io::Error },
}

#[derive(Deserialize)]
#[serde(untagged)]
enum ErrorPayload {
    Relay(String),
    JsonRpc {
        code: i32,
        message: String,
        #[serde(alias = "details")]
        data: Option<serde_json::Value>,
    },
}

fn append_request_id(message: String, request_id: Option<&str>) -> String {
    match request_id {
        Some(id) => format!("{message} (request id {id})"),
        None => message,
    }
}

impl Error {
    pub(crate) fn for_file(path: &std::path::Path) -> impl Fn(std::io::Error) -> Self {
        move |source| Self::File { path: path.into(), source }
    }

    /// Parses an error response: a relay error, a JSON-RPC error, or an arbitrary body from a proxy.
    pub(crate) fn from_response(status: u16, body: &[u8]) -> Self {
        #[derive(Deserialize)]
        struct ErrorBody {
            error: ErrorPayload,
            hint: Option<String>,
            code: Option<ErrorCode>,
            #[serde(rename = "requestId")]
            request_id: Option<String>,
        }
        let (status, code, message, hint) = match serde_json::from_slice(body) {
            Ok(ErrorBody { error: ErrorPayload::Relay(message), hint, code, request_id }) => {
                (status, code, append_request_id(message, request_id.as_deref()), hint)
            }
            Ok(ErrorBody { error: ErrorPayload::JsonRpc { code, message, data }, .. }) => {
                let status = match code {
                    // The HTTP+JSON binding uses the same structure, with the HTTP status as `code`.
                    400..=599 => code as u16,
                    -31999..=-31000 => (-code - 31_000) as u16,
                    -32001 => 404,
                    -32002 | -32004 => 409,
                    -32603 => 500,
                    _ => 400,
                };
                let metadata = &data.unwrap_or_default()[0]["metadata"];
                (
                    status,
                    ErrorCode::deserialize(&metadata["code"]).ok(),
                    append_request_id(message, metadata["requestId"].as_str()),
                    metadata["hint"].as_str().map(String::from),
                )
            }
            // The response is not from the hub. A status that does not describe this request is treated as 502.
            Err(_) => {
                let mapped_status = if matches!(status, 400 | 401 | 403 | 413 | 429) { status } else { 502 };
                (
                    mapped_status,
                    None,
                    format!("received HTTP {status} from a server that is not a hub"),
                    Some("Check the hub's URL.".into()),
                )
            }
        };
        Self::Refused {
            status,
            code: code.unwrap_or_default(),
            message,
            hint: hint.unwrap_or_default(),
            retry_after: None,
        }
    }

    pub(crate) fn with_retry_after(mut self, delay: Option<Duration>) -> Self {
        if let Self::Refused { retry_after, .. } = &mut self {
            *retry_after = delay;
        }
        self
    }

    /// Returns the response's `Retry-After` value.
    pub fn retry_after(&self) -> Option<Duration> {
        if let Self::Refused { retry_after, .. } = self { *retry_after } else { None }
    }

    pub fn status(&self) -> Option<u16> {
        if let Self::Refused { status, .. } = self { Some(*status) } else { None }
    }

    pub fn code(&self) -> ErrorCode {
        if let Self::Refused { code, .. } = self { *code } else { ErrorCode::Unknown }
    }

    /// Returns true if a retry of the same request may succeed.
    pub fn is_transient(&self) -> bool {
        matches!(self, Self::Unreachable { .. } | Self::Refused { status: 500.., .. })
    }

    pub fn is_bad_credential(&self) -> bool {
        self.code() == ErrorCode::InvalidCredential
    }

    /// Returns true if the tenant is suspended. The credential is valid again after an admin resumes the tenant.
    pub fn is_suspension(&self) -> bool {
        self.code() == ErrorCode::TenantSuspended
    }
}
