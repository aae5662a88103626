//! Checks a message's skill, files and extensions against its target's card.

use std::collections::HashMap;

use hub_domain::{AgentRef, Principal};
use hub_model::media_type::ModeSet;
use hub_model::{Error, Reason, Result};

use super::terms::Terms;

/// An agent that a sender may send to. Its skills are indexed, so a check's cost is independent of the card's size.
pub struct Route {
    pub agent: AgentRef,
    skill_ids: Vec<String>,
    /// The index of the first skill with each id.
    skill_indexes: HashMap<String, usize>,
    /// The modes of the card and of all its skills. Empty if the agent accepts every file.
    input_modes: Vec<String>,
    input_mode_set: ModeSet,
    /// Whether each declared extension is required.
    extensions: HashMap<String, bool>,
    /// The skills that a one-way grant permits. Empty for all.
    pub granted_skills: Vec<String>,
    pub terms: Option<Terms>,
}

impl Route {
    pub fn new(
        agent: AgentRef,
        skill_ids: Vec<String>,
        input_modes: Vec<String>,
        extensions: HashMap<String, bool>,
    ) -> Self {
        let skill_indexes = skill_ids.iter().cloned().enumerate().map(|(index, id)| (id, index)).rev().collect();
        Self {
            agent,
            skill_ids,
            skill_indexes,
            input_mode_set: ModeSet::new(&input_modes),
            input_modes,
            extensions,
            granted_skills: Vec::new(),
            terms: None,
        }
    }

    /// Returns `requested_id`, or if that is empty the first skill within the caller's scopes and grant.
    pub fn select_skill(&self, caller: &Principal, requested_id: &str) -> Result<String> {
        let is_granted =
            |id: &str| self.granted_skills.is_empty() || self.granted_skills.iter().any(|skill| skill == id);
        let index = if !requested_id.is_empty() {
            let create_unknown_skill_error =
                || Error::invalid("metadata.skill", format!("unknown skill `{requested_id}`"));
            let index = self.skill_indexes.get(requested_id).ok_or_else(create_unknown_skill_error).copied()?;
            (caller.may_use_skill(requested_id) && is_granted(requested_id)).then_some(index)
        } else if !self.granted_skills.is_empty() {
            self.granted_skills.iter().filter_map(|skill| self.skill_indexes.get(skill)).copied().min()
        } else if caller.skill_restriction().is_none() {
            Some(0)
        } else {
            caller.scopes().iter().filter_map(|scope| self.skill_indexes.get(scope)).copied().min()
        };
        let skill = index.and_then(|index| self.skill_ids.get(index));
        skill.cloned().ok_or_else(|| match self.granted_skills.is_empty() {
            true => Error::not_authorized().with_hint("The token's scopes do not cover the skill."),
            false => Error::not_authorized()
                .with_hint(format!("The grant covers only the skills {}.", self.granted_skills.join(", "))),
        })
    }

    pub fn check_file_types(&self, media_types: &[String]) -> Result<()> {
        let is_rejected =
            |media_type: &&String| !self.input_modes.is_empty() && !self.input_mode_set.matches_media_type(media_type);
        let Some(media_type) = media_types.iter().find(is_rejected) else { return Ok(()) };
        let message =
            format!("the agent does not accept {media_type} files; it accepts {}", self.input_modes.join(", "));
        Err(Reason::ContentTypeNotSupported.with_message(message))
    }

    /// Returns the requested extensions that the card declares. Fails if a required one is not requested.
    pub fn negotiate_extensions(&self, requested_uris: &[String]) -> Result<Vec<String>> {
        let missing_uris =
            self.extensions.iter().filter(|(uri, is_required)| **is_required && !requested_uris.contains(uri));
        if let Some(uri) = missing_uris.map(|(uri, _)| uri).min() {
            return Err(
                Reason::ExtensionSupportRequired.with_message(format!("the agent requires the extension {uri}"))
            );
        }
        Ok(requested_uris.iter().filter(|uri| self.extensions.contains_key(*uri)).cloned().collect())
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::domain::test_support::{create_agent, create_guest};

    fn to_strings(texts: &[&str]) -> Vec<String> {
        texts.iter().map(ToString::to_string).collect()
    }

    fn create_route(input_modes: &[&str]) -> Route {
        let (agent, extensions) =
            (create_agent(2, 20), [("urn:required".into(), true), ("urn:optional".into(), false)]);
        Route::new(
            agent.as_agent().unwrap().clone(),
            to_strings(&["read", "write", "read"]),
            to_strings(input_modes),
            extensions.into(),
        )
    }

    #[test]
    fn default_skill_is_the_first_on_the_card_within_the_scopes() {
        let route = create_route(&[]);
        let select_skill =
            |scopes, id| route.select_skill(&create_guest("visitor", scopes), id).map_err(|error| error.reason);
        assert_eq!(select_skill(&["*"], "").as_deref(), Ok("read"));
        assert_eq!(select_skill(&["write", "read"], "").as_deref(), Ok("read"));
        assert_eq!(select_skill(&["agentic", "write"], "").as_deref(), Ok("write"));
        assert_eq!(select_skill(&["agentic"], ""), Err(Reason::Forbidden));
        assert_eq!(select_skill(&["write"], "read"), Err(Reason::Forbidden));
        assert_eq!(select_skill(&["*"], "delete"), Err(Reason::Invalid));
    }

    #[test]
    fn file_needs_a_matching_mode_unless_there_are_none() {
        let is_accepted = |input_modes| create_route(input_modes).check_file_types(&to_strings(&["image/png"])).is_ok();
        assert!(is_accepted(&["text/plain", "image/*"]) && is_accepted(&[]) && !is_accepted(&["text/plain"]));
    }

    #[test]
    fn only_declared_extensions_are_active_and_required_ones_must_be_requested() {
        let negotiate_extensions =
            |uris| create_route(&[]).negotiate_extensions(&to_strings(uris)).map_err(|error| error.reason);
        assert_eq!(negotiate_extensions(&["urn:other", "urn:required"]), Ok(to_strings(&["urn:required"])));
        assert_eq!(negotiate_extensions(&["urn:optional"]), Err(Reason::ExtensionSupportRequired));
    }
}
