//! Typed identifiers. Each is parsed once, where a request enters a service.

use std::fmt;

use hub_model::Result;
use hub_model::names::{self, Id};
use postgres_types::{FromSql, ToSql};
use uuid::Uuid;

use crate::Timestamp;

macro_rules! define_serial_id {
    ($(#[$doc:meta])* $name:ident) => {
        $(#[$doc])*
        #[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash, FromSql, ToSql)]
        #[postgres(transparent)]
        pub struct $name(i64);

        impl $name {
            /// Protobuf fields and format 1 columns encode `None` as 0.
            pub fn decode(value: i64) -> Option<Self> {
                (value > 0).then_some(Self(value))
            }

            pub fn encode(id: impl Into<Option<Self>>) -> i64 {
                id.into().map_or(0, |id| id.0)
            }
        }

        impl fmt::Display for $name {
            fn fmt(&self, formatter: &mut fmt::Formatter) -> fmt::Result {
                self.0.fmt(formatter)
            }
        }
    };
}

macro_rules! define_uuid_id {
    ($(#[$doc:meta])* $name:ident, $kind:expr) => {
        $(#[$doc])*
        #[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash, FromSql, ToSql)]
        #[postgres(transparent)]
        pub struct $name(pub Uuid);

        impl $name {
            /// Returns `None` unless `text` is an output of [`format_id`](Self::format_id).
            pub fn parse(text: &str) -> Option<Self> {
                $kind.parse_id(text).map(Self)
            }

            /// Returns the id in the format of the public API.
            pub fn format_id(self) -> String {
                $kind.format_id(self.0)
            }
        }
    };
}

define_serial_id!(
    /// Tenants and agents share one id sequence. Authorization uses these ids, never names.
    TenantId
);
define_serial_id!(AgentId);
define_uuid_id!(
    /// A version 7 UUID, so the order of ids is the order of creation.
    TaskId,
    Id::Task
);
define_uuid_id!(
    /// A version 7 UUID with 74 random bits.
    ChannelId,
    Id::Channel
);
define_uuid_id!(FileId, Id::File);

fn get_creation_time(id: Uuid) -> Timestamp {
    let (seconds, nanos) = id.get_timestamp().map_or((0, 0), |time| time.to_unix());
    Timestamp(seconds as i64 * 1000 + i64::from(nanos / 1_000_000))
}

impl TaskId {
    pub fn created_at(self) -> Timestamp {
        get_creation_time(self.0)
    }
}

impl ChannelId {
    pub fn created_at(self) -> Timestamp {
        get_creation_time(self.0)
    }
}

/// A digest of a claim's `workerId`.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct WorkerTag(pub [u8; 4]);

/// A random UUID, whose first bytes are its holder's [`WorkerTag`] if it has one.
#[derive(Clone, Copy, Debug, PartialEq, Eq, FromSql, ToSql)]
#[postgres(transparent)]
pub struct LeaseId(Uuid);

impl LeaseId {
    pub fn generate(holder: Option<WorkerTag>) -> Self {
        let mut bytes = Uuid::new_v4().into_bytes();
        if let Some(WorkerTag(tag)) = holder {
            bytes[..tag.len()].copy_from_slice(&tag);
        }
        Self(Uuid::from_bytes(bytes))
    }

    pub fn is_held_by(self, worker: WorkerTag) -> bool {
        self.0.as_bytes().starts_with(&worker.0)
    }

    /// Returns `None` if `text` is empty, and the nil UUID, which matches no lease, if it is malformed.
    pub fn parse(text: &str) -> Option<Self> {
        (!text.is_empty()).then(|| Self(Uuid::try_parse(text).unwrap_or_default()))
    }

    pub fn format_id(self) -> String {
        self.0.simple().to_string()
    }
}

/// The name of a user or an agent. Names are compared case-insensitively.
#[derive(Clone, Debug)]
pub struct PrincipalName {
    text: String,
    key: String,
}

impl PrincipalName {
    /// Validates `text` as the name of a new principal. `field` is the field path in the error.
    pub fn parse(field: &str, text: &str) -> Result<Self> {
        names::check_name(field, text).map(|()| Self::from_stored(text))
    }

    /// Parses `text` as a lookup key. Returns `None` if its syntax is invalid. Reserved names are accepted.
    pub fn parse_for_lookup(text: &str) -> Option<Self> {
        names::is_name(text).then(|| Self::from_stored(text))
    }

    /// Skips validation: `text` was validated before it was stored.
    pub fn from_stored(text: &str) -> Self {
        Self { text: text.into(), key: text.to_ascii_lowercase() }
    }

    /// Returns the name in its original case.
    pub fn as_str(&self) -> &str {
        &self.text
    }

    /// Returns the name in lower case, which is the key in database indexes.
    pub fn key(&self) -> &str {
        &self.key
    }

    pub fn matches_name(&self, name: &str) -> bool {
        self.text.eq_ignore_ascii_case(name)
    }
}

impl fmt::Display for PrincipalName {
    fn fmt(&self, formatter: &mut fmt::Formatter) -> fmt::Result {
        formatter.write_str(&self.text)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn public_id_has_one_encoding_and_contains_its_creation_time() {
        let text = "t-0194470a4e00700080000000000000ab";
        let id = TaskId::parse(text).unwrap();
        assert_eq!((&id.format_id()[..], id.created_at()), (text, Timestamp(0x0194_470a_4e00)));
        assert_eq!(TaskId::parse(&text.replace("ab", "AB")), None);
        assert_eq!(ChannelId::parse(text), None);
    }

    #[test]
    fn reserved_name_can_be_looked_up_but_not_assigned() {
        assert!(PrincipalName::parse("agentId", "Relay").is_err());
        assert_eq!(PrincipalName::parse_for_lookup("Relay").unwrap().key(), "relay");
        assert!(PrincipalName::parse_for_lookup("a\0b").is_none());
    }
}
