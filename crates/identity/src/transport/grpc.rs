//! The `Identity` gRPC service.

use std::sync::Arc;

use hub_domain::{AgentId, ChangeSeq, DurationMs, PrincipalName, TenantId, Timestamp};
use hub_model::{Error, Result};
use hub_proto::convert::{decode_actor, decode_page, decode_principal};
use hub_proto::*;

use super::convert::{
    decode_admin_action, decode_card_change, decode_registration, encode_account, encode_guest_token, encode_own_agent,
};
use crate::domain::audit::{self, StoredAuditEntry};
use crate::domain::guest_token;
use crate::domain::remote_agent::{self, ListVersion};
use crate::service::account::AccountService;
use crate::service::admin::AdminService;
use crate::service::agent::AgentService;
use crate::service::audit::AuditService;
use crate::service::authentication::Authenticator;
use crate::service::change_feed::ChangeFeed;
use crate::service::guest_token::GuestTokenService;
use crate::service::registration::RegistrationService;
use crate::service::registration_replay::{encode_change, encode_result};
use crate::service::remote_agent::RemoteAgentService;
use crate::service::tenant_limit::TenantLimitService;

pub struct GrpcService {
    pub accounts: AccountService,
    pub admin: AdminService,
    pub agents: AgentService,
    pub audit: AuditService,
    pub authenticator: Arc<Authenticator>,
    pub change_feed: ChangeFeed,
    pub guest_tokens: GuestTokenService,
    pub limits: TenantLimitService,
    pub registrations: RegistrationService,
    pub remote_agents: RemoteAgentService,
}

hub_runtime::implement_rpcs!(identity_server::Identity, GrpcService, {
    authenticate(Credential) -> Authenticated;
    confirm_caller(StoredCaller) -> Empty;
    changes_after(ChangePosition) -> Changes;
    read_feed(ChangePosition) -> FeedPage;
    register(RegisterRequest) -> Registered;
    set_card(SetCardRequest) -> Change;
    revoke_agent(AgentRequest) -> Change;
    list_own_agents(ListRequest) -> OwnAgents;
    get_remote_server(AgentRequest) -> OptionalRemoteServer;
    set_remote_server(SetRemoteServerRequest) -> Change;
    list_remote_agents(RemoteAgentsVersion) -> RemoteAgents;
    get_server_ids(ServerIdsEntry) -> ServerIdsEntry;
    set_server_ids(ServerIdsEntry) -> Empty;
    request_account(PasswordRequest) -> Account;
    login(PasswordRequest) -> OwnerToken;
    change_password(PasswordRequest) -> Change;
    rotate_user_token(Caller) -> UserToken;
    list_accounts(ListRequest) -> Accounts;
    list_tenants(ListRequest) -> TenantStatuses;
    list_warnings(Caller) -> Warnings;
    administer(AdminRequest) -> AdminResponse;
    find_tenant(AdminRequest) -> TenantLimits;
    get_tenant_names(TenantIds) -> TenantNames;
    set_limits(SetLimitsRequest) -> TenantLimits;
    get_limit_usage(TenantRequest) -> LimitUsages;
    mint_task_token(TaskTokenRequest) -> TaskToken;
    mint_guest_token(MintRequest) -> GuestToken;
    list_guest_tokens(AgentRequest) -> GuestTokens;
    revoke_guest_token(AgentRequest) -> Change;
    record_audit(RecordRequest) -> Empty;
    list_audit(ListRequest) -> AuditEntries;
});

fn encode_server(remote_agent::RemoteServer { url, options }: remote_agent::RemoteServer) -> RemoteServer {
    RemoteServer { url, options }
}

impl GrpcService {
    async fn authenticate(&self, credential: Credential) -> Result<Authenticated> {
        let (principal, seq) =
            self.authenticator.authenticate_token(&credential.token, credential.is_admin_only).await?;
        Ok(Authenticated { caller: Some((&principal).into()), seq: seq.0 })
    }

    async fn confirm_caller(&self, StoredCaller { caller, min_use_time }: StoredCaller) -> Result<Empty> {
        self.authenticator
            .confirm_principal(&decode_principal(caller), Timestamp(min_use_time))
            .await
            .map(|()| Empty {})
    }

    async fn changes_after(&self, position: ChangePosition) -> Result<Changes> {
        self.change_feed.load_changes(position.seq.map(ChangeSeq)).await.map(Changes::from)
    }

    async fn read_feed(&self, position: ChangePosition) -> Result<FeedPage> {
        self.change_feed.load_page(ChangeSeq(position.seq())).await.map(FeedPage::from)
    }

    async fn register(&self, request: RegisterRequest) -> Result<Registered> {
        Ok(encode_result(&self.registrations.register_agent(decode_registration(request)?).await?))
    }

    async fn set_card(&self, request: SetCardRequest) -> Result<Change> {
        let (actor, name) = (decode_actor(request.caller), PrincipalName::parse_for_lookup(&request.agent_id));
        Ok(encode_change(&self.agents.set_card(&actor, name, decode_card_change(request.card)).await?))
    }

