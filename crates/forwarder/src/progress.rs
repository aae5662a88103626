//! Tracks which content of a server's task was already relayed to the hub, so that a snapshot yields only the
//! difference.

use std::collections::{HashMap, HashSet};
use std::hash::{BuildHasher, BuildHasherDefault, DefaultHasher};

use hub_model::{Artifact, Message, Object, Part, Role, Task, json};
use serde::Serialize;
use serde_json::Value;

use crate::id_store::CopiedFiles;

/// An empty map, for the digests of the server's parts, which are never copied files.
static NO_FILES: CopiedFiles = CopiedFiles::new();

/// The digest is independent of key order and number format, which may differ between a server's stream and its store.
pub fn compute_digest(value: &impl Serialize) -> u64 {
    let value: Value = serde_json::from_slice(&json::write_bytes(value)).unwrap_or_default();
    BuildHasherDefault::<DefaultHasher>::new().hash_one(serde_json_canonicalizer::to_vec(&value).unwrap_or_default())
}

/// A hub file in `copied_files` has the digest of the server's part that it was copied from.
fn compute_part_digests(parts: &[Part], copied_files: &CopiedFiles) -> Vec<u64> {
    let find_original_digest = |part: &Part| copied_files.get(part.as_url()?).copied();
    parts.iter().map(|part| find_original_digest(part).unwrap_or_else(|| compute_digest(part))).collect()
}

/// A message without an id is identified by its parts.
fn compute_message_digest(message: &Message, copied_files: &CopiedFiles) -> u64 {
    compute_digest(&(&message.message_id, compute_part_digests(&message.parts, copied_files)))
}

#[derive(Default)]
struct ArtifactDigests {
    parts: Vec<u64>,
    /// One digest each for the name, the description, and every metadata entry.
    fields: HashSet<u64>,
}

impl ArtifactDigests {
    fn from_artifact(artifact: &Artifact, copied_files: &CopiedFiles) -> Self {
        let texts = [("name", &artifact.name), ("description", &artifact.description)];
        let text_digests = texts.iter().filter(|(_, text)| !text.is_empty()).map(compute_digest);
        let fields = text_digests.chain(artifact.metadata.iter().map(|entry| compute_digest(&[entry]))).collect();
        Self { parts: compute_part_digests(&artifact.parts, copied_files), fields }
    }
}

#[derive(Default)]
pub struct Progress {
    artifacts: HashMap<String, ArtifactDigests>,
    last_artifact_id: String,
    messages: HashSet<u64>,
    metadata: HashMap<String, u64>,
}

impl Progress {
    pub fn from_hub_task(task: &Task, copied_files: &CopiedFiles) -> Self {
        let to_entry = |artifact: &Artifact| {
            (artifact.artifact_id.clone(), ArtifactDigests::from_artifact(artifact, copied_files))
        };
        Self {
            artifacts: task.artifacts.iter().map(to_entry).collect(),
            last_artifact_id: String::new(),
            messages: task.history.iter().map(|message| compute_message_digest(message, copied_files)).collect(),
            metadata: task.metadata.iter().map(|(key, value)| (key.clone(), compute_digest(value))).collect(),
        }
    }

    pub fn has_artifacts(&self) -> bool {
        !self.last_artifact_id.is_empty()
    }

    pub fn contains_artifact(&self, artifact_id: &str) -> bool {
        self.artifacts.contains_key(artifact_id)
    }

    /// Records a streamed chunk, and assigns it an id if it has none.
    pub fn record_chunk(&mut self, chunk: &mut Artifact) {
        if chunk.artifact_id.is_empty() {
            chunk.artifact_id = match chunk.append && self.has_artifacts() {
                true => self.last_artifact_id.clone(),
                false => format!("artifact-{}", self.artifacts.len() + 1),
            };
        }
        self.last_artifact_id.clone_from(&chunk.artifact_id);
        let chunk_digests = ArtifactDigests::from_artifact(chunk, &NO_FILES);
        let digests = self.artifacts.entry(chunk.artifact_id.clone()).or_default();
        if chunk.append {
            digests.parts.extend(chunk_digests.parts);
            digests.fields.extend(chunk_digests.fields);
        } else {
            *digests = chunk_digests;
        }
    }

