//! Agent cards: the registered fields, completed with defaults and serialized as v1.0 or v0.3.

use serde_json::{Value, json};

use crate::json::read_object;
use crate::names::check_id;
use crate::{Dialect, Error, Json, Reason, Result, define_lenient_struct};

const MAX_CARD_BYTES: usize = 256 << 10;
const SECURITY_SCHEME: &str = "hubBearer";
/// Signers and the official SDKs treat empty values differently, so the scope list must not be empty.
const SCOPES: [&str; 1] = ["a2a"];
pub const MAX_EXTENSION_COUNT: usize = 100;

/// The fields that the hub sets itself, in both versions.
pub const HUB_CARD_FIELDS: [&str; 11] = [
    "url",
    "protocolVersion",
    "preferredTransport",
    "supportedInterfaces",
    "additionalInterfaces",
    "security",
    "securitySchemes",
    "securityRequirements",
    "signatures",
    "supportsAuthenticatedExtendedCard",
    "supportsExtendedAgentCard",
];

define_lenient_struct! {
    pub struct Extension {
        pub uri: String,
        pub description: String,
        pub required: bool,
        pub params: serde_json::Map<String, Value>,
    }
}

define_lenient_struct! {
    pub struct Skill {
        pub id: String,
        pub name: String,
        pub description: String,
        pub tags: Vec<String>,
        pub examples: Vec<String>,
        pub input_modes | "input_modes": Vec<String>,
        pub output_modes | "output_modes": Vec<String>,
    }
}

define_lenient_struct! {
    pub struct Provider {
        pub organization: String,
        pub url: String,
    }
}

define_lenient_struct! {
    /// The card fields that the agent sets. The hub sets URLs, security schemes, signatures and other capabilities.
    pub struct Card {
        pub name: String,
        pub description: String,
        pub version: String,
        pub provider: Provider,
        pub documentation_url | "documentation_url": String,
        pub icon_url | "icon_url": String,
        pub default_input_modes | "default_input_modes": Vec<String>,
        pub default_output_modes | "default_output_modes": Vec<String>,
        pub skills: Vec<Skill>,
        /// Any JSON value, because stored cards were accepted without validation of `capabilities` or
        /// `enforce_input_modes`.
        pub capabilities: Value,
        /// If `false`, files of any media type are delivered. The served card omits this field.
        pub enforce_input_modes: Value,
    }
}

/// The addresses that a card publishes for its agent.
pub struct Endpoints {
    pub url: String,
    pub origin: String,
    /// `host:port`.
    pub grpc_address: String,
    /// Whether the card is for gRPC clients, which need `grpc_address`. Other clients refuse a URL without a scheme.
    pub is_for_grpc: bool,
    pub grpc_tenant: String,
    pub has_extended_card: bool,
}

fn get_text_or<'a>(text: &'a str, fallback: &'a str) -> &'a str {
    if text.is_empty() { fallback } else { text }
}

