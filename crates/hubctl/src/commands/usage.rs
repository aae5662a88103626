//! Shows a tenant's limits and traffic, and an agent's queue.

use std::collections::BTreeMap;

use anyhow::Result;
use bytesize::ByteSize;
use clap::Args;
use hub_client::{LimitStatus, Traffic, Usage};
use serde_json::json;

use crate::context::Context;
use crate::output::{Output, print_line};

#[derive(Args)]
pub struct UsageOptions {
    /// The number of UTC days, including today
    #[arg(long, default_value_t = 30, value_parser = clap::value_parser!(u32).range(1..=90))]
    pub days: u32,
}

pub fn format_bytes(byte_count: i64) -> String {
    ByteSize(byte_count.max(0) as u64).to_string()
}

pub fn print_limits(output: &Output, limits: &BTreeMap<String, LimitStatus>) -> Result<()> {
    let create_row = |(name, status): (&String, &LimitStatus)| {
        let format_amount =
            |amount: i64| if name.ends_with("Bytes") { format_bytes(amount) } else { amount.to_string() };
        let format_limit = |limit: u64| if limit == 0 { "unlimited".into() } else { format_amount(limit as i64) };
        let (limit, default) = (format_limit(status.limit), format_limit(status.default));
        json!({"name": name, "used": status.used.map(format_amount), "limit": limit, "default": default})
    };
    let columns = [("NAME", "name"), ("USED", "used"), ("LIMIT", "limit"), ("DEFAULT", "default")];
    output.print_table(&Vec::from_iter(limits.iter().map(create_row)), &columns)
}

pub fn print_usage(output: &Output, usage: &Usage) -> Result<()> {
    if output.is_json {
        return output.print_result(usage, "");
    }
    print_limits(output, &usage.limits)?;
    let create_row = |row: &Traffic| {
        let (bytes_sent, bytes_received) = (format_bytes(row.bytes_sent), format_bytes(row.bytes_received));
        json!({
            "name": row.name,
            "sent": row.tasks_sent,
            "received": row.tasks_received,
            "bytesSent": bytes_sent,
            "bytesReceived": bytes_received,
        })
    };
    for (heading, rows) in [("DAY", &usage.days), ("AGENT", &usage.agents), ("CONTACT", &usage.contacts)] {
        if !rows.is_empty() {
            print_line("")?;
            let columns = [
                (heading, "name"),
                ("TASKS SENT", "sent"),
                ("TASKS RECEIVED", "received"),
                ("BYTES SENT", "bytesSent"),
                ("BYTES RECEIVED", "bytesReceived"),
            ];
            output.print_table(&Vec::from_iter(rows.iter().map(create_row)), &columns)?;
        }
    }
    Ok(())
}

pub async fn show_usage(context: &Context, options: UsageOptions) -> Result<()> {
    print_usage(&context.output, &context.load_client()?.get_usage(options.days).await?)
}

pub async fn show_queue(context: &Context, agent_id: Option<String>) -> Result<()> {
    let client = context.load_client()?;
    let agent_id = match agent_id {
        Some(agent_id) => agent_id,
        None => client.get_identity().await?.agent_id,
    };
    anyhow::ensure!(!agent_id.is_empty(), "this credential is not an agent's; name the agent: hubctl queue AGENT");
    let queue = client.get_queue(&agent_id).await?;
    let mut summary =
        format!("{agent_id}: {} waiting, {} working, {} delayed.", queue.waiting, queue.working, queue.delayed);
    if queue.waiting > 0 {
        summary += &format!(" The oldest has waited {:.0} s.", queue.oldest_waiting_seconds);
    }
    context.output.print_result(&queue, summary)
}
