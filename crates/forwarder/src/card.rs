//! Reads a server's card, which may have malformed or missing fields.

use hub_model::Dialect;
use hub_model::card::{Card, HUB_CARD_FIELDS};
use serde_json::{Map, Value, json};

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Binding {
    JsonRpc(Dialect),
    /// Version 1.0 only.
    HttpJson,
}

#[derive(Clone, Debug, PartialEq)]
pub struct Interface {
    /// The unresolved URL from the card. Empty if the card has no URL.
    pub url: String,
    pub binding: Binding,
    pub tenant: String,
}

/// Returns the first of `keys` that has a non-empty string or a number.
fn get_text(object: &Value, keys: &[&str]) -> Option<String> {
    keys.iter().find_map(|key| match &object[key] {
        Value::String(text) if !text.is_empty() => Some(text.clone()),
        Value::Number(number) => Some(number.to_string()),
        _ => None,
    })
}

fn get_items<'a>(object: &'a Value, keys: [&str; 2]) -> impl Iterator<Item = &'a Value> + use<'a> {
    keys.map(|key| object[key].as_array()).into_iter().flatten().flatten()
}

/// Versions 0.2 and 0.3 have the same JSON-RPC methods.
fn parse_version(version: &str) -> Option<Dialect> {
    match version.trim_start_matches('v').split('.').take(2).collect::<Vec<_>>()[..] {
        ["1"] | ["1", "0"] => Some(Dialect::V1),
        ["0", "2" | "3"] => Some(Dialect::V03),
        _ => None,
    }
}

/// Returns the preferred interface among those that the forwarder implements: v1.0 first, then the card's order.
pub fn select_interface(card: &Value) -> Result<Interface, String> {
    const VERSION_KEYS: &[&str] = &["protocolVersion", "protocol_version"];
    let mut entries: Vec<_> =
        get_items(card, ["supportedInterfaces", "supported_interfaces"]).map(|entry| (entry, "1.0")).collect();
    if entries.is_empty() || card["url"].is_string() {
        entries.push((card, "0.3"));
    }
    entries.extend(get_items(card, ["additionalInterfaces", "additional_interfaces"]).map(|entry| (entry, "0.3")));
    let (mut interfaces, mut unsupported_interfaces) = (Vec::new(), Vec::new());
    for (entry, default_version) in entries {
        let version = get_text(entry, VERSION_KEYS).or(get_text(card, VERSION_KEYS)).unwrap_or(default_version.into());
        let binding_keys = ["protocolBinding", "protocol_binding", "transport", "preferredTransport"];
        let binding_name = get_text(entry, &binding_keys).unwrap_or("JSONRPC".into());
        let binding_letters = binding_name.replace(|character: char| !character.is_ascii_alphabetic(), "");
        let binding = match (&binding_letters.to_ascii_uppercase()[..], parse_version(&version)) {
            ("JSONRPC", Some(dialect)) => Binding::JsonRpc(dialect),
            ("HTTPJSON" | "REST", Some(Dialect::V1)) => Binding::HttpJson,
            _ => {
                unsupported_interfaces.push(format!("{binding_name} {version}"));
                continue;
            }
        };
        let [url, tenant] = ["url", "tenant"].map(|key| get_text(entry, &[key]).unwrap_or_default());
        interfaces.push(Interface { url, binding, tenant });
    }
    interfaces.into_iter().min_by_key(|interface| interface.binding == Binding::JsonRpc(Dialect::V03)).ok_or_else(
        || {
            format!(
                "the card declares {}; expected JSONRPC 1.0, JSONRPC 0.3 or HTTP+JSON 1.0",
                unsupported_interfaces.join(", ")
            )
        },
    )
}

/// Sets `object[key]` to the first form of `value` that `is_valid` accepts: unchanged, as a string, or as a list.
fn insert_if_valid(object: &mut Map<String, Value>, key: &str, value: &Value, is_valid: impl Fn(Value) -> bool) {
    let text_form = value.is_number().then(|| value.to_string().into());
    let mut forms = [Some(value.clone()), text_form, Some(json!([value]))].into_iter().flatten();
    object.extend(forms.find(|form| is_valid(json!({key: form}))).map(|form| (key.to_owned(), form)));
}

