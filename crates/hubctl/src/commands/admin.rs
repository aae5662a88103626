//! The operator's commands.

use anyhow::Result;
use clap::Subcommand;
use hub_client::{Method, build_path};
use serde_json::{Value, json};

use super::list::{ListOptions, print_list};
use crate::context::{Context, read_env_variable};
use crate::exit::{ExitError, ExitStatus};

#[derive(Subcommand)]
pub enum Command {
    /// List accounts, and which approvals would replace an existing tenant
    Accounts,
    /// Approve an account
    Approve {
        user: String,
        /// Permanently retire the existing tenant of this name, if the account was requested without its user token
        #[arg(long)]
        replace_tenant: bool,
    },
    /// Reject an account
    Reject { user: String },
    /// Disable every credential of a tenant
    Suspend { user: String },
    /// Restore a suspended tenant
    Resume { user: String },
    /// Show the audit log, newest first
    Audit(ListOptions<100>),
    #[command(flatten)]
    Tenants(super::tenants::Command),
}

pub async fn run_command(context: &Context, command: Command) -> Result<()> {
    let create_missing_token_error = || {
        ExitError(
            ExitStatus::Refused,
            "set A2A_ADMIN_TOKEN; `a2a-hub up` stores it in secrets.env in its data directory".into(),
        )
    };
    let client = context.hub.with_token(&read_env_variable("A2A_ADMIN_TOKEN").ok_or_else(create_missing_token_error)?);
    let mut body = json!({});
    let (collection, user, action) = match command {
        Command::Tenants(command) => return super::tenants::run_command(&client, &context.output, command).await,
        Command::Accounts => {
            let columns = [
                ("USER", "user_id"),
                ("STATUS", "status"),
                ("REQUESTED", "createdAt"),
                ("REPLACES A TENANT", "replacesTenant"),
            ];
            return context.output.print_table(&client.list_all_items("/relay/admin/accounts", &[]).await?, &columns);
        }
        Command::Audit(options) => {
            let columns = [
                ("TIME", "time"),
                ("ACTOR", "actor"),
                ("ACTION", "action"),
                ("SUBJECT", "subject"),
                ("FROM", "address"),
            ];
            let entries =
                client.list_first_items("/relay/admin/audit", &[], options.get_limit(&context.output)).await?;
            return print_list(entries, |rows| context.output.print_table(rows, &columns));
        }
        Command::Approve { user, replace_tenant } => {
            body["replaceTenant"] = replace_tenant.into();
            ("accounts", user, "approve")
        }
        Command::Reject { user } => ("accounts", user, "reject"),
        Command::Suspend { user } => ("tenants", user, "suspend"),
        Command::Resume { user } => ("tenants", user, "resume"),
    };
    let response: Value =
        client.send_json(Method::POST, &build_path(&["relay", "admin", collection, &user, action]), &body).await?;
    let mut summary = format!("{user} is now {}.", response["status"].as_str().unwrap_or_default());
    if action == "approve" && response["suspended"] == true {
        summary += &format!(" Its tenant stays suspended until `hubctl admin resume {user}`.");
    }
    context.output.print_result(&response, summary)
}
