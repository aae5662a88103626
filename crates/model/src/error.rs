//! The hub's error type. It is independent of the transport: each binding maps its [`Reason`] to a status.

use serde::{Deserialize, Serialize};

use crate::ErrorCode;

pub type Result<T, E = Error> = std::result::Result<T, E>;

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub enum Reason {
    NotJson,
    InvalidEnvelope,
    UnknownMethod,
    Invalid,
    MissingCredential,
    InvalidCredential,
    Forbidden,
    NotFound,
    TaskNotFound,
    Conflict,
    TaskNotCancelable,
    UnsupportedOperation,
    ContentTypeNotSupported,
    ExtensionSupportRequired,
    VersionNotSupported,
    TooLarge,
    TooMany,
    Unavailable,
    Internal,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, thiserror::Error)]
#[error("{message}")]
pub struct Error {
    pub reason: Reason,
    pub code: ErrorCode,
    /// Contains no internal details, so it can be returned to the caller.
    pub message: String,
    pub field: Option<String>,
    pub hint: Option<String>,
    pub retry_after: Option<u32>,
}

/// Messages may quote input, and are sent in gRPC headers, whose size is limited.
const MAX_TEXT_BYTES: usize = 400;

fn truncate_text(mut text: String) -> String {
    text.truncate(text.floor_char_boundary(MAX_TEXT_BYTES));
    text
}

impl Reason {
    pub fn with_message(self, message: impl Into<String>) -> Error {
        let (code, message) = (self.default_code(), truncate_text(message.into()));
        Error { reason: self, code, message, field: None, hint: None, retry_after: None }
    }

    /// Returns the code that applies unless `with_code` overrides it.
    pub fn default_code(self) -> ErrorCode {
        match self {
            Self::NotJson => ErrorCode::ParseError,
            Self::InvalidEnvelope => ErrorCode::InvalidRequest,
            Self::UnknownMethod => ErrorCode::MethodNotFound,
            Self::Invalid => ErrorCode::InvalidParams,
            Self::MissingCredential => ErrorCode::MissingCredential,
            Self::InvalidCredential => ErrorCode::InvalidCredential,
            Self::Forbidden => ErrorCode::PermissionDenied,
            Self::NotFound => ErrorCode::NotFound,
            Self::TaskNotFound => ErrorCode::TaskNotFound,
            Self::Conflict => ErrorCode::Conflict,
            Self::TaskNotCancelable => ErrorCode::TaskNotCancelable,
            Self::UnsupportedOperation => ErrorCode::UnsupportedOperation,
            Self::ContentTypeNotSupported => ErrorCode::ContentTypeNotSupported,
            Self::ExtensionSupportRequired => ErrorCode::ExtensionSupportRequired,
            Self::VersionNotSupported => ErrorCode::VersionNotSupported,
            Self::TooLarge => ErrorCode::TooLarge,
            Self::TooMany => ErrorCode::TooMany,
            Self::Unavailable => ErrorCode::Unavailable,
            Self::Internal => ErrorCode::Internal,
        }
    }
}

impl Error {
    pub fn invalid(field: impl Into<String>, description: impl std::fmt::Display) -> Self {
        let field = truncate_text(field.into());
        Self { field: Some(field.clone()), ..Reason::Invalid.with_message(format!("{field}: {description}")) }
    }

    pub fn required(field: impl Into<String>) -> Self {
        Self::invalid(field, "is required")
    }

    pub fn invalid_credential() -> Self {
        Reason::InvalidCredential.with_message("invalid or expired credential")
    }

    pub fn tenant_suspended() -> Self {
        let hint = "The hub's admin has suspended this tenant. Keep the credential: resuming the tenant restores it.";
        Reason::Forbidden
            .with_message("tenant suspended")
            .with_code(ErrorCode::TenantSuspended)
            .with_hint(hint)
            .with_retry_after(5)
    }

    pub fn idempotency_key_reused() -> Self {
        Reason::Conflict.with_message("this Idempotency-Key was used with other content")
    }

    pub fn not_authorized() -> Self {
        Reason::Forbidden.with_message("not authorized")
    }

    pub fn unknown_task() -> Self {
        Reason::TaskNotFound.with_message("unknown task")
    }

    pub fn unknown_agent() -> Self {
        Reason::NotFound.with_message("unknown agent")
    }

    pub fn unknown_file() -> Self {
        Reason::NotFound.with_message("unknown file")
    }

    pub fn shutting_down() -> Self {
        Reason::Unavailable.with_message("this replica is shutting down")
    }

    /// For an error after a write has committed: a 429 would imply that the request was refused.
    pub fn into_unsent_result(self) -> Self {
        if !matches!(self.reason, Reason::TooMany) {
            return self;
        }
        let error = Reason::Unavailable.with_message(format!("the request was accepted, but {}", self.message));
        error.with_hint("Repeat the same request to get its result.")
    }

    pub fn with_code(self, code: ErrorCode) -> Self {
        Self { code, ..self }
    }

    pub fn with_hint(self, hint: impl Into<String>) -> Self {
        Self { hint: Some(hint.into()), ..self }
    }

    pub fn with_retry_after(self, seconds: u32) -> Self {
        Self { retry_after: Some(seconds.max(1)), ..self }
    }
}

#[cfg(feature = "grpc")]
mod internal_grpc {
    use tonic::{Code, Status};

    use super::{Error, Reason};

    impl From<Error> for Status {
        fn from(error: Error) -> Self {
            let code = match error.reason {
                Reason::Unavailable => Code::Unavailable,
                Reason::Internal => Code::Internal,
                Reason::Invalid | Reason::NotJson => Code::InvalidArgument,
                Reason::NotFound | Reason::TaskNotFound => Code::NotFound,
                Reason::MissingCredential | Reason::InvalidCredential | Reason::Forbidden => Code::PermissionDenied,
                Reason::TooLarge | Reason::TooMany => Code::ResourceExhausted,
                _ => Code::FailedPrecondition,
            };
            Self::with_details(code, format!("{:?}", error.reason), crate::json::write_bytes(&error).into())
        }
    }

    impl From<Status> for Error {
        /// A status without an encoded [`Error`] in its details is a transport failure.
        fn from(status: Status) -> Self {
            serde_json::from_slice(status.details()).unwrap_or_else(|_| match status.code() {
                Code::Unauthenticated => {
                    Reason::Unavailable.with_message("A2A_INTERNAL_TOKEN differs between the hub's services")
                }
                _ => Reason::Unavailable.with_message("a service of the hub is unavailable"),
            })
        }
    }
}