fn is_valid_card(card: Value) -> bool {
    Card::read("card", &card.to_string()).is_ok()
}

fn normalize_skill(skill: &Value, index: usize) -> Value {
    let mut fields = Map::new();
    for (key, value) in skill.as_object().into_iter().flatten() {
        insert_if_valid(&mut fields, key, value, |mut field| {
            field.as_object_mut().map(|field| field.entry("id").or_insert("placeholder".into()));
            is_valid_card(json!({"skills": [field]}))
        });
    }
    if !fields.contains_key("id") {
        let id = skill.as_str().map(String::from).or(get_text(skill, &["name"]));
        fields.insert("id".into(), id.unwrap_or_else(|| format!("skill-{}", index + 1)).into());
    }
    fields.into()
}

/// Returns the card to publish: without the fields that the hub sets, and without those that it would refuse.
pub fn normalize_card(card: &Value) -> Map<String, Value> {
    let mut fields = Map::new();
    for (key, value) in card.as_object().into_iter().flatten() {
        if let Some(skills) = value.as_array().filter(|_| key == "skills") {
            fields.insert(
                key.clone(),
                skills.iter().zip(0..).map(|(skill, index)| normalize_skill(skill, index)).collect(),
            );
        } else if key == "capabilities" {
            fields.extend(value.get("extensions").map(|extensions| (key.clone(), json!({"extensions": extensions}))));
        } else if !HUB_CARD_FIELDS.contains(&key.as_str()) {
            insert_if_valid(&mut fields, key, value, is_valid_card);
        }
    }
    // Frameworks declare fixed modes and accept other files too, so the server decides.
    fields.insert("enforceInputModes".into(), false.into());
    fields
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_an_implemented_version_and_binding_is_selected() {
        let select_url = |interfaces: &[(&str, &str)]| {
            let to_entry = |(binding, version): &(_, _)| json!({"url": format!("{binding} {version}"), "protocolBinding": binding, "protocolVersion": version});
            select_interface(&json!({"supportedInterfaces": Vec::from_iter(interfaces.iter().map(to_entry))}))
                .map(|interface| interface.url)
        };
        assert_eq!(select_url(&[("JSONRPC", "0.3"), ("GRPC", "1.0"), ("HTTP+JSON", "1.0")]).unwrap(), "HTTP+JSON 1.0");
        assert_eq!(
            select_url(&[("JSONRPC", "10.0"), ("JSONRPC", "1.1"), ("jsonrpc", "0.3.0")]).unwrap(),
            "jsonrpc 0.3.0"
        );
        assert!(
            select_url(&[("JSONRPC", "2.0"), ("HTTP+JSON", "0.3")]).unwrap_err().contains("JSONRPC 2.0, HTTP+JSON 0.3")
        );
        assert_eq!(select_interface(&json!({})).unwrap().binding, Binding::JsonRpc(Dialect::V03));
    }

    #[test]
    fn malformed_fields_are_converted_or_omitted() {
        let card = json!({
            "name": "A", "version": 2, "provider": "Acme", "url": "http://a", "defaultInputModes": "text",
            "skills": [{"name": "Plan", "tags": "travel", "examples": {}}, "book", {"id": 7}, {}],
        });
        let expected_skills =
            json!([{"name": "Plan", "tags": ["travel"], "id": "Plan"}, {"id": "book"}, {"id": "7"}, {"id": "skill-4"}]);
        let normalized_card = Value::from(normalize_card(&card));
        assert_eq!((&normalized_card["version"], &normalized_card["skills"]), (&json!("2"), &expected_skills));
        assert_eq!((&normalized_card["defaultInputModes"], normalized_card.get("url")), (&json!(["text"]), None));
        assert!(is_valid_card(normalized_card));
    }
}
