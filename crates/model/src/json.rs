//! Lenient JSON parsing that preserves the original text of user-supplied values.

use std::fmt;

use indexmap::IndexMap;
use schemars::JsonSchema;
use serde::de::{self, DeserializeOwned};
use serde::{Deserialize, Deserializer, Serialize};
use serde_json::value::RawValue;

use crate::{Error, Reason, Result};

/// Protobuf parsers allow 100 levels of nesting, and use up to three for each JSON level.
const MAX_NESTING_LEVELS: usize = 30;
pub(crate) const MAX_LIST_ITEMS: usize = 10_000;

/// A JSON value stored as its original text, so that `1` stays `1` and large integers keep their digits.
#[derive(Clone, Debug, Serialize, JsonSchema)]
#[serde(transparent)]
#[schemars(inline, description = "Any JSON value")]
pub struct Json(#[schemars(with = "serde_json::Value")] Box<RawValue>);

pub type Object = IndexMap<String, Json>;

impl Json {
    pub fn of(value: &impl Serialize) -> Self {
        Self(serde_json::value::to_raw_value(value).expect("all serialized maps have string keys"))
    }

    pub fn text(&self) -> &str {
        self.0.get()
    }

    pub fn parse<T: DeserializeOwned>(&self) -> Option<T> {
        serde_json::from_str(self.text()).ok()
    }

    pub fn is_object(&self) -> bool {
        self.text().starts_with('{')
    }
}

impl PartialEq for Json {
    fn eq(&self, other_json: &Self) -> bool {
        self.text() == other_json.text()
    }
}

impl<'de> Deserialize<'de> for Json {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        let raw_value = Box::<RawValue>::deserialize(deserializer)?;
        // `RawValue` accepts lone surrogates and deep nesting, which later parsers would reject.
        serde_json::from_str::<Depth>(raw_value.get()).map_err(de::Error::custom)?;
        if !raw_value.get().contains(['\n', '\r']) {
            return Ok(Self(raw_value));
        }
        // A line break in valid JSON is insignificant whitespace, but would split an SSE line.
        RawValue::from_string(raw_value.get().replace(['\n', '\r'], " ")).map(Self).map_err(de::Error::custom)
    }
}

/// Measures the nesting depth of a value without storing the value.
struct Depth(usize);

impl Depth {
    fn from_child_depth<E: de::Error>(child_depth: usize) -> Result<Self, E> {
        if child_depth < MAX_NESTING_LEVELS {
            Ok(Self(child_depth + 1))
        } else {
            Err(E::custom(format!("nested more than {MAX_NESTING_LEVELS} levels deep")))
        }
    }
}

impl<'de> Deserialize<'de> for Depth {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        deserializer.deserialize_any(Self(0))
    }
}

macro_rules! impl_leaf_visits {
    ($($visit:ident($($value:ty)?)),*) => {
        $(fn $visit<E>(self $(, _: $value)?) -> Result<Self, E> { Ok(self) })*
    };
}

impl<'de> de::Visitor<'de> for Depth {
    type Value = Self;

    fn expecting(&self, formatter: &mut fmt::Formatter) -> fmt::Result {
        formatter.write_str("JSON")
    }

    impl_leaf_visits!(visit_unit(), visit_bool(bool), visit_i64(i64), visit_u64(u64), visit_f64(f64), visit_str(&str));

    fn visit_seq<A: de::SeqAccess<'de>>(mut self, mut items: A) -> Result<Self, A::Error> {
        while let Some(Self(depth)) = items.next_element()? {
            self.0 = self.0.max(depth);
        }
        Self::from_child_depth(self.0)
    }

    fn visit_map<A: de::MapAccess<'de>>(mut self, mut entries: A) -> Result<Self, A::Error> {
        while let Some((Self(_), Self(depth))) = entries.next_entry()? {
            self.0 = self.0.max(depth);
        }
        Self::from_child_depth(self.0)
    }
}

/// Decodes a body or file as UTF-8 and strips its byte-order mark. Returns `{}` for empty input.
pub fn decode_document(bytes: &[u8]) -> Result<&str> {
    let text =
        str::from_utf8(bytes).map_err(|error| Reason::NotJson.with_message(format!("not valid UTF-8: {error}")))?;
    let text = text.trim_start_matches('\u{feff}').trim_ascii();
    Ok(if text.is_empty() { "{}" } else { text })
}

pub fn read_bytes<'a, T: Deserialize<'a>>(bytes: &'a [u8]) -> Result<T> {
    read_object(decode_document(bytes)?)
}

/// Parses a JSON object. If it does not match `T`, the error has the path of the invalid field.
pub fn read_object<'a, T: Deserialize<'a>>(text: &'a str) -> Result<T> {
    let to_parse_error = |error| Reason::NotJson.with_message(format!("not valid JSON: {error}"));
    let is_object = text.starts_with('{');
    if is_object && let Ok(value) = serde_json::from_str(text) {
        return Ok(value);
    }
    serde_json::from_str::<de::IgnoredAny>(text).map_err(to_parse_error)?;
    if !is_object {
        return Err(Reason::Invalid.with_message("expected a JSON object"));
    }
    // Tracking the path is slow, so it is done only after a failure.
    serde_path_to_error::deserialize(&mut serde_json::Deserializer::from_str(text)).map_err(|error| {
        let description = error.inner().to_string();
        let description = description.split(" at line ").next().unwrap_or_default();
        match error.path().to_string().as_str() {
            "." => Reason::Invalid.with_message(description),
            path => Error::invalid(path, description),
        }
    })
}

