//! The operator's commands for finding and limiting a tenant's load.

use anyhow::Result;
use bytesize::ByteSize;
use clap::Subcommand;
use hub_client::{Client, Usage, build_path};
use hub_model::summary::parse_trace_id;
use reqwest::Method;
use serde_json::{Map, Value, json};

use super::usage::{UsageOptions, format_bytes, print_limits, print_usage};
use crate::output::{Output, print_line};

#[derive(Subcommand)]
pub enum Command {
    /// Show a tenant's limits, or override them
    Limits {
        user: String,
        /// For example tasksPerMinute=600, storageBytes=10GiB, streams=unlimited or agents=default
        #[arg(value_name = "NAME=VALUE", value_parser = parse_override)]
        overrides: Vec<(String, Option<u64>)>,
        /// Remove all other overrides
        #[arg(long)]
        reset: bool,
    },
    /// Show a tenant's limits and traffic
    Usage {
        user: String,
        #[command(flatten)]
        options: UsageOptions,
    },
    /// Rank tenants and agents by backlog, rate, 429 responses or stored bytes
    Top {
        #[arg(long, default_value = "rate", value_parser = ["waiting", "rate", "throttled", "storage"])]
        sort: String,
        /// The number of tenants, and of agents
        #[arg(long, default_value_t = 20)]
        limit: u32,
    },
    /// Describe a task, or the tasks of a trace, without their content
    Task {
        /// A task id, a trace id or a traceparent
        id: String,
    },
    /// Cancel the queued tasks that a tenant has sent
    CancelQueue {
        user: String,
        /// Cancel the tasks that it has received instead
        #[arg(long)]
        received: bool,
        /// Cancel only the tasks of this agent of the tenant
        #[arg(long, value_parser = clap::builder::NonEmptyStringValueParser::new())]
        agent: Option<String>,
    },
}

fn parse_override(text: &str) -> Result<(String, Option<u64>), String> {
    let (name, value) = text.split_once('=').ok_or("expected NAME=VALUE")?;
    let value = match value.trim() {
        "default" => None,
        "unlimited" => Some(0),
        value => {
            let parse_size = || value.parse::<ByteSize>().ok().filter(|size| name.ends_with("Bytes") && size.0 > 0);
            let amount = value.parse().ok().or_else(|| Some(parse_size()?.0));
            Some(amount.ok_or("the value must be an integer, a size such as 10GiB, `unlimited` or `default`")?)
        }
    };
    Ok((name.trim().into(), value))
}

fn format_stored_bytes(rows: &Value) -> Vec<Value> {
    let mut rows = rows.as_array().cloned().unwrap_or_default();
    for row in &mut rows {
        row["storedBytes"] = format_bytes(row["storedBytes"].as_i64().unwrap_or_default()).into();
    }
    rows
}

fn print_ranking(output: &Output, ranking: &Value) -> Result<()> {
    let columns = [
        ("AGENT", "agentId"),
        ("TENANT", "userId"),
        ("WAITING", "waiting"),
        ("WORKING", "working"),
        ("ACTIVE SENT", "activeSent"),
        ("MESSAGES/MIN", "messagesLastMinute"),
        ("429/HOUR", "throttledLastHour"),
        ("STORED", "storedBytes"),
    ];
    output.print_table(&format_stored_bytes(&ranking["tenants"]), &columns[1..])?;
    print_line("")?;
    output.print_table(&format_stored_bytes(&ranking["agents"]), &columns)
}

pub async fn run_command(client: &Client, output: &Output, command: Command) -> Result<()> {
    let build_tenant_path = |user: &str, resource| build_path(&["relay", "admin", "tenants", user, resource]);
    match command {
        Command::Limits { user, overrides, reset } => {
            let path = build_tenant_path(&user, "limits");
            let changes: Map<_, _> = overrides.into_iter().map(|(name, value)| (name, value.into())).collect();
            let usage: Usage = match (reset, changes.is_empty()) {
                (false, true) => client.get_json(&path).await?,
                (false, false) => client.send_json(Method::PATCH, &path, &changes).await?,
                (true, _) => client.send_json(Method::PUT, &path, &changes).await?,
            };
            if output.is_json {
                output.print_result(&json!({"limits": usage.limits}), "")
            } else {
                print_limits(output, &usage.limits)
            }
        }
        Command::Usage { user, options } => print_usage(
            output,
            &client.get_json(&format!("{}?days={}", build_tenant_path(&user, "usage"), options.days)).await?,
        ),
        Command::Top { sort, limit } => {
            let ranking: Value = client.get_json(&format!("/relay/admin/top?sort={sort}&limit={limit}")).await?;
            if output.is_json { output.print_result(&ranking, "") } else { print_ranking(output, &ranking) }
        }
        Command::Task { id } => {
            let response: Value = match parse_trace_id(&id) {
                Some(trace_id) => {
                    let tasks = client.list_all_items("/relay/admin/tasks", &[("traceId", &trace_id)]).await?;
                    Value::Array(tasks)
                }
                None => client.get_json(&build_path(&["relay", "admin", "tasks", &id])).await?,
            };
            if output.is_json {
                return output.print_result(&response, "");
            }
            let columns = [
                ("ID", "id"),
                ("STATE", "state"),
                ("FROM", "from"),
                ("TO", "to"),
                ("CREATED", "createdAt"),
                ("UPDATED", "updatedAt"),
                ("ATTEMPT", "attempt"),
                ("STORED", "storedBytes"),
                ("TRACE", "traceId"),
            ];
            output.print_table(
                &format_stored_bytes(&if response.is_array() { response } else { json!([response]) }),
                &columns,
            )
        }
        Command::CancelQueue { user, received, agent } => {
            let body = json!({"direction": if received { "received" } else { "sent" }, "agentId": agent});
            let response: Value =
                client.send_json(Method::POST, &build_tenant_path(&user, "cancel-queue"), &body).await?;
            output.print_result(&response, format!("Canceled tasks: {}.", response["canceled"]))
        }
    }
}
