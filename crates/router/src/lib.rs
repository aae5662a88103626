//! The router service: tasks, channels, inboxes, leases, deadlines and webhooks.
//!
//! Every change to a task goes through the writer, which commits changes in batches and passes them to the fan-out.
//! Subscribers read events from the fan-out while their sequence numbers are contiguous, and otherwise from Postgres.

mod config;
mod domain;
mod service;
mod store;
mod transport;

use std::sync::Arc;
use std::time::Duration;

use hub_proto::router_server::RouterServer;
use hub_runtime::Lifecycle;
use hub_runtime::rpc::MAX_MESSAGE_BYTES;
use hub_stores::postgres::FORCE_INDEX_PLANS_SQL;
use hub_stores::{Database, Schema};
use tonic::service::Routes;

use crate::domain::rate_limit::RateLimiter;
use crate::domain::webhook::WebhookPolicy;
use crate::service::channel::ChannelService;
use crate::service::commit_bus::CommitBus;
use crate::service::content_reader::ContentReader;
use crate::service::fanout::Fanout;
use crate::service::file::FileService;
use crate::service::hub_gauges::HubGauges;
use crate::service::inbox::InboxService;
use crate::service::maintenance::Maintenance;
use crate::service::query::QueryService;
use crate::service::route_cache::RouteCache;
use crate::service::send::SendService;
use crate::service::subscription::SubscriptionService;
use crate::service::timeline::TimelineService;
use crate::service::usage::UsageService;
use crate::service::usage_recorder::UsageRecorder;
use crate::service::webhook::config::WebhookService;
use crate::service::webhook::dispatcher::WebhookDispatcher;
use crate::service::work::WorkService;
use crate::service::writer::handle::Writer;
use crate::service::writer::worker::Worker;
use crate::transport::batch::BatchServer;
use crate::transport::grpc::GrpcService;

pub use crate::config::Config;

refinery::embed_migrations!();

pub const SCHEMA: Schema = Schema { name: "router", migrations: migrations::runner, uses_secret_key: true };

const HEAD_POLL_INTERVAL: Duration = Duration::from_millis(700);
const STATISTICS_FLUSH_INTERVAL: Duration = Duration::from_secs(1);
const STATISTICS_PURGE_INTERVAL: Duration = Duration::from_mins(1);
const TIMEOUT_POLL_INTERVAL: Duration = Duration::from_millis(250);

pub fn start_service(config: Config, database: &Database, lifecycle: &Lifecycle) -> anyhow::Result<Routes> {
    let Config { cursor_key, .. } = config;
    let db = database.create_pool(SCHEMA.name, 10, FORCE_INDEX_PLANS_SQL)?;
    // The optimal plan for a list query depends on its filter values.
    let list_db = database.create_pool("router/lists", 4, "SET plan_cache_mode = force_custom_plan")?;
    let (fanout, rate_limiter) = (Arc::new(Fanout::new()), Arc::new(RateLimiter::new(config.tasks_per_minute)));
    let (content_reader, usage_recorder) =
        (Arc::new(ContentReader::new(db.clone())), Arc::new(UsageRecorder::new(db.clone())));
    let (writer, queues) = Writer::new();
    let claim_writer = writer.clone();
    let bus = CommitBus::start(lifecycle, &config.redis, fanout.clone(), rate_limiter.clone(), move |agent| {
        claim_writer.schedule_search(agent)
    })?;
    for queue in queues {
        let worker = Worker::new(
            database.create_pool("router/writer", 1, FORCE_INDEX_PLANS_SQL)?,
            config.limits,
            fanout.clone(),
            bus.clone(),
            content_reader.clone(),
            usage_recorder.clone(),
        );
        lifecycle.spawn_draining_loop("writer", worker.process_queue(queue, lifecycle.clone()));
    }
    let webhook_policy = Arc::new(WebhookPolicy { allowlist: config.webhook_allowlist, key: config.webhook_key });
    WebhookDispatcher::start(
        lifecycle,
        content_reader.clone(),
        &config.identity,
        webhook_policy.clone(),
        fanout.clone(),
    )?;

    let maintenance =
        Maintenance::new(db.clone(), writer.clone(), fanout.clone(), usage_recorder.clone(), config.retention);
    let (job, purge_interval) = (maintenance.clone(), config.purge_interval.to_std());
    lifecycle.spawn_periodic_job("poll heads", HEAD_POLL_INTERVAL, move || job.clone().poll_heads());
    let job = maintenance.clone();
    lifecycle.spawn_periodic_job("apply timeouts", TIMEOUT_POLL_INTERVAL, move || job.clone().apply_timeouts());
    let job = maintenance.clone();
    lifecycle.spawn_periodic_job("cancel descendants", TIMEOUT_POLL_INTERVAL, move || job.clone().cancel_descendants());
    let job = maintenance.clone();
    lifecycle.spawn_periodic_job("purge expired rows", purge_interval, move || job.clone().purge_expired_rows());
    let job = HubGauges::new(db.clone());
    lifecycle.spawn_periodic_job("record gauges", purge_interval, move || job.clone().record_values());

    let job = maintenance.clone();
    lifecycle.spawn_periodic_job("purge statistics", STATISTICS_PURGE_INTERVAL, move || job.clone().purge_statistics());
    let job = usage_recorder.clone();
    lifecycle.spawn_periodic_job("write statistics", STATISTICS_FLUSH_INTERVAL, move || job.clone().flush_usage());
    let job = content_reader.clone();
    lifecycle.spawn_periodic_job("write checkpoints", TIMEOUT_POLL_INTERVAL, move || job.clone().write_checkpoints());

    let routes = RouteCache::start(lifecycle, &config.directory);
    let sends = Arc::new(SendService {
        content_reader: content_reader.clone(),
        db: db.clone(),
        writer: writer.clone(),
        fanout: fanout.clone(),
        routes: routes.clone(),
        webhook_policy: webhook_policy.clone(),
        rate_limiter,
    });
    let work = Arc::new(WorkService { content_reader: content_reader.clone(), db: db.clone(), writer: writer.clone() });
    let queries = Arc::new(QueryService {
        content_reader: content_reader.clone(),
        db: db.clone(),
        list_db: list_db.clone(),
        cursor_key: cursor_key.clone(),
    });
    let service = GrpcService {
        lifecycle: lifecycle.clone(),
        batches: Arc::new(BatchServer {
            sends: sends.clone(),
            work: work.clone(),
            queries: queries.clone(),
            lifecycle: lifecycle.clone(),
        }),
        work,
        queries,
        subscriptions: SubscriptionService {
            content_reader: content_reader.clone(),
            db: db.clone(),
            fanout: fanout.clone(),
        },
        inboxes: InboxService { content_reader, fanout: fanout.clone(), lifecycle: lifecycle.clone() },
        usage: UsageService {
            db: db.clone(),
            list_db: list_db.clone(),
            recorder: usage_recorder,
            routes: routes.clone(),
            writer: writer.clone(),
            limits: config.limits,
            tasks_per_minute: config.tasks_per_minute,
        },
        timeline: TimelineService { db: list_db.clone(), fanout },
        files: FileService { db: db.clone(), writer: writer.clone() },
        webhooks: WebhookService { db: db.clone(), writer, policy: webhook_policy },
        channels: ChannelService { db, list_db, routes, cursor_key },
        sends,
        maintenance,
    };
    Ok(Routes::new(RouterServer::new(service).max_decoding_message_size(MAX_MESSAGE_BYTES)))
}
