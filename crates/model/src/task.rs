use std::collections::HashMap;

use serde::Serialize;
use serde_json::value::RawValue;

use crate::json::read_object;
use crate::{Artifact, Json, Message, Object, Part, Reason, Result, Role, State, define_lenient_struct};

/// The task metadata key of the [`Stamp`], which contains the values that the hub verified.
pub const STAMP_URI: &str = "https://a2adock.com/a2a/ext/relay/v1";

define_lenient_struct! {
    #[derive(Serialize)]
    pub struct Stamp {
        pub from: String,
        pub to: String,
        #[serde(skip_serializing_if = "String::is_empty")]
        pub skill: String,
        #[serde(skip_serializing_if = "String::is_empty")]
        pub traceparent: String,
#[serde(skip_serializing_if = "String::is_empty")]
pub tracestate: String,
        #[serde(skip_serializing_if = "Vec::is_empty")]
        pub scopes: Vec<String>,
        /// The extensions that the caller requested and the card declares.
        #[serde(skip_serializing_if = "Vec::is_empty")]
        pub extensions: Vec<String>,
        /// The extensions that the caller requested and the card does not declare.
        #[serde(skip_serializing_if = "Vec::is_empty")]
        pub undeclared_extensions: Vec<String>,
        #[serde(skip_serializing_if = "Vec::is_empty")]
        pub accepted_output_modes: Vec<String>,
        #[serde(skip_serializing_if = "String::is_empty")]
        pub parent_task_id: String,
        /// The number of the task's ancestors. Absent if it has none.
        #[serde(skip_serializing_if = "Option::is_none")]
        pub depth: Option<u32>,
        #[serde(skip_serializing_if = "String::is_empty")]
        pub retry_of: String,
    }
}

define_lenient_struct! {
    #[derive(schemars::JsonSchema)]
    pub struct Status {
        pub state: State,
        pub message: Option<Message>,
        pub timestamp: String,
    }
}

define_lenient_struct! {
    #[derive(schemars::JsonSchema)]
    pub struct Task {
        pub id: String,
        pub context_id | "context_id": String,
        pub status: Status,
        pub artifacts: Vec<Artifact>,
        pub history: Vec<Message>,
        pub metadata: Object,
        /// Present only in the relay dialect.
        pub timing: Option<Timing>,
    }
}

define_lenient_struct! {
    #[derive(Serialize, schemars::JsonSchema)]
    pub struct Timing {
        pub created_at: String,
        /// The time at which the executor first started the task.
        #[serde(skip_serializing_if = "Option::is_none")]
        pub started_at: Option<String>,
    }
}

define_lenient_struct! {
    pub struct StatusUpdate {
        pub task_id | "task_id": String,
        pub context_id | "context_id": String,
        pub status: Status,
        /// True for the last event of a stream. This is the v0.3 field `final`.
        pub ends_stream | "final": bool,
        pub metadata: Object,
    }
}

define_lenient_struct! {
    pub struct ArtifactUpdate {
        pub task_id | "task_id": String,
        pub context_id | "context_id": String,
        pub artifact: Artifact,
        pub append: bool,
        pub last_chunk | "last_chunk": bool,
        pub metadata: Object,
    }
}

/// The response to a send, or one item of a stream.
#[derive(Clone, Debug, PartialEq)]
pub enum Event {
    Task(Task),
    Message(Message),
    Status(StatusUpdate),
    Artifact(ArtifactUpdate),
}

impl Task {
    pub fn stamp(&self) -> Stamp {
        self.metadata.get(STAMP_URI).and_then(Json::parse).unwrap_or_default()
    }

    /// Returns the caller's most recent message.
    pub fn request(&self) -> Option<&Message> {
        self.history.iter().rfind(|message| message.role != Role::Agent).or(self.history.last())
    }

    /// Returns the text of the artifacts or, if they have none, of the status message.
    pub fn text(&self) -> String {
        self.join_output(Artifact::text, Message::text)
    }

    /// Like [`text`](Self::text), with each data part as JSON.
    pub fn render_text(&self) -> String {
        self.join_output(Artifact::render_text, Message::render_text)
    }

    fn join_output(&self, format_artifact: fn(&Artifact) -> String, format_message: fn(&Message) -> String) -> String {
        let texts: Vec<_> = self.artifacts.iter().map(format_artifact).filter(|text| !text.is_empty()).collect();
        match &self.status.message {
            Some(message) if texts.is_empty() => format_message(message),
            _ => texts.join("\n"),
        }
    }

    /// Returns the artifact parts whose content is a URL.
    pub fn files(&self) -> impl DoubleEndedIterator<Item = &Part> {
        self.artifacts.iter().flat_map(|artifact| &artifact.parts).filter(|part| part.as_url().is_some())
    }
}

/// The index in a task's `artifacts` of each artifact id, so that the cost of an update does not grow with the task.
#[derive(Default)]
pub struct ArtifactIndex(HashMap<String, usize>);

impl ArtifactIndex {
    pub fn new(artifacts: &[Artifact]) -> Self {
        Self(artifacts.iter().map(|artifact| artifact.artifact_id.clone()).zip(0..).collect())
    }

    pub fn find_artifact<'a>(&self, artifacts: &'a [Artifact], id: &str) -> Option<&'a Artifact> {
        artifacts.get(*self.0.get(id)?)
    }

    /// Adds `artifact` to `artifacts`, or replaces or extends the one with its id.
    pub fn merge_artifact(&mut self, artifacts: &mut Vec<Artifact>, artifact: Artifact, append: bool) {
        let index = *self.0.entry(artifact.artifact_id.clone()).or_insert(artifacts.len());
        match artifacts.get_mut(index) {
            Some(existing_artifact) => existing_artifact.apply_chunk(artifact, append),
            None => artifacts.push(artifact),
        }
    }
}

impl Event {
    /// Parses a v1 wrapper, a tagged v0.3 object, or an unwrapped task in the relay dialect.
    pub fn read(text: &str) -> Result<Self> {
        #[derive(serde::Deserialize)]
        #[serde(rename_all = "camelCase")]
        struct Envelope<'a> {
            kind: Option<&'a str>,
            #[serde(borrow)]
            task: Option<&'a RawValue>,
            message: Option<&'a RawValue>,
            status: Option<&'a RawValue>,
            #[serde(alias = "status_update")]
            status_update: Option<&'a RawValue>,
            #[serde(alias = "artifact_update")]
            artifact_update: Option<&'a RawValue>,
        }

        let envelope: Envelope = read_object(text)?;
        let extract_body = |wrapped_body: Option<&'_ RawValue>, kind| match wrapped_body {
            Some(wrapped_body) => Some(wrapped_body.get().to_owned()),
            None => (envelope.kind == Some(kind)).then(|| text.to_owned()),
        };
        if let Some(body) = extract_body(envelope.status_update, "status-update") {
            read_object(&body).map(Self::Status)
        } else if let Some(body) = extract_body(envelope.artifact_update, "artifact-update") {
            read_object(&body).map(Self::Artifact)
        } else if let Some(body) = extract_body(envelope.message, "message") {
            read_object(&body).map(Self::Message)
        } else if envelope.task.is_some() || envelope.status.is_some() {
            read_object(envelope.task.map_or(text, RawValue::get)).map(Self::Task)
        } else {
            Err(Reason::Invalid.with_message("not a task, a message or an update"))
        }
    }
}