fn get_items_or<'a>(list: &'a [String], fallback: &[&'a str]) -> Vec<&'a str> {
    let items: Vec<_> = list.iter().map(String::as_str).filter(|item| !item.is_empty()).collect();
    if items.is_empty() { fallback.to_vec() } else { items }
}

/// Removes empty values recursively. Returns false if `value` itself is then empty.
pub fn prune_empty_values(value: &mut Value) -> bool {
    match value {
        Value::Null => false,
        Value::String(text) => !text.is_empty(),
        Value::Array(items) => {
            items.retain_mut(prune_empty_values);
            !items.is_empty()
        }
        Value::Object(fields) => {
            fields.retain(|_, field| prune_empty_values(field));
            !fields.is_empty()
        }
        Value::Bool(_) | Value::Number(_) => true,
    }
}

impl Card {
    /// Parses a registered card of either version. `field` is the card's path in error messages.
    pub fn read(field: &str, text: &str) -> Result<Self> {
        if text.len() > MAX_CARD_BYTES {
            return Err(Reason::TooLarge.with_message(format!("{field} is larger than {MAX_CARD_BYTES} bytes")));
        }
        let mut card: Self = read_object(text).map_err(|error| Error::invalid(field, error))?;
        for (index, skill) in card.skills.iter_mut().enumerate() {
            let field = format!("{field}.skills[{index}].id");
            skill.id = get_text_or(&skill.id, &skill.name).to_owned();
            skill.name = get_text_or(&skill.name, &skill.id).to_owned();
            crate::names::require_id(&field, &skill.id)?;
        }
        card.default_input_modes.iter().try_for_each(|mode| check_id(&format!("{field}.defaultInputModes"), mode))?;
        Ok(card)
    }

    /// Fills each empty field of an extended card from `base_card`, the public card.
    pub fn with_defaults_from(self, base_card: Self) -> Self {
        fn get_value_or<T: Default + PartialEq>(value: T, fallback: T) -> T {
            if value == T::default() { fallback } else { value }
        }
        Self {
            name: get_value_or(self.name, base_card.name),
            description: get_value_or(self.description, base_card.description),
            version: get_value_or(self.version, base_card.version),
            provider: get_value_or(self.provider, base_card.provider),
            documentation_url: get_value_or(self.documentation_url, base_card.documentation_url),
            icon_url: get_value_or(self.icon_url, base_card.icon_url),
            default_input_modes: get_value_or(self.default_input_modes, base_card.default_input_modes),
            default_output_modes: get_value_or(self.default_output_modes, base_card.default_output_modes),
            capabilities: if self.capabilities["extensions"].is_null() {
                base_card.capabilities
            } else {
                self.capabilities
            },
            enforce_input_modes: base_card.enforce_input_modes,
            skills: get_value_or(self.skills, base_card.skills),
        }
    }

    /// Returns the valid entries of `capabilities.extensions`.
    pub fn list_extensions(&self) -> Vec<Extension> {
        let entries = self.capabilities["extensions"].as_array().into_iter().flatten();
        let is_valid = |extension: &Extension| crate::names::check_extension_uri("uri", &extension.uri).is_ok();
        entries.filter_map(|entry| Json::of(entry).parse()).filter(is_valid).take(MAX_EXTENSION_COUNT).collect()
    }

    /// Returns `skills`, or one default skill if it is empty, because the protocol requires at least one.
    pub fn list_skills(&self) -> Vec<Skill> {
        if self.skills.is_empty() {
            return vec![Skill { id: "default".into(), name: "default".into(), ..Skill::default() }];
        }
        self.skills.clone()
    }

    /// Returns the complete card, without empty values outside extension parameters.
    pub fn to_json(&self, id: &str, endpoints: &Endpoints, dialect: Dialect) -> Value {
        let name = get_text_or(&self.name, id);
        let description = get_text_or(&self.description, name);
        let skills = self.list_skills();
        let skills = skills.iter().map(|skill| {
            json!({
                "id": skill.id,
                "name": skill.name,
                "description": get_text_or(&skill.description, &skill.name),
                "tags": get_items_or(&skill.tags, &[&skill.id]),
                "examples": skill.examples,
                "inputModes": skill.input_modes,
                "outputModes": skill.output_modes,
            })
        });
        let provider = &self.provider;
        let provider = (!provider.organization.is_empty())
            .then(|| json!({"organization": provider.organization, "url": get_text_or(&provider.url, &endpoints.url)}));
        let mut card = json!({
            "name": name,
            "description": description,
            "version": get_text_or(&self.version, "1.0.0"),
            "provider": provider,
            "documentationUrl": self.documentation_url,
            "iconUrl": self.icon_url,
            "defaultInputModes": get_items_or(&self.default_input_modes, &["text/plain", "*/*"]),
            "defaultOutputModes": get_items_or(&self.default_output_modes, &["text/plain", "*/*"]),
            "skills": skills.collect::<Vec<_>>(),
        });
        let hub_fields =
            if dialect == Dialect::V03 { endpoints.build_v03_fields() } else { endpoints.build_v1_fields() };
        if let (Value::Object(card), Value::Object(hub_fields)) = (&mut card, hub_fields) {
            card.extend(hub_fields);
        }
        prune_empty_values(&mut card);
        let extensions: Vec<_> = self.list_extensions().into_iter().map(Extension::into_json).collect();
        if !extensions.is_empty() {
            card["capabilities"]["extensions"] = extensions.into();
        }
        card
    }
}

impl Extension {
    fn into_json(self) -> Value {
        let mut extension =
            json!({"uri": self.uri, "description": self.description, "required": self.required.then_some(true)});
        prune_empty_values(&mut extension);
        if !self.params.is_empty() {
            extension["params"] = self.params.into();
        }
        extension
    }
}

impl Endpoints {
    /// Builds the endpoints of agent `id`, or of the hub's root if `id` is empty.
    pub fn new(public_url: &str, id: &str, has_extended_card: bool) -> Self {
        let (scheme, host_and_path) = public_url.split_once("://").unwrap_or(("http", public_url));
        let host = host_and_path.split('/').next().unwrap_or_default();
        let has_port = host.rsplit(']').next().is_some_and(|suffix| suffix.contains(':'));
        let default_port = if scheme == "https" { 443 } else { 80 };
        Self {
            url: if id.is_empty() { public_url.to_owned() } else { format!("{public_url}/agents/{id}") },
            grpc_address: if has_port { host.to_owned() } else { format!("{host}:{default_port}") },
            origin: format!("{scheme}://{host}"),
            is_for_grpc: false,
            grpc_tenant: id.to_owned(),
            has_extended_card,
        }
    }

    fn build_v1_fields(&self) -> Value {
        let grpc_url = if self.is_for_grpc { &self.grpc_address } else { &self.origin };
        let mut interfaces = [
            json!({"url": self.url, "protocolBinding": "JSONRPC", "protocolVersion": "1.0"}),
            json!({"url": self.url, "protocolBinding": "HTTP+JSON", "protocolVersion": "1.0"}),
            json!({"url": grpc_url, "protocolBinding": "GRPC", "protocolVersion": "1.0", "tenant": self.grpc_tenant}),
            json!({"url": self.url, "protocolBinding": "JSONRPC", "protocolVersion": "0.3"}),
        ];
        if self.is_for_grpc {
            interfaces[..3].rotate_right(1);
        }
        json!({
            "supportedInterfaces": interfaces,
            "capabilities": {"streaming": true, "pushNotifications": true, "extendedAgentCard": self.has_extended_card},
            "securitySchemes": {SECURITY_SCHEME: {"httpAuthSecurityScheme": {"scheme": "Bearer"}}},
            "securityRequirements": [{"schemes": {SECURITY_SCHEME: {"list": SCOPES}}}],
        })
    }

    fn build_v03_fields(&self) -> Value {
        json!({
            "protocolVersion": "0.3.0",
            "url": self.url,
            "preferredTransport": "JSONRPC",
            "additionalInterfaces": [{"url": self.url, "transport": "JSONRPC"}],
            "capabilities": {"streaming": true, "pushNotifications": true},
            "supportsAuthenticatedExtendedCard": self.has_extended_card,
            "securitySchemes": {SECURITY_SCHEME: {"type": "http", "scheme": "bearer"}},
            "security": [{SECURITY_SCHEME: SCOPES}],
        })
    }
}
