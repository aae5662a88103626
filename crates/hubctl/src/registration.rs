//! Registration and card options, shared by `hubctl register` and `hubctl agent`.

use std::path::{Path, PathBuf};

use anyhow::{Context as _, Result};
use clap::Args;
use hub_client::model::card::HUB_CARD_FIELDS;
use hub_client::model::{Json, Object, json};
use hub_client::{Client, Registration, build_path};
use serde_json::{Value, json};

use crate::context::{Context, read_env_variable};

#[derive(Args)]
pub struct RegistrationOptions {
    /// The agent's owner [default: the last one used, or ID-owner]
    #[arg(long, value_name = "USER")]
    owner: Option<String>,
    /// The name of this replica, which then has its own token
    #[arg(long, default_value = "", hide_default_value = true)]
    pub instance: String,
    #[command(flatten)]
    pub card: CardOptions,
}

impl RegistrationOptions {
    pub async fn register_agent(
        &self,
        context: &Context,
        id: &str,
        card: Option<Json>,
        is_public: Option<bool>,
    ) -> Result<Client> {
        let owner = match &self.owner {
            Some(owner) => owner.clone(),
            None => context.get_default_owner(id).await?,
        };
        let (instance, owner_token) = (self.instance.clone(), read_env_variable("A2A_OWNER_TOKEN"));
        let registration = Registration { id: id.into(), owner, instance, card, is_public, owner_token };
        let other_hub_url = context.store.find_hub_urls(id)?.into_iter().find(|url| url != context.hub.url());
        match (context.hub.register(&context.store, registration).await, other_hub_url) {
            (Err(error), Some(url)) if error.status() == Some(409) => {
                anyhow::bail!("{error}. A token for this agent is stored for {url}; use that hub URL.")
            }
            (result, _) => Ok(result?),
        }
    }
}

#[derive(Args)]
pub struct CardOptions {
    /// A JSON file with the agent's card, of either version
    #[arg(long, value_name = "FILE")]
    card: Option<PathBuf>,
    /// The agent's description in the directory
    #[arg(long)]
    description: Option<String>,
    /// A skill of the agent; may be repeated
    #[arg(long = "skill", value_name = "ID")]
    skills: Vec<String>,
}

pub fn read_card_file(path: &Path) -> Result<Object> {
    let parse_file = || {
        let card: Object = json::read_bytes(&std::fs::read(path)?)?;
        anyhow::ensure!(!card.is_empty(), "the card file is empty");
        Ok(card)
    };
    parse_file().with_context(|| path.display().to_string())
}

pub fn print_warnings(response: &Value) {
    for warning in response["warnings"].as_array().into_iter().flatten().filter_map(Value::as_str) {
        eprintln!("Warning: {}", crate::output::sanitize_text(warning));
    }
}

impl CardOptions {
    pub fn has_card_file(&self) -> bool {
        self.card.is_some()
    }

    /// Returns the card fields that the options set.
    pub fn build_overrides(&self) -> Result<Object> {
        let mut card = self.card.as_deref().map(read_card_file).transpose()?.unwrap_or_default();
        card.extend(self.description.iter().map(|description| ("description".into(), Json::of(description))));
        if !self.skills.is_empty() {
            let skills: Vec<_> = self.skills.iter().map(|skill| json!({"id": skill, "name": skill})).collect();
            card.insert("skills".into(), Json::of(&skills));
        }
        Ok(card)
    }

    /// Applies the options to the card from `--card`, else `base_card`, else the agent's current card. Returns `None`
    /// if no option changes the card.
    pub async fn build_card(&self, context: &Context, id: &str, base_card: Option<Object>) -> Result<Option<Json>> {
        let overrides = self.build_overrides()?;
        let mut card = match base_card {
            _ if self.has_card_file() => Object::new(),
            Some(card) => card,
            None if overrides.is_empty() => return Ok(None),
            None => fetch_current_card(context, id).await?,
        };
        card.extend(overrides);
        Ok(Some(Json::of(&card)))
    }
}

/// Returns the card that the hub stores for `id`, or a minimal card if the hub returns 401 or 404.
async fn fetch_current_card(context: &Context, id: &str) -> Result<Object> {
    let client = context.find_managing_client(id).await.unwrap_or_else(|_| context.hub.clone());
    match client.get_json(&(build_path(&["agents", id]) + "/.well-known/agent-card.json")).await {
        Err(error) if matches!(error.status(), Some(401 | 404)) => Ok(Object::from([("name".into(), Json::of(&id))])),
        card => Ok(card.map(|mut card: Object| {
            card.retain(|key, _| !HUB_CARD_FIELDS.contains(&key.as_str()));
            card
        })?),
    }
}
