//! Mints, lists and revokes guest tokens.

use hub_domain::{Actor, Page, PageRequest, Principal, PrincipalName};
use hub_model::names::require_id;
use hub_model::{Reason, Result};
use hub_runtime::keys::{Key, generate_token};
use hub_stores::{Db, Paginator, change_log};

use super::agent::find_managed_agent;
use crate::domain::audit::AuditEntry;
use crate::domain::change::Change;
use crate::domain::credential::GUEST_TOKEN_ID_PREFIX;
use crate::domain::guest_token::{GuestToken, MintRequest};
use crate::domain::jwt::{self, GuestClaims};
use crate::store::{audit, guest_token};

pub struct GuestTokenService {
    pub db: Db,
    pub cursor_key: Key,
    pub guest_key: Key,
}

impl GuestTokenService {
    /// Returns the stored token and its JWT.
    pub async fn mint_token(
        &self,
        actor: &Actor,
        agent_name: Option<PrincipalName>,
        request: MintRequest,
    ) -> Result<(GuestToken, String)> {
        actor.principal.require_member()?;
        // The agent is read inside the change, so that a concurrent revocation also revokes this token.
        let (tx, _) = change_log::begin_change(&self.db).await?;
        let agent = find_managed_agent(&tx, &actor.principal, agent_name).await?;
        request.validate_fields()?;
        if agent.is_revoked {
            return Err(Reason::Conflict.with_message("the agent is revoked").with_hint("Register it again first."));
        }
        let token = guest_token::insert_token(&tx, &generate_token(GUEST_TOKEN_ID_PREFIX), agent.id, &request).await?;
        audit::insert_entry(
            &tx,
            AuditEntry::new(actor, "minted", &format!("guest:{} at {}", token.subject, agent.name)),
        )
        .await?;
        tx.commit().await?;
        let (jti, exp) = (token.id.clone(), token.valid_until.as_seconds().ceil() as i64);
        let claims = GuestClaims { jti, sub: request.subject, aud: agent.name.clone(), exp, scopes: request.scopes };
        Ok((token, jwt::sign_token(self.guest_key.versions(), &claims)?))
    }

    pub async fn list_tokens(
        &self,
        principal: &Principal,
        agent_name: Option<PrincipalName>,
        page: &PageRequest,
    ) -> Result<Page<GuestToken>> {
        let agent = find_managed_agent(&self.db, principal, agent_name).await?;
        let paginator = Paginator::new(&self.cursor_key, principal, &format!("guests of {}", agent.id), page)?;
        let (before_position, limit) = (paginator.get_position().unwrap_or(i64::MAX), paginator.get_row_limit());
        Ok(paginator
            .truncate_page(guest_token::list_tokens(&self.db, agent.id, before_position, limit).await?, |token| {
                token.position
            }))
    }

    pub async fn revoke_token(
        &self,
        actor: &Actor,
        agent_name: Option<PrincipalName>,
        token_id: &str,
    ) -> Result<Change> {
        let agent = find_managed_agent(&self.db, &actor.principal, agent_name).await?;
        require_id("tokenId", token_id)?;
        let (tx, seq) = change_log::begin_change(&self.db).await?;
        let subject = guest_token::revoke_token(&tx, agent.id, token_id).await?;
        let subject = subject.ok_or_else(|| Reason::NotFound.with_message("unknown token"))?;
        change_log::record_keys(&tx, &[agent.id.into()]).await?;
        audit::insert_entry(
            &tx,
            AuditEntry::new(actor, "token_revoked", &format!("guest:{subject} at {}", agent.name)),
        )
        .await?;
        tx.commit().await.map(|()| Change::with_invalidation(seq))
    }
}
