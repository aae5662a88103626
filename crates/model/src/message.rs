use serde::Deserialize;

use crate::json::{MAX_LIST_ITEMS, deserialize_bounded_list, deserialize_nullable};
use crate::names::{Id, check_id, require_id};
use crate::{Error, Object, Part, Result, Role, define_lenient_struct};

const MAX_REFERENCE_TASK_IDS: usize = 100;

#[derive(Clone, Debug, Default, PartialEq, Deserialize, schemars::JsonSchema)]
#[serde(default, rename_all = "camelCase", expecting = "an object")]
pub struct Message {
    #[serde(alias = "message_id", deserialize_with = "deserialize_nullable")]
    pub message_id: String,
    #[serde(alias = "context_id", deserialize_with = "deserialize_nullable")]
    pub context_id: String,
    #[serde(alias = "task_id", deserialize_with = "deserialize_nullable")]
    pub task_id: String,
    pub role: Role,
    #[serde(deserialize_with = "deserialize_bounded_list")]
    pub parts: Vec<Part>,
    #[serde(deserialize_with = "deserialize_nullable")]
    pub metadata: Object,
    #[serde(deserialize_with = "deserialize_bounded_list")]
    pub extensions: Vec<String>,
    #[serde(alias = "reference_task_ids", deserialize_with = "deserialize_bounded_list")]
    pub reference_task_ids: Vec<String>,
}

define_lenient_struct! {
    #[derive(schemars::JsonSchema)]
    pub struct Artifact {
        pub artifact_id | "artifact_id": String,
        pub name: String,
        pub description: String,
        pub parts: Vec<Part>,
        pub metadata: Object,
        pub extensions: Vec<String>,
        /// `append`, `last_chunk` and `update_metadata` apply only in an update.
        pub append: bool,
        pub last_chunk | "last_chunk": bool,
        /// The `metadata` of the stream event.
        pub update_metadata | "update_metadata": Object,
    }
}

impl Message {
    pub fn new(role: Role, parts: Vec<Part>) -> Self {
        Self { message_id: Id::Message.generate_id(), role, parts, ..Self::default() }
    }

    pub fn user(text: impl Into<String>) -> Self {
        Self::new(Role::User, vec![Part::text(text)])
    }

    pub fn agent(text: impl Into<String>) -> Self {
        Self::new(Role::Agent, vec![Part::text(text)])
    }

    /// Returns the text parts, joined with newlines.
    pub fn text(&self) -> String {
        self.parts.iter().filter_map(Part::as_text).collect::<Vec<_>>().join("\n")
    }

    /// Like [`text`](Self::text), with each data part as JSON.
    pub fn render_text(&self) -> String {
        self.parts.iter().filter_map(Part::as_text_or_json).collect::<Vec<_>>().join("\n")
    }

    pub(crate) fn check_references(&self) -> Result<()> {
        if self.reference_task_ids.len() > MAX_REFERENCE_TASK_IDS {
            return Err(Error::invalid(
                "message.referenceTaskIds",
                format!("has more than {MAX_REFERENCE_TASK_IDS} entries"),
            ));
        }
        Ok(())
    }

    /// Validates a caller's message against the protocol's requirements.
    pub fn check_fields(&self) -> Result<()> {
        require_id("message.messageId", &self.message_id)?;
        check_id("message.contextId", &self.context_id)?;
        check_id("message.taskId", &self.task_id)?;
        if self.role == Role::Unspecified {
            return Err(Error::required("message.role"));
        }
        self.check_references()?;
        // gRPC input bypasses the JSON parser, which must be able to parse every stored message.
        if self.parts.len().max(self.extensions.len()) > MAX_LIST_ITEMS {
            return Err(Error::invalid("message", format!("has more than {MAX_LIST_ITEMS} parts or extensions")));
        }
        require_parts("message.parts", &self.parts)
    }
}

impl Artifact {
    /// Creates an artifact with `name` as both its name and its id.
    pub fn named(name: &str, part: Part) -> Self {
        Self { artifact_id: name.into(), name: name.into(), parts: vec![part], ..Self::default() }
    }

    /// Appends the parts and metadata of `chunk` if `append` is true, otherwise replaces the artifact with `chunk`.
    pub fn apply_chunk(&mut self, chunk: Self, append: bool) {
        if append {
            self.parts.extend(chunk.parts);
            self.metadata.extend(chunk.metadata);
        } else {
            *self = chunk;
        }
    }

    /// Returns the text parts, concatenated without a separator.
    pub fn text(&self) -> String {
        self.parts.iter().filter_map(Part::as_text).collect()
    }

    /// Like [`text`](Self::text), with each data part as JSON on a separate line.
    pub fn render_text(&self) -> String {
        let part_groups = self.parts.chunk_by(|part, next_part| part.as_text().and(next_part.as_text()).is_some());
        let lines =
            part_groups.map(|part_group| part_group.iter().filter_map(Part::as_text_or_json).collect::<String>());
        lines.filter(|line| !line.is_empty()).collect::<Vec<_>>().join("\n")
    }
}

pub(crate) fn require_parts(field: &str, parts: &[Part]) -> Result<()> {
    if parts.is_empty() { Err(Error::invalid(field, "requires at least one part")) } else { Ok(()) }
}
