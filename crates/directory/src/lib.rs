//! The directory service: cards, search, contacts and presence.
//!
//! It replicates identity's tenants and agents. The consent and visibility rules are SQL functions in its schema.

mod config;
mod domain;
mod service;
mod store;
mod transport;

use std::sync::Arc;
use std::time::Duration;

use hub_domain::Timestamp;
use hub_proto::directory_server::DirectoryServer;
use hub_proto::identity_client::IdentityClient;
use hub_runtime::Lifecycle;
use hub_runtime::rpc::MAX_MESSAGE_BYTES;
use hub_stores::postgres::FORCE_INDEX_PLANS_SQL;
use hub_stores::{Database, Schema};
use tonic::service::Routes;

use crate::domain::signature::Signer;
use crate::service::card::CardService;
use crate::service::contact::ContactService;
use crate::service::contact_request::ContactRequestService;
use crate::service::presence::PresenceService;
use crate::service::replication::Replicator;
use crate::service::route::RouteService;
use crate::service::search::SearchService;
use crate::transport::grpc::GrpcService;

pub use crate::config::Config;

refinery::embed_migrations!();

pub const SCHEMA: Schema = Schema { name: "directory", migrations: migrations::runner, uses_secret_key: true };

const REPLICATION_INTERVAL: Duration = Duration::from_secs(1);

pub fn start_service(config: Config, database: &Database, lifecycle: &Lifecycle) -> anyhow::Result<Routes> {
    let Config { visibility, public_url, cursor_key, .. } = config;
    let db = database.create_pool(SCHEMA.name, 5, "")?;
    // Planning a search query takes ten times as long as executing it, so this pool caches query plans.
    let search_db = database.create_pool("directory/searches", 3, FORCE_INDEX_PLANS_SQL)?;
    let identity = IdentityClient::new(config.identity.create_transport()).max_decoding_message_size(MAX_MESSAGE_BYTES);
    let presence =
        PresenceService::start(lifecycle, db.clone(), &config.redis, visibility.clone(), config.online_window)?;
    let replicator = Replicator {
        db: db.clone(),
        identity: identity.clone(),
        presence: presence.clone(),
        applied_seq: Arc::default(),
    };
    let contacts = ContactService { db: db.clone(), identity, cursor_key: cursor_key.clone() };
    let polling_db = database.create_pipelined_pool("directory/polls", 1)?;
    let routes = RouteService { db: db.clone(), polling_db, is_open_directory: visibility.is_open_directory };

    let job = replicator.clone();
    lifecycle.spawn_periodic_job("replicate identity", REPLICATION_INTERVAL, move || job.clone().replicate_identity());
    let (job, interval) = (presence.clone(), config.sweep_interval.to_std());
    lifecycle.spawn_periodic_job("expire presence", interval, move || job.clone().expire_presence());
    let job = contacts.clone();
    lifecycle.spawn_periodic_job("delete expired grants", interval, move || job.clone().delete_expired_grants());

    let job = replicator.clone();
    lifecycle.spawn_periodic_job("index stored agents", interval, move || job.clone().index_stored_agents());

    let contact_requests = ContactRequestService {
        db: db.clone(),
        contacts: contacts.clone(),
        presence: presence.clone(),
        routes: routes.clone(),
        cursor_key: cursor_key.clone(),
        requests_per_day: config.contact_requests_per_day,
    };
    let search = SearchService {
        db: search_db,
        cursor_key,
        public_url: public_url.clone(),
        is_open_directory: visibility.is_open_directory,
    };
    let signer = Signer::new(&config.signing_key)?;
    let cards =
        CardService { db, routes: routes.clone(), visibility, signer, public_url, started_at: Timestamp::now() };
    let service = GrpcService {
        lifecycle: lifecycle.clone(),
        cards,
        contacts,
        contact_requests,
        presence,
        replicator,
        routes,
        search,
    };
    Ok(Routes::new(DirectoryServer::new(service).max_decoding_message_size(MAX_MESSAGE_BYTES)))
}
