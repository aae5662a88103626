//! Converts files between the hub and the server, neither of which can download from the other's URLs.

use anyhow::Result;
use bytes::Bytes;
use futures::{StreamExt, TryFutureExt, TryStreamExt};
use hub_client::Job;
use hub_model::{Content, Part, Role};
use reqwest::Response;
use reqwest::header::CONTENT_TYPE;
use url::Url;

use crate::connection::{Connection, Reservation};
use crate::error::ServerError;
use crate::id_store::CopiedFiles;
use crate::progress::compute_digest;

/// A larger file from the server is uploaded to the hub instead of being sent inline.
const MAX_INLINE_OUTPUT_BYTES: usize = 1 << 20;
const DOWNLOAD_IDLE_TIMEOUT: std::time::Duration = std::time::Duration::from_secs(60);

/// Replaces each of the hub's file URLs in `parts` with the file's bytes. Returns the memory that they occupy.
pub async fn inline_hub_files(job: &Job, connection: &Connection, parts: &mut [Part]) -> Result<Reservation> {
    let mut reservation = Reservation::default();
    for part in parts {
        let Some(url) = part.as_url() else { continue };
        if job.client().resolve_file_id(url).await?.is_none() {
            continue;
        }
        let (download, mut bytes) = (job.download(url).await?, Vec::new());
        connection.reserve_bytes(&mut reservation, download.size as usize)?;
        if part.filename.is_empty() {
            part.filename.clone_from(&download.name);
        }
        download.write_to(&mut bytes, |_| {}).await?;
        part.content = Content::Raw(bytes);
    }
    Ok(reservation)
}

/// Converts the server's own file URLs and large inline files in `parts` to hub files, and returns the copied files.
pub async fn upload_server_files(job: &Job, connection: &Connection, parts: &mut [Part]) -> Result<CopiedFiles> {
    let mut copied_files = CopiedFiles::new();
    for part in parts.iter_mut().filter(|part| may_need_upload(part)) {
        let digest = compute_digest(part);
        match &mut part.content {
            Content::Raw(bytes) => {
                let bytes = Bytes::from(std::mem::take(bytes));
                let create_stream = move || futures::stream::iter([Ok(bytes.clone())]).boxed();
                part.content = job.upload_stream(&part.filename, &part.media_type, create_stream).await?.content;
            }
            Content::Url(url) => {
                let Some(own_url) = find_own_url(job, connection, url) else { continue };
                match open_download(connection, own_url.clone()).await {
                    Ok(response) => copy_file(job, connection, own_url, response, part).await?,
                    Err(error) if error.is_transient() => return Err(error.into()),
                    // A direct caller would also receive this URL, and fail to download it.
                    Err(error) => tracing::warn!(task.id = job.task().id, "cannot download a server's file: {error}"),
                }
            }
            _ => {}
        }
        copied_files.extend(part.as_url().map(|url| (url.to_owned(), digest)));
    }
    Ok(copied_files)
}

fn may_need_upload(part: &Part) -> bool {
    part.as_url().is_some() || matches!(&part.content, Content::Raw(bytes) if bytes.len() > MAX_INLINE_OUTPUT_BYTES)
}

/// Excludes a URL that the caller sent, so that a server which echoes it cannot be used to read its other paths.
fn find_own_url(job: &Job, connection: &Connection, url: &str) -> Option<Url> {
    let resolve_url = |url: &str| connection.origin.resolve_own_url(&connection.origin.base_url.join(url).ok()?);
    let requests = job.task().history.iter().filter(|message| message.role != Role::Agent);
    let mut caller_urls = requests.flat_map(|message| &message.parts).filter_map(Part::as_url).filter_map(resolve_url);
    resolve_url(url).filter(|own_url| caller_urls.all(|caller_url| caller_url != *own_url))
}

async fn open_download(connection: &Connection, url: Url) -> Result<Response, ServerError> {
    let response =
        tokio::time::timeout(DOWNLOAD_IDLE_TIMEOUT, connection.send_request(connection.http.get(url).build()?));
    let response = response.await.map_err(|elapsed| ServerError::Interrupted(elapsed.to_string()))??;
    if response.status().is_success() {
        Ok(response)
    } else {
        Err(ServerError::from_response(response.status(), b"", ""))
    }
}

/// Streams `response` to the hub. If the upload is retried, `url` is downloaded again.
async fn copy_file(job: &Job, connection: &Connection, url: Url, response: Response, part: &mut Part) -> Result<()> {
    let last_segment = percent_encoding::percent_decode_str(url.path().rsplit('/').next().unwrap_or_default());
    let name = if part.filename.is_empty() { last_segment.decode_utf8_lossy().into() } else { part.filename.clone() };
    let served_type = response.headers().get(CONTENT_TYPE).and_then(|value| value.to_str().ok()).unwrap_or_default();
    let media_type = if part.media_type.is_empty() { served_type.to_owned() } else { part.media_type.clone() };
    let (connection, first_response) = (connection.clone(), parking_lot::Mutex::new(Some(response)));
    let create_stream = move || {
        let (connection, url, response) = (connection.clone(), url.clone(), first_response.lock().take());
        let response = async move {
            if let Some(response) = response { Ok(response) } else { open_download(&connection, url).await }
        };
        let chunks =
            response.map_ok(|response| response.bytes_stream().map_err(ServerError::from)).try_flatten_stream();
        chunks.map_err(std::io::Error::other).boxed()
    };
    part.content = job.upload_stream(&name, &media_type, create_stream).await?.content;
    Ok(())
}
