//! Syntax of user names, agent names and ids.

use uuid::Uuid;

use crate::{Error, Result};

/// Names that collide with route segments.
const RESERVED_NAMES: [&str; 9] = ["agent", "agent-card", "agents", "a2a", "jwks", "relay", "tasks", "v1", "v0.3"];
const MAX_NAME_BYTES: usize = 128;
const MAX_ID_BYTES: usize = 512;

pub fn is_name(name: &str) -> bool {
    name.len() <= MAX_NAME_BYTES
        && name.starts_with(|first_character: char| first_character.is_ascii_alphanumeric())
        && name.chars().all(|character| character.is_ascii_alphanumeric() || "._@+-".contains(character))
}

/// Checks the name of a user or an agent.
pub fn check_name(field: &str, name: &str) -> Result<()> {
    if name.is_empty() {
        Err(Error::required(field))
    } else if !is_name(name) {
        Err(Error::invalid(field, "must be 1-128 of A-Z, a-z, 0-9 and ._@+-, starting with a letter or digit"))
    } else if RESERVED_NAMES.iter().any(|reserved_name| reserved_name.eq_ignore_ascii_case(name)) {
        Err(Error::invalid(field, format!("`{name}` is reserved")))
    } else {
        Ok(())
    }
}

/// Checks a caller-supplied id, which may be empty.
pub fn check_id(field: &str, id: &str) -> Result<()> {
    if id.len() > MAX_ID_BYTES {
        Err(Error::invalid(field, format!("is longer than {MAX_ID_BYTES} bytes")))
    } else if id.contains(char::is_control) {
        Err(Error::invalid(field, "must not contain control characters"))
    } else {
        Ok(())
    }
}

pub fn require_id(field: &str, id: &str) -> Result<()> {
    if id.is_empty() { Err(Error::required(field)) } else { check_id(field, id) }
}

/// Checks that `uri` can be an element of the `A2A-Extensions` header.
pub fn check_extension_uri(field: &str, uri: &str) -> Result<()> {
    require_id(field, uri)?;
    match uri.bytes().all(|byte| byte.is_ascii_graphic() && byte != b',') {
        true => Ok(()),
        false => Err(Error::invalid(field, "must have URIs in ASCII, without spaces")),
    }
}

/// The kinds of id that the hub generates.
#[derive(Clone, Copy)]
pub enum Id {
    Task,
    Channel,
    File,
    Message,
}

impl Id {
    fn prefix(self) -> &'static str {
        match self {
            Self::Task => "t-",
            Self::Channel => "c-",
            Self::File => "f-",
            Self::Message => "m-",
        }
    }

    pub fn format_id(self, key: Uuid) -> String {
        format!("{}{}", self.prefix(), key.simple())
    }

    pub fn generate_id(self) -> String {
        self.format_id(Uuid::new_v4())
    }

    /// Accepts only the output of `format_id`, so that each key has exactly one id.
    pub fn parse_id(self, id: &str) -> Option<Uuid> {
        let digits = id.strip_prefix(self.prefix())?;
        let is_canonical = digits.len() == 32 && !digits.contains(|digit: char| digit.is_ascii_uppercase());
        Uuid::try_parse(digits).ok().filter(|_| is_canonical)
    }
}

/// Returns the id of the hub file that `url` references. `url` is absolute under `hub_url`, or relative to it.
pub fn parse_file_url<'a>(hub_url: &str, url: &'a str) -> Option<&'a str> {
    let path = url.strip_prefix(hub_url).unwrap_or(url).strip_prefix("/relay/artifacts/")?;
    path.split(['?', '#']).next()
}
