//! Lists and searches the agents that are visible to a viewer.

use hub_domain::Principal;
use hub_model::Result;
use hub_stores::{Db, Row, Sql, read_row};

use super::agent::encode_viewer;
use crate::domain::search::SearchMatch;
use crate::domain::search::query::{SearchQuery, WeightedTerm};

const WITH_REACHABLE: &str =
    "WITH reachable_agent AS MATERIALIZED (SELECT DISTINCT agent AS key FROM reachable($1, $2))";
const SELECT_FILTERED: &str = "
    SELECT a.key, a.id, a.name, a.tenant_name AS owner_name, a.card, coalesce(p.online, false) AS is_online, p.last_seen
    FROM visible($1, $2, $3) a LEFT JOIN presence p ON p.agent = a.key
    WHERE ($4 = '' OR $4 = ANY(a.skills)) AND ($5::boolean IS NULL OR coalesce(p.online, false) = $5)";
const MATCH_COLUMNS: &str = "name, owner_name, card, is_online, last_seen, key IN (TABLE reachable_agent) AS can_send";
const QUERY_TERMS: &str =
    "unnest($7::text[], $9::float8[], $10::integer[], $11::boolean[]) q (word, factor, word_bit, is_common)";

#[derive(Clone, Copy)]
pub struct Search<'a> {
    pub viewer: &'a Principal,
    pub is_open_directory: bool,
    pub query: &'a SearchQuery,
    pub limit: i64,
}

/// Selects the postings that a ranked query must read. Each term's postings are sorted by weight.
#[derive(Clone, Copy, PartialEq)]
enum Strategy {
    /// An agent's rank is that of its highest-weighted term, so one page of each term's postings is sufficient.
    OneWord,
    /// An agent that matches two words has an uncommon term, so one page of each common term's postings is sufficient.
    OneCommonWord,
    AllPostings,
}

fn select_strategy(terms: &[WeightedTerm]) -> Strategy {
    let count_words =
        |terms: &mut dyn Iterator<Item = &WeightedTerm>| terms.fold(0, |bits, term| bits | term.word_bit).count_ones();
    match (count_words(&mut terms.iter()), count_words(&mut terms.iter().filter(|term| term.is_common))) {
        (0 | 1, _) => Strategy::OneWord,
        (_, 1) => Strategy::OneCommonWord,
        _ => Strategy::AllPostings,
    }
}

/// With several words, an agent's rank is the sum over its terms, multiplied by the number of words that it matches.
fn build_ranked_query(strategy: Strategy, is_open_directory: bool) -> String {
    // `OFFSET 0` prevents a plan that starts from every private agent that has the word.
    const REACHABLE_TERMS: &str = "
        reachable_agent r,
        LATERAL (SELECT agent, id, word, public, weight FROM term WHERE agent = r.key AND word = q.word OFFSET 0) term";
    let private_terms = if is_open_directory { "term" } else { REACHABLE_TERMS };
    let [public_matches, private_matches] = [("term", true), (private_terms, false)].map(|(terms, is_public)| {
        let postings = format!("SELECT agent, id, weight FROM {terms} WHERE word = q.word AND public = {is_public}");
        let select_page = |ranked_agents: &str| {
            format!(
                "SELECT f.key, f.id, f.name, f.owner_name, f.card, f.is_online, f.last_seen, m.weight
                FROM ({ranked_agents} ORDER BY weight DESC, id) m,
                    LATERAL ({SELECT_FILTERED} AND a.key = m.agent LIMIT 1) f
                ORDER BY m.weight DESC, m.id LIMIT $6::bigint + $8::bigint"
            )
        };
        let first_page = select_page(&postings);
        let all_postings = format!(
            "SELECT agent, id, weight, factor, word_bit FROM {QUERY_TERMS}, LATERAL ({postings} OFFSET 0) posting"
        );
        let scored_postings = match strategy {
            Strategy::OneWord => {
                return format!(
                    "SELECT page.*, weight * factor AS rank FROM {QUERY_TERMS}, LATERAL ({first_page}) page"
                );
            }
            Strategy::OneCommonWord if is_public || is_open_directory => format!(
                "SELECT agent, id, weight, factor, word_bit FROM (
                    SELECT agent FROM {QUERY_TERMS}, LATERAL ({postings} OFFSET 0) posting WHERE NOT is_common
                    UNION SELECT key FROM {QUERY_TERMS}, LATERAL ({first_page}) page WHERE is_common) candidate,
                {QUERY_TERMS},
                LATERAL (SELECT id, weight FROM term WHERE agent = candidate.agent AND word = q.word OFFSET 0) posting"
            ),
            _ => all_postings,
        };
        let page = select_page(&format!(
            "SELECT agent, id, sum(weight * factor) * bit_count(bit_or(word_bit)::bit(32)) AS weight
            FROM ({scored_postings}) posting GROUP BY agent, id"
        ));
        format!("SELECT page.*, weight AS rank FROM ({page}) page")
    });
    format!(
        "{WITH_REACHABLE} SELECT {MATCH_COLUMNS} FROM (
            SELECT DISTINCT ON (key) * FROM ({public_matches} UNION ALL {private_matches}) m ORDER BY key, rank DESC) m
        ORDER BY rank DESC, id LIMIT $6 OFFSET $8"
    )
}

fn read_matches(rows: Vec<Row>) -> Vec<SearchMatch> {
    rows.iter()
        .map(|row| read_row!(row => SearchMatch { name, owner_name, card, is_online, last_seen, can_send }))
        .collect()
}

pub async fn list_by_rank(
    db: &Db,
    search: Search<'_>,
    terms: Vec<WeightedTerm>,
    offset: i64,
) -> Result<Vec<SearchMatch>> {
    let Search { viewer, is_open_directory, query, limit } = search;
    let (sql, (tenant, agent)) =
        (build_ranked_query(select_strategy(&terms), is_open_directory), encode_viewer(viewer));
    let (words, factors, word_bits, common_flags): (Vec<_>, Vec<_>, Vec<_>, Vec<_>) =
        terms.into_iter().map(|term| (term.term, term.factor, term.word_bit, term.is_common)).collect();
    let SearchQuery { skill, is_online, .. } = query;
    db.query(
        &sql,
        &[
            &tenant,
            &agent,
            &is_open_directory,
            skill,
            is_online,
            &limit,
            &words,
            &offset,
            &factors,
            &word_bits,
            &common_flags,
        ],
    )
    .await
    .map(read_matches)
}

pub async fn list_by_name(db: &Db, search: Search<'_>, after_name: &str) -> Result<Vec<SearchMatch>> {
    let Search { viewer, is_open_directory, query, limit } = search;
    let sql = format!(
        "{WITH_REACHABLE} SELECT {MATCH_COLUMNS} FROM ({SELECT_FILTERED} AND a.id > $7 ORDER BY a.id LIMIT $6) m ORDER BY id"
    );
    let (tenant, agent) = encode_viewer(viewer);
    db.query(&sql, &[&tenant, &agent, &is_open_directory, &query.skill, &query.is_online, &limit, &after_name])
        .await
        .map(read_matches)
}
