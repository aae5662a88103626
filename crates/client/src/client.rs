//! Requests to one hub, with their credential and retries.

use std::sync::Arc;
use std::time::Duration;

use futures::FutureExt;
use futures::future::BoxFuture;
use hub_model::{Reason, define_lenient_struct, json};
use parking_lot::Mutex;
use percent_encoding::{AsciiSet, NON_ALPHANUMERIC, utf8_percent_encode};
use reqwest::header::HeaderName;
use reqwest::{Method, RequestBuilder, Response};
use serde::Serialize;
use serde::de::DeserializeOwned;
use tokio::sync::OnceCell;
use url::Url;

use crate::job_state::JobState;
use crate::retry::retry_call;
use crate::{Error, Result, Store};

pub const DEFAULT_HUB_URL: &str = "http://127.0.0.1:8123";
const CONNECT_TIMEOUT: Duration = Duration::from_secs(10);
/// Maximum time without response bytes. It exceeds the claim long-poll timeout and the SSE keep-alive interval.
pub(crate) const IDLE_TIMEOUT: Duration = Duration::from_secs(45);
const PATH_SEGMENT_ESCAPE_SET: &AsciiSet = &NON_ALPHANUMERIC.remove(b'-').remove(b'_');

/// Supplies a token that expires. Renewal sends its requests through `client`.
pub(crate) trait TokenSource: Send + Sync {
    /// The time, in epoch milliseconds, from which `get_token` renews the token.
    fn renewal_time(&self) -> i64;

    fn get_token<'a>(&'a self, client: &'a Client) -> BoxFuture<'a, String>;

    /// Returns a replacement for `old_token`, which is invalid or due for renewal.
    fn renew_token<'a>(&'a self, client: &'a Client, old_token: &'a str) -> BoxFuture<'a, Result<String>>;
}

#[derive(Clone)]
pub(crate) enum Credential {
    None,
    Fixed(String),
    Renewable(Arc<dyn TokenSource>),
    /// A token whose identity lookup failed transiently. It is sent unchanged until a worker imports it at start-up.
    PendingImport {
        token: String,
        store: Store,
        owner_token: Option<String>,
    },
}

struct HubConnection {
    url: String,
    http_client: reqwest::Client,
    public_url: OnceCell<String>,
    logged_warnings: Mutex<Vec<String>>,
}

/// A client for one hub. Clones share a connection pool. It sends its token only to that hub and follows no redirect.
#[derive(Clone)]
pub struct Client {
    hub: Arc<HubConnection>,
    pub(crate) credential: Credential,
    /// The job whose trace context requests continue.
    pub(crate) current_job: Option<Arc<JobState>>,
    /// Whether the task of `current_job` is the default parent of sends.
    pub(crate) sends_children: bool,
}

define_lenient_struct! {
    /// The principal that a credential authenticates.
    #[derive(Serialize)]
    pub struct Identity {
        pub kind: String,
        pub user_id: String,
        pub agent_id: String,
        pub instance: String,
        pub subject: String,
        pub scopes: Vec<String>,
        pub expires_at: f64,
        pub public_url: String,
        /// Pending changes that affect the tenant.
        #[serde(skip_serializing_if = "Vec::is_empty")]
        pub warnings: Vec<String>,
    }
}

/// The first items of a list.
pub struct ListPrefix<T> {
    pub items: Vec<T>,
    pub has_more: bool,
}

/// Joins `segments` into a URL path, percent-encoding each one.
pub fn build_path(segments: &[&str]) -> String {
    segments
        .iter()
        .flat_map(|segment| ["/"].into_iter().chain(utf8_percent_encode(segment, PATH_SEGMENT_ESCAPE_SET)))
        .collect()
}

/// Overwrites the `traceparent` and `tracestate` headers. An empty or invalid value is ignored.
pub(crate) fn set_trace_headers(
    request: RequestBuilder,
    traceparent: Option<&str>,
    tracestate: Option<&str>,
) -> RequestBuilder {
    let headers = [("traceparent", traceparent), ("tracestate", traceparent.and(tracestate))].into_iter().filter_map(
        |(name, value)| Some((HeaderName::from_static(name), value.filter(|value| !value.is_empty())?.parse().ok()?)),
    );
    request.headers(headers.collect())
}

impl Client {
    pub fn new(hub_url: &str) -> Result<Self> {
        Self::from_builder(hub_url, reqwest::Client::builder())
    }

