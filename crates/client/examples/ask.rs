//! Sends one message and prints the response: `cargo run --example ask -- AGENT TEXT`.

use anyhow::Context;
use hub_client::model::State;
use hub_client::{Client, Outgoing};

#[tokio::main]
async fn main() -> anyhow::Result<()> {
    let mut arguments = std::env::args().skip(1);
    let (agent, text) = arguments.next().zip(arguments.next()).context("usage: ask AGENT TEXT")?;
    let task = Client::from_env().await?.ask(&Outgoing::new(&agent, text)).await?;
    println!("{}", task.text());
    anyhow::ensure!(task.status.state == State::Completed, "the task is {}", task.status.state);
    Ok(())
}
