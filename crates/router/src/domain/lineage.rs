//! A task's position in its tree, and the limits of its subtree.

use bytes::BytesMut;
use hub_domain::{SqlResult, Timestamp};
use hub_model::json;
use postgres_types::{FromSql, IsNull, ToSql, Type, accepts, to_sql_checked};
use serde::{Deserialize, Serialize};

/// A task's relations to other tasks. It is stored as JSON, so the field names must not change.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct Lineage {
    /// Task ids, from the root to the parent.
    pub ancestors: Vec<String>,
    /// The parent's deadline, in epoch milliseconds.
    pub max_deadline: Option<i64>,
    /// The sender's limit on the levels below this task.
    pub max_depth: Option<i64>,
    /// The sender's limit on the size of this task's subtree.
    pub max_tasks: Option<i64>,
    pub retry_of: Option<String>,
}

impl ToSql for Lineage {
    fn to_sql(&self, sql_type: &Type, output: &mut BytesMut) -> SqlResult<IsNull> {
        json::write_bytes(self).to_sql(sql_type, output)
    }

    accepts!(BYTEA);
    to_sql_checked!();
}

impl FromSql<'_> for Lineage {
    fn from_sql(_: &Type, bytes: &[u8]) -> SqlResult<Self> {
        Ok(json::read_bytes(bytes)?)
    }

    accepts!(BYTEA);
}

impl Lineage {
    pub fn get_max_deadline(&self) -> Option<Timestamp> {
        self.max_deadline.map(Timestamp)
    }
}