    /// Like [`new`](Self::new), and ignores the system's proxy settings.
    pub fn without_proxy(hub_url: &str) -> Result<Self> {
        Self::from_builder(hub_url, reqwest::Client::builder().no_proxy())
    }

    fn from_builder(hub_url: &str, builder: reqwest::ClientBuilder) -> Result<Self> {
        let create_url_error =
            |reason: String| Reason::Invalid.with_message(format!("`{hub_url}` is not a valid hub URL: {reason}"));
        let url = Url::parse(hub_url.trim()).ok().filter(|url| matches!(url.scheme(), "http" | "https"));
        let url = url.ok_or_else(|| create_url_error("it must start with http:// or https://".into()))?;
        let mut http_client = builder.redirect(reqwest::redirect::Policy::none()).connect_timeout(CONNECT_TIMEOUT);
        if url.scheme() == "http" {
            // Loading the system's certificates dominates a command's start-up time.
            http_client = http_client.tls_certs_only([]);
        }
        if matches!(url.host_str(), Some("localhost" | "127.0.0.1" | "[::1]")) {
            http_client = http_client.no_proxy();
        }
        let http_client = http_client.build().map_err(|error| create_url_error(error.to_string()))?;
        let hub = HubConnection {
            url: url.as_str().trim_end_matches('/').into(),
            http_client,
            public_url: OnceCell::new(),
            logged_warnings: Mutex::default(),
        };
        Ok(Self { hub: Arc::new(hub), credential: Credential::None, current_job: None, sends_children: false })
    }

    pub(crate) fn with_credential(&self, credential: Credential) -> Self {
        Self { credential, sends_children: false, ..self.clone() }
    }

    /// Returns a client that sends `token` and never renews it.
    pub fn with_token(&self, token: &str) -> Self {
        self.with_credential(Credential::Fixed(token.trim().into()))
    }

    pub fn url(&self) -> &str {
        &self.hub.url
    }

    /// The hub's advertised URL, which may differ from [`url`](Self::url).
    pub async fn public_url(&self) -> Result<&str> {
        Ok(self
            .hub
            .public_url
            .get_or_try_init(async || self.get_identity().await.map(|identity| identity.public_url))
            .await?)
    }

    /// Returns the identity of the credential, and logs its warnings.
    pub async fn get_identity(&self) -> Result<Identity> {
        self.get_json("/relay/whoami").await.inspect(|identity: &Identity| self.log_warnings(&identity.warnings))
    }

    /// Logs each of `warnings` that was absent from the previous call.
    pub(crate) fn log_warnings(&self, warnings: &[String]) {
        let previous_warnings = std::mem::replace(&mut *self.hub.logged_warnings.lock(), warnings.into());
        for warning in warnings.iter().filter(|warning| !previous_warnings.contains(warning)) {
            tracing::warn!("{warning}");
        }
    }

    pub fn build_request(&self, method: Method, path: &str) -> RequestBuilder {
        let request = self.hub.http_client.request(method, format!("{}{path}", self.hub.url));
        let stamp = self.current_job.as_ref().map(|job| job.task.stamp()).unwrap_or_default();
        set_trace_headers(request, Some(&stamp.traceparent), Some(&stamp.tracestate))
    }

    pub(crate) fn wrap_transport_error(&self, error: impl std::error::Error) -> Error {
        let causes = std::iter::successors(Some(&error as &dyn std::error::Error), |error| error.source());
        Error::Unreachable {
            hub: self.hub.url.clone(),
            cause: causes.last().map(ToString::to_string).unwrap_or_default(),
        }
    }

    async fn send_with_token(&self, request: RequestBuilder, token: Option<&str>) -> Result<Response> {
        let request = token.into_iter().fold(request, RequestBuilder::bearer_auth);
        let response = request.send().await.map_err(|error| match error.is_builder() {
            true => Reason::Invalid.with_message("the token or a header value contains invalid characters").into(),
            false => self.wrap_transport_error(error),
        })?;
        match response.status() {
            status if status.is_success() => Ok(response),
            status => {
                let seconds =
                    response.headers().get("retry-after").and_then(|value| value.to_str().ok()?.parse::<u32>().ok());
                let error = Error::from_response(status.as_u16(), &response.bytes().await.unwrap_or_default());
                Err(error.with_retry_after(seconds.map(|seconds| Duration::from_secs(seconds.into()))))
            }
        }
    }

