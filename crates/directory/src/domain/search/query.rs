//! Expands a query's words to matching indexed terms: inflections, prefix completions and spelling corrections.

use std::collections::{BTreeSet, HashSet};

use hub_model::{Result, names};

use super::text::{compute_stem, is_unsegmented_script, split_words};

/// Each word has one bit in a 32-bit mask.
const MAX_QUERY_WORDS: usize = 30;
const MAX_CORRECTED_WORDS: usize = 3;
const CORRECTED_WORD_LENGTHS: std::ops::RangeInclusive<usize> = 4..=24;
const MIN_PREFIX_LENGTH: usize = 3;
/// A stem of at least this length also matches the terms that differ from it only in their suffix.
const MIN_RELATED_STEM_LENGTH: usize = 6;
/// The upper bound of a term's `agent_count`.
pub const MAX_COUNTED_AGENTS: i64 = 64;
/// Stop words that are typical of a request. They are ignored unless the query has no other word.
const REQUEST_WORDS: [&str; 14] = [
    "agent",
    "could",
    "help",
    "like",
    "looking",
    "need",
    "please",
    "should",
    "some",
    "someone",
    "something",
    "tool",
    "want",
    "would",
];

pub struct SearchQuery {
    pub words: Vec<String>,
    /// Whether results are ordered by relevance instead of by name.
    pub is_ranked: bool,
    pub skill: String,
    pub is_online: Option<bool>,
}

/// An indexed term, and the number of visible agents that have it.
pub struct KnownTerm {
    pub term: String,
    pub agent_count: i64,
}

pub struct WeightedTerm {
    pub term: String,
    pub factor: f64,
    /// The mask bit of the query word that the term matches.
    pub word_bit: i32,
    /// Whether at least `MAX_COUNTED_AGENTS` agents have the term.
    pub is_common: bool,
}

/// The terms to look up in the index.
#[derive(Default)]
pub struct TermLookup {
    pub exact_terms: BTreeSet<String>,
    pub prefixes: BTreeSet<String>,
}

/// Returns every spelling that is one insertion, deletion, substitution or transposition from `word`.
fn generate_corrections(word: &str) -> HashSet<String> {
    let mut spellings = Vec::new();
    for (head, tail) in (0..=word.len()).map(|index| word.split_at(index)) {
        spellings.extend(('a'..='z').map(|letter| format!("{head}{letter}{tail}")));
        if let Some((current_letter, suffix)) = tail.split_at_checked(1) {
            spellings.push(format!("{head}{suffix}"));
            spellings.extend(('a'..='z').map(|letter| format!("{head}{letter}{suffix}")));
            spellings.extend(
                suffix
                    .split_at_checked(1)
                    .map(|(next_letter, end)| format!("{head}{next_letter}{current_letter}{end}")),
            );
        }
    }
    spellings.iter().map(|spelling| compute_stem(spelling)).collect()
}

fn compute_common_prefix_length(left: &str, right: &str) -> usize {
    left.chars().zip(right.chars()).take_while(|(left, right)| left == right).count()
}

/// Returns the similarity of `term` to the query's `word`, from 0 to 1.
fn compute_similarity(word: &str, stem: &str, term: &str) -> f64 {
    let [stem_length, term_length] = [stem, term].map(|text| text.chars().count());
    let common_length = compute_common_prefix_length(word, term).max(compute_common_prefix_length(stem, term));
    if term == stem {
        1.0
    } else if term.starts_with(stem) && (stem_length >= MIN_PREFIX_LENGTH || stem.starts_with(is_unsegmented_script)) {
        0.3 + 0.5 * stem_length as f64 / term_length as f64
    } else if stem_length >= MIN_RELATED_STEM_LENGTH
        && common_length >= 5
        && term_length <= common_length + 2
        && (stem_length <= common_length + 2 || term_length == common_length)
    {
        0.6
    } else {
        0.0
    }
}

impl SearchQuery {
    pub fn parse(text: &str, skill: &str, is_online: Option<bool>) -> Result<Self> {
        names::check_id("q", &text.replace(char::is_whitespace, " "))?;
        names::check_id("skill", skill)?;
        let (mut words, mut stems) = (split_words(text), HashSet::new());
        let is_topic = |word: &String| !REQUEST_WORDS.contains(&word.as_str());
        if words.len() > 2 && words.iter().any(is_topic) {
            words.retain(is_topic);
        }
        words.retain(|word| stems.insert(compute_stem(word)));
        words.truncate(MAX_QUERY_WORDS);
        Ok(Self { words, is_ranked: !text.trim().is_empty(), skill: skill.to_lowercase(), is_online })
    }