    async fn revoke_agent(&self, request: AgentRequest) -> Result<Change> {
        let (actor, name) = (decode_actor(request.caller), PrincipalName::parse_for_lookup(&request.agent_id));
        Ok(encode_change(&self.agents.revoke_agent(&actor, name).await?))
    }

    async fn list_own_agents(&self, request: ListRequest) -> Result<OwnAgents> {
        let (principal, page) = request.into_parts();
        let page = self.agents.list_own_agents(&principal, &page).await?;
        Ok(OwnAgents {
            items: page.items.into_iter().map(encode_own_agent).collect::<Result<_>>()?,
            next_cursor: page.next_cursor,
        })
    }

    async fn get_remote_server(&self, request: AgentRequest) -> Result<OptionalRemoteServer> {
        let (principal, name) = (decode_principal(request.caller), PrincipalName::parse_for_lookup(&request.agent_id));
        Ok(OptionalRemoteServer { server: self.remote_agents.get_server(&principal, name).await?.map(encode_server) })
    }

    async fn set_remote_server(&self, request: SetRemoteServerRequest) -> Result<Change> {
        let (actor, name) = (decode_actor(request.caller), PrincipalName::parse_for_lookup(&request.agent_id));
        let server = request.server.map(|RemoteServer { url, options }| remote_agent::RemoteServer { url, options });
        Ok(encode_change(&self.remote_agents.set_server(&actor, name, server, request.card).await?))
    }

    async fn list_remote_agents(&self, request: RemoteAgentsVersion) -> Result<RemoteAgents> {
        let known_version = ListVersion { agent_count: request.agent_count, last_seq: ChangeSeq(request.last_seq) };
        let (ListVersion { agent_count, last_seq }, agents) = self.remote_agents.list_agents(known_version).await?;
        let items = agents.into_iter().map(|(agent, secrets)| RemoteAgent {
            id: AgentId::encode(agent.id),
            name: agent.name,
            tenant: TenantId::encode(agent.tenant),
            seq: agent.seq.0,
            worker_token: secrets.worker_token,
            server: Some(encode_server(secrets.server)),
        });
        Ok(RemoteAgents {
            version: Some(RemoteAgentsVersion { agent_count, last_seq: last_seq.0 }),
            items: items.collect(),
        })
    }

    async fn get_server_ids(&self, entry: ServerIdsEntry) -> Result<ServerIdsEntry> {
        let agent = AgentId::decode(entry.agent).ok_or_else(Error::unknown_agent)?;
        let server_ids = self.remote_agents.get_server_ids(agent, &entry.hub_id).await?.unwrap_or_default().into();
        Ok(ServerIdsEntry { server_ids, ..entry })
    }

    async fn set_server_ids(&self, entry: ServerIdsEntry) -> Result<Empty> {
        let agent = AgentId::decode(entry.agent).ok_or_else(Error::unknown_agent)?;
        self.remote_agents.set_server_ids(agent, &entry.hub_id, &entry.server_ids).await.map(|()| Empty {})
    }

    async fn request_account(&self, request: PasswordRequest) -> Result<Account> {
        let name = PrincipalName::parse("userId", &request.user_id)?;
        self.accounts.request_account(&decode_actor(request.caller), name, request.password).await.map(encode_account)
    }

    async fn login(&self, request: PasswordRequest) -> Result<OwnerToken> {
        for (field, value) in [("userId", &request.user_id), ("password", &request.password)] {
            if value.is_empty() {
                return Err(Error::required(field));
            }
        }
        let (actor, name) = (decode_actor(request.caller), PrincipalName::parse_for_lookup(&request.user_id));
        let token = self.accounts.log_in_owner(&actor.address, name, request.password).await?;
        Ok(OwnerToken { token, lifetime: self.accounts.owner_token_lifetime.0 })
    }

    async fn change_password(&self, request: PasswordRequest) -> Result<Change> {
        let actor = decode_actor(request.caller);
        Ok(encode_change(&self.accounts.change_password(&actor, request.password, request.new_password).await?))
    }

    async fn rotate_user_token(&self, caller: Caller) -> Result<UserToken> {
        let (token, change) = self.accounts.rotate_user_token(&decode_actor(Some(caller))).await?;
        Ok(UserToken { token, change: Some(encode_change(&change)) })
    }

    async fn list_accounts(&self, request: ListRequest) -> Result<Accounts> {
        let (principal, page) = request.into_parts();
        let (items, next_cursor) = self.admin.list_accounts(&principal, &page).await?.into_parts(encode_account);
        Ok(Accounts { items, next_cursor })
    }

    async fn list_tenants(&self, request: ListRequest) -> Result<TenantStatuses> {
        let (principal, page) = request.into_parts();
        let (items, next_cursor) = self.admin.list_tenants(&principal, &page).await?.into_parts(|tenant| {
            TenantStatus { user_id: tenant.name, suspended: tenant.is_suspended, verified: tenant.is_verified }
        });
        Ok(TenantStatuses { items, next_cursor })
    }