    /// Sends the request with the client's token. If a renewable token is rejected, renews it and sends again.
    pub(crate) fn send_authenticated_request<'a>(
        &'a self,
        create_request: impl Fn() -> Result<RequestBuilder> + Send + Sync + 'a,
    ) -> BoxFuture<'a, Result<Response>> {
        async move {
            let renewer = match &self.credential {
                Credential::None => return self.send_with_token(create_request()?, None).await,
                Credential::Fixed(token) | Credential::PendingImport { token, .. } => {
                    return self.send_with_token(create_request()?, Some(token)).await;
                }
                Credential::Renewable(renewer) => renewer,
            };
            let mut token = renewer.get_token(self).await;
            loop {
                match self.send_with_token(create_request()?, Some(&token)).await {
                    Err(error) if error.is_bad_credential() => token = renewer.renew_token(self, &token).await?,
                    result => return result,
                }
            }
        }
        .boxed()
    }

    /// Sends `request` without retries and returns the response with its body unread. The request body must be
    /// cloneable.
    pub async fn open_stream(&self, request: &RequestBuilder) -> Result<Response> {
        let clone_request = || {
            Ok(request
                .try_clone()
                .ok_or_else(|| Reason::Invalid.with_message("the request is invalid or its body cannot be cloned"))?)
        };
        tokio::time::timeout(IDLE_TIMEOUT, self.send_authenticated_request(clone_request))
            .await
            .map_err(|timeout_error| self.wrap_transport_error(timeout_error))?
    }

    /// Retries up to 4 times on a transient error, so `request` must be idempotent.
    pub(crate) async fn fetch_bytes(
        &self,
        request: RequestBuilder,
    ) -> Result<(reqwest::header::HeaderMap, bytes::Bytes)> {
        let request = request.timeout(IDLE_TIMEOUT);
        retry_call(|| self.fetch_bytes_once(&request)).await
    }

    pub(crate) async fn fetch_bytes_once(
        &self,
        request: &RequestBuilder,
    ) -> Result<(reqwest::header::HeaderMap, bytes::Bytes)> {
        let mut response = self.open_stream(request).await?;
        let headers = std::mem::take(response.headers_mut());
        Ok((headers, response.bytes().await.map_err(|error| self.wrap_transport_error(error))?))
    }

    pub(crate) async fn fetch_json<T: DeserializeOwned>(&self, request: RequestBuilder) -> Result<T> {
        Ok(json::read_bytes(&self.fetch_bytes(request).await?.1)?)
    }

    pub async fn get_json<T: DeserializeOwned>(&self, path: &str) -> Result<T> {
        self.fetch_json(self.build_request(Method::GET, path)).await
    }

    pub async fn send_json<T: DeserializeOwned>(&self, method: Method, path: &str, body: &impl Serialize) -> Result<T> {
        self.fetch_json(self.build_request(method, path).json(body)).await
    }

    /// Returns the items of every page of a list.
    pub async fn list_all_items<T: DeserializeOwned>(&self, path: &str, query: &[(&str, &str)]) -> Result<Vec<T>> {
        Ok(self.list_first_items(path, query, usize::MAX).await?.items)
    }

    /// Returns the first `limit` items of a list.
    pub async fn list_first_items<T: DeserializeOwned>(
        &self,
        path: &str,
        query: &[(&str, &str)],
        limit: usize,
    ) -> Result<ListPrefix<T>> {
        let (mut items, mut cursor) = (Vec::new(), Some(String::new()));
        while let Some(page_cursor) = cursor.take_if(|_| items.len() < limit) {
            let request = self
                .build_request(Method::GET, path)
                .query(query)
                .query(&[("cursor", page_cursor), ("limit", (limit - items.len()).min(1000).to_string())]);
            let (headers, body) = self.fetch_bytes(request).await?;
            items.extend(
                serde_json::from_slice::<Vec<T>>(&body)
                    .map_err(|error| Reason::NotJson.with_message(error.to_string()))?,
            );
            // Only the cursor is read from the `Link` header, so that the token is never sent to another origin.
            let next_url =
                headers.get("link").and_then(|link| Url::parse(link.to_str().ok()?.split(['<', '>']).nth(1)?).ok());
            cursor = next_url.and_then(|next_url| {
                next_url.query_pairs().find(|(name, _)| name == "cursor").map(|(_, value)| value.into())
            });
        }
        Ok(ListPrefix { items, has_more: cursor.is_some() })
    }
}