    pub fn build_lookup(&self) -> TermLookup {
        let mut lookup = TermLookup::default();
        for word in &self.words {
            let stem: Vec<_> = compute_stem(word).chars().collect();
            if stem.len() >= MIN_RELATED_STEM_LENGTH {
                lookup.prefixes.insert(stem[..(stem.len() - 2).max(5)].iter().collect());
                lookup.exact_terms.extend((5..stem.len() - 2).map(|length| stem[..length].iter().collect()));
            } else if stem.len() >= MIN_PREFIX_LENGTH || (stem.len() == 1 && is_unsegmented_script(stem[0])) {
                lookup.prefixes.insert(stem.iter().collect());
            }
            lookup.exact_terms.insert(stem.into_iter().collect());
        }
        lookup
    }

    /// Returns the index and the possible corrections of each word that matches no term or only a related one.
    pub fn list_corrections(&self, known_terms: &[KnownTerm]) -> Vec<(usize, HashSet<String>)> {
        let needs_correction = |word: &String| {
            let stem = compute_stem(word);
            CORRECTED_WORD_LENGTHS.contains(&word.len())
                && word.bytes().all(|byte| byte.is_ascii_lowercase())
                && known_terms.iter().all(|known_term| !known_term.term.starts_with(&stem))
        };
        let words = self.words.iter().enumerate().filter(|(_, word)| needs_correction(word)).take(MAX_CORRECTED_WORDS);
        words.map(|(index, word)| (index, generate_corrections(word))).collect()
    }

    /// Weights each term by its similarity to a word, and by the inverse document frequency of all terms that match
    /// that word.
    pub fn compute_term_weights(
        &self,
        known_terms: &[KnownTerm],
        corrections: &[(usize, HashSet<String>)],
    ) -> Vec<WeightedTerm> {
        let mut weighted_terms = Vec::new();
        for (index, word) in self.words.iter().enumerate() {
            let stem = compute_stem(word);
            let is_correction = |term: &String| {
                corrections.iter().any(|(word_index, stems)| *word_index == index && stems.contains(term))
            };
            let get_similarity =
                |term: &String| compute_similarity(word, &stem, term).max(if is_correction(term) { 0.7 } else { 0.0 });
            let matches: Vec<_> = known_terms
                .iter()
                .map(|known_term| (known_term, get_similarity(&known_term.term)))
                .filter(|(_, similarity)| *similarity > 0.0)
                .collect();
            let agent_count: f64 =
                matches.iter().map(|(known_term, similarity)| known_term.agent_count as f64 * similarity).sum();
            let inverse_frequency = (1.0 + MAX_COUNTED_AGENTS as f64 / (agent_count + 0.5)).ln();
            weighted_terms.extend(matches.into_iter().map(|(known_term, similarity)| WeightedTerm {
                term: known_term.term.clone(),
                factor: similarity * inverse_frequency,
                word_bit: 1 << index,
                is_common: known_term.agent_count >= MAX_COUNTED_AGENTS,
            }));
        }
        weighted_terms
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    /// Returns the terms of `indexed_text` that `query_text` matches.
    fn find_matches(query_text: &str, indexed_text: &str) -> Vec<String> {
        let query = SearchQuery::parse(query_text, "", None).unwrap();
        let lookup = query.build_lookup();
        let find_terms = |is_found: &dyn Fn(&String) -> bool| {
            let terms = split_words(indexed_text).into_iter().map(|word| compute_stem(&word)).filter(is_found);
            terms.map(|term| KnownTerm { term, agent_count: 1 }).collect::<Vec<_>>()
        };
        let is_looked_up = |term: &String| {
            lookup.exact_terms.contains(term) || lookup.prefixes.iter().any(|prefix| term.starts_with(prefix))
        };
        let corrections = query.list_corrections(&find_terms(&is_looked_up));
        let known_terms =
            find_terms(&|term| is_looked_up(term) || corrections.iter().any(|(_, stems)| stems.contains(term)));
        query
            .compute_term_weights(&known_terms, &corrections)
            .into_iter()
            .map(|weighted_term| weighted_term.term)
            .collect()
    }

    #[test]
    fn word_forms_prefixes_and_typos_match() {
        const TEXT: &str = "Transcription translation transport invoices summaries 請求書";
        let cases = [
            ("transcribe", "transcript"),
            ("transl", "translat"),
            ("translati", "translat"),
            ("summarize", "summari"),
            ("invocies", "invoic"),
            ("tranlsation", "translat"),
            ("invoce", "invoic"),
            ("請求", "請求"),
            ("請", "請求"),
        ];
        for (query_text, expected_term) in cases {
            assert_eq!(find_matches(query_text, TEXT), [expected_term], "{query_text}");
        }
        assert!(find_matches("transform", TEXT).is_empty());
    }

    #[test]
    fn query_of_only_punctuation_is_still_ranked() {
        let query = SearchQuery::parse("!?", "PDF", None).unwrap();
        assert_eq!((query.words.len(), query.is_ranked, &query.skill[..]), (0, true, "pdf"));
        assert!(!SearchQuery::parse(" \t", "", None).unwrap().is_ranked);
    }
}
