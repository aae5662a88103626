//! Collects a tenant's limits and their use from the services that enforce them.

use std::collections::BTreeMap;

use hub_domain::{LimitOverrides, LimitUsage, Principal, TenantId, TenantLimit};
use hub_model::Result;
use hub_proto::{AdminRequest, LimitUsages, TenantLimits, TenantRequest};

use super::Gateway;
use super::capacity::CapacityKey;

#[derive(serde::Serialize, schemars::JsonSchema)]
pub struct LimitStatus {
    /// The limit in effect, or 0 for no limit.
    limit: u64,
    default: u64,
    overridden: bool,
    /// Null for a limit on the size of one object.
    used: Option<i64>,
}

/// A tenant that the caller may inspect.
pub struct InspectedTenant {
    pub request: TenantRequest,
    overrides: LimitOverrides,
}

impl InspectedTenant {
    pub fn from_member(principal: &Principal) -> Result<Self> {
        let request =
            TenantRequest { caller: Some(principal.into()), tenant: TenantId::encode(principal.require_tenant()?) };
        Ok(Self { request, overrides: principal.limits().clone() })
    }

    pub fn from_response(admin: &Principal, tenant: &TenantLimits) -> Self {
        let request = TenantRequest { caller: Some(admin.into()), tenant: tenant.tenant };
        Self { request, overrides: LimitOverrides::decode(&tenant.limits) }
    }

    pub async fn find_by_name(gateway: &Gateway, admin: &Principal, user_id: String) -> Result<Self> {
        let request = AdminRequest { caller: Some(admin.into()), user_id, ..AdminRequest::default() };
        Ok(Self::from_response(admin, gateway.identity.clone().find_tenant(request).await?.get_ref()))
    }

    pub async fn load_limits(&self, gateway: &Gateway) -> Result<BTreeMap<String, LimitStatus>> {
        let stream_count = gateway.stream_limiter.get_used_amount(CapacityKey::Tenant(self.request.tenant));
        let (default_limit, used_amount) = (gateway.config.streams_per_owner, Some(stream_count as i64));
        let usages = [
            LimitUsages::from_iter([LimitUsage { name: TenantLimit::Streams, default_limit, used_amount }]),
            gateway.identity.clone().get_limit_usage(self.request.clone()).await?.into_inner(),
            gateway.directory.clone().get_limit_usage(self.request.clone()).await?.into_inner(),
            gateway.router.clone().get_limit_usage(self.request.clone()).await?.into_inner(),
            gateway.artifacts.clone().get_limit_usage(self.request.clone()).await?.into_inner(),
        ];
        let create_status = |hub_proto::LimitUsage { name, default_limit, used_amount }| {
            let value = self.overrides.0.iter().find(|(limit, _)| limit.to_string() == name).map(|(_, value)| *value);
            (
                name,
                LimitStatus {
                    limit: value.unwrap_or(default_limit),
                    default: default_limit,
                    overridden: value.is_some(),
                    used: used_amount,
                },
            )
        };
        Ok(usages.into_iter().flat_map(|usages| usages.items).map(create_status).collect())
    }
}
