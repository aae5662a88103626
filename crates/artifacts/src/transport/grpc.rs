//! The `Artifacts` gRPC service.

use futures::{StreamExt, TryStreamExt};
use hub_domain::{FileId, Principal};
use hub_model::{Error, Result};
use hub_proto::convert::decode_principal;
use hub_proto::{
    DownloadChunk, DownloadRequest, Empty, File, FileIds, FileQuery, LimitUsages, TenantRequest, UploadChunk,
    UploadHeader, artifacts_server,
};
use hub_runtime::{Lifecycle, fair_share, rpc};
use tonic::{Request, Response, Streaming};
use tracing::Instrument;

use crate::domain::file::{FileLookup, IdempotencyKey, StoredFile, Upload, UploadTarget};
use crate::service::download::DownloadService;
use crate::service::garbage_collection::GarbageCollector;
use crate::service::part_reader::{BodyChunk, create_aborted_error};
use crate::service::storage_usage::StorageUsage;
use crate::service::upload::UploadService;

pub struct GrpcService {
    pub lifecycle: Lifecycle,
    pub uploads: UploadService,
    pub downloads: DownloadService,
    pub collector: GarbageCollector,
    pub usage: StorageUsage,
}

fn decode_upload(header: UploadHeader) -> Result<Upload> {
    let UploadHeader { caller, task_id, lease, name, media_type, idempotency_key } = header;
    let principal = decode_principal(caller);
    let uploader = principal.require_sender()?;
    let idempotency_key = IdempotencyKey::new(&uploader, &task_id, &idempotency_key);
    let target = (!task_id.is_empty()).then_some(UploadTarget { task_id, lease });
    Ok(Upload { principal, uploader, target, name, media_type, idempotency_key })
}

fn decode_query(FileQuery { caller, id, task_id, name }: FileQuery) -> (Principal, FileLookup) {
    (decode_principal(caller), FileLookup { id: FileId::parse(&id), task_id, name })
}

fn encode_file(StoredFile { id, name, media_type, size, sha256 }: StoredFile) -> Response<File> {
    Response::new(File { id: id.format_id(), name, media_type, size: size as u64, sha256 })
}

#[tonic::async_trait]
impl artifacts_server::Artifacts for GrpcService {
    type DownloadStream = rpc::Stream<DownloadChunk>;

    async fn upload(&self, request: Request<Streaming<UploadChunk>>) -> tonic::Result<Response<File>> {
        let mut chunks = request.into_inner();
        let header = chunks.message().await?.and_then(|chunk| chunk.header).ok_or_else(create_aborted_error)?;
        let chunks = chunks.map_ok(|chunk| BodyChunk { data: chunk.data, is_last: chunk.is_last });
        let chunks = chunks.scan((), |(), chunk| std::future::ready(chunk.ok())).boxed();
        // The spawned task outlives a dropped call, so that it can delete a partial upload.
        let upload = self.uploads.clone().receive_file(decode_upload(header)?, chunks).in_current_span();
        let upload = fair_share::run_as_tenant(fair_share::get_current_tenant(), upload);
        Ok(encode_file(self.lifecycle.spawn_tracked_task(upload).await.map_err(|_| Error::shutting_down())??))
    }

    async fn get_limit_usage(&self, request: Request<TenantRequest>) -> tonic::Result<Response<LimitUsages>> {
        Ok(Response::new(LimitUsages::from_iter(self.usage.load_limit_usage(request.into_inner()).await?)))
    }

    async fn describe(&self, request: Request<FileQuery>) -> tonic::Result<Response<File>> {
        let (principal, lookup) = decode_query(request.into_inner());
        Ok(encode_file(self.downloads.find_readable_file(&principal, lookup).await?))
    }

    async fn mark_referenced(&self, request: Request<FileIds>) -> tonic::Result<Response<Empty>> {
        let ids: Vec<_> = request.get_ref().ids.iter().filter_map(|id| FileId::parse(id)).collect();
        self.collector.mark_files_referenced(&ids).await?;
        Ok(Response::new(Empty {}))
    }

    async fn download(&self, request: Request<DownloadRequest>) -> tonic::Result<Response<Self::DownloadStream>> {
        let DownloadRequest { file, offset, length } = request.into_inner();
        let (principal, lookup) = decode_query(file.unwrap_or_default());
        let chunks = self.downloads.read_range(&principal, lookup, offset, length).await?;
        Ok(Response::new(rpc::to_response_stream(&self.lifecycle, chunks.map_ok(|data| DownloadChunk { data }))))
    }
}
