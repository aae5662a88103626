//! Serves signed cards to authorized viewers.

use hub_domain::{Principal, PrincipalName, Timestamp};
use hub_model::{Error, Result};
use hub_stores::Db;

use super::route::RouteService;
use crate::domain::card::{CardFormat, SignedCard, create_no_extended_card_error, render_hub_card};
use crate::domain::signature::Signer;
use crate::domain::visibility::VisibilityPolicy;
use crate::store::agent;

pub struct CardService {
    pub db: Db,
    pub routes: RouteService,
    pub visibility: VisibilityPolicy,
    pub signer: Signer,
    pub public_url: String,
    /// A served card also depends on the signing key and the public URL, which can change at each start.
    pub started_at: Timestamp,
}

impl CardService {
    pub fn get_hub_card(&self, format: CardFormat, is_extended: bool) -> Result<SignedCard> {
        if is_extended {
            return Err(create_no_extended_card_error());
        }
        Ok(SignedCard {
            json: self.signer.sign_card(render_hub_card(&self.public_url, format))?,
            modified_at: self.started_at,
        })
    }

    pub async fn get_agent_card(
        &self,
        viewer: &Principal,
        name: Option<&PrincipalName>,
        format: CardFormat,
        is_extended: bool,
    ) -> Result<SignedCard> {
        if is_extended {
            // The extended card requires authorization to send to the agent.
            self.routes.find_route(viewer, name).await?;
        }
        let name = name.ok_or_else(Error::unknown_agent)?;
        let is_grant_optional = self.visibility.is_visible_without_grant(viewer, name);
        let agent = agent::find_visible_agent(&self.db, viewer, name, is_grant_optional)
            .await?
            .ok_or_else(Error::unknown_agent)?;
        let json = self.signer.sign_card(agent.render_card(&self.public_url, format, is_extended)?)?;
        Ok(SignedCard { json, modified_at: self.started_at.max(agent.modified_at) })
    }
}
