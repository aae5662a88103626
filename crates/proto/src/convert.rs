//! Conversions between the protobuf messages that several services use and their domain types.

use hub_domain::{
    self as domain, Actor, AgentId, AgentPrincipal, AgentRef, ChangeSeq, ChangeSet, DelegatePrincipal, EventSeq,
    GuestPrincipal, LimitOverrides, OwnerPrincipal, PageRequest, Principal, SendReceipt, TaskId, TenantId, Timestamp,
    Validity,
};
use hub_model::State;

use crate::{
    AgentRecord, Caller, CallerKind, Changes, Event, FeedPage, Frame, LimitUsage, LimitUsages, ListRequest, Page,
    TaskView, TenantRecord, TenantRequest,
};

impl From<Caller> for Principal {
    /// A malformed caller is anonymous, and so has no permissions.
    fn from(caller: Caller) -> Self {
        let (kind, tenant) = (caller.kind(), TenantId::decode(caller.tenant));
        let validity = Validity {
            expires_at: Some(Timestamp(caller.expires_at)).filter(|time| time.0 != 0),
            generation: Some(caller.credential_generation).filter(|generation| *generation != 0),
        };
        let limits = LimitOverrides::decode(&caller.limits);
        if kind == CallerKind::Owner {
            return Self::Owner(OwnerPrincipal { tenant, name: caller.tenant_name, validity, limits });
        }
        let Caller { agent_name: name, tenant_name, instance, subject, scopes, token_id, .. } = caller;
        let agent =
            AgentId::decode(caller.agent).zip(tenant).map(|(id, tenant)| AgentRef { id, name, tenant, tenant_name });
        match (kind, agent) {
            (CallerKind::Agent, Some(agent)) => Self::Agent(AgentPrincipal { agent, instance, validity, limits }),
            (CallerKind::Guest, audience) => {
                Self::Guest(GuestPrincipal { audience, subject, scopes, token_id, validity, limits })
            }
            (CallerKind::Delegate, Some(agent)) if let Some(task) = TaskId::parse(&subject) => {
                Self::Delegate(DelegatePrincipal { agent, task, validity, limits })
            }
            (CallerKind::Admin, _) => Self::Admin,
            _ => Self::Anonymous,
        }
    }
}

impl From<&Principal> for Caller {
    fn from(principal: &Principal) -> Self {
        let (agent, validity) = (principal.issuing_agent(), principal.validity());
        let mut caller = Self {
            tenant: TenantId::encode(principal.issuing_tenant()),
            tenant_name: principal
                .tenant_name()
                .or(agent.map(|agent| &agent.tenant_name[..]))
                .unwrap_or_default()
                .into(),
            agent: AgentId::encode(agent.map(|agent| agent.id)),
            agent_name: agent.map(|agent| agent.name.clone()).unwrap_or_default(),
            expires_at: validity.expires_at.unwrap_or_default().0,
            credential_generation: validity.generation.unwrap_or_default(),
            limits: principal.limits().encode(),
            ..Self::default()
        };
        let kind = match principal {
            Principal::Anonymous => CallerKind::Anonymous,
            Principal::Admin => CallerKind::Admin,
            Principal::Owner(_) => CallerKind::Owner,
            Principal::Delegate(delegate) => {
                caller.subject = delegate.task.format_id();
                CallerKind::Delegate
            }
            Principal::Agent(agent) => {
                caller.instance.clone_from(&agent.instance);
                CallerKind::Agent
            }
            Principal::Guest(GuestPrincipal { subject, scopes, token_id, .. }) => {
                (caller.subject, caller.scopes, caller.token_id) = (subject.clone(), scopes.clone(), token_id.clone());
                CallerKind::Guest
            }
        };
        caller.set_kind(kind);
        caller
    }
}

/// The inverse of [`decode_actor`].
pub fn encode_actor(principal: &Principal, address: String) -> Option<Caller> {
    Some(Caller { address, ..principal.into() })
}

