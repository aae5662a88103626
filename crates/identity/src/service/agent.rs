//! Agent management: card updates, revocation and listing.

use hub_domain::{Actor, Page, PageRequest, Principal, PrincipalName};
use hub_model::{Error, Result};
use hub_runtime::keys::Key;
use hub_stores::{Db, Paginator, Sql, change_log};

use crate::domain::agent::{CardChange, CardScanMode, ListedAgent, ManagedAgent};
use crate::domain::audit::AuditEntry;
use crate::domain::change::Change;
use crate::store::{agent, audit};

const MAX_PAGE_CARD_BYTES: usize = 4 << 20;

pub struct AgentService {
    pub db: Db,
    pub cursor_key: Key,
    pub card_scan: CardScanMode,
}

/// `name` is `None` if the requested name is not a valid agent name.
pub async fn find_managed_agent(
    db: &impl Sql,
    principal: &Principal,
    name: Option<PrincipalName>,
) -> Result<ManagedAgent> {
    principal.require_member()?;
    let agent = match name {
        Some(name) => agent::find_agent(db, &name).await?,
        None => None,
    };
    ManagedAgent::authorize(principal, agent)
}

impl AgentService {
    pub async fn set_card(&self, actor: &Actor, name: Option<PrincipalName>, card: CardChange) -> Result<Change> {
        let agent = find_managed_agent(&self.db, &actor.principal, name).await?;
        if card == CardChange::default() {
            return Err(Error::required("card"));
        }
        let warnings = card.validate_cards(self.card_scan)?;
        let (tx, seq) = change_log::begin_change(&self.db).await?;
        // Every replica of a forwarder publishes the same card.
        if agent::update_cards(&tx, agent.id, &card).await? {
            change_log::record_keys(&tx, &[agent.id.into()]).await?;
            audit::insert_entry(&tx, AuditEntry::new(actor, "card_changed", &agent.name)).await?;
        }
        tx.commit().await.map(|()| Change { warnings, ..Change::with_invalidation(seq) })
    }

    pub async fn revoke_agent(&self, actor: &Actor, name: Option<PrincipalName>) -> Result<Change> {
        let agent = find_managed_agent(&self.db, &actor.principal, name).await?;
        let (tx, seq) = change_log::begin_change(&self.db).await?;
        agent::revoke_agents(&tx, &[agent.id]).await?;
        audit::insert_entry(&tx, AuditEntry::new(actor, "revoked", &agent.name)).await?;
        tx.commit().await.map(|()| Change::with_invalidation(seq))
    }

    pub async fn list_own_agents(&self, principal: &Principal, page: &PageRequest) -> Result<Page<ListedAgent>> {
        let tenant = principal.require_member()?;
        let mut paginator = Paginator::new(&self.cursor_key, principal, "agents", page)?;
        let (after_id, limit) = (paginator.get_position().unwrap_or(0), paginator.get_row_limit());
        let agents = agent::list_agents(&self.db, tenant, after_id, limit, MAX_PAGE_CARD_BYTES).await?;
        paginator.limit_bytes(
            MAX_PAGE_CARD_BYTES,
            agents.iter().map(|agent| agent.card.as_ref().map_or(usize::MAX, String::len)),
        );
        Ok(paginator.truncate_page(agents, |agent| agent.id))
    }
}
