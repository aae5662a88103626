//! Paginated search of the directory.

use hub_domain::{Page, PageRequest, Principal};
use hub_model::{Reason, Result};
use hub_runtime::keys::Key;
use hub_stores::{Db, Paginator};

use crate::domain::search::SearchMatch;
use crate::domain::search::query::{SearchQuery, TermLookup};
use crate::store::search::{self, Search};
use crate::store::term;

const MAX_PAGE_CARD_BYTES: usize = 4 << 20;

pub struct SearchService {
    pub db: Db,
    pub cursor_key: Key,
    pub public_url: String,
    pub is_open_directory: bool,
}

impl SearchService {
    async fn rank_agents(&self, search: Search<'_>, offset: i64) -> Result<Vec<SearchMatch>> {
        let Search { viewer, is_open_directory, query, .. } = search;
        let mut known_terms =
            term::find_known_terms(&self.db, viewer, is_open_directory, &query.build_lookup()).await?;
        let corrections = query.list_corrections(&known_terms);
        if !corrections.is_empty() {
            let stems = corrections.iter().flat_map(|(_, stems)| stems);
            let is_new = |stem: &&String| known_terms.iter().all(|known_term| known_term.term != **stem);
            let lookup = TermLookup { exact_terms: stems.filter(is_new).cloned().collect(), ..TermLookup::default() };
            known_terms.extend(term::find_known_terms(&self.db, viewer, is_open_directory, &lookup).await?);
        }
        search::list_by_rank(&self.db, search, query.compute_term_weights(&known_terms, &corrections), offset).await
    }

    pub async fn search_agents(
        &self,
        viewer: &Principal,
        query: Result<SearchQuery>,
        page: &PageRequest,
    ) -> Result<Page<SearchMatch>> {
        if viewer.is_anonymous() {
            return Err(Reason::MissingCredential.with_message("directory requires a credential"));
        }
        if viewer.as_delegate().is_none() {
            viewer.require_member()?;
        }
        let query = query?;
        let filter = format!("{}\n{}\n{:?}", query.words.join(" "), query.skill, query.is_online);
        let mut paginator = Paginator::new(&self.cursor_key, viewer, &filter, page)?;
        let search = Search {
            viewer,
            is_open_directory: self.is_open_directory,
            query: &query,
            limit: paginator.get_row_limit(),
        };
        let offset = paginator.get_position().unwrap_or(0);
        let matches = match query.is_ranked {
            true => self.rank_agents(search, offset).await?,
            false => {
                search::list_by_name(&self.db, search, &paginator.get_position::<String>().unwrap_or_default()).await?
            }
        };
        paginator.limit_bytes(MAX_PAGE_CARD_BYTES, matches.iter().map(|agent| agent.card.len()));
        let next_offset = offset + paginator.get_row_limit() - 1;
        Ok(paginator.truncate_page(matches, |agent| {
            if query.is_ranked { next_offset.to_string() } else { agent.name.to_ascii_lowercase() }
        }))
    }
}
