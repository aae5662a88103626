//! Agent search, presence and the timeline.

use axum::extract;
use axum::response::Response;
use futures::TryStreamExt;
use http::request::Parts;
use hub_domain::AgentId;
use hub_model::{Error, Object, Reason, Result, State, define_lenient_struct, time};
use hub_proto::{AgentIds, Caller, Entry, SearchRequest, TimelineEvent};
use serde_json::json;

use crate::service::Gateway;
use crate::transport::a2a;
use crate::transport::http::auth::{AgentOnly, AnyCaller, Auth};
use crate::transport::http::errors::ErrorFormat;
use crate::transport::http::extract::{Pagination, PathId, Query};
use crate::transport::http::head::{get_capacity_key, get_query_param};
use crate::transport::http::openapi::EVENT_STREAM_MEDIA_TYPE;
use crate::transport::http::response::{JsonResponse, OkResponse, define_response_body, respond_json, respond_ok_with};
use crate::transport::http::sse;
use crate::transport::http::table::Table;

pub fn add_routes(table: &mut Table) {
    table
        .add_route(
            ErrorFormat::Relay,
            "GET /relay/agents",
            "List or search the agents visible to the caller",
            search_agents,
        )
        .with_query::<SearchQuery>()
        .with_pagination();
    table.add_route(ErrorFormat::Relay, "GET /.well-known/{id}.json", "Get an agent's card", get_card).with_cors();
    table.add_route(ErrorFormat::Relay, "POST /relay/heartbeat", "Report that the agent is online", record_heartbeat);
    table
        .add_route(ErrorFormat::Relay, "GET /relay/events", "Follow the timeline", stream_timeline)
        .with_response_media_type(EVENT_STREAM_MEDIA_TYPE);
}

define_lenient_struct! {
    #[derive(schemars::JsonSchema)]
    struct SearchQuery {
        /// Search terms to match in cards.
        q: String,
        skill: String,
        online: Option<bool>,
    }
}

define_response_body!(
    struct Presence {
        online: bool,
    }
);

async fn search_agents(
    extract::State(gateway): extract::State<Gateway>,
    auth: Auth<AnyCaller>,
    Query(query): Query<SearchQuery>,
    pagination: Pagination,
) -> Result<JsonResponse<Vec<Entry>>> {
    let SearchQuery { q: search_text, skill, online } = query;
    let request =
        SearchRequest { caller: auth.to_caller(), page: pagination.to_page(), query: search_text, skill, online };
    let entries = gateway.directory.clone().search(request).await?.into_inner();
    pagination.add_next_link(respond_json(&entries.items)?, &entries.next_cursor)
}

async fn get_card(
    extract::State(gateway): extract::State<Gateway>,
    auth: Auth<AnyCaller>,
    PathId(id): PathId,
    head: Parts,
) -> Result<JsonResponse<Object>> {
    if id.is_empty() {
        return Err(Error::unknown_agent());
    }
    a2a::cards::serve_card(&gateway, auth.principal(), &head, id, a2a::cards::CardVariant::Current).await
}

async fn record_heartbeat(
    extract::State(gateway): extract::State<Gateway>,
    auth: Auth<AgentOnly>,
) -> Result<OkResponse<Presence>> {
    let ids = vec![AgentId::encode(auth.principal().require_agent()?.id)];
    gateway.directory.clone().record_heartbeats(AgentIds { ids }).await?;
    respond_ok_with(Presence { online: true })
}

/// A browser's `EventSource` cannot set headers, so only this route also accepts `?token=`.
async fn stream_timeline(
    extract::State(gateway): extract::State<Gateway>,
    mut auth: Auth<AnyCaller>,
    head: Parts,
) -> Result<Response> {
    if let Some(token) = get_query_param(&head, "token") {
        auth = Auth::admit_credential(&gateway, &head, gateway.authenticator.verify_token(&token).await?)?;
        // Proxies log URLs, and a user token never expires.
        if auth.principal().is_owner() && auth.principal().validity().expires_at.is_none() {
            let error = Reason::Forbidden.with_message("a user token is not accepted in `?token=`");
            return Err(error.with_hint("Send it as `Authorization: Bearer <token>`, or use a token that expires."));
        }
    }
    let permit = gateway
        .timeline_limiter
        .acquire_permit(get_capacity_key(&gateway, &head, auth.principal()), 1)
        .map_err(|error| error.into_error("timeline streams"))?;
    let stream_permit = gateway.admit_stream(auth.principal())?;
    let presence_events = gateway.directory.clone().watch_presence(Caller::from(auth.principal())).await?.into_inner();
    let task_events = gateway.router_streams.clone().watch_tasks(Caller::from(auth.principal())).await?.into_inner();
    let encode_event = move |event: TimelineEvent| {
        let _permit = &permit;
        let mut data = json!({"type": event.r#type, "time": time::to_seconds(event.time)});
        let string_fields = [
            ("agentId", event.agent_id),
            ("taskId", event.task_id),
            ("requestId", event.request_id),
            ("from", event.from),
            ("to", event.to),
        ];
        string_fields
            .into_iter()
            .filter(|(_, value)| !value.is_empty())
            .for_each(|(key, value)| data[key] = value.into());
        if event.state != 0 {
            data["state"] = json!(State::from_stored(event.state));
        }
        sse::encode_event(None, &data)
    };
    Ok(sse::build_feed_response(
        auth.credential
            .guard_stream(&gateway, stream_permit, futures::stream::select(presence_events, task_events))
            .map_ok(encode_event),
    ))
}
