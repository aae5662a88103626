//! The identity service: tenants, accounts, credentials, guest tokens and the audit log.
//!
//! Every change first allocates the next sequence number, which also serializes changes.

mod config;
mod domain;
mod service;
mod store;
mod transport;

use std::sync::Arc;
use std::time::Duration;

use hub_proto::identity_server::IdentityServer;
use hub_runtime::Lifecycle;
use hub_runtime::rpc::MAX_MESSAGE_BYTES;
use hub_stores::{Database, Schema};
use tonic::service::Routes;

use crate::service::account::AccountService;
use crate::service::admin::AdminService;
use crate::service::agent::AgentService;
use crate::service::audit::AuditService;
use crate::service::authentication::Authenticator;
use crate::service::change_feed::ChangeFeed;
use crate::service::guest_token::GuestTokenService;
use crate::service::password_hasher::PasswordHasher;
use crate::service::registration::RegistrationService;
use crate::service::registration_replay::ReplayLog;
use crate::service::remote_agent::RemoteAgentService;
use crate::service::tenant_limit::TenantLimitService;
use crate::transport::grpc::GrpcService;

pub use crate::config::Config;
pub use crate::domain::card_scan::scan_card;
pub use crate::store::restore::{has_user_data, revoke_restored_tokens};

refinery::embed_migrations!();

pub const SCHEMA: Schema = Schema { name: "identity", migrations: migrations::runner, uses_secret_key: true };

const REENCRYPTION_INTERVAL: Duration = Duration::from_secs(5);
const PURGE_INTERVAL: Duration = Duration::from_secs(60);

pub fn start_service(config: Config, database: &Database, lifecycle: &Lifecycle) -> anyhow::Result<Routes> {
    let Config { cursor_key, card_scan, agent_token_lifetime, owner_token_lifetime, registrations_per_hour, .. } =
        config;
    let db = database.create_pool(SCHEMA.name, 4, "")?;
    // Authentication has its own pool, so that it never waits for write transactions.
    let authentication_db = database.create_pipelined_pool("identity/checks", 4)?;
    // Change polling has its own pool, because a delayed poll causes a cache miss for every credential.
    let polling_db = database.create_pipelined_pool("identity/polls", 1)?;
    let audit = AuditService { db: db.clone(), cursor_key: cursor_key.clone(), retention: config.audit_retention };
    let purge_service = audit.clone();
    lifecycle
        .spawn_periodic_job("purge expired rows", PURGE_INTERVAL, move || purge_service.clone().purge_expired_rows());

    let accounts = AccountService {
        db: db.clone(),
        hasher: PasswordHasher::new(),
        owner_secrets: config.owner_jwt.secrets.clone(),
        owner_token_lifetime,
        registrations_per_hour,
    };
    let authenticator = Arc::new(Authenticator {
        db: authentication_db,
        admin_token: config.admin_token,
        owner_jwt: config.owner_jwt,
        guest_key: config.guest_key.clone(),
        task_key: config.task_key,
        agent_token_lifetime,
        owner_token_lifetime,
    });
    let remote_agents = RemoteAgentService {
        db: db.clone(),
        key: config.remote_agent_key,
        card_scan,
        agents_per_user: config.remote_agents_per_user,
    };
    if remote_agents.key.versions().len() > 1 {
        let job = remote_agents.clone();
        lifecycle.spawn_periodic_job("re-encrypt remote agents", REENCRYPTION_INTERVAL, move || {
            job.clone().reencrypt_secrets()
        });
    }
    let service = GrpcService {
        limits: TenantLimitService {
            db: db.clone(),
            agents_per_user: config.admission.agents_per_user,
            remote_agents_per_user: config.remote_agents_per_user,
        },
        remote_agents,
        registrations: RegistrationService {
            db: db.clone(),
            authenticator: authenticator.clone(),
            replays: ReplayLog { key: config.replay_key },
            admission: config.admission,
            card_scan,
            agent_token_lifetime,
            registrations_per_hour,
        },
        admin: AdminService { db: db.clone(), cursor_key: cursor_key.clone(), agent_token_lifetime },
        agents: AgentService { db: db.clone(), cursor_key: cursor_key.clone(), card_scan },
        guest_tokens: GuestTokenService { db: db.clone(), cursor_key, guest_key: config.guest_key },
        change_feed: ChangeFeed { db, polling_db },
        accounts,
        audit,
        authenticator,
    };
    Ok(Routes::new(IdentityServer::new(service).max_decoding_message_size(MAX_MESSAGE_BYTES)))
}
