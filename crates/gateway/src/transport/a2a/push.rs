//! The protocol's operations on push configurations.

use hub_model::names::require_id;
use hub_model::request::{PushConfig, TaskQuery};
use hub_model::{Dialect, Error, Reason, Result, json};
use hub_proto::{PushConfigs, PushRequest};

use super::session::Session;
use crate::transport::http::response::define_response_body;

define_response_body!(
    pub struct PushList {
        pub configs: Vec<PushConfig>,
        pub next_page_token: String,
    }
);

fn decode_configs(configs: tonic::Response<PushConfigs>) -> Result<Vec<PushConfig>> {
    configs.get_ref().items.iter().map(|config| json::read_bytes(&config.json)).collect()
}

fn take_first_config(mut configs: Vec<PushConfig>) -> Result<PushConfig> {
    configs.truncate(1);
    configs.pop().ok_or_else(|| Reason::TaskNotFound.with_message("unknown push configuration"))
}

impl Session<'_> {
    pub fn encode_push_config(&self, mut config: PushConfig) -> hub_proto::PushConfig {
        if let Some(authentication) =
            config.authentication.as_mut().filter(|authentication| authentication.scheme.is_empty())
        {
            authentication.scheme = authentication.schemes.first().cloned().unwrap_or_default();
        }
        hub_proto::PushConfig {
            json: json::write_bytes(&config).into(),
            id: config.id,
            legacy: self.dialect != Dialect::V1,
        }
    }

    fn build_push_request(&self, config: PushConfig) -> Result<PushRequest> {
        require_id("taskId", &config.task_id)?;
        let task = self.build_task_request(TaskQuery {
            tenant: config.tenant.clone(),
            id: config.task_id.clone(),
            ..TaskQuery::default()
        })?;
        Ok(PushRequest { task: Some(task), config: Some(self.encode_push_config(config)) })
    }

    pub async fn set_push_config(&self, config: PushConfig) -> Result<PushConfig> {
        take_first_config(decode_configs(
            self.gateway.router.clone().set_push(self.build_push_request(config)?).await?,
        )?)
    }

    /// In v0.3 `config.id` is optional, and the first configuration is returned if it is empty.
    pub async fn get_push_config(&self, config: PushConfig) -> Result<PushConfig> {
        if self.dialect == Dialect::V1 {
            require_id("id", &config.id)?;
        }
        take_first_config(decode_configs(
            self.gateway.router.clone().list_push(self.build_push_request(config)?).await?,
        )?)
    }

    /// Paginates in memory, because a task has few configurations. The page token is the first id of the next page.
    pub async fn list_push_configs(&self, query: PushConfig) -> Result<PushList> {
        let page_size = usize::try_from(query.page_size.0.unwrap_or(0))
            .map_err(|_| Error::invalid("pageSize", "must be 0 or more"))?;
        let (first_id, request) =
            (query.page_token.clone(), self.build_push_request(PushConfig { id: String::new(), ..query })?);
        let mut configs = decode_configs(self.gateway.router.clone().list_push(request).await?)?;
        configs.sort_by(|left_config, right_config| left_config.id.cmp(&right_config.id));
        configs.retain(|config| config.id >= first_id);
        let remaining_configs =
            configs.split_off(if page_size == 0 { configs.len() } else { page_size.min(configs.len()) });
        let next_page_token = remaining_configs.into_iter().next().map(|config| config.id).unwrap_or_default();
        Ok(PushList { configs, next_page_token })
    }

    pub async fn delete_push_config(&self, config: PushConfig) -> Result<()> {
        require_id("id", &config.id)?;
        Ok(self.gateway.router.clone().delete_push(self.build_push_request(config)?).await.map(drop)?)
    }
}
