//! The artifact service: files, streamed to and from S3. The router authorizes reads of a task's files.

mod config;
mod domain;
mod service;
mod store;
mod transport;

use std::sync::Arc;
use std::time::Duration;

use hub_proto::artifacts_server::ArtifactsServer;
use hub_proto::router_client::RouterClient;
use hub_runtime::Lifecycle;
use hub_stores::{Database, Schema};
use tonic::service::Routes;

use crate::service::download::DownloadService;
use crate::service::garbage_collection::GarbageCollector;
use crate::service::storage_usage::StorageUsage;
use crate::service::task_links::TaskLinks;
use crate::service::upload::UploadService;
use crate::store::s3::Bucket;
use crate::transport::grpc::GrpcService;

pub use crate::config::{BucketConfig, Config};
pub use crate::service::archive::{ArchivedFile, FileArchiver};

refinery::embed_migrations!();

pub const SCHEMA: Schema = Schema { name: "artifacts", migrations: migrations::runner, uses_secret_key: false };

const USAGE_REPORT_INTERVAL: Duration = Duration::from_secs(1);

pub async fn start_service(config: Config, database: &Database, lifecycle: &Lifecycle) -> anyhow::Result<Routes> {
    let db = database.create_pool(SCHEMA.name, 6, "")?;
    let router = RouterClient::new(config.router.create_transport());
    let usage = StorageUsage { db: db.clone(), router: router.clone(), quota: config.quota };
    let periodic_usage = usage.clone();
    lifecycle.spawn_periodic_job("report file usage", USAGE_REPORT_INTERVAL, move || {
        periodic_usage.clone().report_changed_totals()
    });
    let (bucket, links) = (Bucket::connect(&config.bucket).await, TaskLinks::new(router, config.public_url));
    let collector =
        GarbageCollector { db: db.clone(), bucket: bucket.clone(), links: links.clone(), retention: config.retention };
    let periodic_collector = collector.clone();
    let interval = config.sweep_interval.min(config.retention).to_std();
    lifecycle.spawn_periodic_job("delete unreferenced files", interval, move || {
        periodic_collector.clone().collect_garbage()
    });
    Ok(Routes::new(ArtifactsServer::new(GrpcService {
        lifecycle: lifecycle.clone(),
        uploads: UploadService {
            lifecycle: lifecycle.clone(),
            db: db.clone(),
            bucket: bucket.clone(),
            links: links.clone(),
            collector: collector.clone(),
            quota: config.quota,
            usage: usage.clone(),
            semaphores: Arc::default(),
        },
        usage,
        downloads: DownloadService { db, bucket, links },
        collector,
    })))
}
