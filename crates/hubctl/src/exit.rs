//! Maps errors to exit statuses and hints.

use std::process::ExitCode;

use hub_client::Error;
use hub_client::model::ErrorCode;

use crate::output::sanitize_text;

#[derive(Clone, Copy, Debug)]
pub enum ExitStatus {
    Failed = 1,
    Usage = 2,
    Refused = 3,
    Unreachable = 4,
    NotCompleted = 5,
    InputRequired = 6,
}

/// An error with an explicit exit status.
#[derive(Debug)]
pub struct ExitError(pub ExitStatus, pub String);

impl std::fmt::Display for ExitError {
    fn fmt(&self, formatter: &mut std::fmt::Formatter) -> std::fmt::Result {
        formatter.write_str(&self.1)
    }
}

impl std::error::Error for ExitError {}

pub fn classify_error(error: &anyhow::Error) -> (ExitStatus, &str) {
    match error.downcast_ref() {
        Some(Error::NoCredential) => {
            (ExitStatus::Refused, "Run `hubctl register ID` or `hubctl login USER`, or set A2A_TOKEN.")
        }
        Some(Error::Unreachable { .. }) => (ExitStatus::Unreachable, "Check A2A_HUB_URL, and that the hub is running."),
        Some(client_error) if client_error.is_bad_credential() => {
            (ExitStatus::Refused, "Check A2A_TOKEN, or run `hubctl login USER` and `hubctl register ID` again.")
        }
        Some(Error::Refused { code: ErrorCode::TenantReplacementUnconfirmed, .. }) => {
            (ExitStatus::Failed, "Check who requested the account. To replace the tenant, add --replace-tenant.")
        }
        Some(Error::Refused { code: ErrorCode::ContactRequired, .. }) => (
            ExitStatus::Refused,
            "Check the id with `hubctl agents`. Across owners, run `hubctl request`, or each side must run \
             `hubctl allow` for the other.",
        ),
        Some(Error::Refused { status: 401 | 403, hint, .. }) => (ExitStatus::Refused, hint),
        Some(Error::Refused { status: 502..=504, hint, .. }) => (ExitStatus::Unreachable, hint),
        Some(Error::Refused { hint, .. }) => (ExitStatus::Failed, hint),
        _ => (error.downcast_ref().map_or(ExitStatus::Failed, |ExitError(status, _)| *status), ""),
    }
}

/// Formats the error chain and its hint. A cause that the preceding message already ends with is omitted.
pub fn describe_error(error: &anyhow::Error) -> String {
    let append_cause =
        |text: String, cause: String| if text.ends_with(&cause) { text } else { format!("{text}: {cause}") };
    let causes = error.chain().map(ToString::to_string).reduce(append_cause).unwrap_or_default();
    format!("{causes}\n{}", classify_error(error).1).trim_end().into()
}

pub fn report_error(error: &anyhow::Error) -> ExitCode {
    if error.downcast_ref::<std::io::Error>().is_none_or(|error| error.kind() != std::io::ErrorKind::BrokenPipe) {
        eprintln!("hubctl: {}", sanitize_text(&describe_error(error)));
    }
    ExitCode::from(classify_error(error).0 as u8)
}
