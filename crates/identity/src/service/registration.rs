//! Admits agents, and rotates their tokens.

use std::sync::Arc;

use hub_domain::{DurationMs, Limit, PrincipalName, TenantId};
use hub_model::{Error, ErrorCode, Result};
use hub_runtime::keys::{generate_token, hash_token};
use hub_stores::{Db, Transaction, change_log};

use super::authentication::Authenticator;
use super::rate_limit::record_registration;
use super::registration_replay::ReplayLog;
use crate::domain::account::{create_pending_request_error, format_replacement_warning};
use crate::domain::admission::{
    AdmissionPolicy, Proof, Registration, RegistrationResult, check_instance_limit, create_owner_proof_error,
};
use crate::domain::agent::{Agent, CardScanMode};
use crate::domain::audit::AuditEntry;
use crate::domain::change::Change;
use crate::domain::credential::{AGENT_TOKEN_PREFIX, USER_TOKEN_PREFIX};
use crate::domain::rate_limit::Network;
use crate::store::{account, agent, agent_token, audit, remote_agent, tenant};

const REMOTE_CARD_WARNING: &str =
    "card is ignored, because the agent has a remote server, whose card the hub publishes";

pub struct RegistrationService {
    pub db: Db,
    pub authenticator: Arc<Authenticator>,
    pub replays: ReplayLog,
    pub admission: AdmissionPolicy,
    pub card_scan: CardScanMode,
    pub agent_token_lifetime: DurationMs,
    pub registrations_per_hour: Limit,
}

async fn check_no_pending_request(tx: &Transaction, name: &PrincipalName) -> Result<()> {
    if account::is_request_pending(tx, name).await? { Err(create_pending_request_error(name.as_str())) } else { Ok(()) }
}

impl RegistrationService {
    pub async fn register_agent(&self, mut request: Registration) -> Result<RegistrationResult> {
        let mut warnings = request.card.validate_cards(self.card_scan)?;
        let (tx, seq) = change_log::begin_change(&self.db).await?;
        if let Some(fingerprint) = &request.fingerprint
            && let Some(result) = self.replays.find_result(&tx, fingerprint).await?
        {
            return Ok(result);
        }
        let mut proof = Proof::default();
        for token in &request.tokens {
            proof.add_principal(self.authenticator.verify_token(&tx, token).await?, &request.owner_name)?;
        }

        let (mut invalidates_caches, mut instance, mut action) = (false, request.instance.clone(), "registered");
        let (agent, user_token) = match agent::find_agent(&tx, &request.agent_name).await? {
            None => self.create_agent(&tx, &request, proof.owner.is_some()).await?,
            Some(agent) => {
                (instance, action) = (proof.authorize_renewal(&agent, &request)?.into(), "renewed");
                if agent.is_revoked {
                    self.check_agent_limit(&tx, agent.tenant, false).await?;
                    agent::restore_agent(&tx, agent.id).await?;
                }
                if request.card.card.is_some() && remote_agent::find_secrets(&tx, agent.id).await?.is_some() {
                    request.card.card = None;
                    warnings = vec![REMOTE_CARD_WARNING.into()];
                }
                invalidates_caches = agent::update_cards(&tx, agent.id, &request.card).await?;
                (agent, None)
            }
        };
        if agent_token::delete_token(&tx, agent.id, &instance).await? {
            invalidates_caches = true;
        } else {
            check_instance_limit(&agent, agent_token::delete_expired_tokens(&tx, agent.id).await?)?;
        }
        let token = generate_token(AGENT_TOKEN_PREFIX);
        let expires_at =
            agent_token::insert_token(&tx, agent.id, &instance, &hash_token(&token), self.agent_token_lifetime).await?;
        change_log::record_keys(&tx, &[agent.id.into()]).await?;
        let actor = proof.get_actor_name().unwrap_or(request.owner_name.as_str());
        audit::insert_entry(&tx, AuditEntry::by_name(Some(agent.tenant), actor, action, &agent.name, &request.address))
            .await?;

        warnings.extend(account::find_pending_replacement(&tx, agent.tenant).await?.map(format_replacement_warning));
        let change = Change { seq, invalidates_caches, warnings };
        let result = RegistrationResult { agent_name: agent.name, token, expires_at, user_token, change };
        if let Some(fingerprint) = &request.fingerprint {
            self.replays.store_result(&tx, fingerprint, &result).await?;
        }
        tx.commit().await.map(|()| result)
    }

    async fn check_agent_limit(&self, tx: &Transaction, tenant: TenantId, is_new_agent: bool) -> Result<()> {
        let (counts, overrides) = (agent::count_agents(tx, tenant).await?, tenant::load_limits(tx, tenant).await?);
        self.admission.check_agent_limit(counts, is_new_agent, &overrides)
    }

    /// Returns the agent, and the user token if its tenant is new too.
    async fn create_agent(
        &self,
        tx: &Transaction,
        request: &Registration,
        has_owner_proof: bool,
    ) -> Result<(Agent, Option<String>)> {
        let Registration { agent_name, owner_name, card, .. } = request;
        self.admission.check_new_agent(owner_name, has_owner_proof)?;
        if card.card.is_none() {
            return Err(Error::required("card").with_code(ErrorCode::CardRequired));
        }
        let (tenant, user_token) = match tenant::find_tenant(tx, owner_name).await? {
            Some(tenant) if has_owner_proof => (tenant.id, None),
            Some(_) => return Err(create_owner_proof_error("registering another agent of an existing owner")),
            None => {
                // A user of an external issuer takes precedence over an unapproved request.
                if !has_owner_proof {
                    check_no_pending_request(tx, owner_name).await?;
                }
                record_registration(tx, &Network::from_address(&request.address), self.registrations_per_hour).await?;
                let user_token = generate_token(USER_TOKEN_PREFIX);
                let tenant =
                    tenant::insert_tenant(tx, owner_name, has_owner_proof, Some(&hash_token(&user_token))).await?;
                tenant::reserve_name(tx, tenant, owner_name).await?;
                (tenant, Some(user_token))
            }
        };
        if agent_name.key() != owner_name.key() {
            check_no_pending_request(tx, agent_name).await?;
        }
        tenant::reserve_name(tx, tenant, agent_name).await?;
        self.check_agent_limit(tx, tenant, true).await?;
        Ok((agent::insert_agent(tx, tenant, agent_name, card).await?, user_token))
    }
}
