//! Positions in the hub's gapless sequences. Each starts at 1, and 0 is the position before the first item.

use postgres_types::{FromSql, ToSql};

use crate::{AgentId, TenantId};

macro_rules! define_sequence {
    ($(#[$doc:meta])* $name:ident($integer:ty)) => {
        $(#[$doc])*
        #[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord, FromSql, ToSql)]
        #[postgres(transparent)]
        pub struct $name(pub $integer);

        impl $name {
            pub const FIRST: Self = Self(1);

            pub fn next(self) -> Self {
                Self(self.0 + 1)
            }
        }
    };
}

define_sequence!(
    /// The sequence number of an event within one task.
    EventSeq(i32)
);
define_sequence!(
    /// A position in one agent's inbox.
    InboxSeq(i64)
);
define_sequence!(
    /// A position in one service's change log.
    ChangeSeq(i64)
);

/// The id of the tenant or agent that a change log entry refers to.
#[derive(Clone, Copy, Debug, FromSql, ToSql)]
#[postgres(transparent)]
pub struct ChangeKey(pub i64);

impl From<TenantId> for ChangeKey {
    fn from(id: TenantId) -> Self {
        Self(TenantId::encode(id))
    }
}

impl From<AgentId> for ChangeKey {
    fn from(id: AgentId) -> Self {
        Self(AgentId::encode(id))
    }
}

/// The changes between an earlier position and `last_seq`.
pub struct ChangeSet {
    pub last_seq: ChangeSeq,
    pub keys: Vec<ChangeKey>,
    /// If true, `keys` is incomplete, and a cache must discard all its entries.
    pub is_truncated: bool,
}
