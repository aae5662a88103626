//! The terms that are indexed for an agent, with their weights.

use std::collections::HashMap;

use hub_model::card::Card;

use super::text::{compute_stem, split_words};

/// Replication waits for indexing, so the word count and the term count are bounded.
const MAX_WORDS_PER_FIELD: usize = 5000;
const MAX_TERM_COUNT: usize = 2000;
/// The parameters `k1` and `b` of BM25, and the word count of a typical card.
const SATURATION: f64 = 2.0;
const LENGTH_NORMALIZATION: f64 = 0.4;
const TYPICAL_WORD_COUNT: f64 = 60.0;
const WEIGHT_SCALE: f64 = 1e6;

/// Returns the skills' ids and names in lower case, for the `skill` filter.
pub fn list_skill_names(card: &Card) -> Vec<String> {
    let names = card.skills.iter().flat_map(|skill| [&skill.id, &skill.name]);
    names.map(|name| name.to_lowercase().replace('\0', " ")).collect()
}

/// Returns each stem with its BM25 weight. The field weight is highest for a name, then for a skill or tag, then for a
/// description.
pub fn compute_terms(agent_name: &String, card: &Card) -> Vec<(String, i32)> {
    let iter_skills = || card.skills.iter();
    let fields: [(f64, Vec<&String>); 4] = [
        (3.0, vec![agent_name, &card.name]),
        (2.0, iter_skills().flat_map(|skill| [&skill.id, &skill.name].into_iter().chain(&skill.tags)).collect()),
        (1.2, iter_skills().map(|skill| &skill.description).chain([&card.description]).collect()),
        (0.8, iter_skills().flat_map(|skill| &skill.examples).collect()),
    ];
    let (mut frequencies, mut word_count) = (HashMap::<String, f64>::new(), 0.0);
    for (field_weight, texts) in fields {
        let mut stem_counts = HashMap::<String, f64>::new();
        for word in texts.into_iter().flat_map(|text| split_words(text)).take(MAX_WORDS_PER_FIELD) {
            *stem_counts.entry(compute_stem(&word)).or_default() += 1.0;
            word_count += 1.0;
        }
        // The frequency within one field saturates, so a repeated word cannot outrank a match in a name.
        for (stem, stem_count) in stem_counts {
            *frequencies.entry(stem).or_default() += field_weight * (1.5 - 0.5 / stem_count);
        }
    }
    let length_factor = 1.0 - LENGTH_NORMALIZATION + LENGTH_NORMALIZATION * word_count / TYPICAL_WORD_COUNT;
    let compute_weight = |frequency: f64| (WEIGHT_SCALE * frequency / (frequency + SATURATION * length_factor)) as i32;
    let mut terms: Vec<_> =
        frequencies.into_iter().map(|(stem, frequency)| (stem, compute_weight(frequency))).collect();
    terms.sort_unstable_by(|left, right| right.1.cmp(&left.1).then(left.0.cmp(&right.0)));
    terms.truncate(MAX_TERM_COUNT);
    terms
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn weight_is_highest_for_name_then_tag_then_repeated_description_word() {
        let card = r#"{"name":"Invoices","description":"scan scan scan scan","skills":[{"id":"x1","tags":["tax"]}]}"#;
        let terms = compute_terms(&"x1".into(), &Card::read("card", card).unwrap());
        assert_eq!(terms.iter().map(|(stem, _)| &stem[..]).collect::<Vec<_>>(), ["x1", "invoic", "tax", "scan"]);
    }

    #[test]
    fn term_count_is_bounded() {
        let card = Card { description: (0..6000).map(|index| format!("w{index} ")).collect(), ..Card::default() };
        assert_eq!(compute_terms(&"agent".into(), &card).len(), MAX_TERM_COUNT);
    }
}
