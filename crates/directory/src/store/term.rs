//! The `term` table, which is the search index.

use hub_domain::{AgentId, Principal};
use hub_model::Result;
use hub_stores::{Db, Sql, Transaction, read_row};

use super::agent::encode_viewer;
use crate::domain::search::query::{KnownTerm, MAX_COUNTED_AGENTS, TermLookup};

/// Above this number of exact terms, scanning all of an agent's terms is faster than one index probe per term.
const MAX_PROBED_TERMS: usize = 32;

pub struct UnindexedAgent {
    pub id: AgentId,
    pub name: String,
    pub card: String,
}

pub async fn lock_unindexed_agents(tx: &Transaction, limit: i64) -> Result<Vec<UnindexedAgent>> {
    const SELECT: &str =
        "SELECT key AS id, name, card FROM agent WHERE NOT is_indexed ORDER BY key LIMIT $1 FOR UPDATE";
    Ok(tx
        .query(SELECT, &[&limit])
        .await?
        .iter()
        .map(|row| read_row!(row => UnindexedAgent { id, name, card }))
        .collect())
}

pub async fn has_unindexed_agents(db: &Db) -> Result<bool> {
    Ok(db.query_opt("SELECT FROM agent WHERE NOT is_indexed ORDER BY key LIMIT 1", &[]).await?.is_some())
}

pub async fn replace_terms(tx: &Transaction, agent: AgentId, terms: Vec<(String, i32)>) -> Result<()> {
    const INSERT: &str = "
        WITH indexed AS (UPDATE agent SET is_indexed = true WHERE key = $1 RETURNING public, id)
        INSERT INTO term (agent, word, public, weight, id)
        SELECT $1, word, public, weight, id FROM indexed, unnest($2::text[], $3::integer[]) u (word, weight)";
    let (words, weights): (Vec<_>, Vec<_>) = terms.into_iter().unzip();
    tx.query("DELETE FROM term WHERE agent = $1", &[&agent]).await?;
    tx.query(INSERT, &[&agent, &words, &weights]).await.map(drop)
}

/// Returns the terms of `lookup` that agents visible to `viewer` have, with up to 8 completions of each prefix. Terms
/// of other agents must not affect the ranking, which would otherwise reveal those agents.
pub async fn find_known_terms(
    db: &Db,
    viewer: &Principal,
    is_open_directory: bool,
    lookup: &TermLookup,
) -> Result<Vec<KnownTerm>> {
    const SELECT: &str = r#"
        WITH RECURSIVE scope (is_public) AS (SELECT true UNION ALL SELECT false WHERE $3),
        prefix AS (SELECT start COLLATE "C", (start || chr(1114111)) COLLATE "C" AS bound FROM unnest($5::text[]) start),
        completion (is_public, word, bound, position) AS (
            SELECT is_public, start, bound, 0 FROM scope, prefix
            UNION ALL
            SELECT is_public, next.word, bound, position + 1 FROM completion c, LATERAL (
                SELECT word FROM term WHERE public = is_public AND word > c.word AND word < bound ORDER BY word LIMIT 1) next
            WHERE position < 8),
        private_agent AS (
            SELECT key FROM agent WHERE NOT $3 AND NOT public AND key = ANY(array(SELECT agent FROM reachable($1, $2))))
        SELECT word AS term, least(sum(agent_count), $6::bigint)::bigint AS agent_count FROM (
            SELECT word, (SELECT count(*) FROM (
                SELECT FROM term WHERE public = is_public AND word = candidate.word LIMIT $6) t) AS agent_count
            FROM (SELECT is_public, word FROM completion
                UNION SELECT is_public, word COLLATE "C" FROM scope, unnest($4::text[]) word) candidate
            UNION ALL
            SELECT word, 1 FROM private_agent, LATERAL (
                SELECT word FROM term WHERE agent = key AND {exact_match}
                UNION
                SELECT word FROM prefix, LATERAL (
                    SELECT word FROM term WHERE agent = key AND word >= start AND word < bound ORDER BY word LIMIT 8) t) t
            OFFSET 0) counted
        WHERE agent_count > 0 GROUP BY word"#;
    let [exact_terms, prefixes] = [&lookup.exact_terms, &lookup.prefixes].map(Vec::from_iter);
    let exact_match =
        if exact_terms.len() > MAX_PROBED_TERMS { "(word IN (SELECT unnest($4))) IS TRUE" } else { "word = ANY($4)" };
    let (sql, (tenant, agent)) = (SELECT.replace("{exact_match}", exact_match), encode_viewer(viewer));
    let rows =
        db.query(&sql, &[&tenant, &agent, &is_open_directory, &exact_terms, &prefixes, &MAX_COUNTED_AGENTS]).await?;
    Ok(rows.iter().map(|row| read_row!(row => KnownTerm { term, agent_count })).collect())
}
