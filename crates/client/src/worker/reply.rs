//! The result of a handler.

use std::time::Duration;

use hub_model::json::Seconds;
use hub_model::relay::Update;
use hub_model::{Artifact, Message, Object, Part, State};

/// A handler's final update, which sets a terminal or interrupted state.
pub struct Reply(pub Update);

impl Reply {
    pub fn new(state: State, message: Option<Message>) -> Self {
        Self(Update { state: Some(state), message, ..Update::default() })
    }

    /// Completes the task, with the text as the artifact `response` and as the status message.
    pub fn done(text: impl Into<String>) -> Self {
        let text = text.into();
        Self::new(State::Completed, Some(Message::agent(&text)))
            .with_artifact(Artifact::named("response", Part::text(text)))
    }

    /// Completes the task. A blocking caller receives `message` instead of the task.
    pub fn direct(message: Message) -> Self {
        Self(Update { direct: true, ..Self::new(State::Completed, Some(message)).0 })
    }

    /// Sets the state `InputRequired`. The caller's follow-up message starts a new job for the same task.
    pub fn ask(question: impl Into<String>) -> Self {
        Self::new(State::InputRequired, Some(Message::agent(question)))
    }

    pub fn failed(reason: impl Into<String>) -> Self {
        Self::new(State::Failed, Some(Message::agent(reason)))
    }

    pub fn rejected(reason: impl Into<String>) -> Self {
        Self::new(State::Rejected, Some(Message::agent(reason)))
    }

    /// Returns the task to the queue, without counting this attempt.
    pub fn requeue() -> Self {
        Self::new(State::Submitted, None)
    }

    /// Returns the task to the queue after `delay`. The next job has a higher [`attempt`](Job::attempt).
    pub fn retry_after(delay: Duration) -> Self {
        Self(Update { retry_after_seconds: Some(Seconds(Some(delay.as_secs_f64()))), ..Self::requeue().0 })
    }

    /// Sets keys of the task's metadata.
    pub fn with_metadata(mut self, metadata: Object) -> Self {
        self.0.metadata.extend(metadata);
        self
    }

    pub fn with_artifact(mut self, artifact: Artifact) -> Self {
        self.0.artifacts.push(artifact);
        self
    }
}
