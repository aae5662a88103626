//! Serializes the model as v1.0 ProtoJSON, as v0.3, or in the relay dialect (v1 with tagged parts).

use base64::display::Base64Display;
use base64::engine::general_purpose::STANDARD;
use serde::ser::SerializeMap;
use serde::{Serialize, Serializer};

use crate::part::WRAPPED_DATA_KEY;
use crate::{Artifact, ArtifactUpdate, Content, Event, Json, Message, Object, Part, Status, StatusUpdate, Task};

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Dialect {
    V1,
    V03,
    Relay,
}

/// A value that serializes in the given dialect. A value without this wrapper serializes as v1.0.
pub struct DialectView<'a, T: ?Sized>(Dialect, &'a T);

impl Dialect {
    pub fn to_view<T: ?Sized>(self, value: &T) -> DialectView<'_, T> {
        DialectView(self, value)
    }
}

impl<T> Serialize for DialectView<'_, [T]>
where
    for<'a> DialectView<'a, T>: Serialize,
{
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        serializer.collect_seq(self.1.iter().map(|item| self.0.to_view(item)))
    }
}

/// Serializes an object's fields, and omits empty values as ProtoJSON does.
struct ObjectWriter<M>(M, Dialect);

impl<M: SerializeMap> ObjectWriter<M> {
    fn write_field(&mut self, key: &str, value: &(impl Serialize + ?Sized)) -> Result<(), M::Error> {
        self.0.serialize_entry(key, value)
    }

    fn write_field_if(
        &mut self,
        condition: bool,
        key: &str,
        value: &(impl Serialize + ?Sized),
    ) -> Result<(), M::Error> {
        if condition { self.write_field(key, value) } else { Ok(()) }
    }

    fn write_text(&mut self, key: &str, text: &str) -> Result<(), M::Error> {
        self.write_field_if(!text.is_empty(), key, text)
    }

    fn write_list(&mut self, key: &str, items: &[String]) -> Result<(), M::Error> {
        self.write_field_if(!items.is_empty(), key, items)
    }

    fn write_metadata(&mut self, metadata: &Object) -> Result<(), M::Error> {
        self.write_field_if(!metadata.is_empty(), "metadata", metadata)
    }

    fn write_kind(&mut self, kind: &str) -> Result<(), M::Error> {
        self.write_field_if(self.1 == Dialect::V03, "kind", kind)
    }
}

macro_rules! impl_serialize {
    ($type:ty, |$value:ident, $dialect:ident, $writer:ident| $body:block) => {
        impl Serialize for DialectView<'_, $type> {
            fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
                let Self($dialect, $value) = *self;
                let mut $writer = ObjectWriter(serializer.serialize_map(None)?, $dialect);
                $body
                $writer.0.end()
            }
        }

        impl Serialize for $type {
            fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
                Dialect::V1.to_view(self).serialize(serializer)
            }
        }
    };
}

struct Base64<'a>(&'a [u8]);

impl Serialize for Base64<'_> {
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        serializer.collect_str(&Base64Display::new(self.0, &STANDARD))
    }
}

struct TaggedFile<'a>(&'a Part);

impl Serialize for TaggedFile<'_> {
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        let mut writer = ObjectWriter(serializer.serialize_map(None)?, Dialect::V03);
        match &self.0.content {
            Content::Raw(bytes) => writer.write_field("bytes", &Base64(bytes))?,
            _ => writer.write_field("uri", &self.0.as_url())?,
        }
        writer.write_text("name", &self.0.filename)?;
        writer.write_text("mimeType", &self.0.media_type)?;
        writer.0.end()
    }
}

impl_serialize!(Part, |part, dialect, writer| {
    let is_tagged = dialect != Dialect::V1;
    let mut metadata = std::borrow::Cow::Borrowed(&part.metadata);
    let is_file = matches!(part.content, Content::Raw(_) | Content::Url(_));
    match &part.content {
        Content::Text(text) => {
            writer.write_field_if(is_tagged, "kind", "text")?;
            writer.write_field("text", text)?;
        }
        Content::Data(data) if dialect == Dialect::V03 && !data.is_object() => {
            writer.write_field("kind", "data")?;
            writer.write_field("data", &Object::from([("value".to_owned(), data.clone())]))?;
            metadata.to_mut().insert(WRAPPED_DATA_KEY.into(), Json::of(&true));
        }
        Content::Data(data) => {
            writer.write_field_if(is_tagged, "kind", "data")?;
            writer.write_field("data", data)?;
        }
        _ if is_tagged => {
            writer.write_field("kind", "file")?;
            writer.write_field("file", &TaggedFile(part))?;
        }
        Content::Raw(bytes) => writer.write_field("raw", &Base64(bytes))?,
        Content::Url(url) => writer.write_field("url", url)?,
    }
    if !(is_tagged && is_file) {
        writer.write_text("filename", &part.filename)?;
        writer.write_text("mediaType", &part.media_type)?;
    }
    writer.write_metadata(&metadata)?;
});

