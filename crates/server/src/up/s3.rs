//! A private, in-process S3 server backed by a directory.

use std::fs::File;
use std::io::ErrorKind;
use std::net::SocketAddr;
use std::path::{Path, PathBuf};

use axum::body::Body;
use axum::extract::Request;
use axum::http::header::TRANSFER_ENCODING;
use axum::http::{Method, StatusCode};
use axum::response::{IntoResponse, Response};
use axum::serve::ListenerExt;
use base64::Engine;
use base64::engine::general_purpose::URL_SAFE_NO_PAD as BASE64;
use hub_runtime::Settings;
use s3s::auth::SimpleAuth;
use s3s::service::{S3Service, S3ServiceBuilder};
use tokio::net::TcpListener;
use tower::ServiceExt;

const ACCESS_KEY: &str = "hub";

pub fn set_client_settings(settings: &mut Settings, address: SocketAddr, password: &str) {
    settings.set_value("A2A_S3_ENDPOINT", format!("http://{address}"));
    settings.set_value("AWS_ACCESS_KEY_ID", ACCESS_KEY);
    settings.set_value("AWS_SECRET_ACCESS_KEY", password);
    settings.set_value("AWS_REQUEST_CHECKSUM_CALCULATION", "when_required");
    settings.remove_value("AWS_SESSION_TOKEN");
}

pub fn start_server(root_directory: &Path, listener: TcpListener, password: &str) -> anyhow::Result<()> {
    super::create_private_directory(root_directory)?;
    let mut builder =
        S3ServiceBuilder::new(s3s_fs::FileSystem::new(root_directory).map_err(|error| anyhow::anyhow!("{error:?}"))?);
    builder.set_auth(SimpleAuth::from_single(ACCESS_KEY, password));
    let (s3_service, root_directory) = (builder.build(), root_directory.to_owned());
    let app = axum::Router::new()
        .fallback(move |request| handle_request(s3_service.clone(), root_directory.clone(), request));
    let listener = listener.tap_io(|socket| drop(socket.set_nodelay(true)));
    hub_runtime::supervision::spawn_permanent_task("S3 server", axum::serve(listener, app).into_future());
    Ok(())
}

/// Returns the path of the object's file, followed by the paths of its two `s3s-fs` sidecar files.
fn get_object_paths(root_directory: &Path, object_path: &str) -> [PathBuf; 3] {
    let (bucket, key) = object_path.split_once('/').unwrap_or((object_path, ""));
    let get_sidecar_path = |kind| {
        root_directory.join(format!(".bucket-{}.object-{}.{kind}.json", BASE64.encode(bucket), BASE64.encode(key)))
    };
    [root_directory.join(object_path), get_sidecar_path("internal"), get_sidecar_path("metadata")]
}

fn sync_files(root_directory: &Path, paths: &[PathBuf]) -> std::io::Result<()> {
    for path in paths.iter().map(PathBuf::as_path).chain(paths[0].parent()).chain([root_directory]) {
        match File::open(path) {
            Err(error) if error.kind() == ErrorKind::NotFound => {}
            file => file?.sync_all()?,
        }
    }
    Ok(())
}

/// `s3s-fs` neither calls fsync nor removes a deleted object's sidecar files. This handler does both before responding.
async fn handle_request(s3_service: S3Service, root_directory: PathBuf, request: Request) -> Response {
    let (method, paths) =
        (request.method().clone(), get_object_paths(&root_directory, request.uri().path().trim_start_matches('/')));
    let is_part_upload = request.uri().query().is_some_and(|query| query.contains("partNumber="));
    let Ok(response) = s3_service.oneshot(request).await else {
        return StatusCode::INTERNAL_SERVER_ERROR.into_response();
    };
    if !response.status().is_success() || is_part_upload || matches!(method, Method::GET | Method::HEAD) {
        return response.map(Body::new);
    }
    // A multipart upload is assembled while the response body is read, so read the body before syncing.
    let (mut head, body) = response.into_parts();
    head.headers.remove(TRANSFER_ENCODING);
    let body = axum::body::to_bytes(Body::new(body), usize::MAX).await;
    let finalize_write = move || {
        if method == Method::DELETE && !paths[0].exists() {
            paths[1..].iter().for_each(|sidecar_path| drop(std::fs::remove_file(sidecar_path)));
        }
        sync_files(&root_directory, &paths)
    };
    match (body, tokio::task::spawn_blocking(finalize_write).await) {
        (Ok(body), Ok(Ok(()))) => Response::from_parts(head, body.into()),
        _ => StatusCode::INTERNAL_SERVER_ERROR.into_response(),
    }
}
