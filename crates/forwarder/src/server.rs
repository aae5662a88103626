//! The A2A operations of one server, over JSON-RPC (v1.0 or v0.3) or HTTP+JSON (v1.0).

use std::time::Duration;

use futures::StreamExt;
use futures::stream::BoxStream;
use hub_client::build_path;
use hub_model::request::build_json_rpc_request;
use hub_model::{Dialect, Event, Json, Message, Object, Stamp, Task, json};
use reqwest::header::{ACCEPT, CONTENT_TYPE};
use reqwest::{RequestBuilder, StatusCode};
use serde::{Deserialize, Serialize};
use serde_json::value::RawValue;
use serde_json::{Value, json};
use url::Url;

use crate::card::{Binding, Interface, normalize_card, select_interface};
use crate::connection::Connection;
use crate::error::ServerError;

const REQUEST_TIMEOUT: Duration = Duration::from_secs(30);
const MAX_CARD_BYTES: usize = 1 << 20;
const CARD_PATHS: [&str; 2] = ["/.well-known/agent-card.json", "/.well-known/agent.json"];

pub type EventStream = BoxStream<'static, Result<Event, ServerError>>;

/// An A2A server, configured from its card.
pub struct Server {
    /// The fields of the server's card that the hub publishes.
    pub card: Object,
    pub(crate) connection: Connection,
    pub(crate) supports_streaming: bool,
    interface: Interface,
    /// The endpoint in the card, then the configured URL, which differs behind a proxy that adds a path prefix.
    endpoint_urls: Vec<Url>,
}

/// The v1.0 method, the v0.3 method, and the suffix of the HTTP+JSON path. An empty suffix is a `GET`.
struct Operation(&'static str, &'static str, &'static str);

pub struct SendOptions<'a> {
    pub metadata: &'a Object,
    pub stamp: &'a Stamp,
    pub is_streaming: bool,
    pub is_blocking: bool,
}

fn parse_event(status: StatusCode, body: &[u8], token: &str) -> Result<Event, ServerError> {
    #[derive(Deserialize)]
    struct Envelope<'a> {
        #[serde(borrow)]
        result: Option<&'a RawValue>,
        error: Option<&'a RawValue>,
    }
    match json::read_bytes(body) {
        Ok(Envelope { result: Some(result), .. }) => Ok(Event::read(result.get())?),
        Ok(Envelope { error: None, .. }) if status.is_success() => Ok(Event::read(json::decode_document(body)?)?),
        _ => Err(ServerError::from_response(status, body, token)),
    }
}

async fn fetch_card(connection: &Connection, url: Url) -> Result<Value, ServerError> {
    let request = connection.http.get(url).header("a2a-version", "1.0").timeout(REQUEST_TIMEOUT).build()?;
    let response = connection.send_request(request).await?;
    let mut card_connection = connection.clone();
    card_connection.max_message_bytes = MAX_CARD_BYTES;
    let (status, body) = (response.status(), card_connection.read_body(response).await?);
    if !status.is_success() {
        return Err(ServerError::from_response(status, &body, &connection.token));
    }
    let card = json::read_bytes(&body).ok().filter(|card: &Value| card != &json!({}));
    card.ok_or_else(|| ServerError::Unsupported("the response is not a card".into()))
}

impl Server {
    /// Reads the card at either well-known path. The configured URL may also be that of the card itself.
    pub async fn discover(mut connection: Connection) -> Result<Self, ServerError> {
        let base_url = &mut connection.origin.base_url;
        let base_path = CARD_PATHS.iter().find_map(|path| base_url.path().strip_suffix(path)).map(String::from);
        base_path.inspect(|path| base_url.set_path(path));
        let (base_url, mut result) = (base_url.clone(), Err(ServerError::Unsupported(String::new())));
        for path in CARD_PATHS {
            if let Err(ServerError::Unsupported(_)) = result {
                let mut card_url = base_url.clone();
                card_url.set_path(&format!("{}{path}", base_url.path().trim_end_matches('/')));
                result = fetch_card(&connection, card_url).await;
            }
        }
        let card = result.map_err(|error| match error {
            ServerError::Unsupported(cause) => {
                ServerError::Failed(format!("there is no card at {}: {cause}", CARD_PATHS.join(" or ")))
            }
            error => error,
        })?;
        let interface = select_interface(&card).map_err(ServerError::Failed)?;
        let advertised_url = base_url.join(&interface.url).ok().filter(|url| url.scheme().starts_with("http"));
        let mut endpoint_urls = Vec::from_iter(advertised_url.iter().map(|url| connection.origin.rebase_url(url)));
        endpoint_urls.push(base_url);
        endpoint_urls.dedup();
        connection.origin.advertised_url = advertised_url;
        Ok(Self {
            card: normalize_card(&card).into_iter().map(|(key, value)| (key, Json::of(&value))).collect(),
            supports_streaming: card["capabilities"]["streaming"] == true,
            connection,
            interface,
            endpoint_urls,
        })
    }

