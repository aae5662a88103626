//! Streaming file uploads and downloads.

use std::collections::{HashMap, HashSet};
use std::io::Seek;
use std::path::{Path, PathBuf};
use std::sync::{Arc, OnceLock};

use backon::Retryable;
use futures::TryStreamExt;
use hub_model::names::parse_file_url;
use hub_model::{Content, Json, Object, Part, Reason, define_lenient_struct, json};
use reqwest::header::CONTENT_TYPE;
use reqwest::multipart::{Form, Part as FormPart};
use reqwest::{Body, Method, Response, StatusCode};
use tokio::io::{AsyncWrite, AsyncWriteExt};
use tokio::sync::Notify;
use tokio_util::io::ReaderStream;
use uuid::Uuid;

use crate::client::IDLE_TIMEOUT;
use crate::retry::{add_retry_after, build_backoff, is_call_retryable, retry_call};
use crate::{Client, Error, Result, build_path};

const UPLOAD_CHUNK_BYTES: usize = 256 << 10;
/// With backoff, this number of retries takes about 30 s.
const MAX_RESUME_RETRIES: usize = 20;
/// After the last byte, the object store needs time to complete a large multipart upload.
const UPLOAD_IDLE_TIMEOUT: std::time::Duration = std::time::Duration::from_secs(120);
const MAX_FILE_NAME_BYTES: usize = 200;

pub type ByteStream = futures::stream::BoxStream<'static, std::io::Result<bytes::Bytes>>;

define_lenient_struct! {
    struct UploadResponse {
        sha256: String,
        absolute_url: String,
        size: u64,
        filename: String,
        media_type: String,
    }
}

/// Converts the untrusted `raw_name` to a file name that has no directory components and is not hidden.
pub fn sanitize_file_name(raw_name: &str) -> String {
    let base_name = raw_name.rsplit(['/', '\\']).next().unwrap_or_default().replace(char::is_control, "_");
    let name = base_name[base_name.ceil_char_boundary(base_name.len().saturating_sub(MAX_FILE_NAME_BYTES))..]
        .trim_start_matches(['.', '-', ' ']);
    if name.is_empty() { "file".into() } else { name.into() }
}

/// Assigns distinct paths in one directory: the result of [`sanitize_file_name`], with a numeric prefix on collision.
pub struct FileNamer {
    directory: PathBuf,
    assigned_paths: HashSet<PathBuf>,
    /// The number of paths tried for each name, so that duplicate names do not cause quadratic run time.
    attempt_counts: HashMap<String, u64>,
}

impl FileNamer {
    pub fn new(directory: &Path) -> Self {
        Self { directory: directory.into(), assigned_paths: HashSet::new(), attempt_counts: HashMap::new() }
    }

    pub fn assign_path(&mut self, name: &str, is_available: impl Fn(&Path) -> bool) -> PathBuf {
        let name = sanitize_file_name(name);
        let attempt_count = self.attempt_counts.entry(name.clone()).or_default();
        loop {
            *attempt_count += 1;
            let path =
                self.directory.join(if *attempt_count == 1 { name.clone() } else { format!("{attempt_count}-{name}") });
            if is_available(&path) && self.assigned_paths.insert(path.clone()) {
                return path;
            }
        }
    }

    /// Returns a path for `name` at which no file, directory or symlink exists.
    pub fn assign_unused_path(&mut self, name: &str) -> PathBuf {
        self.assign_path(name, |path| path.symlink_metadata().is_err())
    }
}

/// A download whose response body has not been read.
pub struct Download {
    pub name: String,
    pub size: u64,
    response: Response,
    route: String,
    client: Client,
}

