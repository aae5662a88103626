//! No forged or modified cursor is accepted, and each id has exactly one encoding.

#![no_main]

use hub_model::names::Id;
use hub_runtime::keys::Key;

libfuzzer_sys::fuzz_target!(|text: &str| {
    let key = Key::derive(&["secret"], "cursors");
    assert!(text.is_empty() || key.decode_cursor("list", text).is_err());
    let cursor = key.encode_cursor("list", text);
    assert_eq!(key.decode_cursor("list", &cursor), Ok(Some(text.into())));
    assert!(text.is_empty() || key.decode_cursor("list", &format!("{cursor}{text}")).is_err());
    assert!(text == "list" || key.decode_cursor(text, &cursor).is_err());
    assert!(Id::Task.parse_id(text).is_none_or(|id| Id::Task.format_id(id) == text));
});
