//! Grants and contact requests.

use std::time::Duration;

use anyhow::Result;
use clap::Args;
use hub_client::{Method, Terms};
use serde_json::{Value, json};

use crate::context::Context;
use crate::exit::{ExitError, ExitStatus};

#[derive(Args)]
pub struct TermsOptions {
    /// Grant access only to this agent of yours
    #[arg(long = "only", value_name = "AGENT")]
    target_agent: Option<String>,
    /// Expire the grant after this many seconds
    #[arg(long, value_name = "SECONDS", value_parser = crate::args::parse_seconds)]
    expires_in: Option<Duration>,
    /// Permit only this skill; may be repeated
    #[arg(long = "skill", value_name = "SKILL")]
    skills: Vec<String>,
    /// The limit on new tasks in each UTC day
    #[arg(long, value_name = "N")]
    tasks_per_day: Option<u64>,
    /// The limit on open tasks
    #[arg(long, value_name = "N")]
    active_tasks: Option<u64>,
    /// From -10 to 10; tasks with a higher priority are claimed first
    #[arg(long, value_name = "N", allow_negative_numbers = true)]
    priority: Option<i32>,
}

#[derive(Args)]
pub struct AllowOptions {
    /// An agent, or a user to allow all of that user's agents
    principal: String,
    /// Grant access to every agent of yours, including those registered later
    #[arg(long, conflicts_with = "target_agent")]
    all_agents: bool,
    /// Require no reciprocal grant; required by --skill, --tasks-per-day, --active-tasks and --priority
    #[arg(long)]
    one_way: bool,
    #[command(flatten)]
    terms: TermsOptions,
}

#[derive(Args)]
pub struct ContactsOptions {
    /// Remove your grants to this agent or user
    #[arg(long = "remove", value_name = "PRINCIPAL")]
    principal_to_remove: Option<String>,
    /// Set whether only the owner's credential may change contacts
    #[arg(long, value_name = "BOOL", conflicts_with = "principal_to_remove")]
    owner_only: Option<bool>,
}

impl From<TermsOptions> for Terms {
    fn from(options: TermsOptions) -> Self {
        let TermsOptions { target_agent, expires_in, skills, tasks_per_day, active_tasks, priority } = options;
        let (agent_id, expires_in) =
            (target_agent.filter(|id| !id.is_empty()), expires_in.map(|duration| duration.as_secs_f64()));
        Self { agent_id, expires_in, skills, tasks_per_day, active_tasks, priority }
    }
}

pub async fn allow_contact(
    context: &Context,
    AllowOptions { principal, all_agents, one_way, terms }: AllowOptions,
) -> Result<()> {
    let (client, mut terms) = (context.load_client()?, Terms::from(terms));
    let has_terms =
        !terms.skills.is_empty() || terms.tasks_per_day.or(terms.active_tasks).is_some() || terms.priority.is_some();
    if has_terms && !one_way {
        let message = "--skill, --tasks-per-day, --active-tasks and --priority require --one-way";
        return Err(ExitError(ExitStatus::Usage, message.into()).into());
    }
    let identity = client.get_identity().await?;
    if terms.agent_id.is_none() && !all_agents {
        if identity.kind == "owner" {
            let message = format!("acting as the owner {}: pass --only AGENT or --all-agents", identity.user_id);
            return Err(ExitError(ExitStatus::Usage, message).into());
        }
        terms.agent_id = Some(identity.agent_id);
    }
    let mut grant = json!(terms);
    (grant["allowPrincipalId"], grant["oneWay"]) = (json!(principal), json!(one_way));
    client.send_json::<Value>(Method::POST, "/relay/contacts/allow", &grant).await?;
    let grant_target = terms.agent_id.clone().unwrap_or_else(|| format!("every agent of {}", identity.user_id));
    let condition = if one_way { "" } else { " Tasks can be sent once both sides have allowed each other." };
    context.output.print_result(
        &json!({"ok": true, "allowPrincipalId": principal, "agentId": terms.agent_id}),
        format!("Allowed {principal} to reach {grant_target}.{condition}"),
    )
}

pub async fn manage_contacts(context: &Context, options: ContactsOptions) -> Result<()> {
    let client = context.load_client()?;
    if let Some(is_owner_only) = options.owner_only {
        let (owner, body) = (client.get_identity().await?.user_id, json!({"ownerOnly": is_owner_only}));
        let client = context.load_owner(Some(&owner))?.unwrap_or(client);
        let response: Value = client.send_json(Method::PUT, "/relay/contacts/policy", &body).await?;
        let actors = if is_owner_only { "only by the owner" } else { "by the owner and its agents" };
        return context.output.print_result(&response, format!("Contacts can be changed {actors}."));
    } else if let Some(principal) = options.principal_to_remove {
        let response: Value =
            client.send_json(Method::POST, "/relay/contacts/revoke", &json!({"allowPrincipalId": principal})).await?;
        return context.output.print_result(&response, format!("There is now no grant to {principal}."));
    }
    let columns = [
        ("GRANT", "direction"),
        ("BY", "ownerUserId"),
        ("TO", "allowPrincipalId"),
        ("ONLY FOR", "agentId"),
        ("MUTUAL", "mutual"),
        ("ONE-WAY", "oneWay"),
        ("EXPIRES", "expiresAt"),
    ];
    context.output.print_table(&client.list_all_items("/relay/contacts", &[]).await?, &columns)
}

pub async fn send_request(context: &Context, to: &str, note: &str) -> Result<()> {
    let id = context.load_client()?.request_contact(to, note).await?;
    let summary = format!("Sent the request {id} to {to}. `hubctl requests` shows its state.");
    context.output.print_result(&json!({"ok": true, "id": id}), summary)
}

pub async fn list_requests(context: &Context) -> Result<()> {
    let requests = context.load_client()?.list_contact_requests().await?;
    let columns = [
        ("ID", "id"),
        ("REQUEST", "direction"),
        ("STATE", "state"),
        ("FROM", "from"),
        ("OWNER", "fromOwner"),
        ("TO", "to"),
        ("NOTE", "note"),
    ];
    context.output.print_table(&requests.iter().map(|request| json!(request)).collect::<Vec<_>>(), &columns)
}

pub async fn approve_request(context: &Context, id: &str, terms: TermsOptions) -> Result<()> {
    context.load_client()?.approve_contact_request(id, &terms.into()).await?;
    context.output.print_result(&json!({"ok": true}), format!("Approved {id}."))
}

pub async fn deny_request(context: &Context, id: &str, blocks_tenant: bool) -> Result<()> {
    context.load_client()?.deny_contact_request(id, blocks_tenant).await?;
    let block_notice = if blocks_tenant { " Later requests from its tenant are hidden." } else { "" };
    context.output.print_result(&json!({"ok": true}), format!("Denied {id}.{block_notice}"))
}
