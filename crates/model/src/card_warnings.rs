//! Lists the fields of a registered card that the hub replaces or drops.

use serde_json::Value;

use crate::card::{Card, HUB_CARD_FIELDS, prune_empty_values};

const MAX_LISTED_FIELDS: usize = 30;
const MAX_FIELD_NAME_BYTES: usize = 64;
const CARD_FIELDS: [&str; 11] = [
    "name",
    "description",
    "version",
    "provider",
    "documentationUrl",
    "iconUrl",
    "defaultInputModes",
    "defaultOutputModes",
    "skills",
    "capabilities",
    "enforceInputModes",
];
const SKILL_FIELDS: [&str; 7] = ["id", "name", "description", "tags", "examples", "inputModes", "outputModes"];

fn is_listed(names: &[&str], key: &str) -> bool {
    names.iter().any(|name| name.eq_ignore_ascii_case(&key.replace('_', "")))
}

/// Returns the keys of `object` that are not in `served_names`, each with `prefix`.
fn list_unserved_keys(prefix: &str, object: &Value, served_names: &[&str]) -> Vec<String> {
    let keys = object.as_object().into_iter().flatten().map(|(key, _)| key).filter(|key| !is_listed(served_names, key));
    keys.map(|key| format!("{prefix}{}", &key[..key.floor_char_boundary(MAX_FIELD_NAME_BYTES)])).collect()
}

/// `source` is the JSON that `card` was parsed from, and `field` its path.
pub fn list_card_warnings(field: &str, card: &Card, mut source: Value) -> Vec<String> {
    prune_empty_values(&mut source);
    let (mut replaced_fields, mut dropped_fields): (Vec<_>, Vec<_>) =
        list_unserved_keys("", &source, &CARD_FIELDS).into_iter().partition(|key| is_listed(&HUB_CARD_FIELDS, key));
    let capabilities = &source["capabilities"];
    let disabled_capabilities =
        ["streaming", "pushNotifications"].into_iter().filter(|name| capabilities[name] == false);
    replaced_fields.extend(disabled_capabilities.map(|name| format!("capabilities.{name}")));
    replaced_fields
        .extend((capabilities["extendedAgentCard"] == true).then(|| "capabilities.extendedAgentCard".into()));
    let capability_names = ["streaming", "pushNotifications", "extendedAgentCard", "extensions"];
    dropped_fields.extend(list_unserved_keys("capabilities.", capabilities, &capability_names));
    dropped_fields.extend((!capabilities.is_null() && !capabilities.is_object()).then(|| "capabilities".into()));
    let extensions = &capabilities["extensions"];
    if extensions.as_array().map_or(usize::from(!extensions.is_null()), Vec::len) > card.list_extensions().len() {
        dropped_fields.push("capabilities.extensions (invalid or excess entries)".into());
    }
    match card.provider.organization.is_empty() && !source["provider"].is_null() {
        true => dropped_fields.push("provider".into()),
        false => dropped_fields.extend(list_unserved_keys("provider.", &source["provider"], &["organization", "url"])),
    }
    for (index, skill) in source["skills"].as_array().into_iter().flatten().enumerate() {
        dropped_fields.extend(list_unserved_keys(&format!("skills[{index}]."), skill, &SKILL_FIELDS));
    }
    let groups = [("replaces", replaced_fields), ("drops", dropped_fields)];
    let format_warning = |(action, mut names): (&str, Vec<String>)| {
        if names.len() > MAX_LISTED_FIELDS {
            let omitted_count = names.split_off(MAX_LISTED_FIELDS).len();
            names.push(format!("and {omitted_count} more"));
        }
        format!("{field}: the hub {action} {}", names.join(", ").replace(char::is_control, " "))
    };
    groups.into_iter().filter(|(_, names)| !names.is_empty()).map(format_warning).collect()
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    fn list_warnings(source: Value) -> Vec<String> {
        list_card_warnings("card", &Card::read("card", &source.to_string()).unwrap(), source)
    }

    #[test]
    fn replaced_and_dropped_fields_are_named() {
        let source = json!({
            "name": "A", "url": "http://a", "security_schemes": {"key": {"type": "apiKey"}}, "pricing": 1, "signatures": [],
            "capabilities": {"streaming": false, "stateTransitionHistory": true, "extensions": [{"uri": "urn:a"}, 7]},
            "skills": [{"id": "a", "input_modes": ["text"], "security": [{"key": ["read"]}]}],
        });
        let dropped_fields =
            "pricing, capabilities.stateTransitionHistory, capabilities.extensions (invalid or excess entries)";
        assert_eq!(
            list_warnings(source),
            [
                "card: the hub replaces url, security_schemes, capabilities.streaming".to_owned(),
                format!("card: the hub drops {dropped_fields}, skills[0].security"),
            ]
        );
        assert!(list_warnings(json!({"name": "A", "capabilities": {"streaming": true, "extensions": []}})).is_empty());
    }
}
