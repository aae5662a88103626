//! Writes, lists and purges the audit log.

use hub_domain::{DurationMs, Page, PageRequest, Principal};
use hub_model::Result;
use hub_runtime::keys::Key;
use hub_stores::{Db, Paginator};

use crate::domain::audit::{AuditEntry, StoredAuditEntry};
use crate::store::{audit, purge};

#[derive(Clone)]
pub struct AuditService {
    pub db: Db,
    pub cursor_key: Key,
    pub retention: DurationMs,
}

impl AuditService {
    pub async fn record_entry(&self, entry: AuditEntry) -> Result<()> {
        audit::insert_entry(&self.db, entry).await
    }

    pub async fn list_entries(&self, principal: &Principal, page: &PageRequest) -> Result<Page<StoredAuditEntry>> {
        let paginator = Paginator::new(&self.cursor_key, principal, "audit", page)?;
        let (before_position, limit) = (paginator.get_position().unwrap_or(i64::MAX), paginator.get_row_limit());
        let entries = match principal {
            Principal::Admin => audit::list_all_entries(&self.db, before_position, limit).await?,
            _ => audit::list_tenant_entries(&self.db, principal.require_member()?, before_position, limit).await?,
        };
        Ok(paginator.truncate_page(entries, |entry| entry.position))
    }

    pub async fn purge_expired_rows(self) -> Result<bool> {
        purge::delete_expired_rows(&self.db, self.retention).await
    }
}
