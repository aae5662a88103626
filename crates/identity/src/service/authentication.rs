//! Authenticates a token and returns its principal.

use hub_domain::{AgentId, ChangeSeq, DurationMs, Principal, PrincipalName, TaskId, Timestamp};
use hub_model::{Error, Reason, Result};
use hub_runtime::keys::{Key, hash_token, is_equal_constant_time};
use hub_stores::{Db, Sql, change_log};

use crate::domain::credential::{AGENT_TOKEN_PREFIX, TASK_TOKEN_PREFIX, USER_TOKEN_PREFIX, WORKER_TOKEN_PREFIX};
use crate::domain::jwt::{self, OwnerJwtVerifier, TaskClaims};
use crate::domain::tenant::authenticate_owner;
use crate::store::{credential, tenant};

const MAX_TASK_TOKEN_LIFETIME: DurationMs = DurationMs::from_days(30);

pub struct Authenticator {
    pub db: Db,
    pub admin_token: Option<String>,
    pub owner_jwt: OwnerJwtVerifier,
    pub guest_key: Key,
    pub task_key: Key,
    pub agent_token_lifetime: DurationMs,
    pub owner_token_lifetime: DurationMs,
}

impl Authenticator {
    /// Returns the principal, and the sequence number of the last change that it reflects.
    pub async fn authenticate_token(&self, token: &str, is_admin_only: bool) -> Result<(Principal, ChangeSeq)> {
        if is_admin_only && self.admin_token.is_none() {
            return Err(Reason::Forbidden
                .with_message("admin API disabled")
                .with_hint("The operator can set A2A_ADMIN_TOKEN."));
        } else if is_admin_only && !self.is_admin_token(token) {
            return Err(Reason::Forbidden
                .with_message("invalid admin credential")
                .with_hint("Send A2A_ADMIN_TOKEN as the Bearer."));
        }
        // `seq` is read before the principal, so that the principal reflects every change up to `seq`.
        let seq = change_log::load_last_seq(&self.db).await?;
        let Some(task_token) = token.strip_prefix(TASK_TOKEN_PREFIX) else {
            return Ok((self.verify_token(&self.db, token).await?, seq));
        };
        let claims =
            jwt::verify_task_token(self.task_key.versions(), task_token).ok_or_else(Error::invalid_credential)?;
        Ok((Principal::Delegate(credential::find_delegate(&self.db, &claims).await?), seq))
    }

    /// Returns a token that delegates only from `task`, and its expiry time.
    pub async fn mint_task_token(
        &self,
        principal: &Principal,
        task: TaskId,
        lifetime: DurationMs,
    ) -> Result<(String, Timestamp)> {
        let agent = AgentId::encode(principal.require_agent()?.id);
        if lifetime > MAX_TASK_TOKEN_LIFETIME {
            return Err(Error::invalid("expiresIn", "must be at most 30 days"));
        }
        let (generation, now) = (principal.validity().generation, credential::load_database_time(&self.db).await?);
        let expires_at = now + lifetime;
        let claims =
            TaskClaims { agent, generation, task: task.format_id(), issued_at: now.0, expires_at: expires_at.0 };
        Ok((format!("{TASK_TOKEN_PREFIX}{}", jwt::sign_token(self.task_key.versions(), &claims)?), expires_at))
    }

    fn is_admin_token(&self, token: &str) -> bool {
        self.admin_token
            .as_deref()
            .is_some_and(|expected_token| is_equal_constant_time(&hash_token(expected_token), &hash_token(token)))
    }

    /// Rejects a task token, which cannot authorize a registration.
    pub async fn verify_token(&self, db: &impl Sql, token: &str) -> Result<Principal> {
        if self.is_admin_token(token) {
            Ok(Principal::Admin)
        } else if token.starts_with(AGENT_TOKEN_PREFIX) {
            credential::find_agent(db, &hash_token(token)).await.map(Principal::Agent)
        } else if token.starts_with(WORKER_TOKEN_PREFIX) {
            credential::find_remote_agent(db, &hash_token(token)).await.map(Principal::Agent)
        } else if token.starts_with(USER_TOKEN_PREFIX) {
            credential::find_owner(db, &hash_token(token)).await.map(Principal::Owner)
        } else if let Some(claims) = jwt::verify_guest_token(self.guest_key.versions(), token) {
            credential::find_guest(db, claims.jti).await.map(Principal::Guest)
        } else {
            let claims = self.owner_jwt.verify_token(token)?;
            let name = PrincipalName::parse_for_lookup(&claims.sub).ok_or_else(Error::invalid_credential)?;
            authenticate_owner(claims, tenant::find_tenant(db, &name).await?, credential::load_database_time(db).await?)
                .map(Principal::Owner)
        }
    }

    /// Fails if the credential of a stored principal was ever revoked, or its tenant is suspended.
    pub async fn confirm_principal(&self, principal: &Principal, min_use_time: Timestamp) -> Result<()> {
        let lifetime = match principal {
            Principal::Agent(_) => Some(self.agent_token_lifetime),
            Principal::Owner(_) => Some(self.owner_token_lifetime),
            _ => None,
        };
        match credential::load_state(&self.db, principal).await? {
            Some(state) if !state.is_valid(principal.validity(), lifetime, min_use_time) => {
                Err(Error::invalid_credential())
            }
            Some(state) if state.is_suspended => Err(Error::tenant_suspended()),
            _ => Ok(()),
        }
    }
}
