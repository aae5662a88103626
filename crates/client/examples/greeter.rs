//! An agent that greets its caller, and asks for a name if the message is empty.
//!
//! After `hubctl register greeter`: `cargo run --example greeter`. Or set `A2A_HUB_URL` and `A2A_TOKEN`.

use hub_client::{Client, Job, Reply, Worker};

async fn greet(job: Job) -> anyhow::Result<Reply> {
    let name = job.text();
    if name.trim().is_empty() {
        return Ok(Reply::ask("Whom shall I greet?"));
    }
    job.progress("Choosing my words").await?;
    Ok(Reply::done(format!("Hello, {}!", name.trim())))
}

#[tokio::main]
async fn main() -> anyhow::Result<()> {
    Ok(Worker::new(Client::from_env().await?).serve(greet).await?)
}
