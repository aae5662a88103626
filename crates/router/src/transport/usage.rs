//! Encodes usage statistics.

use hub_proto as proto;

use crate::domain::usage::{QueueDepth, TopRow, TrafficRow};

pub fn encode_traffic_row(row: TrafficRow) -> proto::TrafficRow {
    let TrafficRow { name, tasks_sent, tasks_received, bytes_sent, bytes_received } = row;
    proto::TrafficRow { name, tasks_sent, tasks_received, bytes_sent, bytes_received }
}

pub fn encode_queue(QueueDepth { waiting, working, delayed, oldest_age }: QueueDepth) -> proto::Queue {
    proto::Queue {
        waiting,
        working,
        delayed,
        active: waiting + working,
        oldest_waiting_seconds: oldest_age.as_seconds(),
    }
}

pub fn encode_top_row(row: TopRow) -> proto::TopRow {
    proto::TopRow {
        tenant: row.tenant,
        user_id: String::new(),
        agent_id: row.agent_name,
        waiting: row.waiting,
        working: row.working,
        active_sent: row.active_sent,
        messages_last_minute: row.message_count,
        throttled_last_hour: row.throttled_count,
        stored_bytes: row.stored_bytes,
    }
}
