//! `peer PORT echo|chunks`: an A2A server on `a2a-protocol-server`, with its agent in process, no authentication, and
//! its tasks in the Postgres at `DATABASE_URL`.

use std::env;
use std::net::Ipv4Addr;
use std::sync::Arc;

use a2a_protocol_server::{EventEmitter, JsonRpcDispatcher, PostgresTaskStore, RequestHandlerBuilder, agent_executor};
use a2a_protocol_types::error::{A2aError, A2aResult};
use a2a_protocol_types::{Part, TaskState};
use anyhow::{Context, Result, bail};
use sqlx::postgres::PgPoolOptions;

#[global_allocator]
static ALLOCATOR: mimalloc::MiMalloc = mimalloc::MiMalloc;

const POOL_SIZE: u32 = 10;

/// Completes `task` with one artifact that consists of `chunks`.
async fn complete_task(task: EventEmitter<'_>, chunks: Vec<String>) -> A2aResult<()> {
    task.status(TaskState::Working).await?;
    let chunk_count = chunks.len();
    for (index, chunk) in chunks.into_iter().enumerate() {
        task.artifact("response", vec![Part::text(chunk)], (index > 0).then_some(true), Some(index + 1 == chunk_count))
            .await?;
    }
    task.status(TaskState::Completed).await
}

struct EchoAgent;

agent_executor!(EchoAgent, |context, queue| async {
    complete_task(EventEmitter::new(context, queue), vec![context.message.texts().collect()]).await
});

/// Responds to `COUNT TEXT` as the load generator's executors do.
struct ChunkAgent;

agent_executor!(ChunkAgent, |context, queue| async {
    let request = context.message.text().and_then(|request| request.split_once(' '));
    let request = request.and_then(|(chunk_count, text)| Some((chunk_count.parse::<usize>().ok()?, text)));
    let (chunk_count, text) = request.ok_or_else(|| A2aError::invalid_params("the message is not `COUNT TEXT`"))?;
    complete_task(
        EventEmitter::new(context, queue),
        (0..chunk_count).map(|index| format!("chunk {index} {text}")).collect(),
    )
    .await
});

#[tokio::main]
async fn main() -> Result<()> {
    let arguments: Vec<String> = env::args().skip(1).collect();
    let (port, builder) = match &arguments[..] {
        [port, mode] if mode == "echo" => (port, RequestHandlerBuilder::new(EchoAgent)),
        [port, mode] if mode == "chunks" => (port, RequestHandlerBuilder::new(ChunkAgent)),
        _ => bail!("usage: peer PORT echo|chunks"),
    };
    let address = (Ipv4Addr::LOCALHOST, port.parse::<u16>().context("PORT")?);
    let database_url = env::var("DATABASE_URL").context("DATABASE_URL")?;
    let task_store =
        PostgresTaskStore::from_pool(PgPoolOptions::new().max_connections(POOL_SIZE).connect(&database_url).await?);
    let handler = builder.with_task_store(task_store.await?).without_agent_card().build()?;
    Ok(a2a_protocol_server::serve(address, JsonRpcDispatcher::new(Arc::new(handler))).await?)
}
