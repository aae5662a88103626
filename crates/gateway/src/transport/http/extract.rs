//! Extractors for a request's input. Unlike axum's own, they reject with the hub's errors, and bound request bodies.

use axum::extract::{FromRequest, FromRequestParts, Request};
use bytes::Bytes;
use http::header::LINK;
use http::request::Parts;
use http::{HeaderValue, Uri};
use hub_domain::Principal;
use hub_model::json::Integer;
use hub_model::{Error, Reason, Result, define_lenient_struct, json};
use hub_proto::convert::encode_actor;
use hub_proto::{Caller, ListRequest, Page};
use schemars::JsonSchema;
use serde::de::DeserializeOwned;

use super::auth::{AnyCaller, Auth};
use super::body::RequestBody;
use super::errors::Rejection;
use super::head::{self, PathParams};
use super::response::JsonResponse;
use crate::service::Gateway;
use crate::service::authentication::VerifiedCredential;
use crate::service::capacity::Permit;

const DEFAULT_PAGE_SIZE: i64 = 100;
const MAX_PAGE_SIZE: i64 = 1000;

/// The path parameter `id`, or an empty string.
pub struct PathId(pub String);
pub struct Query<T>(pub T);
/// The `Idempotency-Key` header, or an empty string.
pub struct IdempotencyKey(pub String);
pub struct ClientAddress(pub String);

/// The requested page of a list.
pub struct Pagination {
    pub page: Page,
    uri: Uri,
    gateway: Gateway,
}

define_lenient_struct! {
    #[derive(JsonSchema)]
    pub struct PageQuery {
        /// At most 1000. The default is 100.
        limit: Integer,
        /// From the `Link` header of the previous page.
        cursor: String,
    }
}

macro_rules! implement_head_extractor {
    ($(<$generic:ident>)? |$head:ident, $gateway:pat_param| -> $type:ty $body:block) => {
        impl$(<$generic: DeserializeOwned>)? FromRequestParts<Gateway> for $type {
            type Rejection = Rejection;

            async fn from_request_parts($head: &mut Parts, $gateway: &Gateway) -> Result<Self, Rejection> {
                Ok($body)
            }
        }
    };
}

implement_head_extractor!(|head, _| -> PathParams { head.extensions.get().cloned().unwrap_or_default() });
implement_head_extractor!(|head, _| -> PathId { Self(head::get_path_param(head, "id")) });
implement_head_extractor!(<T> |head, _| -> Query<T> { Self(head::parse_query(head)?) });
implement_head_extractor!(|head, _| -> IdempotencyKey { Self(head::read_idempotency_key(&head.headers)?.into()) });
implement_head_extractor!(|head, gateway| -> ClientAddress {
    Self(head::get_client_address(head, &gateway.config.trusted_proxies))
});
implement_head_extractor!(|head, gateway| -> Pagination {
    let PageQuery { limit, cursor } = head::parse_query(head)?;
    let limit = match limit.0.unwrap_or(DEFAULT_PAGE_SIZE) {
        limit @ ..1 => return Err(Error::invalid("limit", format!("must be 1 or more, not {limit}")).into()),
        limit => limit.min(MAX_PAGE_SIZE) as u32,
    };
    Self { page: Page { limit, cursor }, uri: head.uri.clone(), gateway: gateway.clone() }
});

impl Pagination {
    pub fn to_page(&self) -> Option<Page> {
        Some(self.page.clone())
    }

    pub fn to_list_request(&self, principal: &Principal) -> ListRequest {
        ListRequest { caller: Some(principal.into()), page: self.to_page() }
    }

    /// Adds a `Link` header to `response` unless `next_cursor` is empty.
    pub fn add_next_link<T: ?Sized>(
        &self,
        mut response: JsonResponse<T>,
        next_cursor: &str,
    ) -> Result<JsonResponse<T>> {
        if !next_cursor.is_empty() {
            let other_pairs = head::parse_query_pairs(self.uri.query()).filter(|(key, _)| key != "cursor");
            let mut query = url::form_urlencoded::Serializer::new(String::new());
            let query = query.extend_pairs(other_pairs).append_pair("cursor", next_cursor).finish();
            let link = format!("<{}{}?{query}>; rel=\"next\"", self.gateway.config.public_url, self.uri.path());
            response.0.headers_mut().extend(HeaderValue::from_bytes(link.as_bytes()).ok().map(|link| (LINK, link)));
        }
        Ok(response)
    }
}

