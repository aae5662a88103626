//! A task's sender (`Party`) and quota key (`QuotaKey`). Their encodings are stored, and must not change.

use std::fmt;

use bytes::BytesMut;
use postgres_types::{FromSql, IsNull, ToSql, Type, accepts, to_sql_checked};

use crate::{AgentId, SqlResult, TenantId};

/// Identifies a sender by ids, so that reassigning a name transfers no permissions.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub enum Party {
    Agent(AgentId),
    /// An owner authenticated by an external issuer has no tenant until it registers an agent.
    Owner(Option<TenantId>),
    /// The local guest has no agent.
    Guest {
        agent: Option<AgentId>,
        subject: String,
    },
}

impl Party {
    pub fn decode(text: &str) -> Option<Self> {
        let mut fields = text.splitn(3, ':');
        let (kind, id) = (fields.next()?, fields.next()?.parse().ok()?);
        match (kind, fields.next()) {
            ("a", None) => AgentId::decode(id).map(Self::Agent),
            ("o", None) => Some(Self::Owner(TenantId::decode(id))),
            ("g", Some(subject)) => Some(Self::Guest { agent: AgentId::decode(id), subject: subject.into() }),
            _ => None,
        }
    }

    pub fn agent(&self) -> Option<AgentId> {
        if let Self::Agent(id) = self { Some(*id) } else { None }
    }
}

impl fmt::Display for Party {
    fn fmt(&self, formatter: &mut fmt::Formatter) -> fmt::Result {
        match self {
            Self::Agent(id) => write!(formatter, "a:{id}"),
            Self::Owner(tenant) => write!(formatter, "o:{}", TenantId::encode(*tenant)),
            Self::Guest { agent, subject } => write!(formatter, "g:{}:{subject}", AgentId::encode(*agent)),
        }
    }
}

impl ToSql for Party {
    fn to_sql(&self, _: &Type, output: &mut BytesMut) -> SqlResult<IsNull> {
        fmt::write(output, format_args!("{self}"))?;
        Ok(IsNull::No)
    }

    accepts!(TEXT);
    to_sql_checked!();
}

impl FromSql<'_> for Party {
    fn from_sql(_: &Type, bytes: &[u8]) -> SqlResult<Self> {
        Ok(Self::decode(str::from_utf8(bytes)?).ok_or("a stored party is malformed")?)
    }

    accepts!(TEXT);
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub enum QuotaKey {
    Tenant(TenantId),
    /// All the guests of one tenant's agents, or with `None` the local guest.
    GuestsOf(Option<TenantId>),
}

impl QuotaKey {
    pub fn encode(self) -> i64 {
        match self {
            Self::Tenant(tenant) => TenantId::encode(tenant),
            Self::GuestsOf(tenant) => -TenantId::encode(tenant) - 1,
        }
    }

    pub fn decode(value: i64) -> Self {
        TenantId::decode(value).map_or_else(|| Self::GuestsOf(TenantId::decode(-value - 1)), Self::Tenant)
    }

    /// Returns the tenant itself, or the host of the guests.
    pub fn issuing_tenant(self) -> Option<TenantId> {
        match self {
            Self::Tenant(tenant) => Some(tenant),
            Self::GuestsOf(tenant) => tenant,
        }
    }

    /// Returns the tenant whose members may read the tasks that have this quota key.
    pub fn tenant(self) -> Option<TenantId> {
        if let Self::Tenant(tenant) = self { Some(tenant) } else { None }
    }
}

impl ToSql for QuotaKey {
    fn to_sql(&self, sql_type: &Type, output: &mut BytesMut) -> SqlResult<IsNull> {
        self.encode().to_sql(sql_type, output)
    }

    accepts!(INT8);
    to_sql_checked!();
}

impl FromSql<'_> for QuotaKey {
    fn from_sql(sql_type: &Type, bytes: &[u8]) -> SqlResult<Self> {
        i64::from_sql(sql_type, bytes).map(Self::decode)
    }

    accepts!(INT8);
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn parties_have_the_format1_encoding() {
        let create_guest =
            |agent, subject: &str| Party::Guest { agent: AgentId::decode(agent), subject: subject.into() };
        for (party, text) in [
            (Party::Agent(AgentId::decode(7).unwrap()), "a:7"),
            (Party::Owner(TenantId::decode(3)), "o:3"),
            (Party::Owner(None), "o:0"),
            (create_guest(7, "urn:shop:1"), "g:7:urn:shop:1"),
            (create_guest(0, "anonymous"), "g:0:anonymous"),
        ] {
            assert_eq!((&party.to_string()[..], Party::decode(text)), (text, Some(party)));
        }
        assert!(["", "a:0", "a:7:x", "g:7", "t:3"].iter().all(|text| Party::decode(text).is_none()));
    }

    #[test]
    fn quota_keys_have_the_format1_encoding() {
        let tenant = TenantId::decode(3);
        for (key, value) in
            [(QuotaKey::Tenant(tenant.unwrap()), 3), (QuotaKey::GuestsOf(tenant), -4), (QuotaKey::GuestsOf(None), -1)]
        {
            assert_eq!((key.encode(), QuotaKey::decode(value)), (value, key));
        }
    }
}
