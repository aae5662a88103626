//! Scanning never panics, and every card that parses can be serialized in both versions.

#![no_main]

use hub_identity::scan_card;
use hub_model::Dialect;
use hub_model::card::{Card, Endpoints};
use serde_json::json;

libfuzzer_sys::fuzz_target!(|text: &str| {
    let expected_count = scan_card("card", &json!({"description": text})).len();
    let obfuscated_text: String = text.chars().flat_map(|character| [character, '\u{200b}']).collect();
    assert_eq!(scan_card("card", &json!({"description": obfuscated_text})).len(), expected_count);
    if let Ok(value) = serde_json::from_str(text) {
        scan_card("card", &value);
    }
    if let Ok(card) = Card::read("card", text) {
        for dialect in [Dialect::V1, Dialect::V03] {
            let card_json = card.to_json("bot", &Endpoints::new("https://hub.test", "bot", false), dialect);
            assert!(card_json["name"].is_string() && card_json["skills"][0]["id"].is_string());
        }
    }
});
