//! Guest tokens.

use std::time::Duration;

use anyhow::Result;
use clap::Subcommand;
use hub_client::{Method, build_path};
use serde_json::{Value, json};

use crate::context::{Context, read_secret};
use crate::exit::{ExitError, ExitStatus};

#[derive(Subcommand)]
pub enum Command {
    /// Create a token with which an external caller can call one agent
    Mint {
        /// The guest's name (the token's subject)
        #[arg(long)]
        sub: String,
        /// The id of the audience agent
        #[arg(long)]
        aud: String,
        /// A skill's id, `*`, `tenant:OWNER`, `agentic` or `permissions:bypass`; may be repeated
        #[arg(long, default_value = "*", value_delimiter = ',')]
        scope: Vec<String>,
        /// The token's lifetime in seconds
        #[arg(long, default_value = "900", value_parser = crate::args::parse_seconds)]
        ttl: Duration,
    },
    /// Check whether a token is valid
    Verify {
        /// Read the token from stdin (required)
        #[arg(long, required = true)]
        token_stdin: bool,
        /// The expected audience agent
        #[arg(long)]
        aud: Option<String>,
        /// A required scope; may be repeated
        #[arg(long, value_delimiter = ',')]
        scope: Vec<String>,
    },
    /// List an agent's guest tokens
    List {
        /// The id of the audience agent
        #[arg(long)]
        aud: String,
    },
    /// Revoke a guest token
    Revoke {
        id: String,
        /// The id of the audience agent
        #[arg(long)]
        aud: String,
    },
}

pub async fn run_command(context: &Context, command: Command) -> Result<()> {
    let build_tokens_path = |agent: &str| build_path(&["relay", "agents", agent, "tokens"]);
    match command {
        Command::Mint { sub, aud, scope, ttl } => {
            let request = json!({"subject": sub, "scopes": scope, "ttl": ttl.as_secs_f64()});
            let response: Value = context
                .find_managing_client(&aud)
                .await?
                .send_json(Method::POST, &build_tokens_path(&aud), &request)
                .await?;
            context.output.print_result(&response, response["token"].as_str().unwrap_or_default())
        }
        Command::Verify { aud, scope, .. } => verify_token(context, aud, &scope).await,
        Command::List { aud } => {
            let columns = [
                ("ID", "id"),
                ("SUBJECT", "subject"),
                ("SCOPES", "scopes"),
                ("EXPIRES", "expiresAt"),
                ("REVOKED", "revoked"),
            ];
            context.output.print_table(
                &context.find_managing_client(&aud).await?.list_all_items(&build_tokens_path(&aud), &[]).await?,
                &columns,
            )
        }
        Command::Revoke { id, aud } => {
            let token_path = build_tokens_path(&aud) + &build_path(&[&id]);
            let response: Value =
                context.find_managing_client(&aud).await?.send_json(Method::DELETE, &token_path, &json!({})).await?;
            context.output.print_result(&response, format!("Revoked {id}."))
        }
    }
}

async fn verify_token(context: &Context, audience: Option<String>, scopes: &[String]) -> Result<()> {
    let guest = context.hub.with_token(&read_secret("Token")?).get_identity().await?;
    let is_skill = |scope: &str| !["agentic", "permissions:bypass"].contains(&scope) && !scope.starts_with("tenant:");
    let is_granted = |scope: &&String| {
        guest.scopes.iter().any(|granted_scope| granted_scope == *scope || (granted_scope == "*" && is_skill(scope)))
    };
    let reason = if guest.kind != "guest" {
        format!("the token's kind is `{}`; expected `guest`", guest.kind)
    } else if let Some(expected_audience) = audience.filter(|audience| !audience.eq_ignore_ascii_case(&guest.agent_id))
    {
        format!("the token's audience is `{}`, but --aud is `{expected_audience}`", guest.agent_id)
    } else if let Some(missing_scope) = scopes.iter().find(|scope| !is_granted(scope)) {
        format!("the token lacks the scope `{missing_scope}`")
    } else {
        return context.output.print_result(
            &guest,
            format!("Valid: guest {} at {}, with {}.", guest.subject, guest.agent_id, guest.scopes.join(", ")),
        );
    };
    Err(ExitError(ExitStatus::Refused, reason).into())
}
