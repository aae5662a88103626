//! Fixtures for the domain's tests. Agent 10 of tenant 1 sends to agent 20 of tenant 2.

use std::sync::{Arc, LazyLock};

use bytes::Bytes;
use hub_domain::*;
use uuid::Uuid;

use super::channel::ChannelRef;
use super::command::SendCommand;
use super::context::{Limits, RuleContext};
use super::lease::LeaseRequest;
use super::task::{Fingerprint, TaskDefinition};
use crate::domain::command::ChargedTenant;

pub static EXECUTOR: LazyLock<AgentId> = LazyLock::new(|| AgentId::decode(20).unwrap());

pub fn create_agent(tenant: i64, id: i64) -> Principal {
    let (name, tenant_name) = (format!("agent{id}"), format!("tenant{tenant}"));
    let agent =
        AgentRef { id: AgentId::decode(id).unwrap(), name, tenant: TenantId::decode(tenant).unwrap(), tenant_name };
    Principal::Agent(AgentPrincipal {
        agent,
        instance: String::new(),
        validity: Validity::default(),
        limits: LimitOverrides::NONE,
    })
}

pub fn create_owner(tenant: i64) -> Principal {
    Principal::Owner(OwnerPrincipal {
        tenant: TenantId::decode(tenant),
        name: format!("tenant{tenant}"),
        validity: Validity::default(),
        limits: LimitOverrides::NONE,
    })
}

/// A guest of the executor.
pub fn create_guest(subject: &str, scopes: &[&str]) -> Principal {
    let (audience, scopes) =
        (create_agent(2, 20).as_agent().cloned(), scopes.iter().map(|scope| scope.to_string()).collect());
    Principal::Guest(GuestPrincipal { audience, subject: subject.into(), scopes, ..GuestPrincipal::default() })
}

pub fn create_definition(sender: &Principal) -> TaskDefinition {
    let channel = ChannelRef::from_id(ChannelId(Uuid::nil()));
    TaskDefinition {
        skill: "read".into(),
        ..TaskDefinition::new(sender, create_agent(2, 20).as_agent().unwrap(), channel).unwrap()
    }
}

/// Sends with the same `content_id` have the same fingerprint.
pub fn create_send(content_id: u8) -> SendCommand {
    SendCommand {
        definition: Arc::new(create_definition(&create_agent(1, 10))),
        charged_tenant: ChargedTenant::default(),
        is_follow_up: false,
        message: Bytes::from_static(b"{}"),
        fingerprint: Fingerprint::compute([&[content_id][..]]),
        idempotency: None,
        tracks_delivery: false,
        timeout: None,
        not_before: None,
        terms: None,
        files: Vec::new(),
        new_members: Vec::new(),
        joins_shared_channel: false,
        webhook: None,
    }
}

pub fn create_context() -> RuleContext {
    let limits = Limits {
        queue_timeout: DurationMs::from_days(7),
        task_timeout: DurationMs::from_seconds(60),
        lease_grace: DurationMs(100),
        tree_depth: Limit::new(3),
        tree_tasks: Limit::new(6),
        output_bytes: Limit::new(1000),
        active_tasks: Limit::UNLIMITED,
        active_tasks_per_owner: Limit::UNLIMITED,
        storage_bytes: Limit::UNLIMITED,
    };
    RuleContext { now: Timestamp(0), downtime: DurationMs::ZERO, limits, stored_bytes: 0 }
}

pub fn create_lease_request(length_ms: i64) -> LeaseRequest {
    LeaseRequest { length: DurationMs(length_ms), ..LeaseRequest::default() }
}
