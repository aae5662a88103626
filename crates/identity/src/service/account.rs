//! Account requests, logins, and changes of an owner's password or user token.

use hub_domain::{Actor, DurationMs, Limit, Principal, PrincipalName};
use hub_model::{Error, Reason, Result};
use hub_runtime::keys::{generate_token, hash_token};
use hub_stores::{Db, change_log};

use super::password_hasher::{HashPermit, PasswordHasher};
use super::rate_limit::{check_registration_rate, record_registration};
use crate::domain::account::{
    Account, AccountStatus, AccountSummary, create_pending_request_error, format_replacement_warning,
};
use crate::domain::audit::AuditEntry;
use crate::domain::change::Change;
use crate::domain::credential::USER_TOKEN_PREFIX;
use crate::domain::jwt::{self, OwnerClaims};
use crate::domain::password;
use crate::domain::rate_limit::Network;
use crate::domain::tenant::create_name_taken_error;
use crate::store::account::{self, LoginState};
use crate::store::{audit, rate_limit, tenant};

const MAX_LOGIN_ATTEMPTS: i32 = 5;

pub struct AccountService {
    pub db: Db,
    pub hasher: PasswordHasher,
    pub owner_secrets: Vec<Vec<u8>>,
    pub owner_token_lifetime: DurationMs,
    pub registrations_per_hour: Limit,
}

fn create_invalid_login_error() -> Error {
    Reason::Forbidden
        .with_message("invalid user name or password")
        .with_hint("Check the user name and password, or request an account at POST /relay/accounts.")
}

impl AccountService {
    pub async fn list_warnings(&self, principal: &Principal) -> Result<Vec<String>> {
        let Some(tenant) = principal.tenant() else { return Ok(Vec::new()) };
        Ok(account::find_pending_replacement(&self.db, tenant)
            .await?
            .map(format_replacement_warning)
            .into_iter()
            .collect())
    }

    pub async fn request_account(
        &self,
        actor: &Actor,
        name: PrincipalName,
        password: String,
    ) -> Result<AccountSummary> {
        let authenticated_tenant = match &actor.principal {
            Principal::Anonymous => None,
            Principal::Owner(owner) if name.matches_name(&owner.name) => owner.tenant,
            _ => {
                let error = Reason::Forbidden.with_message(format!("the credential is not owner proof of `{name}`"));
                return Err(error
                    .with_hint("To keep a tenant of this name, send its user token. Otherwise send no credential."));
            }
        };
        password::check_length("password", &password)?;
        let network = Network::from_address(&actor.address);
        check_registration_rate(&self.db, &network, self.registrations_per_hour).await?;
        let password_hash = self.hasher.acquire_permit().await?.hash_password(password).await?;

        let (tx, _) = change_log::begin_change(&self.db).await?;
        let existing_tenant = tenant::find_tenant(&tx, &name).await?;
        let retained_tenant =
            existing_tenant.as_ref().map(|tenant| tenant.id).filter(|id| Some(*id) == authenticated_tenant);
        let is_name_taken = match &existing_tenant {
            Some(tenant) => tenant.is_verified && retained_tenant.is_none(),
            None => tenant::find_name_owner(&tx, &name).await?.is_some(),
        };
        if account::is_request_pending(&tx, &name).await? {
            return Err(create_pending_request_error(name.as_str()));
        }
        let created_at = account::insert_request(&tx, &name, &password_hash, retained_tenant).await?;
        let name = name.to_string();
        let created_at = created_at.filter(|_| !is_name_taken).ok_or_else(|| create_name_taken_error(&name))?;
        record_registration(&tx, &network, self.registrations_per_hour).await?;
        audit::insert_entry(
            &tx,
            AuditEntry::by_name(retained_tenant, &name, "account_requested", &name, &actor.address),
        )
        .await?;
        let replaced_tenant = existing_tenant.filter(|_| retained_tenant.is_none()).map(|tenant| tenant.id);
        if replaced_tenant.is_some() {
            // The tenant reads this entry, so it omits the requester's address.
            let requester = actor.principal.display_name();
            audit::insert_entry(
                &tx,
                AuditEntry::by_name(replaced_tenant, &requester, "replacement_requested", &name, ""),
            )
            .await?;
        }
        tx.commit().await?;
        Ok(AccountSummary {
            name,
            status: AccountStatus::Pending,
            created_at,
            replaces_tenant: replaced_tenant.is_some(),
        })
    }

