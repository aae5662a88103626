//! Splits text into the words that search compares, and reduces each to its stem.

use rust_stemmers::{Algorithm, Stemmer};
use unicode_normalization::UnicodeNormalization;

const MAX_WORD_BYTES: usize = 64;
/// English function words, which are not indexed.
const STOP_WORDS: [&str; 48] = [
    "a", "about", "an", "and", "any", "are", "as", "at", "be", "by", "can", "do", "does", "for", "from", "has", "have",
    "how", "i", "if", "in", "into", "is", "it", "its", "me", "my", "of", "on", "or", "our", "s", "so", "that", "the",
    "their", "them", "these", "this", "to", "us", "we", "what", "when", "which", "who", "with", "your",
];

/// Kana, Han, Hangul and Thai, whose words are not separated by spaces or have attached particles.
pub fn is_unsegmented_script(character: char) -> bool {
    matches!(character, '\u{e00}'..='\u{e7f}' | '\u{3040}'..='\u{30fa}' | '\u{30fc}'..='\u{9fff}' | '\u{ac00}'..='\u{d7af}')
}

/// Folds width variants and removes accents.
fn normalize_characters(text: &str) -> String {
    text.nfkd().filter(|character| !('\u{300}'..='\u{36f}').contains(character)).nfc().collect()
}

/// Returns lower-case words. `pdfReader` yields itself, `pdf` and `reader`, and unsegmented text yields its bigrams.
pub fn split_words(text: &str) -> Vec<String> {
    let (characters, mut words) = (normalize_characters(text).chars().collect::<Vec<_>>(), Vec::new());
    let is_separator = |character: &char| {
        !character.is_alphanumeric()
            && !is_unsegmented_script(*character)
            && !unicode_normalization::char::is_combining_mark(*character)
    };
    let is_same_script = |left: &char, right: &char| is_unsegmented_script(*left) == is_unsegmented_script(*right);
    for run in characters.split(is_separator).flat_map(|run| run.chunk_by(is_same_script)) {
        let segments: Vec<_> = match is_unsegmented_script(run[0]) {
            true => run.windows(run.len().min(2)).collect(),
            false => {
                let subwords: Vec<_> =
                    run.chunk_by(|left, right| !(left.is_lowercase() && right.is_uppercase())).collect();
                if subwords.len() == 1 { subwords } else { [vec![run], subwords].concat() }
            }
        };
        words.extend(segments.into_iter().map(|segment| String::from_iter(segment).to_lowercase().replace('ß', "ss")));
    }
    words.retain(|word| word.len() <= MAX_WORD_BYTES && !STOP_WORDS.contains(&word.as_str()));
    words
}

pub fn compute_stem(word: &str) -> String {
    let is_cyrillic = word.starts_with(|character| ('\u{400}'..='\u{4ff}').contains(&character));
    Stemmer::create(if is_cyrillic { Algorithm::Russian } else { Algorithm::English }).stem(word).into()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn words_are_split_at_punctuation_case_and_script() {
        let split_text = |text: &str| split_words(text).join(" ");
        assert_eq!(split_text(&format!("The pdf-reader.v2 x\0y {}", "x".repeat(65))), "pdf reader v2 x y");
        assert_eq!(split_text("InvoiceBot, Straße, ＰＤＦ résumé"), "invoicebot invoice bot strasse pdf resume");
        assert_eq!(split_text("PDF請求書、本 データ"), "pdf 請求 求書 本 デー ータ");
    }
}
