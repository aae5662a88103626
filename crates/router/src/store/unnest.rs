//! Statements that write many rows, with one array parameter for each column.

use hub_stores::postgres::{Param, Statement};
use tokio_postgres::types::ToSql;

pub type Array<'a> = Box<dyn ToSql + Send + Sync + 'a>;

pub struct BulkWrite<'a> {
    pub sql: &'a str,
    pub row_count: usize,
    pub arrays: Vec<Array<'a>>,
}

impl BulkWrite<'_> {
    pub fn to_statement(&self) -> Statement<'_> {
        (self.sql, self.arrays.iter().map(|array| &**array as Param).collect())
    }
}

/// Builds a [`BulkWrite`] with one array for each expression.
macro_rules! build_bulk_write {
    ($sql:expr, $rows:expr, |$row:pat_param| $($column:expr),+) => {{
        use $crate::store::unnest::{Array, BulkWrite};
        let rows = $rows;
        #[allow(unused_variables)]
        let arrays: Vec<Array> = vec![$(Box::new(rows.iter().map(|&$row| $column).collect::<Vec<_>>())),+];
        BulkWrite { sql: $sql, row_count: rows.len(), arrays }
    }};
}
pub(crate) use build_bulk_write;