pub fn write_bytes(value: &impl Serialize) -> Vec<u8> {
    serde_json::to_vec(value).expect("all serialized maps have string keys")
}

/// For `deserialize_with`: treats `null` as an absent field.
pub fn deserialize_nullable<'de, D: Deserializer<'de>, T: Deserialize<'de> + Default>(
    deserializer: D,
) -> Result<T, D::Error> {
    Ok(Option::deserialize(deserializer)?.unwrap_or_default())
}

/// A string or a number as text; `null` is the empty string. Arrays and objects are rejected without being parsed.
pub(crate) struct Scalar(pub String);

impl<'de> Deserialize<'de> for Scalar {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        deserializer.deserialize_any(Self(String::new()))
    }
}

macro_rules! impl_text_visits {
    ($($visit:ident($value:ty)),*) => {
        $(fn $visit<E>(self, value: $value) -> Result<Self, E> { Ok(Self(value.to_string())) })*
    };
}

impl de::Visitor<'_> for Scalar {
    type Value = Self;

    fn expecting(&self, formatter: &mut fmt::Formatter) -> fmt::Result {
        formatter.write_str("a string or a number")
    }

    impl_leaf_visits!(visit_unit());
    impl_text_visits!(visit_i64(i64), visit_u64(u64), visit_f64(f64), visit_str(&str));
}

/// For `deserialize_with`: parses a number, which may be a string in ProtoJSON and query strings.
pub fn deserialize_number<'de, D: Deserializer<'de>, T: std::str::FromStr>(
    deserializer: D,
) -> Result<Option<T>, D::Error> {
    let Scalar(text) = Scalar::deserialize(deserializer)?;
    if text.is_empty() {
        return Ok(None);
    }
    let parse_result = text.strip_suffix(".0").unwrap_or(&text).parse();
    parse_result.map(Some).map_err(|_| de::Error::custom(format!("`{text}` is not a number in range")))
}

/// For `deserialize_with`: rejects a list as soon as it exceeds `MAX_LIST_ITEMS`, which bounds memory use.
pub fn deserialize_bounded_list<'de, D: Deserializer<'de>, T: Deserialize<'de>>(
    deserializer: D,
) -> Result<Vec<T>, D::Error> {
    struct ListVisitor<T>(Vec<T>);

    impl<'de, T: Deserialize<'de>> de::Visitor<'de> for ListVisitor<T> {
        type Value = Vec<T>;

        fn expecting(&self, formatter: &mut fmt::Formatter) -> fmt::Result {
            formatter.write_str("a list")
        }

        fn visit_unit<E>(self) -> Result<Vec<T>, E> {
            Ok(self.0)
        }

        fn visit_seq<A: de::SeqAccess<'de>>(mut self, mut items: A) -> Result<Vec<T>, A::Error> {
            while let Some(item) = items.next_element()? {
                if self.0.len() == MAX_LIST_ITEMS {
                    return Err(de::Error::custom(format!("has more than {MAX_LIST_ITEMS} entries")));
                }
                self.0.push(item);
            }
            Ok(self.0)
        }
    }

    deserializer.deserialize_any(ListVisitor(Vec::new()))
}

/// Declares a struct whose fields may each be absent, `null`, or named in snake_case.
#[macro_export]
macro_rules! define_lenient_struct {
    ($(#[$meta:meta])* $vis:vis struct $name:ident {
        $($(#[$field_meta:meta])* $field_vis:vis $field:ident $(| $alias:literal)* : $type:ty,)*
    }) => {
        #[derive(Clone, Debug, Default, PartialEq, serde::Deserialize)]
        $(#[$meta])*
        #[serde(default, rename_all = "camelCase", expecting = "an object")]
        $vis struct $name {
            $($(#[$field_meta])*
            #[serde(deserialize_with = "hub_model::json::deserialize_nullable" $(, alias = $alias)*)]
            $field_vis $field: $type,)*
        }
    };
}

/// An integer, as a JSON number or string.
#[derive(Clone, Copy, Debug, Default, PartialEq, Deserialize, Serialize, JsonSchema)]
#[serde(transparent)]
#[schemars(inline)]
pub struct Integer(#[serde(deserialize_with = "deserialize_number")] pub Option<i64>);

/// Seconds, possibly fractional or quoted.
#[derive(Clone, Copy, Debug, Default, PartialEq, Deserialize, Serialize, JsonSchema)]
#[serde(transparent)]
#[schemars(inline)]
pub struct Seconds(#[serde(deserialize_with = "deserialize_number")] pub Option<f64>);

impl Seconds {
    const MAX_SECONDS: f64 = 100.0 * 365.0 * 86_400.0;

    pub fn to_millis(self, field: &str) -> Result<Option<i64>> {
        match self.0 {
            None => Ok(None),
            Some(seconds) if (0.0..=Self::MAX_SECONDS).contains(&seconds) => Ok(Some((seconds * 1000.0).ceil() as i64)),
            Some(_) => Err(Error::invalid(field, "must be between 0 seconds and 100 years")),
        }
    }

    pub fn to_positive_millis(self, field: &str) -> Result<Option<i64>> {
        match self.to_millis(field)? {
            Some(0) => Err(Error::invalid(field, "must be more than 0 seconds")),
            millis => Ok(millis),
        }
    }
}