pub fn decode_principal(caller: Option<Caller>) -> Principal {
    caller.map(Principal::from).unwrap_or_default()
}

pub fn decode_actor(caller: Option<Caller>) -> Actor {
    let mut caller = caller.unwrap_or_default();
    Actor { address: std::mem::take(&mut caller.address), principal: caller.into() }
}

pub fn decode_page(page: Option<Page>) -> PageRequest {
    page.map(|page| PageRequest { limit: page.limit as usize, cursor: page.cursor }).unwrap_or_default()
}

impl ListRequest {
    pub fn into_parts(self) -> (Principal, PageRequest) {
        (decode_principal(self.caller), decode_page(self.page))
    }
}

impl TenantRequest {
    /// Returns the tenant if the caller is the admin or a member of it.
    pub fn authorize_tenant(self) -> hub_model::Result<TenantId> {
        let principal = decode_principal(self.caller);
        let is_allowed = |tenant: &TenantId| principal == Principal::Admin || principal.tenant() == Some(*tenant);
        TenantId::decode(self.tenant).filter(is_allowed).ok_or_else(hub_model::Error::not_authorized)
    }
}

impl FromIterator<domain::LimitUsage> for LimitUsages {
    fn from_iter<I: IntoIterator<Item = domain::LimitUsage>>(usages: I) -> Self {
        let encode_usage = |domain::LimitUsage { name, default_limit, used_amount }| LimitUsage {
            name: name.to_string(),
            default_limit: default_limit.encode(),
            used_amount,
        };
        Self { items: usages.into_iter().map(encode_usage).collect() }
    }
}

impl From<ChangeSet> for Changes {
    fn from(changes: ChangeSet) -> Self {
        let keys = changes.keys.into_iter().map(|key| key.0).collect();
        Self { seq: changes.last_seq.0, keys, is_truncated: changes.is_truncated }
    }
}

impl From<domain::FeedPage> for FeedPage {
    fn from(page: domain::FeedPage) -> Self {
        let encode_tenant = |domain::TenantRecord { id, name, is_suspended, is_retired }| TenantRecord {
            id: TenantId::encode(id),
            name,
            is_suspended,
            is_retired,
        };
        let encode_agent = |agent| {
            let domain::AgentRecord { id, tenant, name, is_revoked, is_retired, is_public, card, extended_card } =
                agent;
            let (id, tenant) = (AgentId::encode(id), TenantId::encode(tenant));
            AgentRecord { id, tenant, name, is_revoked, is_retired, is_public, card, extended_card }
        };
        let tenants = page.tenants.into_iter().map(encode_tenant).collect();
        Self { seq: page.last_seq.0, tenants, agents: page.agents.into_iter().map(encode_agent).collect() }
    }
}

impl From<FeedPage> for domain::FeedPage {
    fn from(page: FeedPage) -> Self {
        let decode_tenant = |TenantRecord { id, name, is_suspended, is_retired }| {
            Some(domain::TenantRecord { id: TenantId::decode(id)?, name, is_suspended, is_retired })
        };
        let decode_agent = |agent| {
            let AgentRecord { id, tenant, name, is_revoked, is_retired, is_public, card, extended_card } = agent;
            let (id, tenant) = (AgentId::decode(id)?, TenantId::decode(tenant)?);
            Some(domain::AgentRecord { id, tenant, name, is_revoked, is_retired, is_public, card, extended_card })
        };
        let tenants = page.tenants.into_iter().filter_map(decode_tenant).collect();
        Self {
            last_seq: ChangeSeq(page.seq),
            tenants,
            agents: page.agents.into_iter().filter_map(decode_agent).collect(),
        }
    }
}

pub fn convert_items<T, U: From<T>>(items: Vec<T>) -> Vec<U> {
    items.into_iter().map(U::from).collect()
}

impl From<domain::Event> for Event {
    fn from(domain::Event { seq, kind, state, time, payload, metadata, is_direct }: domain::Event) -> Self {
        Self { seq: seq.0, kind: kind as i32, state: state as i32, time: time.0, payload, metadata, is_direct }
    }
}