impl_serialize!(Message, |message, dialect, writer| {
    writer.write_kind("message")?;
    writer.write_field("role", message.role.name(dialect))?;
    writer.write_field("parts", &dialect.to_view(&message.parts[..]))?;
    writer.write_text("messageId", &message.message_id)?;
    writer.write_text("contextId", &message.context_id)?;
    writer.write_text("taskId", &message.task_id)?;
    writer.write_metadata(&message.metadata)?;
    writer.write_list("extensions", &message.extensions)?;
    writer.write_list("referenceTaskIds", &message.reference_task_ids)?;
});

impl_serialize!(Artifact, |artifact, dialect, writer| {
    writer.write_text("artifactId", &artifact.artifact_id)?;
    writer.write_text("name", &artifact.name)?;
    writer.write_text("description", &artifact.description)?;
    writer.write_field("parts", &dialect.to_view(&artifact.parts[..]))?;
    writer.write_metadata(&artifact.metadata)?;
    writer.write_list("extensions", &artifact.extensions)?;
    writer.write_field_if(artifact.append, "append", &true)?;
    writer.write_field_if(artifact.last_chunk, "lastChunk", &true)?;
    writer.write_field_if(!artifact.update_metadata.is_empty(), "updateMetadata", &artifact.update_metadata)?;
});

impl_serialize!(Status, |status, dialect, writer| {
    writer.write_field("state", status.state.name(dialect))?;
    if let Some(message) = &status.message {
        writer.write_field("message", &dialect.to_view(message))?;
    }
    writer.write_text("timestamp", &status.timestamp)?;
});

impl_serialize!(Task, |task, dialect, writer| {
    writer.write_kind("task")?;
    writer.write_text("id", &task.id)?;
    writer.write_text("contextId", &task.context_id)?;
    writer.write_field("status", &dialect.to_view(&task.status))?;
    writer.write_field_if(!task.artifacts.is_empty(), "artifacts", &dialect.to_view(&task.artifacts[..]))?;
    writer.write_field_if(!task.history.is_empty(), "history", &dialect.to_view(&task.history[..]))?;
    writer.write_metadata(&task.metadata)?;
    writer.write_field_if(dialect == Dialect::Relay && task.timing.is_some(), "timing", &task.timing)?;
});

impl_serialize!(StatusUpdate, |update, dialect, writer| {
    writer.write_field_if(dialect != Dialect::V1, "kind", "status-update")?;
    writer.write_field("taskId", &update.task_id)?;
    writer.write_field("contextId", &update.context_id)?;
    writer.write_field("status", &dialect.to_view(&update.status))?;
    writer.write_field_if(dialect != Dialect::V1, "final", &update.ends_stream)?;
    writer.write_metadata(&update.metadata)?;
});

impl_serialize!(ArtifactUpdate, |update, dialect, writer| {
    writer.write_field_if(dialect != Dialect::V1, "kind", "artifact-update")?;
    writer.write_field("taskId", &update.task_id)?;
    writer.write_field("contextId", &update.context_id)?;
    writer.write_field("artifact", &dialect.to_view(&update.artifact))?;
    writer.write_field_if(update.append, "append", &true)?;
    writer.write_field_if(update.last_chunk, "lastChunk", &true)?;
    writer.write_metadata(&update.metadata)?;
});

impl Serialize for DialectView<'_, Event> {
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        fn serialize_event<S: Serializer, T>(serializer: S, key: &str, value: DialectView<T>) -> Result<S::Ok, S::Error>
        where
            for<'a> DialectView<'a, T>: Serialize,
        {
            if value.0 == Dialect::V1 { serializer.collect_map([(key, value)]) } else { value.serialize(serializer) }
        }

        match self.1 {
            Event::Task(task) => serialize_event::<S, Task>(serializer, "task", self.0.to_view(task)),
            Event::Message(message) => serialize_event::<S, Message>(serializer, "message", self.0.to_view(message)),
            Event::Status(update) => {
                serialize_event::<S, StatusUpdate>(serializer, "statusUpdate", self.0.to_view(update))
            }
            Event::Artifact(update) => {
                serialize_event::<S, ArtifactUpdate>(serializer, "artifactUpdate", self.0.to_view(update))
            }
        }
    }
}
