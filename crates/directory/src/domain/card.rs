//! An agent's stored cards, and the routes and rendered cards that are derived from them.

use std::collections::{BTreeSet, HashMap};

use hub_domain::{AgentId, AgentRef, ChangeSeq, DurationMs, Timestamp};
use hub_model::card::{Card, Endpoints};
use hub_model::{Dialect, Error, Reason, Result};
use serde_json::Value;

pub struct StoredCards {
    pub card: String,
    pub extended_card: Option<String>,
}

pub struct VisibleAgent {
    pub id: AgentId,
    pub name: String,
    pub cards: StoredCards,
    pub modified_at: Timestamp,
}

/// An agent that a sender may send to.
pub struct Route {
    pub agent: AgentRef,
    pub cards: StoredCards,
    /// The time until a grant that the route depends on expires.
    pub remaining_time: Option<DurationMs>,
    pub seq: ChangeSeq,
    /// The grant's id and terms.
    pub one_way_grant: Option<(i64, super::contact::GrantTerms)>,
}

pub struct SignedCard {
    pub json: String,
    pub modified_at: Timestamp,
}

pub fn create_no_extended_card_error() -> Error {
    Reason::UnsupportedOperation.with_message("this agent has no extended card")
}

/// The constraints that the router validates a message against.
pub struct AdmissionRules {
    pub skill_ids: Vec<String>,
    /// Empty if the agent accepts every file.
    pub input_modes: Vec<String>,
    /// Whether each declared extension is required.
    pub extensions: HashMap<String, bool>,
}

#[derive(Clone, Copy)]
pub struct CardFormat {
    pub dialect: Dialect,
    pub is_for_grpc: bool,
}

impl CardFormat {
    fn render_card(self, card: &Card, id: &str, endpoints: Endpoints) -> Value {
        card.to_json(id, &Endpoints { is_for_grpc: self.is_for_grpc, ..endpoints }, self.dialect)
    }
}

impl StoredCards {
    /// Combines both cards. Only the public card can require an extension, because a caller may lack access to the
    /// extended card.
    pub fn parse_admission_rules(&self) -> Result<AdmissionRules> {
        let card = Card::read("card", &self.card)?;
        let extended_card = Card::read("extendedCard", self.extended_card.as_deref().unwrap_or("{}"))?;
        let optional_extensions = extended_card.list_extensions().into_iter().map(|extension| (extension.uri, false));
        let extensions = optional_extensions
            .chain(card.list_extensions().into_iter().map(|extension| (extension.uri, extension.required)))
            .collect();
        let (skill_ids, skill_modes): (Vec<_>, Vec<_>) = card
            .list_skills()
            .into_iter()
            .chain(extended_card.skills)
            .map(|skill| (skill.id, skill.input_modes))
            .unzip();
        let mut input_modes = BTreeSet::new();
        if !card.default_input_modes.is_empty() && card.enforce_input_modes != false {
            input_modes.extend(
                [card.default_input_modes, extended_card.default_input_modes].into_iter().chain(skill_modes).flatten(),
            );
        }
        Ok(AdmissionRules { skill_ids, input_modes: input_modes.into_iter().collect(), extensions })
    }
}

impl VisibleAgent {
    pub fn render_card(&self, public_url: &str, format: CardFormat, is_extended: bool) -> Result<Value> {
        let (mut card, extended_card) = (Card::read("card", &self.cards.card)?, self.cards.extended_card.as_deref());
        if is_extended {
            card = Card::read("extendedCard", extended_card.ok_or_else(create_no_extended_card_error)?)?
                .with_defaults_from(card);
        }
        Ok(format.render_card(&card, &self.name, Endpoints::new(public_url, &self.name, extended_card.is_some())))
    }
}

pub fn render_hub_card(public_url: &str, format: CardFormat) -> Value {
    let description = "Relays tasks to the agents registered here. Name one in `tenant` or `metadata.to`, \
        or call it at /agents/{id}/.";
    let (name, version) = ("A2A Hub".into(), env!("CARGO_PKG_VERSION").into());
    let card = Card { name, description: description.into(), version, ..Card::default() };
    format.render_card(&card, "", Endpoints::new(public_url, "", false))
}