    /// Returns the chunks that transform the recorded artifacts into `snapshot`, and records them.
    pub fn diff_artifacts(&mut self, snapshot: Vec<Artifact>) -> Vec<Artifact> {
        let (mut chunks, mut used_ids) = (Vec::new(), HashSet::new());
        for (mut artifact, number) in snapshot.into_iter().filter(|artifact| !artifact.parts.is_empty()).zip(1..) {
            if artifact.artifact_id.is_empty() || !used_ids.insert(artifact.artifact_id.clone()) {
                artifact.artifact_id = format!("artifact-{number}");
            }
            let digests = ArtifactDigests::from_artifact(&artifact, &NO_FILES);
            let prefix = self.artifacts.get(&artifact.artifact_id).filter(|recorded_digests| {
                digests.parts.starts_with(&recorded_digests.parts) && digests.fields.is_subset(&recorded_digests.fields)
            });
            artifact.append = prefix.is_some();
            artifact.parts.drain(..prefix.map_or(0, |prefix| prefix.parts.len()));
            if !artifact.parts.is_empty() {
                self.record_chunk(chunks.push_mut(artifact));
            }
        }
        chunks
    }

    /// Returns false if `message` was already recorded.
    pub fn record_message(&mut self, message: &Message) -> bool {
        self.messages.insert(compute_message_digest(message, &NO_FILES))
    }

    /// Returns the agent's messages after the caller's last one that are not yet recorded, and records them.
    pub fn diff_history(&mut self, mut history: Vec<Message>, status_message: Option<&Message>) -> Vec<Message> {
        history.drain(..history.iter().rposition(|message| message.role == Role::User).map_or(0, |index| index + 1));
        let status_digest = status_message.map(|message| compute_message_digest(message, &NO_FILES));
        history.retain(|message| {
            !message.parts.is_empty()
                && Some(compute_message_digest(message, &NO_FILES)) != status_digest
                && self.record_message(message)
        });
        history
    }

    /// Returns the entries of `metadata` that are new or changed, and records them.
    pub fn diff_metadata(&mut self, mut metadata: Object) -> Object {
        metadata.retain(|key, value| {
            let digest = compute_digest(value);
            self.metadata.insert(key.clone(), digest) != Some(digest)
        });
        metadata
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn create_artifact(id: &str, texts: &[&str]) -> Artifact {
        Artifact {
            artifact_id: id.into(),
            parts: texts.iter().copied().map(Part::text).collect(),
            ..Artifact::default()
        }
    }

    #[test]
    fn snapshot_yields_only_missing_or_changed_parts() {
        let mut progress = Progress::default();
        progress.record_chunk(&mut create_artifact("a", &["one"]));
        let mut diff_snapshot = |snapshot: &[Artifact]| {
            let chunks = progress.diff_artifacts(snapshot.into()).into_iter();
            chunks.map(|chunk| format!("{} {} {}", chunk.artifact_id, chunk.append, chunk.text())).collect::<Vec<_>>()
        };
        assert_eq!(diff_snapshot(&[create_artifact("a", &["one", "two"])]), ["a true two"]);
        let snapshot =
            [create_artifact("a", &["new"]), create_artifact("a", &["same id"]), create_artifact("", &["no id"])];
        assert_eq!(diff_snapshot(&snapshot), ["a false new", "artifact-2 false same id", "artifact-3 false no id"]);
        assert!(diff_snapshot(&snapshot).is_empty());
    }

    #[test]
    fn history_yields_each_agent_message_of_the_last_turn_once() {
        let [old_reply, note, answer, status_message] = ["old", "note", "answer", "status"].map(Message::agent);
        let mut progress = Progress::default();
        progress.record_message(&note);
        let history = vec![old_reply, Message::user("question"), note, answer.clone(), status_message.clone()];
        assert_eq!(progress.diff_history(history.clone(), Some(&status_message)), [answer]);
        assert!(progress.diff_history(history, Some(&status_message)).is_empty());
    }

    #[test]
    fn metadata_is_compared_without_key_order() {
        let mut progress = Progress::default();
        let mut count_changes = |text: &str| progress.diff_metadata(json::read_object(text).unwrap()).len();
        assert_eq!(
            [r#"{"a":{"x":1,"y":2}}"#, r#"{"a":{"y":2.0,"x":1}}"#, r#"{"a":3,"b":1}"#].map(&mut count_changes),
            [1, 0, 2]
        );
    }
}
