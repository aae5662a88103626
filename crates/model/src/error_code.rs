//! The stable `code` of an error response. Clients match it instead of the message, which may change.

use serde::{Deserialize, Serialize};

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize, schemars::JsonSchema)]
#[serde(rename_all = "SCREAMING_SNAKE_CASE")]
pub enum ErrorCode {
    ParseError,
    InvalidRequest,
    MethodNotFound,
    InvalidParams,
    CardRequired,
    MissingCredential,
    InvalidCredential,
    PermissionDenied,
    ContactRequired,
    TenantSuspended,
    TreeDepthExceeded,
    TreeSizeExceeded,
    NotFound,
    TaskNotFound,
    Conflict,
    TenantReplacementUnconfirmed,
    TaskNotCancelable,
    UnsupportedOperation,
    ContentTypeNotSupported,
    ExtensionSupportRequired,
    VersionNotSupported,
    TooLarge,
    TooMany,
    Unavailable,
    Internal,
    // A code of a later release, or a response that did not come from the hub.
    #[default]
    #[serde(other)]
    Unknown,
}

impl std::fmt::Display for ErrorCode {
    fn fmt(&self, formatter: &mut std::fmt::Formatter) -> std::fmt::Result {
        self.serialize(formatter)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn unrecognized_code_parses_as_unknown() {
        let parse_code = |text: &str| serde_json::from_value::<ErrorCode>(text.into()).unwrap();
        assert_eq!(parse_code("TENANT_SUSPENDED"), ErrorCode::TenantSuspended);
        assert_eq!(parse_code("ADDED_LATER"), ErrorCode::Unknown);
        assert_eq!(ErrorCode::InvalidCredential.to_string(), "INVALID_CREDENTIAL");
    }
}