impl Download {
    /// Writes the file to `writer`. Calls `on_progress` with the total number of bytes received.
    pub async fn write_to(mut self, writer: &mut (impl AsyncWrite + Unpin), on_progress: impl Fn(u64)) -> Result<u64> {
        let (mut received_bytes, mut resume_offset, to_file_error) = (0, None, Error::for_file(Path::new(&self.name)));
        while received_bytes < self.size {
            let Ok(Ok(Some(chunk))) = tokio::time::timeout(IDLE_TIMEOUT, self.response.chunk()).await else {
                // An interrupted download is resumed, provided that each attempt receives at least one byte.
                let request = self
                    .client
                    .build_request(Method::GET, &self.route)
                    .header("range", format!("bytes={received_bytes}-"));
                self.response = (|| self.client.open_stream(&request))
                    .retry(build_backoff(MAX_RESUME_RETRIES))
                    .when(is_call_retryable)
                    .adjust(add_retry_after)
                    .await?;
                if resume_offset.replace(received_bytes) == Some(received_bytes)
                    || self.response.status() != StatusCode::PARTIAL_CONTENT
                {
                    let message = format!("download did not resume at byte {received_bytes} of {}", self.size);
                    return Err(self.client.wrap_transport_error(std::io::Error::other(message)));
                }
                continue;
            };
            writer.write_all(&chunk).await.map_err(&to_file_error)?;
            received_bytes += chunk.len() as u64;
            on_progress(received_bytes);
        }
        writer.flush().await.map_err(to_file_error).map(|()| received_bytes)
    }

    /// Writes the file to `destination` atomically. A symlink at that path is replaced, not followed.
    pub async fn save_file(self, destination: &Path, on_progress: impl Fn(u64)) -> Result<u64> {
        let directory =
            destination.parent().filter(|directory| !directory.as_os_str().is_empty()).unwrap_or(Path::new("."));
        let default_permissions = std::os::unix::fs::PermissionsExt::from_mode(0o666);
        let (file, temp_path) = tempfile::Builder::new()
            .permissions(default_permissions)
            .tempfile_in(directory)
            .map_err(Error::for_file(destination))?
            .into_parts();
        let size = self.write_to(&mut tokio::fs::File::from_std(file), on_progress).await?;
        temp_path.persist(destination).map(|()| size).map_err(|error| Error::for_file(destination)(error.error))
    }
}

impl Client {
    /// Uploads a file, and returns a message part that references it.
    pub async fn upload(&self, file: &Path, on_progress: impl Fn(u64) + Send + Sync + 'static) -> Result<Part> {
        let open_file = std::fs::File::open(file).map_err(Error::for_file(file))?;
        self.upload_open_file(&open_file, &file.file_name().unwrap_or_default().to_string_lossy(), on_progress).await
    }

    pub async fn upload_open_file(
        &self,
        file: &std::fs::File,
        name: &str,
        on_progress: impl Fn(u64) + Send + Sync + 'static,
    ) -> Result<Part> {
        self.upload_file_with_key(file, name, Uuid::new_v4(), on_progress).await
    }

    /// Every attempt with one `idempotency_key` stores the same file.
    pub(crate) async fn upload_file_with_key(
        &self,
        file: &std::fs::File,
        name: &str,
        idempotency_key: Uuid,
        on_progress: impl Fn(u64) + Send + Sync + 'static,
    ) -> Result<Part> {
        let (on_progress, to_file_error) = (Arc::new(on_progress), Error::for_file(Path::new(name)));
        if !file.metadata().map_err(&to_file_error)?.is_file() {
            return Err(to_file_error(std::io::Error::other("not a regular file")));
        }
        let create_stream = || {
            let mut file = file.try_clone().map_err(&to_file_error)?;
            file.rewind().map_err(&to_file_error)?;
            let (mut sent_bytes, on_progress) = (0, on_progress.clone());
            let chunks = ReaderStream::with_capacity(tokio::fs::File::from_std(file), UPLOAD_CHUNK_BYTES);
            Ok(Box::pin(chunks.inspect_ok(move |chunk| {
                sent_bytes += chunk.len() as u64;
                on_progress(sent_bytes);
            })) as ByteStream)
        };
        self.upload_stream(name, "", idempotency_key, &create_stream).await
    }

