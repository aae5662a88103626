//! A tenant, and the validation of its owner's JWT claims.

use hub_domain::{LimitOverrides, OwnerPrincipal, TenantId, Timestamp, Validity};
use hub_model::{Error, Reason, Result};

use super::jwt::OwnerClaims;

#[derive(Clone)]
pub struct Tenant {
    pub id: TenantId,
    pub name: String,
    /// Confirmed by an account or an external issuer, rather than self-declared.
    pub is_verified: bool,
    pub is_suspended: bool,
    /// Owner tokens issued before this time are invalid.
    pub owner_tokens_since: Timestamp,
    pub owner_token_generation: i64,
    pub limits: LimitOverrides,
}

pub fn create_name_taken_error(name: &str) -> Error {
    Reason::Conflict
        .with_message(format!("the name `{name}` is already in use"))
        .with_hint("Choose another name, or send its owner's token.")
}

/// `tenant` is the tenant named `claims.sub`. It can be `None` for a user of an external issuer.
pub fn authenticate_owner(
    claims: OwnerClaims,
    tenant: Option<Tenant>,
    current_time: Timestamp,
) -> Result<OwnerPrincipal> {
    let expires_at = Timestamp((claims.exp * 1000.0) as i64);
    if expires_at <= current_time {
        return Err(Error::invalid_credential());
    }
    let validity = Validity {
        expires_at: Some(expires_at),
        generation: tenant.as_ref().map(|tenant| tenant.owner_token_generation),
    };
    let Some(tenant) = tenant else {
        return Ok(OwnerPrincipal { tenant: None, name: claims.sub, validity, limits: LimitOverrides::NONE });
    };
    if !tenant.is_verified {
        let error = Reason::Conflict.with_message("this user name belongs to a self-declared tenant");
        return Err(error.with_hint("Request an account of this name. The admin's approval transfers the name."));
    }
    let is_current = match claims.hub_since {
        Some(tokens_since) => Timestamp(tokens_since) == tenant.owner_tokens_since,
        None => Timestamp((claims.iat.unwrap_or(0.0) * 1000.0) as i64) >= tenant.owner_tokens_since,
    };
    if !is_current {
        Err(Error::invalid_credential())
    } else if tenant.is_suspended {
        Err(Error::tenant_suspended())
    } else {
        Ok(OwnerPrincipal { tenant: Some(tenant.id), name: tenant.name, validity, limits: tenant.limits })
    }
}

#[cfg(test)]
pub mod tests {
    use super::*;

    pub fn create_tenant(is_verified: bool) -> Tenant {
        let (id, owner_tokens_since) = (TenantId::decode(1).unwrap(), Timestamp(5000));
        Tenant {
            id,
            name: "Ana".into(),
            is_verified,
            is_suspended: false,
            owner_tokens_since,
            owner_token_generation: 2,
            limits: LimitOverrides::NONE,
        }
    }

    fn authenticate_claims(
        iat: Option<f64>,
        hub_since: Option<i64>,
        tenant: Option<Tenant>,
        current_time: i64,
    ) -> Result<OwnerPrincipal> {
        authenticate_owner(
            OwnerClaims { sub: "ana".into(), exp: 10.0, iat, hub_since },
            tenant,
            Timestamp(current_time),
        )
    }

    #[test]
    fn token_must_be_unexpired_and_issued_after_the_last_revocation() {
        let is_accepted = |iat, hub_since, current_time| {
            authenticate_claims(iat, hub_since, Some(create_tenant(true)), current_time).is_ok()
        };
        assert!(is_accepted(Some(5.0), None, 9999) && !is_accepted(Some(5.0), None, 10_000));
        assert!(!is_accepted(Some(4.0), None, 0) && !is_accepted(None, None, 0));
        assert!(is_accepted(Some(4.0), Some(5000), 0) && !is_accepted(Some(6.0), Some(4999), 0));
    }

    #[test]
    fn token_is_rejected_for_a_self_declared_or_suspended_tenant() {
        assert_eq!(authenticate_claims(Some(6.0), None, None, 0).unwrap().tenant, None);
        assert_eq!(
            authenticate_claims(Some(6.0), None, Some(create_tenant(false)), 0).unwrap_err().reason,
            Reason::Conflict
        );
        let suspended_tenant = Tenant { is_suspended: true, ..create_tenant(true) };
        assert_eq!(authenticate_claims(Some(6.0), None, Some(suspended_tenant), 0), Err(Error::tenant_suspended()));
    }
}
