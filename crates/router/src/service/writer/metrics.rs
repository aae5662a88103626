//! The metrics and spans of a committed batch.

use std::time::Duration;

use hub_domain::Timestamp;
use hub_model::{Dialect, State};
use hub_runtime::telemetry::metrics;
use hub_runtime::telemetry::spans::{self, TraceHeaders};
use opentelemetry::KeyValue;
use opentelemetry::metrics::{Counter, Histogram};

use crate::domain::batch::Batch;
use crate::domain::transition::TaskChangeSet;
use crate::service::span_attributes::build_span_attributes;

pub struct WriterMetrics {
    batch_size: Histogram<u64>,
    batch_duration: Histogram<f64>,
    delivery_delay: Histogram<f64>,
    ended_tasks: Counter<u64>,
    lease_expiries: Counter<u64>,
}

fn create_state_label(state: State) -> [KeyValue; 1] {
    [KeyValue::new("state", state.name(Dialect::V03))]
}

impl WriterMetrics {
    pub fn new() -> Self {
        let meter = metrics::get_meter();
        let size_builder =
            meter.u64_histogram("a2a.write_batch.size").with_description("Writes that share a transaction");
        let instruments = Self {
            batch_size: size_builder.with_boundaries((0..10).map(|power| f64::from(1 << power)).collect()).build(),
            batch_duration: metrics::create_duration_histogram(
                "a2a.write_batch.duration",
                "Time from a batch's locks to its commit",
            ),
            delivery_delay: metrics::create_duration_histogram(
                "a2a.delivery.delay",
                "Time until an executor starts a task",
            ),
            ended_tasks: meter.u64_counter("a2a.tasks.ended").with_description("Tasks by their final state").build(),
            lease_expiries: meter.u64_counter("a2a.lease.expiries").with_description("Leases that expired").build(),
        };
        // Initialize each counter to 0, because a series whose first sample is 1 reports no increase.
        instruments.lease_expiries.add(0, &[]);
        for state in [State::Completed, State::Failed, State::Canceled, State::Rejected] {
            instruments.ended_tasks.add(0, &create_state_label(state));
        }
        instruments
    }

    pub fn record_batch(&self, batch: &Batch, command_count: usize, elapsed_time: Duration) {
        if command_count > 0 {
            self.batch_size.record(command_count as u64, &[]);
            self.batch_duration.record(elapsed_time.as_secs_f64(), &[]);
        }
        for entry in batch.iter_changed_entries() {
            if entry.has_lease_expired {
                self.lease_expiries.add(1, &[]);
            }
            for transition in &entry.transitions {
                if transition.is_delivery {
                    let queued_seconds = (batch.context.now - transition.old_state_since).to_std().as_secs_f64();
                    self.delivery_delay.record(queued_seconds + elapsed_time.as_secs_f64(), &[]);
                }
                if transition.new_state.is_terminal() {
                    self.ended_tasks.add(1, &create_state_label(transition.new_state));
                }
            }
            if spans::is_export_enabled() && !entry.task.definition.traceparent.is_empty() {
                record_state_spans(entry, batch.context.now);
            }
        }
    }
}

/// These spans add an executor's reply to the task's trace, although one call can update many tasks. A span is
/// exported only when it ends, so an open state also gets a span of zero length at its start.
fn record_state_spans(entry: &TaskChangeSet, now: Timestamp) {
    let (definition, state) = (&entry.task.definition, entry.task.state());
    let parent = TraceHeaders::new(&definition.traceparent, &definition.tracestate);
    for transition in &entry.transitions {
        let mut attributes = build_span_attributes(definition, transition.old_state);
        attributes.push(KeyValue::new("task.next_state", transition.new_state.name(Dialect::V03)));
        spans::record_past_span(
            parent,
            format!("task {}", transition.old_state),
            [transition.old_state_since.0, now.0],
            attributes,
        );
    }
    if !state.is_terminal() && (entry.is_new || !entry.transitions.is_empty()) {
        spans::record_past_span(
            parent,
            format!("task entered {state}"),
            [now.0; 2],
            build_span_attributes(definition, state),
        );
    }
}