    /// The attempt is counted before it is checked, so that concurrent attempts cannot exceed the limit.
    async fn check_password(
        &self,
        permit: &HashPermit,
        address: &str,
        name: &PrincipalName,
        password: String,
    ) -> Result<(Account, LoginState)> {
        let network = Network::from_address(address);
        let attempts = rate_limit::add_login_attempt(&self.db, name, &network, MAX_LOGIN_ATTEMPTS).await?;
        if attempts.request_count > MAX_LOGIN_ATTEMPTS.into() {
            let retry_after_seconds = attempts.reset_delay.as_seconds().ceil() as u32;
            return Err(Reason::TooMany.with_message("too many failed logins").with_retry_after(retry_after_seconds));
        }
        let login = account::find_account_for_login(&self.db, name).await?;
        let is_correct =
            permit.verify_password(password, login.as_ref().map(|(account, _)| account.password_hash.clone())).await?;
        let (account, state) = login.filter(|_| is_correct).ok_or_else(create_invalid_login_error)?;
        rate_limit::delete_login_attempts(&self.db, name, &network).await?;
        match state {
            Some(state) if state.is_suspended => {
                Err(Error { message: "account suspended".into(), ..Error::tenant_suspended() })
            }
            Some(state) => Ok((account, state)),
            None => Err(Reason::Forbidden
                .with_message(format!("account {}", account.status.as_str()))
                .with_hint("Ask the hub's admin.")),
        }
    }

    /// Returns an owner token. `name` is `None` if the requested name is not a valid user name.
    pub async fn log_in_owner(&self, address: &str, name: Option<PrincipalName>, password: String) -> Result<String> {
        let name = name.ok_or_else(create_invalid_login_error)?;
        let (_, state) = self.check_password(&self.hasher.acquire_permit().await?, address, &name, password).await?;
        let LoginState { tenant, tenant_name, now, owner_tokens_since, .. } = state;
        audit::insert_entry(
            &self.db,
            AuditEntry::by_name(Some(tenant), &tenant_name, "logged_in", &tenant_name, address),
        )
        .await?;
        let claims = OwnerClaims {
            sub: tenant_name,
            exp: (now + self.owner_token_lifetime).as_seconds().ceil(),
            iat: Some(now.as_seconds().floor()),
            hub_since: Some(owner_tokens_since.0),
        };
        jwt::sign_token(&self.owner_secrets, &claims)
    }

    pub async fn change_password(&self, actor: &Actor, old_password: String, new_password: String) -> Result<Change> {
        let name = PrincipalName::from_stored(&actor.principal.require_owner()?.name);
        password::check_length("newPassword", &new_password)?;
        let permit = self.hasher.acquire_permit().await?;
        let (account, state) = self.check_password(&permit, &actor.address, &name, old_password).await?;
        let new_hash = permit.hash_password(new_password).await?;
        drop(permit);

        let (tx, seq) = change_log::begin_change(&self.db).await?;
        if !account::replace_password(&tx, &name, &account.password_hash, &new_hash).await? {
            return Err(create_invalid_login_error());
        }
        tenant::revoke_owner_tokens(&tx, state.tenant).await?;
        audit::insert_entry(&tx, AuditEntry::new(actor, "password_changed", name.as_str())).await?;
        tx.commit().await.map(|()| Change::with_invalidation(seq))
    }

    /// Returns the new user token.
    pub async fn rotate_user_token(&self, actor: &Actor) -> Result<(String, Change)> {
        let name = PrincipalName::from_stored(&actor.principal.require_owner()?.name);
        let (tenant, token) = (actor.principal.require_tenant()?, generate_token(USER_TOKEN_PREFIX));
        let (tx, seq) = change_log::begin_change(&self.db).await?;
        if !tenant::replace_user_token(&tx, tenant, &hash_token(&token)).await? {
            return Err(Error::invalid_credential());
        }
        // An account requested with the old token would gain ownership of the tenant on approval.
        account::reject_proven_request(&tx, &name, tenant).await?;
        audit::insert_entry(&tx, AuditEntry::new(actor, "user_token_rotated", name.as_str())).await?;
        tx.commit().await.map(|()| (token, Change::with_invalidation(seq)))
    }
}
