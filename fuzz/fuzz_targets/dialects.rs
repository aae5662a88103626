//! Every message that parses serializes to one line in every dialect, and round-trips unchanged.

#![no_main]

use hub_model::json::{read_bytes, write_bytes};
use hub_model::relay::Claim;
use hub_model::request::{LegacyPushConfig, ListTasks, SendMessage};
use hub_model::{Dialect, Event, Message};

libfuzzer_sys::fuzz_target!(|bytes: &[u8]| {
    if let Ok(SendMessage { message: Some(message), .. }) = read_bytes(bytes) {
        for dialect in [Dialect::V1, Dialect::Relay, Dialect::V03] {
            let serialized_message = write_bytes(&dialect.to_view(&message));
            assert!(!serialized_message.contains(&b'\n') && !serialized_message.contains(&b'\r'));
            assert_eq!(read_bytes::<Message>(&serialized_message).as_ref(), Ok(&message), "{dialect:?}");
        }
    }
    if let Ok(claim) = read_bytes::<Claim>(bytes) {
        claim.updates.iter().for_each(|update| drop(update.check_fields()));
        claim.wait.to_millis("wait").ok();
    }
    read_bytes::<ListTasks>(bytes)
        .map(|query| hub_model::time::parse_rfc3339("time", &query.status_timestamp_after))
        .ok();
    read_bytes::<LegacyPushConfig>(bytes).ok();
    str::from_utf8(bytes).map(Event::read).ok();
});
