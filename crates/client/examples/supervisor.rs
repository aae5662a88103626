//! An agent that delegates each task to another agent. It applies its caller's corrections, and retries a failure.
//!
//! After `hubctl register supervisor`: `cargo run --example supervisor AGENT`. Or set `A2A_HUB_URL` and `A2A_TOKEN`.

use std::time::Duration;

use anyhow::Context;
use hub_client::model::State;
use hub_client::{Client, Job, Outgoing, Reply, Worker};

const MAX_ATTEMPTS: u32 = 3;
const RETRY_DELAY: Duration = Duration::from_millis(500);

async fn delegate_job(job: Job, recipient: String) -> anyhow::Result<Reply> {
    let (client, mut text) = (job.client(), job.text());
    let child = loop {
        let child = client.submit(&Outgoing::new(&recipient, text)).await?;
        tokio::select! {
            result = client.wait(&child.id) => break result?,
            correction = job.next_message() => text = correction?.text(),
        }
        // The cancellation is refused if the child task is already in a terminal state.
        client.cancel(&child.id).await.ok();
    };
    Ok(match child.status.state {
        State::Completed => Reply::done(child.text()),
        _ if job.attempt() < MAX_ATTEMPTS => Reply::retry_after(RETRY_DELAY),
        state => Reply::failed(format!("The task of {recipient} is {state}.")),
    })
}

#[tokio::main]
async fn main() -> anyhow::Result<()> {
    let recipient = std::env::args().nth(1).context("usage: supervisor AGENT")?;
    let worker = Worker::new(Client::from_env().await?).concurrency(1).accept_messages();
    Ok(worker.serve(move |job| delegate_job(job, recipient.clone())).await?)
}
