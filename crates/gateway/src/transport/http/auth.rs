//! The extractor that authenticates a request, and the authorization policies of handlers.
//!
//! The internal services check each caller again.

use std::marker::PhantomData;
use std::sync::Arc;

use axum::extract::FromRequestParts;
use http::request::Parts;
use hub_domain::Principal;
use hub_model::Result;
use hub_proto::Caller;

use super::errors::Rejection;
use crate::service::Gateway;
use crate::service::admission::OpenRequest;
use crate::service::authentication::{VerifiedCredential, authenticate_request};
use crate::transport::http::head::get_capacity_key;

/// A caller that the policy `P` accepts.
pub struct Auth<P> {
    pub credential: VerifiedCredential,
    policy: PhantomData<fn(P)>,
}

pub trait Policy: 'static {
    /// Whether a request without a credential is the local guest, on a hub that allows anonymous callers.
    const ALLOWS_LOCAL_GUEST: bool = false;
    const NEEDS_ADMIN_TOKEN: bool = false;

    fn check_principal(_: &Principal) -> Result<()> {
        Ok(())
    }
}

/// A valid credential, or none.
pub enum AnyCaller {}
/// An agent, an owner, a guest, or the holder of a task token.
pub enum AnyParty {}
/// An agent or an owner.
pub enum TenantMember {}
pub enum AgentOnly {}
pub enum AdminOnly {}
/// Any caller that `P` accepts. A request without a credential is treated as the local guest.
pub struct OrLocalGuest<P>(P);

impl Policy for AnyCaller {}

impl Policy for AnyParty {
    fn check_principal(principal: &Principal) -> Result<()> {
        principal.require_sender().map(drop)
    }
}

impl Policy for TenantMember {
    fn check_principal(principal: &Principal) -> Result<()> {
        principal.require_member().map(drop)
    }
}

impl Policy for AgentOnly {
    fn check_principal(principal: &Principal) -> Result<()> {
        principal.require_agent().map(drop)
    }
}

impl Policy for AdminOnly {
    const NEEDS_ADMIN_TOKEN: bool = true;
}

impl<P: Policy> Policy for OrLocalGuest<P> {
    const ALLOWS_LOCAL_GUEST: bool = true;

    fn check_principal(principal: &Principal) -> Result<()> {
        P::check_principal(principal)
    }
}

/// The callers of the A2A bindings, the job API and the file routes.
pub type A2aCaller = OrLocalGuest<AnyParty>;

impl<P: Policy> Auth<P> {
    pub async fn authenticate_caller(gateway: &Gateway, head: &Parts) -> Result<Self> {
        let credential = match P::NEEDS_ADMIN_TOKEN {
            true => gateway.authenticator.verify_admin(&head.headers).await?,
            false => authenticate_request(gateway, &head.headers, P::ALLOWS_LOCAL_GUEST).await?,
        };
        Self::admit_credential(gateway, head, credential)
    }

    pub fn admit_credential(gateway: &Gateway, head: &Parts, credential: VerifiedCredential) -> Result<Self> {
        if let Some(request) = head.extensions.get::<Arc<OpenRequest>>() {
            request.admit_caller(gateway, &credential, get_capacity_key(gateway, head, credential.principal()))?;
        }
        P::check_principal(credential.principal()).map(|()| Self { credential, policy: PhantomData })
    }

    pub fn principal(&self) -> &Principal {
        self.credential.principal()
    }

    /// Returns the principal as the `caller` field of an internal request.
    pub fn to_caller(&self) -> Option<Caller> {
        Some(self.principal().into())
    }
}

impl<P: Policy> FromRequestParts<Gateway> for Auth<P> {
    type Rejection = Rejection;

    /// Also stores the credential in `head`, so that a body extractor uses this caller's capacity share.
    async fn from_request_parts(head: &mut Parts, gateway: &Gateway) -> Result<Self, Rejection> {
        let auth = Self::authenticate_caller(gateway, head).await?;
        head.extensions.insert(auth.credential.clone());
        Ok(auth)
    }
}
