//! Open-loop load: sends follow a fixed schedule, and each latency runs from the scheduled time until the task appears
//! in an inbox stream. A stall therefore adds to the latency of every send that it delays.

use std::sync::Arc;
use std::time::Duration;

use anyhow::{Context, Result, anyhow};
use serde::Deserialize;
use tokio::task::JoinSet;
use tokio::time::{Instant, sleep_until, timeout_at};

use crate::LoadResult;
use crate::http::{HttpClient, LineReader, RESPONSE_TIMEOUT, Route};
use crate::template::Template;

const SENDER_COUNT: usize = 256;

#[derive(Deserialize)]
pub struct DeliveryWorkload {
    send: Route,
    inbox: Route,
    body: Template,
    per_second: f64,
    count: usize,
}

impl DeliveryWorkload {
    pub async fn run_workload(self) -> Result<LoadResult> {
        let (workload, client, mut senders) = (Arc::new(self), HttpClient::new(false), JoinSet::new());
        let inbox = client.open_stream(&workload.inbox, Vec::new()).await?;
        let start_time = Instant::now();
        for first_index in 0..SENDER_COUNT {
            senders.spawn(workload.clone().run_sender(first_index, client.clone(), start_time));
        }
        let mut result = LoadResult::default();
        let deadline = workload.get_scheduled_time(start_time, workload.count) + RESPONSE_TIMEOUT;
        if let Ok(receive_result) = timeout_at(deadline, workload.receive_tasks(inbox, start_time, &mut result)).await {
            receive_result?;
        }
        result.seconds = start_time.elapsed().as_secs_f64();
        senders.join_all().await.into_iter().for_each(|failures| result.merge_result(failures));
        while result.success_count + result.failure_count < workload.count {
            result.record_failure(anyhow!("an accepted task was not delivered to the inbox"));
        }
        Ok(result)
    }

    fn get_scheduled_time(&self, start_time: Instant, index: usize) -> Instant {
        start_time + Duration::from_secs_f64(index as f64 / self.per_second)
    }

    async fn run_sender(self: Arc<Self>, first_index: usize, client: HttpClient, start_time: Instant) -> LoadResult {
        let mut failures = LoadResult::default();
        for index in (first_index..self.count).step_by(SENDER_COUNT) {
            sleep_until(self.get_scheduled_time(start_time, index)).await;
            let body = self.body.render_body(&self.body.format_request_id(index));
            let response = client.send_request(&self.send.url, &self.send.token, body).await;
            response
                .and_then(|response| self.send.check_response(&response))
                .unwrap_or_else(|error| failures.record_failure(error));
        }
        failures
    }

    async fn receive_tasks(&self, mut inbox: LineReader, start_time: Instant, result: &mut LoadResult) -> Result<()> {
        let mut is_delivered = vec![false; self.count];
        while result.success_count < self.count {
            let lines = inbox.read_lines().await?.context("the inbox stream ended")?;
            let now = Instant::now();
            for index in lines.split(|&byte| byte == b'\n').filter_map(|line| self.body.find_request_index(line)) {
                if std::mem::replace(&mut is_delivered[index], true) {
                    result.record_failure(anyhow!("task {index} was delivered to the inbox twice"));
                } else {
                    result.success_count += 1;
                    result.record_latency(now - self.get_scheduled_time(start_time, index));
                }
            }
        }
        Ok(())
    }
}
