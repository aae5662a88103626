//! The Postgres and Redis clients that the services share.

pub mod change_log;
mod pagination;

pub mod postgres;
pub mod redis_bus;

pub use pagination::{Paginator, count_fitting_rows};
pub use postgres::{Database, Db, Schema, Sql, Transaction};

pub use tokio_postgres::Row;

/// Builds a struct from a row. A field without an expression is read from the column with its name.
#[macro_export]
macro_rules! read_row {
    ($row:expr => $type:ident { $($field:ident $(: $value:expr)?),* $(,)? }) => {
        $type { $($field: $crate::read_row!(@field $row, $field $(, $value)?)),* }
    };
    (@field $row:expr, $field:ident) => { $row.get(stringify!($field)) };
    (@field $row:expr, $field:ident, $value:expr) => { $value };
}
