use base64::Engine;
use base64::engine::{DecodePaddingMode, GeneralPurpose, GeneralPurposeConfig};
use serde::{Deserialize, Deserializer};

use crate::{Json, Object, define_lenient_struct};

/// The metadata key that flags a v0.3 data part whose non-object value is wrapped in an object.
pub(crate) const WRAPPED_DATA_KEY: &str = "data_part_compat";

const BASE64: GeneralPurpose = GeneralPurpose::new(
    &base64::alphabet::STANDARD,
    GeneralPurposeConfig::new().with_decode_padding_mode(DecodePaddingMode::Indifferent),
);

#[derive(Clone, Debug, PartialEq)]
pub enum Content {
    Text(String),
    Raw(Vec<u8>),
    Url(String),
    Data(Json),
}

#[derive(Clone, Debug, PartialEq, Deserialize, schemars::JsonSchema)]
#[serde(try_from = "AnyPart")]
#[schemars(with = "AnyPart")]
pub struct Part {
    pub content: Content,
    pub filename: String,
    pub media_type: String,
    pub metadata: Object,
}

impl From<Content> for Part {
    fn from(content: Content) -> Self {
        Self { content, filename: String::new(), media_type: String::new(), metadata: Object::new() }
    }
}

impl Part {
    pub fn text(text: impl Into<String>) -> Self {
        Content::Text(text.into()).into()
    }

    pub fn as_text(&self) -> Option<&str> {
        if let Content::Text(text) = &self.content { Some(text) } else { None }
    }

    /// Returns the text of a text part, or the original JSON text of a data part.
    pub fn as_text_or_json(&self) -> Option<&str> {
        if let Content::Data(data) = &self.content { Some(data.text()) } else { self.as_text() }
    }

    pub fn as_url(&self) -> Option<&str> {
        if let Content::Url(url) = &self.content { Some(url) } else { None }
    }

    /// Returns the media type of a file part that declares one.
    pub fn file_media_type(&self) -> Option<&str> {
        let is_file = matches!(self.content, Content::Raw(_) | Content::Url(_));
        (is_file && !self.media_type.is_empty()).then_some(&self.media_type)
    }
}

/// A part in any dialect. It has exactly one of `text`, `raw`, `url`, `data` and `file`.
#[derive(Default, Deserialize, schemars::JsonSchema)]
#[schemars(inline)]
#[serde(default, rename_all = "camelCase", expecting = "a part object")]
struct AnyPart {
    text: Option<String>,
    raw: Option<String>,
    url: Option<String>,
    #[serde(deserialize_with = "deserialize_including_null")]
    data: Option<Json>,
    file: Option<TaggedFile>,
    filename: Option<String>,
    #[serde(alias = "media_type")]
    media_type: Option<String>,
    metadata: Option<Object>,
}

define_lenient_struct! {
    #[derive(schemars::JsonSchema)]
    struct TaggedFile {
        bytes: Option<String>,
        uri: Option<String>,
        name: Option<String>,
        mime_type | "mime_type": Option<String>,
    }
}

fn deserialize_including_null<'de, D: Deserializer<'de>>(deserializer: D) -> Result<Option<Json>, D::Error> {
    Json::deserialize(deserializer).map(Some)
}

fn decode_base64(encoded_text: &str) -> Result<Vec<u8>, String> {
    let normalized_bytes = encoded_text.bytes().filter(|byte| !byte.is_ascii_whitespace()).map(|byte| match byte {
        b'-' => b'+',
        b'_' => b'/',
        _ => byte,
    });
    BASE64.decode(normalized_bytes.collect::<Vec<_>>()).map_err(|error| format!("raw is not base64: {error}"))
}

/// Always removes the flag from `metadata`, so that parsing a stored part cannot unwrap its value a second time.
fn unwrap_data(data: Json, metadata: &mut Object) -> Json {
    if metadata.shift_remove(WRAPPED_DATA_KEY).is_none_or(|flag| flag.text() != "true") {
        return data;
    }
    let wrapper = data.parse::<Object>().filter(|wrapper| wrapper.len() == 1);
    wrapper.and_then(|mut wrapper| wrapper.swap_remove("value")).unwrap_or(data)
}

impl TryFrom<AnyPart> for Part {
    type Error = String;

    fn try_from(part: AnyPart) -> Result<Self, String> {
        let file = part.file.unwrap_or_default();
        let mut metadata = part.metadata.unwrap_or_default();
        // If the part has other content, `"data": null` is an absent field rather than a value.
        let has_data = part.data.as_ref().is_some_and(|data| data.text() != "null");
        let content = match (part.text, part.raw.or(file.bytes), part.url.or(file.uri), part.data) {
            (None, None, None, Some(data)) => Content::Data(unwrap_data(data, &mut metadata)),
            (Some(text), None, None, _) if !has_data => Content::Text(text),
            (None, Some(encoded_text), None, _) if !has_data => Content::Raw(decode_base64(&encoded_text)?),
            (None, None, Some(url), _) if !has_data => Content::Url(url),
            _ => return Err("a part requires exactly one of text, raw, url, data and file".into()),
        };
        Ok(Self {
            content,
            filename: part.filename.or(file.name).unwrap_or_default(),
            media_type: part.media_type.or(file.mime_type).unwrap_or_default(),
            metadata,
        })
    }
}
