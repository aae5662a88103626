//! The parameters of the A2A operations, in any dialect.

use serde::Serialize;
use serde_json::{Value, json};

use crate::json::Integer;
use crate::{Dialect, Error, Message, Object, Result, State, define_lenient_struct};

define_lenient_struct! {
    #[derive(schemars::JsonSchema)]
    pub struct SendMessage {
        pub tenant: String,
        pub message: Option<Message>,
        pub configuration: Configuration,
        pub metadata: Object,
    }
}

define_lenient_struct! {
    #[derive(schemars::JsonSchema)]
    pub struct Configuration {
        pub accepted_output_modes | "accepted_output_modes": Vec<String>,
        pub history_length | "history_length": Integer,
        pub return_immediately | "return_immediately": Option<bool>,
        pub blocking: Option<bool>,
        pub task_push_notification_config | "task_push_notification_config" | "pushNotificationConfig"
            | "push_notification_config": Option<PushConfig>,
    }
}

impl Configuration {
    pub fn is_blocking(&self, dialect: Dialect) -> bool {
        self.return_immediately
            .map(|return_immediately| !return_immediately)
            .or(self.blocking)
            .unwrap_or(dialect != Dialect::Relay)
    }
}

define_lenient_struct! {
    /// Identifies the task to get, cancel or subscribe to.
    #[derive(schemars::JsonSchema)]
    pub struct TaskQuery {
        pub tenant: String,
        pub id: String,
        pub history_length | "history_length": Integer,
        pub metadata: Object,
    }
}

define_lenient_struct! {
    #[derive(schemars::JsonSchema)]
    pub struct ListTasks {
        pub tenant: String,
        pub context_id | "context_id": String,
        pub status: State,
        pub page_size | "page_size": Integer,
        pub page_token | "page_token": String,
        pub history_length | "history_length": Integer,
        pub status_timestamp_after | "status_timestamp_after": String,
        pub include_artifacts | "include_artifacts": bool,
    }
}

/// Validates `length`. `None` means the full history.
pub fn parse_history_length(length: Integer) -> Result<Option<u32>> {
    let conversion_result = length.0.map(u32::try_from).transpose();
    conversion_result.map_err(|_| Error::invalid("historyLength", "must be 0 or more"))
}

define_lenient_struct! {
    #[derive(Serialize, schemars::JsonSchema)]
    pub struct Authentication {
        pub scheme: String,
        /// The v0.3 form of `scheme`.
        #[serde(skip_serializing)]
        pub schemes: Vec<String>,
        #[serde(skip_serializing_if = "String::is_empty")]
        pub credentials: String,
    }
}

define_lenient_struct! {
    /// A push configuration, or a request that identifies one.
    #[derive(Serialize, schemars::JsonSchema)]
    pub struct PushConfig {
        #[serde(skip_serializing)]
        pub tenant: String,
        pub id: String,
        pub task_id | "task_id": String,
        pub url: String,
        #[serde(skip_serializing_if = "String::is_empty")]
        pub token: String,
        #[serde(skip_serializing_if = "Option::is_none")]
        pub authentication: Option<Authentication>,
        #[serde(skip_serializing)]
        pub page_size | "page_size": Integer,
        #[serde(skip_serializing)]
        pub page_token | "page_token": String,
    }
}

define_lenient_struct! {
    /// The v0.3 parameters that identify or set a task's push configuration.
    pub struct LegacyPushConfig {
        pub id | "taskId" | "task_id": String,
        pub push_notification_config_id | "push_notification_config_id": String,
        pub push_notification_config | "push_notification_config": PushConfig,
    }
}

impl From<LegacyPushConfig> for PushConfig {
    fn from(legacy_config: LegacyPushConfig) -> Self {
        let mut config = Self { task_id: legacy_config.id, ..legacy_config.push_notification_config };
        if config.id.is_empty() {
            config.id = legacy_config.push_notification_config_id;
        }
        config
    }
}

impl PushConfig {
    pub fn to_json(&self, dialect: Dialect) -> Value {
        let mut config = json!(self);
        if dialect == Dialect::V1 {
            return config;
        }
        let task_id = config.as_object_mut().and_then(|fields| fields.shift_remove("taskId"));
        if let Some(Value::Object(authentication)) = config.get_mut("authentication") {
            let scheme = authentication.shift_remove("scheme");
            authentication.insert("schemes".into(), json!([scheme]));
        }
        json!({"taskId": task_id, "pushNotificationConfig": config})
    }
}

/// Builds a JSON-RPC request. Its id is constant, because each HTTP request contains only one call.
pub fn build_json_rpc_request<P: Serialize>(method: &str, params: P) -> impl Serialize {
    #[derive(Serialize)]
    struct Request<'a, P> {
        jsonrpc: &'a str,
        id: u8,
        method: &'a str,
        params: P,
    }
    Request { jsonrpc: "2.0", id: 1, method, params }
}
