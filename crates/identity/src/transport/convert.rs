//! Conversions between the identity service's protobuf messages and domain types.

use hub_domain::{AgentId, PrincipalName, Timestamp};
use hub_model::card::Card;
use hub_model::names::check_id;
use hub_model::{Error, Result};
use hub_proto::{self as proto, AdminRequest, RegisterRequest};
use hub_runtime::keys::{Digest, compute_digest};
use prost::Message;

use crate::domain::account::{AccountSummary, Approval};
use crate::domain::admission::Registration;
use crate::domain::agent::{CardChange, ListedAgent};
use crate::domain::guest_token::GuestToken;
use crate::service::admin::AdminAction;

/// A request with the same key and body receives the replayed tokens, so the key must resist brute force.
const MIN_IDEMPOTENCY_KEY_BYTES: usize = 16;

pub fn decode_card_change(change: Option<proto::CardChange>) -> CardChange {
    let proto::CardChange { card, extended_card, public } = change.unwrap_or_default();
    CardChange { card, extended_card, is_public: public }
}

fn compute_fingerprint(request: &RegisterRequest) -> Result<Option<Digest>> {
    match request.idempotency_key.len() {
        0 => Ok(None),
        1..MIN_IDEMPOTENCY_KEY_BYTES => Err(Error::invalid(
            "Idempotency-Key",
            format!("must be {MIN_IDEMPOTENCY_KEY_BYTES} or more random characters"),
        )),
        _ => Ok(Some(compute_digest([&request.encode_to_vec()[..]]))),
    }
}

pub fn decode_registration(mut request: RegisterRequest) -> Result<Registration> {
    let agent_name = PrincipalName::parse("agentId", &request.agent_id)?;
    let owner_name = PrincipalName::parse("ownerUserId", &request.owner_user_id)?;
    check_id("instance", &request.instance)?;
    Ok(Registration {
        agent_name,
        owner_name,
        // Removed before the fingerprint is computed, because a retry can come from another address.
        address: std::mem::take(&mut request.address),
        fingerprint: compute_fingerprint(&request)?,
        instance: request.instance,
        card: decode_card_change(request.card),
        tokens: [request.bearer, request.owner_token].into_iter().filter(|token| !token.is_empty()).collect(),
    })
}

pub fn decode_admin_action(request: &AdminRequest) -> Result<AdminAction> {
    let created_at = request.created_at.map(|seconds| Timestamp((seconds * 1000.0).round() as i64));
    Ok(match request.action() {
        proto::AdminAction::Unspecified => return Err(Error::required("action")),
        proto::AdminAction::Approve => {
            AdminAction::Approve(Approval { confirms_replacement: request.replace_tenant, created_at })
        }
        proto::AdminAction::Reject => AdminAction::Reject,
        proto::AdminAction::Suspend => AdminAction::Suspend,
        proto::AdminAction::Resume => AdminAction::Resume,
    })
}

pub fn encode_account(AccountSummary { name, status, created_at, replaces_tenant }: AccountSummary) -> proto::Account {
    proto::Account {
        user_id: name,
        status: status.as_str().into(),
        created_at: created_at.as_seconds(),
        replaces_tenant,
    }
}

pub fn encode_guest_token(
    GuestToken { id, subject, scopes, valid_until, is_revoked, .. }: GuestToken,
) -> proto::GuestToken {
    proto::GuestToken { id, subject, scopes, expires_at: valid_until.as_seconds(), revoked: is_revoked, token: None }
}

pub fn encode_own_agent(agent: ListedAgent) -> Result<proto::OwnAgent> {
    let card = Card::read("card", &agent.card.unwrap_or_default())?;
    Ok(proto::OwnAgent {
        serial_id: AgentId::encode(agent.id),
        name: if card.name.is_empty() { agent.name.clone() } else { card.name },
        id: agent.name,
        revoked: agent.is_revoked,
        expires_at: agent.expires_at.map(Timestamp::as_seconds),
    })
}