    fn get_dialect(&self) -> Dialect {
        if let Binding::JsonRpc(dialect) = self.interface.binding { dialect } else { Dialect::V1 }
    }

    /// `resource` is the HTTP+JSON path without the operation's suffix.
    fn build_request(
        &self,
        mut url: Url,
        operation: &Operation,
        resource: &str,
        params: &impl Serialize,
    ) -> RequestBuilder {
        #[derive(Serialize)]
        struct TenantParams<'a, P> {
            #[serde(skip_serializing_if = "str::is_empty")]
            tenant: &'a str,
            #[serde(flatten)]
            params: P,
        }
        let (Operation(v1_method, v03_method, suffix), http) = (operation, &self.connection.http);
        let (method, version) =
            if self.get_dialect() == Dialect::V1 { (v1_method, "1.0") } else { (v03_method, "0.3") };
        let tenant = &self.interface.tenant[..];
        let request = if self.interface.binding == Binding::HttpJson {
            let tenant_path = if tenant.is_empty() { String::new() } else { build_path(&[tenant]) };
            url.set_path(&format!("{}{tenant_path}{resource}{suffix}", url.path().trim_end_matches('/')));
            if suffix.is_empty() { http.get(url) } else { http.post(url).json(params) }
        } else {
            http.post(url).json(&build_json_rpc_request(method, TenantParams { tenant, params }))
        };
        request.header("a2a-version", version)
    }

    /// Returns the events of a streamed response, or the single event of a non-streamed response.
    async fn call_operation(&self, build_request: impl Fn(Url) -> RequestBuilder) -> Result<EventStream, ServerError> {
        let mut first_error = None;
        for url in &self.endpoint_urls {
            let response = self.connection.send_request(build_request(url.clone()).build()?).await?;
            let (status, content_type) = (response.status(), response.headers().get(CONTENT_TYPE));
            if content_type.is_some_and(|value| value.as_bytes().starts_with(b"text/event-stream")) {
                let (events, token) = (self.connection.read_events(response), self.connection.token.clone());
                return Ok(events.map(move |data| parse_event(status, data?.as_bytes(), &token)).boxed());
            }
            match parse_event(status, &self.connection.read_body(response).await?, &self.connection.token) {
                Err(error @ ServerError::Unsupported(_)) if status.is_client_error() => {
                    first_error.get_or_insert(error)
                }
                result => return Ok(futures::stream::iter([Ok(result?)]).boxed()),
            };
        }
        Err(first_error.expect("there is at least one endpoint"))
    }

    pub(crate) async fn send_message(
        &self,
        message: &Message,
        options: &SendOptions<'_>,
    ) -> Result<EventStream, ServerError> {
        #[derive(Serialize)]
        struct Params<'a, M> {
            message: M,
            metadata: &'a Object,
            configuration: Value,
        }
        let SendOptions { metadata, stamp, is_streaming, is_blocking } = *options;
        // Some servers require `acceptedOutputModes` in any `configuration`.
        let mut configuration = json!({"acceptedOutputModes": stamp.accepted_output_modes});
        match self.get_dialect() {
            Dialect::V1 => configuration["returnImmediately"] = (!is_blocking).into(),
            _ => configuration["blocking"] = is_blocking.into(),
        }
        let (operation, media_types) = match is_streaming {
            true => (Operation("SendStreamingMessage", "message/stream", ":stream"), "text/event-stream, */*"),
            false => (Operation("SendMessage", "message/send", ":send"), "*/*"),
        };
        let params = Params { message: self.get_dialect().to_view(message), metadata, configuration };
        let extensions = [&stamp.extensions[..], &stamp.undeclared_extensions].concat().join(",");
        let headers = [
            ("traceparent", &stamp.traceparent),
            ("tracestate", &stamp.tracestate),
            ("a2a-extensions", &extensions),
            ("x-a2a-extensions", &extensions),
        ];
        self.call_operation(|url| {
            let request = self.build_request(url, &operation, "/message", &params).header(ACCEPT, media_types);
            let non_empty_headers = headers.iter().filter(|(_, value)| !value.is_empty());
            non_empty_headers.fold(request, |request, (name, value)| request.header(*name, *value))
        })
        .await
    }

    async fn call_task_operation(&self, operation: Operation, id: &str) -> Result<Task, ServerError> {
        let (resource, params) = (build_path(&["tasks", id]), json!({"id": id}));
        let build_request = |url| self.build_request(url, &operation, &resource, &params).timeout(REQUEST_TIMEOUT);
        match self.call_operation(build_request).await?.next().await.transpose()? {
            Some(Event::Task(task)) => Ok(task),
            _ => Err(ServerError::Failed("the response is not a task".into())),
        }
    }

    pub(crate) async fn get_task(&self, id: &str) -> Result<Task, ServerError> {
        self.call_task_operation(Operation("GetTask", "tasks/get", ""), id).await
    }

    pub(crate) async fn cancel_task(&self, id: &str) -> Result<Task, ServerError> {
        self.call_task_operation(Operation("CancelTask", "tasks/cancel", ":cancel"), id).await
    }
}
