//! The tenant's usage, and the depth of its agents' queues.

use std::collections::BTreeMap;

use hub_model::define_lenient_struct;
use serde::Serialize;

use crate::client::build_path;
use crate::{Client, Result};

define_lenient_struct! {
    #[derive(Serialize)]
    pub struct LimitStatus {
        /// The limit in effect, or 0 for no limit.
        pub limit: u64,
        pub default: u64,
        pub overridden: bool,
        /// `None` for a limit on the size of one object.
        pub used: Option<i64>,
    }
}

define_lenient_struct! {
    #[derive(Serialize)]
    pub struct Traffic {
        /// A UTC date, an agent's id or a user name.
        pub name: String,
        pub tasks_sent: i64,
        pub tasks_received: i64,
        pub bytes_sent: i64,
        pub bytes_received: i64,
    }
}

define_lenient_struct! {
    #[derive(Serialize)]
    pub struct Usage {
        pub limits: BTreeMap<String, LimitStatus>,
        pub days: Vec<Traffic>,
        pub agents: Vec<Traffic>,
        pub contacts: Vec<Traffic>,
    }
}

define_lenient_struct! {
    #[derive(Serialize)]
    pub struct Queue {
        pub waiting: i64,
        pub working: i64,
        pub delayed: i64,
        /// The sum of `waiting` and `working`.
        pub active: i64,
        pub oldest_waiting_seconds: f64,
    }
}

impl Client {
    /// Returns the tenant's limits, and its traffic of the last `day_count` UTC days (at most 90).
    pub async fn get_usage(&self, day_count: u32) -> Result<Usage> {
        self.get_json(&format!("/relay/my/usage?days={day_count}")).await
    }

    pub async fn get_queue(&self, agent_id: &str) -> Result<Queue> {
        self.get_json(&build_path(&["relay", "agents", agent_id, "queue"])).await
    }
}
