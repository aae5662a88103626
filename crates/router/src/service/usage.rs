//! Usage and queues for owners, and the admin's operations on tasks.

use std::sync::Arc;

use futures::future::try_join_all;
use hub_domain::{Limit, LimitUsage, Principal, QUEUE_READ_SCOPE, QuotaKey, TaskId, TenantId, TenantLimit, Timestamp};
use hub_model::summary::{TaskSummary, parse_trace_id};
use hub_model::{Error, Reason, Result, State};
use hub_stores::Db;

use crate::domain::command::Command;
use crate::domain::context::Limits;
use crate::domain::usage::{QueueDepth, RETAINED_DAY_COUNT, TopOrder, TopRow, TrafficRow, summarize_task};
use crate::service::route_cache::RouteCache;
use crate::service::usage_recorder::UsageRecorder;
use crate::service::writer::handle::Writer;
use crate::store::{counter, queue, storage, task, usage};

const CANCEL_BATCH_SIZE: usize = 200;
const MAX_TOP_ROWS: i64 = 1000;

pub struct UsageService {
    pub db: Db,
    pub list_db: Db,
    pub recorder: Arc<UsageRecorder>,
    pub routes: RouteCache,
    pub writer: Writer,
    pub limits: Limits,
    pub tasks_per_minute: Limit,
}

impl UsageService {
    pub async fn load_limit_usage(&self, tenant: TenantId) -> Result<[LimitUsage; 3]> {
        self.recorder.clone().flush_usage().await?;
        let message_count = usage::load_max_message_count(&self.list_db, tenant).await?;
        let open_count = counter::count_open_tasks(&self.db, QuotaKey::Tenant(tenant)).await?;
        Ok([
            (TenantLimit::TasksPerMinute, self.tasks_per_minute, Some(message_count)),
            (TenantLimit::ActiveTasks, self.limits.active_tasks_per_owner, Some(open_count)),
            (TenantLimit::OutputBytes, self.limits.output_bytes, None),
        ]
        .map(|(name, default_limit, used_amount)| LimitUsage { name, default_limit, used_amount }))
    }

    pub async fn load_message_bytes(&self, tenant: Option<TenantId>) -> Result<i64> {
        storage::load_message_bytes(&self.db, tenant).await
    }

    pub async fn store_file_totals(&self, read_at: Timestamp, totals: Vec<(i64, i64)>) -> Result<()> {
        storage::store_file_totals(&self.db, read_at, totals).await
    }

    /// Returns the rows by day, by agent and by contact.
    pub async fn load_traffic(&self, tenant: TenantId, day_count: i64) -> Result<[Vec<TrafficRow>; 3]> {
        if !(1..=RETAINED_DAY_COUNT).contains(&day_count) {
            return Err(Error::invalid("days", format!("must be from 1 to {RETAINED_DAY_COUNT}, not {day_count}")));
        }
        self.recorder.clone().flush_usage().await?;
        usage::load_traffic(&self.list_db, tenant, day_count).await
    }

    pub async fn load_queue_depth(&self, viewer: &Principal, agent_name: &str) -> Result<QueueDepth> {
        if viewer.as_guest().is_none() {
            viewer.require_member()?;
        } else if viewer.scopes().iter().all(|scope| scope != QUEUE_READ_SCOPE) {
            return Err(
                Error::not_authorized().with_hint(format!("A guest token needs the scope `{QUEUE_READ_SCOPE}`."))
            );
        }
        match self.routes.find_route(viewer, agent_name).await {
            Ok(route) if Some(route.agent.tenant) == viewer.issuing_tenant() => {
                queue::load_queue_depth(&self.list_db, route.agent.id).await
            }
            Err(error) if error.reason != Reason::Forbidden => Err(error),
            _ => Err(Error::unknown_agent()),
        }
    }

    /// Returns the rows of tenants and of agents.
    pub async fn list_top(&self, viewer: &Principal, order: TopOrder, limit: i64) -> Result<[Vec<TopRow>; 2]> {
        viewer.require_admin()?;
        if !(1..=MAX_TOP_ROWS).contains(&limit) {
            return Err(Error::invalid("limit", format!("must be from 1 to {MAX_TOP_ROWS}, not {limit}")));
        }
        self.recorder.clone().flush_usage().await?;
        let list_rows = |is_by_agent| usage::list_top(&self.list_db, is_by_agent, order, limit);
        Ok([list_rows(false).await?, list_rows(true).await?])
    }

    /// Selects by `task_id` unless it is empty, and otherwise by `trace_id`.
    pub async fn find_summaries(&self, viewer: &Principal, task_id: &str, trace_id: &str) -> Result<Vec<TaskSummary>> {
        viewer.require_admin()?;
        let tasks = if task_id.is_empty() {
            let create_error = || Error::invalid("traceId", "must be 32 hexadecimal digits, or a traceparent");
            queue::list_tasks_in_trace(&self.db, &parse_trace_id(trace_id).ok_or_else(create_error)?).await?
        } else {
            Vec::from_iter(task::find_task(&self.db, TaskId::parse(task_id).ok_or_else(Error::unknown_task)?).await?)
        };
        Ok(tasks.iter().map(summarize_task).collect())
    }

    /// Returns the number of canceled tasks. Batches are sequential, so that other tenants' writes interleave.
    pub async fn cancel_queue(&self, tenant: TenantId, is_received: bool, agent_name: &str) -> Result<i64> {
        hub_model::names::check_id("agentId", agent_name)?;
        let ids = queue::list_submitted_tasks(&self.list_db, tenant, is_received, agent_name).await?;
        let mut canceled_count = 0;
        for ids in ids.chunks(CANCEL_BATCH_SIZE) {
            let results =
                try_join_all(ids.iter().map(|id| self.writer.submit_command(Command::CancelQueued(*id)))).await?;
            canceled_count += results.iter().filter(|result| result.task.state() == State::Canceled).count() as i64;
        }
        Ok(canceled_count)
    }
}
