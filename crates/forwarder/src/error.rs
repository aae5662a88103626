//! The errors of a call to the server. Their messages are returned to the task's caller, so they contain no URL.

use reqwest::StatusCode;
use serde_json::Value;

const MAX_MESSAGE_BYTES: usize = 2000;

#[derive(Clone, Debug, PartialEq, thiserror::Error)]
pub enum ServerError {
    /// No connection was established, so the request was not sent.
    #[error("cannot connect: {0}")]
    Unreachable(String),
    /// The server may have processed the request.
    #[error("the connection failed: {0}")]
    Interrupted(String),
    /// A proxy received no response from the server, which may have processed the request.
    #[error("{0}")]
    BadGateway(String),
    /// The server or its proxy is overloaded, or has no backend.
    #[error("{0}")]
    Unavailable(String),
    #[error("{0}")]
    TaskNotFound(String),
    /// The path does not exist on the server, or the method is not implemented.
    #[error("{0}")]
    Unsupported(String),
    #[error("{0}")]
    InvalidParams(String),
    #[error("the response is not valid A2A: {0}")]
    Malformed(String),
    #[error("{0}")]
    Failed(String),
}

impl From<reqwest::Error> for ServerError {
    fn from(error: reqwest::Error) -> Self {
        let error = error.without_url();
        let causes = std::iter::successors(Some(&error as &dyn std::error::Error), |error| error.source());
        let root_cause = causes.last().map(ToString::to_string).unwrap_or_default();
        if error.is_connect() { Self::Unreachable(root_cause) } else { Self::Interrupted(root_cause) }
    }
}

impl From<hub_model::Error> for ServerError {
    fn from(error: hub_model::Error) -> Self {
        Self::Malformed(error.message)
    }
}

impl ServerError {
    /// Classifies an error response. `body` may be a JSON-RPC error, an HTTP+JSON error, or arbitrary bytes.
    /// `token` is the server's credential, which is removed from the message.
    pub fn from_response(status: StatusCode, body: &[u8], token: &str) -> Self {
        let body: Value = serde_json::from_slice(body).unwrap_or_default();
        let error = body.get("error").unwrap_or(&body);
        let texts = [&error["message"], &error["detail"], &error["title"], error];
        let message = match texts.into_iter().find_map(Value::as_str) {
            Some(text) => {
                let text = if token.is_empty() { text.to_owned() } else { text.replace(token, "[redacted]") };
                text[..text.floor_char_boundary(MAX_MESSAGE_BYTES)].to_owned()
            }
            None if status.is_success() => "the response has no result".into(),
            None => format!("HTTP {status}"),
        };
        let reason = error["details"][0]["reason"].as_str().unwrap_or_default();
        match (status.as_u16(), error["code"].as_i64().unwrap_or_default(), reason) {
            (429 | 503, ..) => Self::Unavailable(message),
            (502, ..) => Self::BadGateway(message),
            (_, -32001, _) | (.., "TASK_NOT_FOUND") => Self::TaskNotFound(message),
            (401 | 403, ..) => Self::Failed(format!("the server refused the forwarder's credential: {message}")),
            (_, -32601 | -32004, _) | (.., "UNSUPPORTED_OPERATION") | (404 | 405 | 501, ..) => {
                Self::Unsupported(message)
            }
            (_, -32602, _) | (400 | 422, 0 | 400 | 422, "" | "INVALID_PARAMS") => Self::InvalidParams(message),
            _ => Self::Failed(message),
        }
    }

    pub fn is_transient(&self) -> bool {
        matches!(self, Self::Unreachable(_) | Self::Interrupted(_) | Self::BadGateway(_) | Self::Unavailable(_))
    }
}

#[cfg(test)]
mod tests {
    use super::ServerError::*;
    use super::*;

    #[test]
    fn error_body_is_read_under_any_status() {
        let cases = [
            (200, r#"{"error":{"code":-32001,"message":"gone"}}"#, TaskNotFound("gone".into())),
            (500, r#"{"error":{"code":-32603,"message":"no quota"}}"#, Failed("no quota".into())),
            (400, r#"{"error":{"code":-32601,"message":"unknown"}}"#, Unsupported("unknown".into())),
            (
                404,
                r#"{"error":{"message":"gone","details":[{"reason":"TASK_NOT_FOUND"}]}}"#,
                TaskNotFound("gone".into()),
            ),
            (422, r#"{"detail":"bad id"}"#, InvalidParams("bad id".into())),
            (200, r#"{"error":"crashed"}"#, Failed("crashed".into())),
            (502, "<html>upstream 10.0.0.1</html>", BadGateway("HTTP 502 Bad Gateway".into())),
            (500, r#"{"detail":"invalid key s3cret"}"#, Failed("invalid key [redacted]".into())),
        ];
        for (status, body, expected_error) in cases {
            assert_eq!(
                ServerError::from_response(StatusCode::from_u16(status).unwrap(), body.as_bytes(), "s3cret"),
                expected_error
            );
        }
    }
}
