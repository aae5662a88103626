//! Accounts, admin actions and the audit log.

use axum::extract::State;
use hub_model::{Result, define_lenient_struct};
use hub_proto::convert::encode_actor;
use hub_proto::{AdminAction, AdminRequest, AuditEntry, Caller, PasswordRequest};

use crate::service::Gateway;
use crate::service::authentication::wait_for_propagation;
use crate::transport::http::auth::{AdminOnly, Auth, Policy, TenantMember};
use crate::transport::http::errors::ErrorFormat;
use crate::transport::http::extract::{BodyWithCaller, ClientAddress, JsonBody, Pagination};
use crate::transport::http::head::PathParams;
use crate::transport::http::response::{
    JsonResponse, OkResponse, define_response_body, respond_json, respond_ok, respond_ok_with,
};
use crate::transport::http::table::Table;

pub fn add_routes(table: &mut Table) {
    table
        .add_route(ErrorFormat::Relay, "POST /relay/accounts", "Request an account", request_account)
        .with_body::<PasswordBody>();
    table
        .add_route(ErrorFormat::Relay, "POST /relay/accounts/login", "Get an owner token", issue_owner_token)
        .with_body::<PasswordBody>();
    table
        .add_route(ErrorFormat::Relay, "POST /relay/accounts/password", "Change the password", change_password)
        .with_body::<PasswordBody>();
    table.add_route(ErrorFormat::Relay, "POST /relay/my/user-token", "Replace the user token", rotate_user_token);
    table
        .add_route(
            ErrorFormat::Relay,
            "GET /relay/my/audit",
            "Read your tenant's audit log",
            list_audit_entries::<TenantMember>,
        )
        .with_pagination();
    table
        .add_route(
            ErrorFormat::Relay,
            "GET /relay/admin/audit",
            "Read the whole audit log",
            list_audit_entries::<AdminOnly>,
        )
        .with_pagination();
    table.add_route(ErrorFormat::Relay, "GET /relay/admin/accounts", "List accounts", list_accounts).with_pagination();
    table.add_route(ErrorFormat::Relay, "GET /relay/admin/tenants", "List tenants", list_tenants).with_pagination();
    table
        .add_route(
            ErrorFormat::Relay,
            "POST /relay/admin/accounts/{user}/approve",
            "Approve an account",
            approve_account,
        )
        .with_body::<Approval>();
    for (path, summary, action, status) in [
        ("accounts/{user}/reject", "Reject an account", AdminAction::Reject, "rejected"),
        ("tenants/{user}/suspend", "Suspend every credential of a tenant", AdminAction::Suspend, "suspended"),
        ("tenants/{user}/resume", "Restore a tenant's credentials", AdminAction::Resume, "active"),
    ] {
        let handler = move |State(gateway): State<Gateway>,
                            auth: Auth<AdminOnly>,
                            params: PathParams,
                            address: ClientAddress| async move {
            let request = AdminRequest { action: action.into(), ..build_admin_request(&auth, &params, address) };
            apply_admin_action(&gateway, request, status).await
        };
        table.add_route(ErrorFormat::Relay, &format!("POST /relay/admin/{path}"), summary, handler);
    }
}

define_lenient_struct! {
    #[derive(schemars::JsonSchema)]
    struct Approval {
        /// Confirms that the self-declared tenant of this name is retired permanently.
        replace_tenant | "replace_tenant": bool,
        /// The `createdAt` value from the account list. The approval fails if the name has been requested again after
        /// that time.
        created_at | "created_at": Option<f64>,
    }
}

define_lenient_struct! {
    #[derive(schemars::JsonSchema)]
    #[schemars(rename = "Password")]
    struct PasswordBody {
        user_id | "user_id": String,
        password: String,
        new_password | "new_password": String,
    }
}

define_response_body!(
    struct AccountStatus {
        #[serde(rename = "user_id")]
        user_id: String,
        status: String,
    }
);

define_response_body!(
    struct RequestedAccount {
        #[serde(flatten)]
        account_status: AccountStatus,
        /// Approval would retire the self-declared tenant of this name.
        replaces_tenant: bool,
        #[serde(default, skip_serializing_if = "Vec::is_empty")]
        warnings: Vec<String>,
    }
);

define_response_body!(
    struct AdminResult {
        #[serde(flatten)]
        account_status: AccountStatus,
        /// Whether the tenant of this name is suspended now. An approval does not end a suspension.
        suspended: bool,
    }
);

define_response_body!(
    struct Account {
        #[serde(flatten)]
        account_status: AccountStatus,
        created_at: f64,
        /// Approval would retire the self-declared tenant of this name.
        replaces_tenant: bool,
    }
);

define_response_body!(
    struct Tenant {
        #[serde(rename = "user_id")]
        user_id: String,
        suspended: bool,
        verified: bool,
    }
);

define_response_body!(
    struct OwnerToken {
        owner_token: String,
        token_type: &'static str,
        expires_in: i64,
    }
);

define_response_body!(
    struct UserToken {
        user_token: String,
    }
);

fn build_password_request(
    caller: Option<Caller>,
    PasswordBody { user_id, password, new_password }: PasswordBody,
) -> PasswordRequest {
    PasswordRequest { caller, user_id, password, new_password }
}

