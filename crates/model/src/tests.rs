use proptest::prelude::*;
use proptest::test_runner::RngSeed;

use crate::json::{read_bytes, write_bytes};
use crate::*;

fn build_json_strategy() -> impl Strategy<Value = Json> {
    let texts = ["null", "1", "1.50", "9007199254740993", "\"\\u0000\"", "[1,{\"b\":2,\"a\":[]}]", "{\"value\":1}"];
    proptest::sample::select(texts.to_vec()).prop_map(|text| serde_json::from_str(text).unwrap())
}

fn build_part_strategy() -> impl Strategy<Value = Part> {
    let content = prop_oneof![
        any::<String>().prop_map(Content::Text),
        any::<Vec<u8>>().prop_map(Content::Raw),
        any::<String>().prop_map(Content::Url),
        build_json_strategy().prop_map(Content::Data),
    ];
    let metadata =
        proptest::collection::vec((any::<String>(), build_json_strategy()), 0..3).prop_map(Object::from_iter);
    (content, any::<String>(), any::<String>(), metadata).prop_map(|(content, filename, media_type, metadata)| Part {
        content,
        filename,
        media_type,
        metadata,
    })
}

proptest! {
    #![proptest_config(ProptestConfig { rng_seed: RngSeed::Fixed(7), failure_persistence: None, ..Default::default() })]

    #[test]
    fn messages_round_trip_in_every_dialect(parts in proptest::collection::vec(build_part_strategy(), 1..4)) {
        let event = Event::Message(Message::new(Role::User, parts));
        for dialect in [Dialect::V1, Dialect::V03] {
            let event_json = serde_json::to_string(&dialect.to_view(&event)).unwrap();
            prop_assert_eq!(&Event::read(&event_json).unwrap(), &event);
        }
        let Event::Message(message) = event else { unreachable!() };
        prop_assert_eq!(read_bytes::<Message>(&write_bytes(&Dialect::Relay.to_view(&message))).unwrap(), message);
    }

    #[test]
    fn arbitrary_bytes_are_parsed_or_rejected(bytes in any::<Vec<u8>>()) {
        if let Err(error) = read_bytes::<request::SendMessage>(&bytes) {
            prop_assert!(matches!(error.reason, Reason::NotJson | Reason::Invalid));
        }
    }
}

#[test]
fn alternative_encodings_are_parsed() {
    let text =
        "\u{feff}{\"message_id\":\"m\",\"role\":1,\"metadata\":null,\r\n\"parts\":[{\"raw\":\"-_8\",\"data\":null}]}";
    let message: Message = read_bytes(text.as_bytes()).unwrap();
    assert_eq!((message.message_id.as_str(), message.role), ("m", Role::User));
    assert_eq!(message.parts[0].content, Content::Raw(vec![0xfb, 0xff]));
}

#[test]
fn errors_contain_the_field_path() {
    let get_error_field = |text: &str| read_bytes::<Message>(text.as_bytes()).unwrap_err().field.unwrap();
    assert_eq!(get_error_field(r#"{"role":"ROLE_BOSS"}"#), "role");
    assert_eq!(get_error_field(r#"{"parts":[{"text":""},{}]}"#), "parts[1]");
    assert_eq!(get_error_field(r#"{"parts":[{"data":"\ud800"}]}"#), "parts[0].data");
    assert_eq!(
        get_error_field(&format!(r#"{{"metadata":{{"k":{}{}}}}}"#, "[".repeat(31), "]".repeat(31))),
        "metadata.k"
    );
}

#[test]
fn only_a_single_field_wrapper_is_unwrapped() {
    for (input_json, expected_json) in
        [(r#"{"value":1}"#, "1"), (r#"{"value":1,"unit":"kg"}"#, r#"{"value":1,"unit":"kg"}"#), ("2", "2")]
    {
        let text = format!(r#"{{"data":{input_json},"metadata":{{"data_part_compat":true}}}}"#);
        assert_eq!(
            write_bytes(&read_bytes::<Part>(text.as_bytes()).unwrap()),
            format!(r#"{{"data":{expected_json}}}"#).into_bytes()
        );
    }
}
