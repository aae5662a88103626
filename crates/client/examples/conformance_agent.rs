//! The agent for the official A2A conformance kit. The prefix of the message id selects the response.
//!
//! It demonstrates each reply type. It requires `A2A_HUB_URL` and `A2A_TOKEN`.

use hub_client::model::{Artifact, Content, Json, Message, Part, State};
use hub_client::{Client, Job, Reply, Worker};

fn build_completed_reply(part: Part) -> Reply {
    Reply::new(State::Completed, None).with_artifact(Artifact::named("output", part))
}

fn build_text_file_part(content: Content) -> Part {
    Part { filename: "output.txt".into(), media_type: "text/plain".into(), ..content.into() }
}

async fn handle_job(job: Job) -> anyhow::Result<Reply> {
    let message_id = job.task().request().map_or("", |message| &message.message_id);
    let is_scenario = |scenario| message_id.strip_prefix("tck-").is_some_and(|suffix| suffix.starts_with(scenario));
    Ok(if is_scenario("complete-task") {
        Reply::new(State::Completed, Some(Message::agent("Hello from TCK")))
    } else if is_scenario("input-required") {
        Reply::ask("What else should I know?")
    } else if is_scenario("artifact-text") {
        build_completed_reply(Part::text("Generated text content"))
    } else if is_scenario("artifact-file-url") {
        build_completed_reply(build_text_file_part(Content::Url("https://example.com/output.txt".into())))
    } else if is_scenario("artifact-file") {
        build_completed_reply(build_text_file_part(Content::Raw(b"Generated file content".into())))
    } else if is_scenario("artifact-data") {
        build_completed_reply(Content::Data(Json::of(&serde_json::json!({"key": "value", "count": 42}))).into())
    } else if is_scenario("message-response") {
        Reply::direct(Message::agent("Direct message response"))
    } else if is_scenario("stream-") {
        job.progress("Working").await?;
        job.artifact(Artifact::named("output", Part::text("Streamed text"))).await?;
        Reply::new(State::Completed, None)
    } else {
        Reply::done("Done")
    })
}

#[tokio::main]
async fn main() -> anyhow::Result<()> {
    Ok(Worker::new(Client::from_env().await?).concurrency(16).serve(handle_job).await?)
}