/// A request whose body is not yet read, for a handler that reads the body itself.
pub struct UnreadRequest {
    pub head: Parts,
    pub body: RequestBody,
    /// Permits for the buffered body. They are released with the request, unless they are moved into the response.
    pub buffer_permits: Vec<Permit>,
}

impl UnreadRequest {
    pub fn new(request: Request) -> Self {
        let (head, body) = request.into_parts();
        Self { head, body: RequestBody::new(body), buffer_permits: Vec::new() }
    }

    /// Buffers the body within `principal`'s capacity share.
    pub async fn read_body(&mut self, gateway: &Gateway, principal: &Principal) -> Result<Bytes> {
        let (key, permits) = (head::get_capacity_key(gateway, &self.head, principal), &mut self.buffer_permits);
        let reserve_bytes = |bytes| {
            let to_capacity_error = |_| Reason::Unavailable.with_message("too many large requests are in progress");
            gateway
                .buffer_limiter
                .acquire_permit(key, bytes)
                .map(|permit| permits.push(permit))
                .map_err(to_capacity_error)
        };
        let body = self.body.read_to_end(gateway.config.max_request_bytes, reserve_bytes).await?;
        hub_runtime::offload::offload_if_large(body.len()).await;
        Ok(body)
    }
}

impl FromRequest<Gateway> for UnreadRequest {
    type Rejection = Rejection;

    async fn from_request(request: Request, _: &Gateway) -> Result<Self, Rejection> {
        Ok(Self::new(request))
    }
}

/// A JSON body. It uses the capacity share of the caller that an earlier `Auth` argument accepted.
pub struct JsonBody<T> {
    pub body: T,
    _permits: Vec<Permit>,
}

impl<T: DeserializeOwned> FromRequest<Gateway> for JsonBody<T> {
    type Rejection = Rejection;

    async fn from_request(request: Request, gateway: &Gateway) -> Result<Self, Rejection> {
        let mut request = UnreadRequest::new(request);
        let credential = request.head.extensions.remove().unwrap_or_else(VerifiedCredential::anonymous);
        let bytes = request.read_body(gateway, credential.principal()).await?;
        Ok(Self { body: json::read_bytes(&bytes)?, _permits: request.buffer_permits })
    }
}

/// A JSON body and its caller, identified by the body's `ownerToken` if present, otherwise by `Authorization`.
///
/// The caller can be anonymous. The internal service that receives the request authorizes it.
pub struct BodyWithCaller<T = serde::de::IgnoredAny> {
    pub body: T,
    /// Includes the client address, for the audit log and rate limits.
    pub caller: Option<Caller>,
    _permits: Vec<Permit>,
}

impl<T: DeserializeOwned> FromRequest<Gateway> for BodyWithCaller<T> {
    type Rejection = Rejection;

    async fn from_request(request: Request, gateway: &Gateway) -> Result<Self, Rejection> {
        define_lenient_struct! { struct OwnerTokenField { owner_token | "owner_token": String, } }
        let mut request = UnreadRequest::new(request);
        let mut credential = Auth::<AnyCaller>::authenticate_caller(gateway, &request.head).await?.credential;
        let bytes = request.read_body(gateway, credential.principal()).await?;
        let OwnerTokenField { owner_token } = json::read_bytes(&bytes)?;
        if !owner_token.is_empty() {
            let owner = gateway.authenticator.verify_token(&owner_token).await?;
            credential = Auth::<AnyCaller>::admit_credential(gateway, &request.head, owner)?.credential;
        }
        let address = head::get_client_address(&request.head, &gateway.config.trusted_proxies);
        let caller = encode_actor(credential.principal(), address);
        Ok(Self { body: json::read_bytes(&bytes)?, caller, _permits: request.buffer_permits })
    }
}