impl From<Event> for domain::Event {
    fn from(Event { seq, kind, state, time, payload, metadata, is_direct }: Event) -> Self {
        let (kind, state) = (domain::EventKind::from_stored(kind), State::from_stored(state));
        Self { seq: EventSeq(seq), kind, state, time: Timestamp(time), payload, metadata, is_direct }
    }
}

impl From<domain::TaskView> for TaskView {
    fn from(view: domain::TaskView) -> Self {
        Self {
            id: view.id,
            context_id: view.context_id,
            state: view.state as i32,
            status_at: view.status_at.0,
            metadata: view.metadata,
            executor_metadata: view.executor_metadata,
            events: convert_items(view.events),
            seq: view.seq.0,
            status_seq: view.status_seq.0,
            history_length: view.history_length,
            created_at: view.created_at.0,
            started_at: view.started_at.map(|time| time.0),
        }
    }
}

impl From<TaskView> for domain::TaskView {
    fn from(view: TaskView) -> Self {
        Self {
            id: view.id,
            context_id: view.context_id,
            state: State::from_stored(view.state),
            status_at: Timestamp(view.status_at),
            metadata: view.metadata,
            executor_metadata: view.executor_metadata,
            events: convert_items(view.events),
            seq: EventSeq(view.seq),
            status_seq: EventSeq(view.status_seq),
            history_length: view.history_length,
            created_at: Timestamp(view.created_at),
            started_at: view.started_at.map(Timestamp),
        }
    }
}

impl From<domain::Frame> for Frame {
    fn from(domain::Frame { task, events, receipt }: domain::Frame) -> Self {
        let SendReceipt { fingerprint, is_duplicate, extensions } = receipt;
        Self { task: task.map(Into::into), events: convert_items(events), fingerprint, is_duplicate, extensions }
    }
}

impl From<Frame> for domain::Frame {
    fn from(Frame { task, events, fingerprint, is_duplicate, extensions }: Frame) -> Self {
        Self {
            task: task.map(Into::into),
            events: convert_items(events),
            receipt: SendReceipt { fingerprint, is_duplicate, extensions },
        }
    }
}

#[cfg(test)]
mod tests {
    use prost::Message;

    use super::*;

    #[test]
    fn format1_caller_decodes_and_encodes_to_the_same_bytes() {
        let stored_bytes = b"\x08\x03\x10\x01\x1a\x03ana\x20\x02\x2a\x03bot\x3a\x03bob\x42\x01*\x48\x09\x5a\x03g-1";
        let principal = Principal::from(Caller::decode(&stored_bytes[..]).unwrap());
        assert_eq!(principal.party().unwrap().to_string(), "g:2:bob");
        assert_eq!(principal.validity(), Validity { expires_at: Some(Timestamp(9)), generation: None });
        assert_eq!(Caller::from(&principal).encode_to_vec(), stored_bytes);
    }

    #[test]
    fn every_principal_kind_round_trips_through_caller() {
        let validity = Validity { expires_at: Some(Timestamp(9)), generation: Some(2) };
        let (id, tenant) = (AgentId::decode(2).unwrap(), TenantId::decode(1).unwrap());
        let agent = AgentRef { id, name: "bot".into(), tenant, tenant_name: "ana".into() };
        for principal in [
            Principal::Anonymous,
            Principal::Admin,
            Principal::local_guest(),
            Principal::Owner(OwnerPrincipal {
                tenant: None,
                name: "ana".into(),
                validity,
                limits: LimitOverrides::decode(r#"{"agents":2}"#),
            }),
            Principal::Agent(AgentPrincipal {
                agent,
                instance: "first".into(),
                validity,
                limits: LimitOverrides::NONE,
            }),
        ] {
            assert_eq!(Principal::from(Caller::from(&principal)), principal);
        }
        assert_eq!(
            Principal::from(Caller { kind: CallerKind::Agent.into(), ..Caller::default() }),
            Principal::Anonymous
        );
    }
}
