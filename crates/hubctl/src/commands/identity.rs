//! Registration, login and revocation.

use anyhow::Result;
use clap::Args;
use hub_client::{Error, Method, build_path};
use serde_json::{Value, json};

use crate::context::{Context, read_env_variable, read_secret};
use crate::exit::{ExitError, ExitStatus};
use crate::registration::{RegistrationOptions, print_warnings};

#[derive(Args)]
pub struct RegisterOptions {
    id: String,
    #[command(flatten)]
    registration: RegistrationOptions,
    /// List the agent in the public directory; sending still requires a contact grant
    #[arg(long = "public")]
    is_public: bool,
    /// Remove the agent from the public directory
    #[arg(long = "private", conflicts_with = "is_public")]
    is_private: bool,
    #[command(flatten)]
    remote: super::remote::RegisterOptions,
}

#[derive(Args)]
pub struct LoginOptions {
    user: String,
    /// Request an account, which the hub's admin must approve
    #[arg(long)]
    signup: bool,
    /// Read the tenant's user token instead of a password
    #[arg(long, conflicts_with = "signup")]
    user_token: bool,
}

pub async fn register_agent(
    context: &Context,
    RegisterOptions { id, registration, is_public, is_private, remote }: RegisterOptions,
) -> Result<()> {
    // For a remote agent, the card options apply to the server's card.
    let card = if remote.server_url.is_some() {
        registration.card.build_overrides().map(|_| None)?
    } else {
        registration.card.build_card(context, &id, None).await?
    };
    let client =
        registration.register_agent(context, &id, card, (is_public || is_private).then_some(is_public)).await?;
    if remote.server_url.is_some() {
        super::remote::set_server(&client, &id, &remote, &registration.card).await?;
    }
    let identity = client.get_identity().await?;
    let url = format!("{}/agents/{}/", identity.public_url, identity.agent_id);
    let result = json!({
        "agentId": identity.agent_id,
        "ownerUserId": identity.user_id,
        "url": url,
        "expiresAt": identity.expires_at,
    });
    context.output.print_result(
        &result,
        format!("Registered {} for {}. Its A2A URL is {url}", identity.agent_id, identity.user_id),
    )
}

pub async fn log_in_owner(context: &Context, LoginOptions { user, signup, user_token }: LoginOptions) -> Result<()> {
    let secret = read_secret(if user_token { "User token" } else { "Password" })?;
    let (owner_key, body) = (user.to_ascii_lowercase(), json!({"userId": user, "password": secret}));
    if signup {
        // With the user token, an existing tenant of this name retains its agents when the account is approved.
        let owner_credential = read_env_variable("A2A_OWNER_TOKEN").or(context
            .read_record()?
            .owners
            .remove(&owner_key)
            .and_then(|owner| owner.user_token));
        let client =
            owner_credential.map_or(context.hub.clone(), |owner_credential| context.hub.with_token(&owner_credential));
        let account: Value = client.send_json(Method::POST, "/relay/accounts", &body).await?;
        print_warnings(&account);
        return context
            .output
            .print_result(&account, format!("Requested. Once the admin approves, run `hubctl login {user}`."));
    }
    let token = match user_token {
        true => secret.trim().to_owned(),
        false => context.hub.send_json::<Value>(Method::POST, "/relay/accounts/login", &body).await?["ownerToken"]
            .as_str()
            .unwrap_or_default()
            .into(),
    };
    let identity = context.hub.with_token(&token).get_identity().await?;
    if identity.kind != "owner" || !identity.user_id.eq_ignore_ascii_case(&user) {
        return Err(ExitError(ExitStatus::Refused, format!("that token is not the user token of {user}")).into());
    }
    // An approved account may have replaced the tenant whose user token is stored.
    let stored_user_token = context.read_record()?.owners.remove(&owner_key).and_then(|owner| owner.user_token);
    let is_stored_token_invalid = match &stored_user_token {
        Some(stored_user_token) => {
            context.hub.with_token(stored_user_token).get_identity().await.as_ref().is_err_and(Error::is_bad_credential)
        }
        None => false,
    };
    let save_login = |record: &mut hub_client::HubRecord| {
        let owner = record.owners.entry(owner_key).or_default();
        owner.user_token.take_if(|_| is_stored_token_invalid);
        *(if user_token { &mut owner.user_token } else { &mut owner.owner_token }) = Some(token);
        (record.last_owner, record.last_agent) = (Some(identity.user_id.clone()), None);
    };
    context.store.update_record(context.hub.url(), save_login).await?;
    context.output.print_result(&identity, format!("Logged in as {}.", identity.user_id))
}

pub async fn revoke_agent(context: &Context, agent: &str) -> Result<()> {
    let route = build_path(&["relay", "agents", agent, "revoke"]);
    let response: Value =
        context.find_managing_client(agent).await?.send_json(Method::POST, &route, &json!({})).await?;
    let clear_last_agent = |record: &mut hub_client::HubRecord| {
        drop(record.last_agent.take_if(|last_agent| last_agent.eq_ignore_ascii_case(agent)))
    };
    context.store.update_record(context.hub.url(), clear_last_agent).await?;
    context
        .output
        .print_result(&response, format!("Revoked {agent}. Its owner can restore it with `hubctl register {agent}`."))
}