    async fn list_warnings(&self, caller: Caller) -> Result<Warnings> {
        Ok(Warnings { items: self.accounts.list_warnings(&caller.into()).await? })
    }

    async fn administer(&self, request: AdminRequest) -> Result<AdminResponse> {
        let (name, action) = (PrincipalName::parse("user", &request.user_id)?, decode_admin_action(&request)?);
        let (change, is_suspended) = self.admin.apply_action(&decode_actor(request.caller), &name, action).await?;
        Ok(AdminResponse { change: Some(encode_change(&change)), suspended: is_suspended })
    }

    async fn find_tenant(&self, request: AdminRequest) -> Result<TenantLimits> {
        let name = PrincipalName::parse("user", &request.user_id)?;
        let tenant = self.limits.find_tenant(&decode_principal(request.caller), &name).await?;
        Ok(TenantLimits { tenant: TenantId::encode(tenant.id), limits: tenant.limits.encode(), change: None })
    }

    async fn get_tenant_names(&self, request: TenantIds) -> Result<TenantNames> {
        let ids: Vec<_> = request.ids.into_iter().filter_map(TenantId::decode).collect();
        let names = self.limits.load_names(&decode_principal(request.caller), &ids).await?;
        Ok(TenantNames { names: names.into_iter().map(|(id, name)| (TenantId::encode(id), name)).collect() })
    }

    async fn set_limits(&self, request: SetLimitsRequest) -> Result<TenantLimits> {
        let (actor, name) = (decode_actor(request.caller), PrincipalName::parse("user", &request.user_id)?);
        let changes = hub_model::json::read_bytes(&request.changes)?;
        let (tenant, change) = self.limits.set_limits(&actor, &name, changes, request.replaces_all).await?;
        let change = Some(encode_change(&change));
        Ok(TenantLimits { tenant: TenantId::encode(tenant.id), limits: tenant.limits.encode(), change })
    }

    async fn get_limit_usage(&self, request: TenantRequest) -> Result<LimitUsages> {
        self.limits.load_limit_usage(request.authorize_tenant()?).await.map(LimitUsages::from_iter)
    }

    async fn mint_task_token(&self, request: TaskTokenRequest) -> Result<TaskToken> {
        let task = hub_domain::TaskId::parse(&request.task_id).ok_or_else(Error::unknown_task)?;
        let (principal, lifetime) = (decode_principal(request.caller), DurationMs(request.lifetime));
        let (token, expires_at) = self.authenticator.mint_task_token(&principal, task, lifetime).await?;
        Ok(TaskToken { token, expires_at: expires_at.0 })
    }

    async fn mint_guest_token(
        &self,
        MintRequest { caller, agent_id, subject, scopes, lifetime }: MintRequest,
    ) -> Result<GuestToken> {
        let (actor, name) = (decode_actor(caller), PrincipalName::parse_for_lookup(&agent_id));
        let request = guest_token::MintRequest {
            subject,
            scopes,
            lifetime: lifetime.map_or(guest_token::DEFAULT_LIFETIME, DurationMs),
        };
        let (token, jwt) = self.guest_tokens.mint_token(&actor, name, request).await?;
        Ok(GuestToken { token: Some(jwt), ..encode_guest_token(token) })
    }

    async fn list_guest_tokens(&self, request: AgentRequest) -> Result<GuestTokens> {
        let (principal, name) = (decode_principal(request.caller), PrincipalName::parse_for_lookup(&request.agent_id));
        let page = self.guest_tokens.list_tokens(&principal, name, &decode_page(request.page)).await?;
        let (items, next_cursor) = page.into_parts(encode_guest_token);
        Ok(GuestTokens { items, next_cursor })
    }

    async fn revoke_guest_token(&self, request: AgentRequest) -> Result<Change> {
        let (actor, name) = (decode_actor(request.caller), PrincipalName::parse_for_lookup(&request.agent_id));
        Ok(encode_change(&self.guest_tokens.revoke_token(&actor, name, &request.token_id).await?))
    }

    async fn record_audit(&self, request: RecordRequest) -> Result<Empty> {
        let mut entry = audit::AuditEntry::new(&decode_actor(request.caller), &request.action, &request.subject);
        entry.tenant = entry.tenant.or(TenantId::decode(request.tenant));
        self.audit.record_entry(entry).await.map(|()| Empty {})
    }

    async fn list_audit(&self, request: ListRequest) -> Result<AuditEntries> {
        let encode_entry = |StoredAuditEntry { time, entry, .. }| {
            let audit::AuditEntry { action, actor, subject, address, .. } = entry;
            AuditEntry { time: time.as_seconds(), action, actor, subject, address }
        };
        let (principal, page) = request.into_parts();
        let (items, next_cursor) = self.audit.list_entries(&principal, &page).await?.into_parts(encode_entry);
        Ok(AuditEntries { items, next_cursor })
    }
}
