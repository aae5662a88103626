//! The file upload and download routes.

mod download;
mod upload;

use self::download::download_file;
use self::upload::upload_file;
use crate::transport::http::errors::ErrorFormat;
use crate::transport::http::table::Table;

pub fn add_routes(table: &mut Table) {
    table
        .add_route(ErrorFormat::Relay, "POST /relay/artifacts", "Upload a file before its task exists", upload_file)
        .with_cors()
        .with_file_upload()
        .with_idempotency_key();
    table
        .add_route(ErrorFormat::Relay, "POST /relay/tasks/{id}/artifacts", "Add a file to a task", upload_file)
        .with_cors()
        .with_file_upload()
        .with_idempotency_key()
        .with_query::<upload::UploadQuery>();
    table
        .add_route(ErrorFormat::Relay, "GET /relay/artifacts/{id}", "Download a file", download_file)
        .with_cors()
        .with_query::<download::DownloadQuery>()
        .with_response_media_type("*/*");
    table
        .add_route(
            ErrorFormat::Relay,
            "GET /v1/outputs/{task}/files/{*name}",
            "Download a task's most recent file with the given name",
            download_file,
        )
        .with_cors()
        .with_response_media_type("*/*");
}
