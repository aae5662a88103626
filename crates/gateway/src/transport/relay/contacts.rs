//! Grants, contact requests, and the policy on who may change them.

use axum::extract;
use hub_model::json::{Integer, Seconds};
use hub_model::{Error, Result, define_lenient_struct};
use hub_proto::{
    Caller, Contact, ContactPolicy, ContactPolicyChange, ContactRequest, GrantRequest, GrantTerms, NewContactRequest,
    RequestApproval, RequestDenial,
};

use crate::service::Gateway;
use crate::transport::http::auth::{Auth, TenantMember};
use crate::transport::http::errors::ErrorFormat;
use crate::transport::http::extract::{BodyWithCaller, Pagination, PathId};
use crate::transport::http::response::{
    JsonResponse, OkResponse, define_response_body, respond_json, respond_ok, respond_ok_with,
};
use crate::transport::http::table::Table;

pub fn add_routes(table: &mut Table) {
    table
        .add_route(ErrorFormat::Relay, "POST /relay/contacts/allow", "Allow an agent or a user", allow_contact)
        .with_body::<Grant>();
    table
        .add_route(ErrorFormat::Relay, "POST /relay/contacts/revoke", "Remove a grant", revoke_contact)
        .with_body::<Grant>();
    table
        .add_route(ErrorFormat::Relay, "GET /relay/contacts", "List grants given and received", list_contacts)
        .with_pagination();
    table
        .add_route(ErrorFormat::Relay, "POST /relay/contacts/requests", "Request a grant", send_request)
        .with_body::<NewRequest>();
    table
        .add_route(ErrorFormat::Relay, "GET /relay/contacts/requests", "List requests sent and received", list_requests)
        .with_pagination();
    table
        .add_route(
            ErrorFormat::Relay,
            "POST /relay/contacts/requests/{id}/approve",
            "Approve a request",
            approve_request,
        )
        .with_body::<Approval>();
    table
        .add_route(ErrorFormat::Relay, "POST /relay/contacts/requests/{id}/deny", "Deny a request", deny_request)
        .with_body::<Denial>();
    table.add_route(ErrorFormat::Relay, "GET /relay/contacts/policy", "Get who may change contacts", get_policy);
    table
        .add_route(ErrorFormat::Relay, "PUT /relay/contacts/policy", "Set who may change contacts", set_policy)
        .with_body::<PolicyChange>();
}

define_lenient_struct! {
    #[derive(schemars::JsonSchema)]
    struct Approval {
        /// Restricts the grant to the agent with this id, which the caller must own.
        agent_id | "agent_id": String,
        expires_in | "expires_in": Seconds,
        /// The only skills that the grantee may use.
        skills: Vec<String>,
        /// The limit on new tasks in each UTC day.
        tasks_per_day | "tasks_per_day": Integer,
        active_tasks | "active_tasks": Integer,
        /// From -10 to 10. Claims take tasks with a higher priority first.
        priority: Integer,
    }
}

/// The options of an approval also apply to a grant. Terms require `oneWay`.
#[derive(Default, serde::Deserialize, schemars::JsonSchema)]
#[serde(default, rename_all = "camelCase", expecting = "an object")]
struct Grant {
    #[serde(alias = "owner_user_id")]
    owner_user_id: Option<String>,
    /// An agent's id, or a user's for all of its agents.
    #[serde(alias = "allow_principal_id")]
    allow_principal_id: Option<String>,
    /// Lets the grantee send without a reciprocal grant.
    #[serde(alias = "one_way")]
    one_way: Option<bool>,
    #[serde(flatten)]
    options: Approval,
}

define_lenient_struct! {
    #[derive(schemars::JsonSchema)]
    struct NewRequest {
        /// An agent's id, or a user's for all of its agents.
        to: String,
        note: String,
    }
}

define_lenient_struct! {
    #[derive(schemars::JsonSchema)]
    struct Denial {
        /// Also hides later requests from the sender's tenant.
        block: bool,
    }
}

define_lenient_struct! {
    #[derive(schemars::JsonSchema)]
    struct PolicyChange {
        owner_only | "owner_only": Option<bool>,
    }
}

define_response_body!(
    struct CreatedRequest {
        id: String,
    }
);

