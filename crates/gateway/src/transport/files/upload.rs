//! Streams an upload to the artifact service.

use std::sync::Arc;
use std::sync::atomic::{AtomicUsize, Ordering};

use axum::body::Body;
use axum::extract::State;
use axum::extract::multipart::MultipartError;
use axum::extract::{DefaultBodyLimit, FromRequest, Multipart, Request};
use futures::{FutureExt, StreamExt, TryStreamExt};
use http::header::CONTENT_TYPE;
use hub_model::{Error, Result, define_lenient_struct};
use hub_proto::{UploadChunk, UploadHeader};
use tokio_stream::wrappers::ReceiverStream;

use crate::service::Gateway;
use crate::service::file::sanitize_file_name;
use crate::transport::http::auth::{A2aCaller, Auth};
use crate::transport::http::extract::{IdempotencyKey, PathId, Query, UnreadRequest};
use crate::transport::http::head::get_capacity_key;
use crate::transport::http::response::{OkResponse, define_response_body, respond_ok_with};

const MAX_CHUNK_BYTES: usize = 256 << 10;
const MAX_UNPARSED_BYTES: usize = 8 << 20;

define_lenient_struct! {
    #[derive(schemars::JsonSchema)]
    pub struct UploadQuery {
        /// The lease id. Required if the caller is the executor of a claimed task.
        lease: String,
    }
}

define_response_body!(
    pub struct UploadedFile {
        artifact_id: String,
        sha256: String,
        url: String,
        absolute_url: String,
        size: u64,
        filename: String,
        media_type: String,
    }
);

/// The parser buffers its input until it can yield a field or a chunk. `unparsed_bytes` tracks that buffer to limit its
/// size.
async fn open_multipart(upload: &mut UnreadRequest, unparsed_bytes: Arc<AtomicUsize>) -> Result<Multipart> {
    let chunks = std::mem::take(&mut upload.body).into_stream().and_then(move |chunk| {
        let is_within_limit = unparsed_bytes.fetch_add(chunk.len(), Ordering::Relaxed) < MAX_UNPARSED_BYTES;
        // The parser reads for as long as chunks are ready, so yield to make it parse each chunk first.
        tokio::task::yield_now().map(move |()| is_within_limit.then_some(chunk).ok_or_else(|| Error::required("file")))
    });
    // The parser also reports an incomplete form if the stream ends while it has unparsed data.
    let final_yield = futures::stream::once(tokio::task::yield_now()).filter_map(|()| std::future::ready(None));
    let mut request = Request::new(Body::from_stream(chunks.chain(final_yield)));
    request.headers_mut().extend(upload.head.headers.get(CONTENT_TYPE).map(|value| (CONTENT_TYPE, value.clone())));
    // The artifact service limits the file size.
    DefaultBodyLimit::disable().apply(&mut request);
    let form = Multipart::from_request(request, &()).await;
    form.map_err(|_| {
        Error::invalid("file", "must be sent as multipart/form-data").with_hint("With curl: -F file=@report.pdf")
    })
}

pub async fn upload_file(
    State(gateway): State<Gateway>,
    auth: Auth<A2aCaller>,
    PathId(id): PathId,
    Query(UploadQuery { lease }): Query<UploadQuery>,
    IdempotencyKey(idempotency_key): IdempotencyKey,
    mut request: UnreadRequest,
) -> Result<OkResponse<UploadedFile>> {
    let _permit = gateway
        .upload_limiter
        .acquire_permit(get_capacity_key(&gateway, &request.head, auth.principal()), 1)
        .map_err(|error| error.into_error("uploads"))?;

    let unparsed_bytes = Arc::<AtomicUsize>::default();
    let mut form = open_multipart(&mut request, unparsed_bytes.clone()).await?;
    let to_form_error = |error: MultipartError| {
        Error::invalid("file", format!("the form is malformed or truncated: {}", error.body_text()))
    };
    let mut field = loop {
        match form.next_field().await.map_err(to_form_error)? {
            Some(field) if field.name() == Some("file") => break field,
            Some(_) => {}
            None => return Err(Error::required("file")),
        }
    };
    let name = sanitize_file_name(field.file_name().unwrap_or_default());
    let declared_media_type = field.content_type().filter(|declared_media_type| {
        *declared_media_type != "application/octet-stream" && declared_media_type.len() < 256
    });
    let media_type = declared_media_type
        .map_or_else(|| mime_guess::from_path(&name).first_or_octet_stream().to_string(), str::to_owned);

    let header = UploadHeader { caller: auth.to_caller(), task_id: id, lease, name, media_type, idempotency_key };

    let (chunk_sender, receiver) = tokio::sync::mpsc::channel(4);
    // A channel send fails only after the service has responded, and that response contains the error.
    let send_chunks = async move {
        chunk_sender.send(UploadChunk { header: Some(header), ..UploadChunk::default() }).await.ok();
        while let Some(mut data) = field.chunk().await.map_err(to_form_error)? {
            unparsed_bytes.store(0, Ordering::Relaxed);
            while !data.is_empty() {
                chunk_sender
                    .send(UploadChunk {
                        data: data.split_to(data.len().min(MAX_CHUNK_BYTES)),
                        ..UploadChunk::default()
                    })
                    .await
                    .ok();
            }
        }
        chunk_sender.send(UploadChunk { is_last: true, ..UploadChunk::default() }).await.ok();
        Ok::<_, Error>(())
    };
    let mut artifacts = gateway.artifacts.clone();
    let upload = auth.credential.run_while_valid(&gateway, artifacts.upload(ReceiverStream::new(receiver)));
    let file = tokio::select! {
        biased;
        Err(error) = send_chunks => return Err(error),
        file = upload => file?.into_inner(),
    };
    let url = format!("/relay/artifacts/{}", file.id);
    respond_ok_with(UploadedFile {
        artifact_id: file.id,
        sha256: file.sha256,
        absolute_url: format!("{}{url}", gateway.config.public_url),
        url,
        size: file.size,
        filename: file.name,
        media_type: file.media_type,
    })
}
