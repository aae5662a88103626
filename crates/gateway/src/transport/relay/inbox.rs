//! An agent's inbox, by polling and as a stream.

use axum::extract;
use axum::response::Response;
use futures::TryStreamExt;
use http::HeaderMap;
use hub_domain::TaskView;
use hub_model::json::{Integer, Seconds};
use hub_model::request::parse_history_length;
use hub_model::{Dialect, Error, Json, Result, State, Task, define_lenient_struct};
use hub_proto::segment::join_segments;
use hub_proto::{InboxPage, InboxRequest};
use prost::Message;

use crate::service::Gateway;
use crate::transport::http::auth::{AgentOnly, Auth};
use crate::transport::http::errors::ErrorFormat;
use crate::transport::http::extract::{Pagination, PathId, Query};
use crate::transport::http::head::get_header;
use crate::transport::http::openapi::EVENT_STREAM_MEDIA_TYPE;
use crate::transport::http::response::{JsonResponse, define_response_body, respond_json};
use crate::transport::http::sse;
use crate::transport::http::table::Table;

/// The public name of each `ItemKind`, indexed by its discriminant.
const ITEM_KINDS: [&str; 4] = ["task_new", "task_message", "task_canceled", "task_update"];

pub fn add_routes(table: &mut Table) {
    table
        .add_route(ErrorFormat::Relay, "GET /relay/inbox/{id}", "Read the inbox", read_inbox)
        .with_query::<InboxQuery>()
        .with_pagination();
    table
        .add_route(ErrorFormat::Relay, "GET /relay/stream/{id}", "Follow the inbox", follow_inbox)
        .with_query::<InboxQuery>()
        .with_response_media_type(EVENT_STREAM_MEDIA_TYPE);
}

define_lenient_struct! {
    #[derive(schemars::JsonSchema)]
    struct InboxQuery {
        /// The `seq` of the last item that was read.
        after: Integer,
        wait: Seconds,
        /// A comma-separated list of the item kinds to return.
        kinds: String,
        /// The maximum number of messages in each snapshot's history.
        history_length | "history_length": Integer,
    }
}

define_response_body!(
    struct Item {
        seq: i64,
        kind: &'static str,
        state: State,
        #[schemars(with = "Task")]
        snapshot: Json,
        /// True if a later item has this task, so that `snapshot` has only the latest message and no artifacts.
        #[serde(default, skip_serializing_if = "std::ops::Not::not")]
        superseded: bool,
        /// Set only in a stream: true if the retention policy deleted items at or near this `seq`.
        #[serde(default, skip_serializing_if = "std::ops::Not::not")]
        gap: bool,
    }
);

define_response_body!(
    struct Page {
        items: Vec<Item>,
        cursor: i64,
        #[serde(default, skip_serializing_if = "std::ops::Not::not")]
        gap: bool,
    }
);

fn decode_page(page: InboxPage) -> Result<Page> {
    let mut items = Vec::new();
    for item in page.items {
        let (kind, state) = (ITEM_KINDS[item.kind() as usize], State::from_stored(item.state));
        let snapshot = Json::of(&Dialect::Relay.to_view(&TaskView::from(item.task.unwrap_or_default()).to_task()?));
        items.push(Item { seq: item.seq, kind, state, snapshot, superseded: item.is_superseded, gap: false });
    }
    Ok(Page { items, cursor: page.cursor, gap: page.gap })
}

fn build_inbox_request(
    auth: &Auth<AgentOnly>,
    id: String,
    query: InboxQuery,
    pagination: &Pagination,
) -> Result<InboxRequest> {
    let InboxQuery { after, wait, kinds, history_length } = query;
    let kinds = kinds.split(',').filter(|kind| !kind.is_empty()).map(|kind| {
        let kind_index = ITEM_KINDS.iter().position(|name| *name == kind);
        kind_index
            .map(|kind_index| kind_index as i32)
            .ok_or_else(|| Error::invalid("kinds", format!("unknown kind `{kind}`")))
    });
    Ok(InboxRequest {
        caller: auth.to_caller(),
        agent_id: id,
        after: after.0,
        history_length: parse_history_length(history_length)?,
        limit: pagination.page.limit,
        wait: super::work::parse_wait_ms(wait)?,
        kinds: kinds.collect::<Result<_>>()?,
    })
}

async fn read_inbox(
    extract::State(gateway): extract::State<Gateway>,
    auth: Auth<AgentOnly>,
    PathId(id): PathId,
    Query(query): Query<InboxQuery>,
    pagination: Pagination,
) -> Result<JsonResponse<Page>> {
    let agent_id = auth.principal().require_agent()?.id;
    let request = build_inbox_request(&auth, id, query, &pagination)?;
    let _presence_guard = if request.wait > 0 { Some(gateway.presence.mark_online(agent_id).await) } else { None };
    let (cursor, is_long_poll) = (request.after.unwrap_or(0), request.wait > 0);
    let page = match auth.credential.run_while_valid(&gateway, gateway.router.clone().read_inbox(request)).await {
        // At shutdown, a long poll returns an empty page.
        Err(error) if is_long_poll && error == Error::shutting_down() => {
            hub_proto::InboxPage { cursor, ..Default::default() }
        }
        result => result?.into_inner(),
    };
    gateway.admit_response(auth.principal(), page.encoded_len()).await?;
    respond_json(&decode_page(page)?)
}

async fn follow_inbox(
    extract::State(gateway): extract::State<Gateway>,
    auth: Auth<AgentOnly>,
    PathId(id): PathId,
    Query(query): Query<InboxQuery>,
    pagination: Pagination,
    headers: HeaderMap,
) -> Result<Response> {
    let agent_id = auth.principal().require_agent()?.id;
    let mut request = build_inbox_request(&auth, id, query, &pagination)?;
    if let Some(last_event_id) = get_header(&headers, "last-event-id") {
        request.after =
            Some(last_event_id.parse().map_err(|_| Error::invalid("Last-Event-ID", "must be an item's seq"))?);
    }
    let permit = gateway.admit_stream(auth.principal())?;
    let segments = gateway.router_streams.clone().follow_inbox(request).await?.into_inner();
    let pages = join_segments::<InboxPage>(segments);
    let presence_guard = gateway.presence.mark_online(agent_id).await;
    let mut pages = Box::pin(auth.credential.guard_stream(&gateway, permit, pages));
    Ok(sse::build_feed_response(async_stream::try_stream! {
        let (_presence_guard, mut has_gap) = (presence_guard, false);
        while let Some(page) = pages.try_next().await? {
            has_gap |= page.gap;
            let (byte_count, mut gap) = (page.encoded_len(), has_gap);
            has_gap &= page.items.is_empty();
            let encode_item = move |item: Item| sse::encode_event(Some(item.seq), &Item { gap: std::mem::take(&mut gap), ..item });
            let encode_page = move || Ok(Vec::from_iter(decode_page(page)?.items.into_iter().map(encode_item)));
            for event in gateway.admit_stream_item(auth.principal(), byte_count, encode_page).await? {
                yield event;
            }
        }
    }))
}