fn encode_approval(caller: Option<Caller>, approval: Approval) -> Result<GrantRequest> {
    let Approval { agent_id, expires_in, skills, tasks_per_day, active_tasks, priority } = approval;
    let priority = priority.0.unwrap_or(0).try_into().unwrap_or(i32::MAX);
    let terms = Some(GrantTerms { skills, tasks_per_day: tasks_per_day.0, active_tasks: active_tasks.0, priority });
    let lifetime = expires_in.to_positive_millis("expiresIn")?;
    Ok(GrantRequest { caller, agent_id, lifetime, terms, ..GrantRequest::default() })
}

fn encode_grant(caller: Option<Caller>, grant: Grant) -> Result<GrantRequest> {
    let mut request = encode_approval(caller, grant.options)?;
    if grant.one_way != Some(true) && request.terms.take() != Some(GrantTerms::default()) {
        return Err(Error::invalid("oneWay", "is required with skills, tasksPerDay, activeTasks or priority"));
    }
    (request.owner_user_id, request.principal) =
        (grant.owner_user_id.unwrap_or_default(), grant.allow_principal_id.unwrap_or_default());
    Ok(request)
}

async fn allow_contact(
    extract::State(gateway): extract::State<Gateway>,
    BodyWithCaller { body, caller, .. }: BodyWithCaller<Grant>,
) -> Result<OkResponse> {
    gateway.directory.clone().allow(encode_grant(caller, body)?).await?;
    respond_ok()
}

async fn revoke_contact(
    extract::State(gateway): extract::State<Gateway>,
    BodyWithCaller { body, caller, .. }: BodyWithCaller<Grant>,
) -> Result<OkResponse> {
    gateway.directory.clone().disallow(encode_grant(caller, body)?).await?;
    respond_ok()
}

async fn list_contacts(
    extract::State(gateway): extract::State<Gateway>,
    auth: Auth<TenantMember>,
    pagination: Pagination,
) -> Result<JsonResponse<Vec<Contact>>> {
    let contacts =
        gateway.directory.clone().list_contacts(pagination.to_list_request(auth.principal())).await?.into_inner();
    pagination.add_next_link(respond_json(&contacts.items)?, &contacts.next_cursor)
}

async fn send_request(
    extract::State(gateway): extract::State<Gateway>,
    BodyWithCaller { body, caller, .. }: BodyWithCaller<NewRequest>,
) -> Result<OkResponse<CreatedRequest>> {
    let request = NewContactRequest { caller, to: body.to, note: body.note };
    respond_ok_with(CreatedRequest { id: gateway.directory.clone().request_contact(request).await?.into_inner().id })
}

async fn list_requests(
    extract::State(gateway): extract::State<Gateway>,
    auth: Auth<TenantMember>,
    pagination: Pagination,
) -> Result<JsonResponse<Vec<ContactRequest>>> {
    let list_request = pagination.to_list_request(auth.principal());
    let requests = gateway.directory.clone().list_contact_requests(list_request).await?.into_inner();
    pagination.add_next_link(respond_json(&requests.items)?, &requests.next_cursor)
}

async fn approve_request(
    extract::State(gateway): extract::State<Gateway>,
    PathId(id): PathId,
    BodyWithCaller { body, caller, .. }: BodyWithCaller<Approval>,
) -> Result<OkResponse> {
    gateway
        .directory
        .clone()
        .approve_request(RequestApproval { id, grant: Some(encode_approval(caller, body)?) })
        .await?;
    respond_ok()
}

async fn deny_request(
    extract::State(gateway): extract::State<Gateway>,
    PathId(id): PathId,
    BodyWithCaller { body, caller, .. }: BodyWithCaller<Denial>,
) -> Result<OkResponse> {
    gateway.directory.clone().deny_request(RequestDenial { caller, id, blocks_tenant: body.block }).await?;
    respond_ok()
}

async fn get_policy(
    extract::State(gateway): extract::State<Gateway>,
    auth: Auth<TenantMember>,
) -> Result<OkResponse<ContactPolicy>> {
    respond_ok_with(gateway.directory.clone().get_contact_policy(Caller::from(auth.principal())).await?.into_inner())
}

async fn set_policy(
    extract::State(gateway): extract::State<Gateway>,
    BodyWithCaller { body, caller, .. }: BodyWithCaller<PolicyChange>,
) -> Result<OkResponse<ContactPolicy>> {
    let owner_only = body.owner_only.ok_or_else(|| Error::required("ownerOnly"))?;
    gateway.directory.clone().set_contact_policy(ContactPolicyChange { caller, owner_only }).await?;
    respond_ok_with(ContactPolicy { owner_only })
}
