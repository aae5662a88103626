//! The load generator: reads a [`Workload`] as JSON from stdin, and prints a [`LoadResult`] as JSON. It shares the CPU
//! with the server under test, so it uses one thread and searches responses instead of parsing them.

mod calls;
mod delivery;
mod executors;
mod http;
mod template;

use std::io;
use std::time::Duration;

use anyhow::Result;
use serde::{Deserialize, Serialize};

#[global_allocator]
static ALLOCATOR: mimalloc::MiMalloc = mimalloc::MiMalloc;

#[derive(Deserialize)]
#[serde(rename_all = "snake_case")]
enum Workload {
    Calls(calls::CallWorkload),
    Delivery(delivery::DeliveryWorkload),
    Executors(executors::ExecutorWorkload),
}

#[derive(Default, Serialize)]
struct LoadResult {
    /// The number of calls with a correct response.
    success_count: usize,
    failure_count: usize,
    first_error: Option<String>,
    seconds: f64,
    latencies_ms: Vec<f32>,
}

impl LoadResult {
    fn record_latency(&mut self, latency: Duration) {
        self.latencies_ms.push(latency.as_secs_f32() * 1000.0);
    }

    fn record_failure(&mut self, error: anyhow::Error) {
        self.failure_count += 1;
        self.first_error.get_or_insert_with(|| format!("{error:#}"));
    }

    fn merge_result(&mut self, other_result: Self) {
        self.success_count += other_result.success_count;
        self.failure_count += other_result.failure_count;
        self.first_error = self.first_error.take().or(other_result.first_error);
        self.latencies_ms.extend(other_result.latencies_ms);
    }
}

#[tokio::main(flavor = "current_thread")]
async fn main() -> Result<()> {
    let result = match serde_json::from_str(&io::read_to_string(io::stdin())?)? {
        Workload::Calls(calls) => calls.run_workload().await?,
        Workload::Delivery(delivery) => delivery.run_workload().await?,
        Workload::Executors(executors) => return executors.run_workload().await,
    };
    println!("{}", serde_json::to_string(&result)?);
    Ok(())
}