async fn request_account(
    State(gateway): State<Gateway>,
    BodyWithCaller { body, caller, .. }: BodyWithCaller<PasswordBody>,
) -> Result<OkResponse<RequestedAccount>> {
    let request = build_password_request(caller, body);
    let account = gateway.identity.clone().request_account(request).await?.into_inner();
    let warning = account.replaces_tenant.then(|| {
        format!(
            "A tenant named `{}` exists, and this request was made without its user token. Approval would \
             permanently retire that tenant, with its credentials, tasks, files and contacts. If it is yours, ask the \
             admin to reject this request, then repeat it with the user token.",
            account.user_id
        )
    });
    respond_ok_with(RequestedAccount {
        account_status: AccountStatus { user_id: account.user_id, status: account.status },
        replaces_tenant: account.replaces_tenant,
        warnings: warning.into_iter().collect(),
    })
}

async fn issue_owner_token(
    State(gateway): State<Gateway>,
    BodyWithCaller { body, caller, .. }: BodyWithCaller<PasswordBody>,
) -> Result<OkResponse<OwnerToken>> {
    let request = build_password_request(caller, body);
    let issued_token = gateway.identity.clone().login(request).await?.into_inner();
    respond_ok_with(OwnerToken {
        owner_token: issued_token.token,
        token_type: "owner-jwt",
        expires_in: issued_token.lifetime / 1000,
    })
}

async fn change_password(
    State(gateway): State<Gateway>,
    BodyWithCaller { body, caller, .. }: BodyWithCaller<PasswordBody>,
) -> Result<OkResponse> {
    let request = build_password_request(caller, body);
    wait_for_propagation(&gateway, gateway.identity.clone().change_password(request).await?.get_ref()).await;
    respond_ok()
}

async fn rotate_user_token(
    State(gateway): State<Gateway>,
    BodyWithCaller { caller, .. }: BodyWithCaller,
) -> Result<OkResponse<UserToken>> {
    let rotation = gateway.identity.clone().rotate_user_token(caller.unwrap_or_default()).await?.into_inner();
    wait_for_propagation(&gateway, &rotation.change.unwrap_or_default()).await;
    respond_ok_with(UserToken { user_token: rotation.token })
}

async fn list_audit_entries<P: Policy>(
    State(gateway): State<Gateway>,
    auth: Auth<P>,
    pagination: Pagination,
) -> Result<JsonResponse<Vec<AuditEntry>>> {
    let entries = gateway.identity.clone().list_audit(pagination.to_list_request(auth.principal())).await?.into_inner();
    pagination.add_next_link(respond_json(&entries.items)?, &entries.next_cursor)
}

async fn list_accounts(
    State(gateway): State<Gateway>,
    auth: Auth<AdminOnly>,
    pagination: Pagination,
) -> Result<JsonResponse<Vec<Account>>> {
    let accounts =
        gateway.identity.clone().list_accounts(pagination.to_list_request(auth.principal())).await?.into_inner();
    let items = accounts.items.into_iter().map(|account| Account {
        account_status: AccountStatus { user_id: account.user_id, status: account.status },
        created_at: account.created_at,
        replaces_tenant: account.replaces_tenant,
    });
    pagination.add_next_link(respond_json(&items.collect())?, &accounts.next_cursor)
}

async fn list_tenants(
    State(gateway): State<Gateway>,
    auth: Auth<AdminOnly>,
    pagination: Pagination,
) -> Result<JsonResponse<Vec<Tenant>>> {
    let tenants =
        gateway.identity.clone().list_tenants(pagination.to_list_request(auth.principal())).await?.into_inner();
    let items = tenants.items.into_iter().map(|tenant| Tenant {
        user_id: tenant.user_id,
        suspended: tenant.suspended,
        verified: tenant.verified,
    });
    pagination.add_next_link(respond_json(&items.collect())?, &tenants.next_cursor)
}

async fn approve_account(
    State(gateway): State<Gateway>,
    auth: Auth<AdminOnly>,
    params: PathParams,
    address: ClientAddress,
    JsonBody { body, .. }: JsonBody<Approval>,
) -> Result<OkResponse<AdminResult>> {
    let (Approval { replace_tenant, created_at }, action) = (body, AdminAction::Approve.into());
    let request = AdminRequest { action, replace_tenant, created_at, ..build_admin_request(&auth, &params, address) };
    apply_admin_action(&gateway, request, "active").await
}

fn build_admin_request(
    auth: &Auth<AdminOnly>,
    params: &PathParams,
    ClientAddress(address): ClientAddress,
) -> AdminRequest {
    AdminRequest {
        caller: encode_actor(auth.principal(), address),
        user_id: params.get("user"),
        ..AdminRequest::default()
    }
}

async fn apply_admin_action(gateway: &Gateway, request: AdminRequest, status: &str) -> Result<OkResponse<AdminResult>> {
    let account_status = AccountStatus { user_id: request.user_id.clone(), status: status.into() };
    let response = gateway.identity.clone().administer(request).await?.into_inner();
    wait_for_propagation(gateway, &response.change.unwrap_or_default()).await;
    respond_ok_with(AdminResult { account_status, suspended: response.suspended })
}
