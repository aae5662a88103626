//! Streams a file, or a byte range of it, from the artifact service.

use std::ops::Bound;

use axum::body::Body;
use axum::extract::State;
use axum::response::{IntoResponse, Response};
use futures::TryStreamExt;
use headers::{AcceptRanges, ContentLength, ContentRange, ETag, HeaderMapExt, IfNoneMatch, IfRange, Range};
use http::header::{CACHE_CONTROL, CONTENT_DISPOSITION, CONTENT_SECURITY_POLICY, CONTENT_TYPE, X_CONTENT_TYPE_OPTIONS};
use http::{HeaderMap, Method, StatusCode};
use hub_model::{Error, Reason, Result, define_lenient_struct};
use hub_proto::{DownloadRequest, FileQuery};
use percent_encoding::{AsciiSet, NON_ALPHANUMERIC, utf8_percent_encode};

use crate::service::Gateway;
use crate::service::capacity::CapacityKey;
use crate::transport::http::auth::{A2aCaller, Auth};
use crate::transport::http::errors;
use crate::transport::http::extract::Query;
use crate::transport::http::head::PathParams;

const FILE_NAME_ESCAPE_SET: &AsciiSet = &NON_ALPHANUMERIC.remove(b'.').remove(b'-').remove(b'_');

define_lenient_struct! {
    #[derive(schemars::JsonSchema)]
    pub struct DownloadQuery {
        /// The file is served only if it belongs to this task.
        task: String,
    }
}

/// Returns the offset and length of a single range, or `None` if it is unsatisfiable. Multiple ranges select the whole
/// file.
fn resolve_range(range: &Range, size: u64) -> Option<(u64, u64)> {
    match range.satisfiable_ranges(size).collect::<Vec<_>>()[..] {
        [(Bound::Included(start_offset), end_bound)] => {
            let end_offset = if let Bound::Included(last_offset) = end_bound {
                last_offset.saturating_add(1).min(size)
            } else {
                size
            };
            (start_offset < end_offset).then(|| (start_offset, end_offset - start_offset))
        }
        _ => Some((0, size)),
    }
}

pub async fn download_file(
    State(gateway): State<Gateway>,
    auth: Auth<A2aCaller>,
    params: PathParams,
    Query(query): Query<DownloadQuery>,
    method: Method,
    headers: HeaderMap,
) -> Result<Response> {
    let DownloadQuery { task } = query;
    let task_id = Some(params.get("task")).filter(|task| !task.is_empty()).unwrap_or(task);
    let query = FileQuery { caller: auth.to_caller(), id: params.get("id"), task_id, name: params.get("name") };
    let file = gateway.artifacts.clone().describe(query.clone()).await?.into_inner();
    let etag: ETag = format!("\"{}\"", file.sha256)
        .parse()
        .map_err(|_| Reason::Internal.with_message("the file's stored sha256 is not a valid ETag"))?;

    let base_name = file.name.rsplit('/').next().unwrap_or_default();
    let ascii_name =
        base_name.replace(|character: char| !character.is_ascii_alphanumeric() && !".-_ ".contains(character), "_");
    let disposition = format!(
        "attachment; filename=\"{ascii_name}\"; filename*=UTF-8''{}",
        utf8_percent_encode(base_name, FILE_NAME_ESCAPE_SET)
    );
    let mut response = [
        (CONTENT_TYPE, &file.media_type[..]),
        (CONTENT_DISPOSITION, &disposition),
        (X_CONTENT_TYPE_OPTIONS, "nosniff"),
        (CONTENT_SECURITY_POLICY, "sandbox; default-src 'none'"),
        (CACHE_CONTROL, "private, no-cache"),
    ]
    .into_response();
    response.headers_mut().typed_insert(etag.clone());
    response.headers_mut().typed_insert(AcceptRanges::bytes());
    if headers.typed_get::<IfNoneMatch>().is_some_and(|condition| !condition.precondition_passes(&etag)) {
        return Ok((StatusCode::NOT_MODIFIED, response).into_response());
    }

    let is_same_file = headers.typed_get::<IfRange>().is_none_or(|condition| !condition.is_modified(Some(&etag), None));
    let (mut offset, mut length) = (0, file.size);
    if let Some(range) = headers.typed_get::<Range>().filter(|_| is_same_file) {
        let Some(resolved_range) = resolve_range(&range, file.size) else {
            let mut error_response = errors::to_relay_response(&Error::invalid(
                "Range",
                format!("is not satisfiable for a file of {} bytes", file.size),
            ));
            error_response.headers_mut().typed_insert(ContentRange::unsatisfied_bytes(file.size));
            return Ok((StatusCode::RANGE_NOT_SATISFIABLE, error_response).into_response());
        };
        (offset, length) = resolved_range;
        if length > 0
            && let Ok(range) = ContentRange::bytes(offset..offset + length, file.size)
        {
            *response.status_mut() = StatusCode::PARTIAL_CONTENT;
            response.headers_mut().typed_insert(range);
        }
    }
    response.headers_mut().typed_insert(ContentLength(length));
    if length > 0 && method != Method::HEAD {
        let request =
            DownloadRequest { file: Some(FileQuery { id: file.id, name: String::new(), ..query }), offset, length };
        let stream_permit = gateway.admit_stream(auth.principal())?;
        let permit = gateway.download_limiter.acquire_permit(CapacityKey::from_principal(auth.principal()), 1);
        let permit = permit.map_err(|error| error.into_error("downloads"))?;
        let chunks = gateway.artifacts.clone().download(request).await?.into_inner();
        *response.body_mut() =
            Body::from_stream(auth.credential.guard_stream(&gateway, stream_permit, chunks).map_ok(move |chunk| {
                let _permit = &permit;
                chunk.data
            }));
    }
    Ok(response)
}
