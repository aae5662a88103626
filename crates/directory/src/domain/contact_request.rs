//! Requests for a one-way grant.

use hub_domain::{DurationMs, PrincipalName, TenantId, Timestamp};
use hub_model::{Error, Result};

pub const REQUEST_LIFETIME: DurationMs = DurationMs::from_days(30);
const MAX_NOTE_CHARS: usize = 1000;

#[derive(Clone, Copy)]
pub enum Denial {
    Denied,
    /// Also hides the later requests of the sender's tenant.
    Blocked,
}

impl Denial {
    /// The stored and public name of the request's state.
    pub fn as_str(self) -> &'static str {
        match self {
            Self::Denied => "denied",
            Self::Blocked => "blocked",
        }
    }
}

pub struct NewRequest {
    pub from_tenant: TenantId,
    pub from_name: String,
    pub to_name: PrincipalName,
    pub is_target_visible: bool,
    pub note: String,
}

/// A contact request, with the fields that are visible to its sender or its recipient.
pub struct ContactRequest {
    pub id: String,
    pub position: i64,
    pub is_sent: bool,
    pub from_name: String,
    pub from_owner: String,
    pub to_name: String,
    /// `None` if `to_name` is a user name, or the viewer is the sender.
    pub to_agent: Option<String>,
    pub note: String,
    pub state: String,
    pub created_at: Timestamp,
}

pub fn check_note(note: &str) -> Result<()> {
    if note.chars().count() > MAX_NOTE_CHARS || note.contains('\0') {
        return Err(Error::invalid("note", format!("must have at most {MAX_NOTE_CHARS} characters, and no NUL")));
    }
    Ok(())
}
