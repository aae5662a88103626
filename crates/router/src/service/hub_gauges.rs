//! Gauges that cover the whole hub, so every replica reports the same values.

use hub_model::Result;
use hub_runtime::telemetry::metrics;
use hub_stores::Db;
use opentelemetry::KeyValue;
use opentelemetry::metrics::Gauge;

use crate::store::{storage, task};

#[derive(Clone)]
pub struct HubGauges {
    db: Db,
    queued_tasks: Gauge<i64>,
    oldest_task_age: Gauge<f64>,
    stored_bytes: Gauge<i64>,
}

impl HubGauges {
    pub fn new(db: Db) -> Self {
        let meter = metrics::get_meter();
        Self {
            db,
            queued_tasks: meter
                .i64_gauge("a2a.queued_tasks")
                .with_description("Tasks that wait for their executors")
                .build(),
            oldest_task_age: meter
                .f64_gauge("a2a.oldest_waiting_task.age")
                .with_unit("s")
                .with_description("How long the longest-waiting task has waited for its executor")
                .build(),
            stored_bytes: meter
                .i64_gauge("a2a.stored")
                .with_unit("By")
                .with_description("Stored bytes by kind")
                .build(),
        }
    }

    pub async fn record_values(self) -> Result<bool> {
        let (task_count, oldest_age) = task::load_backlog(&self.db).await?;
        self.queued_tasks.record(task_count, &[]);
        self.oldest_task_age.record(oldest_age.as_seconds(), &[]);
        for (kind, byte_count) in storage::load_hub_bytes(&self.db).await? {
            self.stored_bytes.record(byte_count, &[KeyValue::new("kind", kind)]);
        }
        Ok(false)
    }
}