    /// If `media_type` is empty or invalid, the hub derives one from `name`.
    pub(crate) async fn upload_stream(
        &self,
        name: &str,
        media_type: &str,
        idempotency_key: Uuid,
        create_stream: &(impl Fn() -> Result<ByteStream> + Sync),
    ) -> Result<Part> {
        let (progress_notifier, source_error) = (Arc::new(Notify::new()), Arc::new(OnceLock::new()));
        let create_request = || {
            let (progress_notifier, source_error) = (progress_notifier.clone(), source_error.clone());
            let chunks = create_stream()?
                .inspect_ok(move |_| progress_notifier.notify_one())
                .inspect_err(move |error| drop(source_error.set(error.to_string())));
            let headers =
                media_type.parse().ok().filter(|_| media_type.contains('/')).map(|value| (CONTENT_TYPE, value));
            let part = FormPart::stream(Body::wrap_stream(chunks)).file_name(name.replace(char::is_control, "_"));
            Ok(self
                .build_request(Method::POST, "/relay/artifacts")
                .header("idempotency-key", idempotency_key.to_string())
                .multipart(Form::new().percent_encode_noop().part("file", part.headers(headers.into_iter().collect()))))
        };
        let send_attempt = || async {
            let idle_timeout = async {
                while tokio::time::timeout(UPLOAD_IDLE_TIMEOUT, progress_notifier.notified()).await.is_ok() {}
            };
            let result = tokio::select! {
                result = self.send_authenticated_request(create_request) => result,
                () = idle_timeout => Err(self.wrap_transport_error(std::io::Error::other("the upload timed out"))),
            };
            // The HTTP client reports a source stream error as a connection error, which would be retried.
            if let Some(cause) = source_error.get() {
                return Err(Error::for_file(Path::new(name))(std::io::Error::other(cause.clone())));
            }
            let body = result?.bytes();
            let body =
                tokio::time::timeout(IDLE_TIMEOUT, body).await.map_err(|elapsed| self.wrap_transport_error(elapsed))?;
            body.map_err(|error| self.wrap_transport_error(error))
        };
        let response: UploadResponse = json::read_bytes(&retry_call(send_attempt).await?)?;
        Ok(Part {
            content: Content::Url(response.absolute_url),
            filename: response.filename,
            media_type: response.media_type,
            metadata: Object::from([
                ("size".into(), Json::of(&response.size)),
                ("sha256".into(), Json::of(&response.sha256)),
            ]),
        })
    }

    /// Returns the file id in `url`, or `None` if `url` is not a file URL of this hub.
    pub async fn resolve_file_id<'a>(&self, url: &'a str) -> Result<Option<&'a str>> {
        Ok(parse_file_url(self.url(), url).or(parse_file_url(self.public_url().await?, url)))
    }

    /// Starts a download. If `task_id` is set, the file must belong to that task.
    pub async fn download(&self, file_id: &str, task_id: Option<&str>) -> Result<Download> {
        let query = task_id.map(|id| format!("?task={}", &build_path(&[id])[1..])).unwrap_or_default();
        let route = build_path(&["relay", "artifacts", file_id]) + &query;
        let request = self.build_request(Method::GET, &route).header("accept-encoding", "identity");
        let response = retry_call(|| self.open_stream(&request)).await?;
        let encoded_name =
            response.headers().get("content-disposition").and_then(|value| value.to_str().ok()?.rsplit_once("UTF-8''"));
        let name =
            percent_encoding::percent_decode_str(encoded_name.map_or(file_id, |(_, name)| name)).decode_utf8_lossy();
        Ok(Download {
            name: sanitize_file_name(&name),
            size: response
                .content_length()
                .ok_or_else(|| Reason::Invalid.with_message("the download response has no Content-Length header"))?,
            route,
            response,
            client: self.clone(),
        })
    }
}
