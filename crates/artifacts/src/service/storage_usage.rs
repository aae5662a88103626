//! Files share one quota with the messages that the router stores, so the two services exchange their totals.

use hub_domain::{LimitUsage, Principal, TenantId, TenantLimit};
use hub_model::Result;
use hub_proto::router_client::RouterClient;
use hub_proto::{FileUsages, TenantRequest};
use hub_runtime::rpc::Transport;
use hub_stores::Db;

use crate::domain::quota::StorageQuota;
use crate::store::usage;

#[derive(Clone)]
pub struct StorageUsage {
    pub db: Db,
    pub router: RouterClient<Transport>,
    pub quota: StorageQuota,
}

impl StorageUsage {
    pub async fn report_changed_totals(mut self) -> Result<bool> {
        let (read_time, totals) = usage::list_unreported_totals(&self.db).await?;
        if !totals.is_empty() {
            let bytes_by_tenant = totals.iter().copied().collect();
            self.router.record_file_usage(FileUsages { read_at: read_time.0, bytes_by_tenant }).await?;
            usage::mark_reported(&self.db, &totals).await?;
        }
        Ok(false)
    }

    /// Returns the bytes of messages and outputs of the tenant that is charged for `principal`'s uploads.
    pub async fn load_message_bytes(&self, principal: &Principal) -> Result<i64> {
        let request = TenantRequest { caller: None, tenant: TenantId::encode(principal.issuing_tenant()) };
        Ok(self.router.clone().get_message_bytes(request).await?.get_ref().bytes)
    }

    pub async fn load_limit_usage(&self, request: TenantRequest) -> Result<[LimitUsage; 2]> {
        let file_bytes = usage::load_file_bytes(&self.db, request.clone().authorize_tenant()?).await?;
        let used_amount = Some(file_bytes + self.router.clone().get_message_bytes(request).await?.get_ref().bytes);
        Ok([
            LimitUsage { name: TenantLimit::StorageBytes, default_limit: self.quota.tenant_bytes, used_amount },
            LimitUsage { name: TenantLimit::FileBytes, default_limit: self.quota.file_bytes, used_amount: None },
        ])
    }
}
