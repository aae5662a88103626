//! The `audit` table.

use hub_domain::TenantId;
use hub_model::Result;
use hub_stores::{Db, Row, Sql, read_row};

use crate::domain::audit::{AuditEntry, StoredAuditEntry};

const SELECT_ENTRIES: &str = "SELECT key, time, tenant, action, actor, subject, address FROM audit WHERE key < $1";

pub async fn insert_entry(db: &impl Sql, entry: AuditEntry) -> Result<()> {
    const INSERT: &str = "INSERT INTO audit (tenant, action, actor, subject, address) VALUES ($1, $2, $3, $4, $5)";
    db.query(INSERT, &[&TenantId::encode(entry.tenant), &entry.action, &entry.actor, &entry.subject, &entry.address])
        .await
        .map(drop)
}

fn read_entry(row: Row) -> StoredAuditEntry {
    let entry =
        read_row!(row => AuditEntry { tenant: TenantId::decode(row.get("tenant")), action, actor, subject, address });
    StoredAuditEntry { position: row.get("key"), time: row.get("time"), entry }
}

pub async fn list_all_entries(db: &Db, before_position: i64, limit: i64) -> Result<Vec<StoredAuditEntry>> {
    let sql = format!("{SELECT_ENTRIES} ORDER BY key DESC LIMIT $2");
    Ok(db.query(&sql, &[&before_position, &limit]).await?.into_iter().map(read_entry).collect())
}

pub async fn list_tenant_entries(
    db: &Db,
    tenant: Option<TenantId>,
    before_position: i64,
    limit: i64,
) -> Result<Vec<StoredAuditEntry>> {
    let sql = format!("{SELECT_ENTRIES} AND tenant = $3 ORDER BY key DESC LIMIT $2");
    Ok(db.query(&sql, &[&before_position, &limit, &tenant]).await?.into_iter().map(read_entry).collect())
}
