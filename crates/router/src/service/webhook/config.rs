//! Sets, lists and deletes a caller's webhooks on a task.

use std::sync::Arc;

use hub_domain::{Principal, TaskId};
use hub_model::names::check_id;
use hub_model::request::PushConfig;
use hub_model::{Result, json};
use hub_proto::Caller;
use hub_stores::Db;
use prost::Message;

use crate::domain::access::{Readable, TaskSelector, check_control};
use crate::domain::command::Command;
use crate::domain::webhook::{Webhook, WebhookConfig, WebhookPolicy};
use crate::service::authorization::load_selected_task;
use crate::service::writer::handle::Writer;
use crate::store::webhook;

pub struct WebhookService {
    pub db: Db,
    pub writer: Writer,
    pub policy: Arc<WebhookPolicy>,
}

pub fn create_webhook(
    policy: &WebhookPolicy,
    principal: &Principal,
    task: TaskId,
    config: &WebhookConfig,
) -> Result<Webhook> {
    Ok(Webhook {
        encoded_principal: Caller::from(principal).encode_to_vec(),
        ..policy.create_webhook(principal, task, config)?
    })
}

impl WebhookService {
    async fn load_task(&self, selector: &TaskSelector, webhook_id: &str) -> Result<Readable> {
        let task = load_selected_task(&self.db, selector).await?;
        check_id("id", webhook_id).map(|()| task)
    }

    async fn load_configs(&self, principal: &Principal, task: &Readable, id: &str) -> Result<Vec<WebhookConfig>> {
        let decrypt_webhook = |webhook: Webhook| {
            let config = PushConfig { task_id: task.id().format_id(), ..self.policy.decrypt_config(&webhook)? };
            Ok(WebhookConfig { id: webhook.id, json: json::write_bytes(&config).into(), is_legacy: webhook.is_legacy })
        };
        webhook::list_webhooks(&self.db, task, &principal.require_party()?, id)
            .await?
            .into_iter()
            .map(decrypt_webhook)
            .collect()
    }

    pub async fn set_webhook(&self, selector: &TaskSelector, config: &WebhookConfig) -> Result<Vec<WebhookConfig>> {
        let (principal, task) = (&selector.principal, self.load_task(selector, &config.id).await?);
        // A member's webhook would outlive its removal from the channel.
        check_control(principal, &task.definition)?;
        let webhook = create_webhook(&self.policy, principal, task.id(), config)?;
        let id = webhook.id.clone();
        self.writer.submit_command(Command::SetWebhook(Box::new(webhook))).await?;
        self.load_configs(principal, &task, &id).await
    }

    /// Returns all of the caller's webhooks if `id` is empty.
    pub async fn list_webhooks(&self, selector: &TaskSelector, id: &str) -> Result<Vec<WebhookConfig>> {
        self.load_configs(&selector.principal, &self.load_task(selector, id).await?, id).await
    }

    pub async fn delete_webhook(&self, selector: &TaskSelector, id: &str) -> Result<()> {
        webhook::delete_webhook(
            &self.db,
            &self.load_task(selector, id).await?,
            &selector.principal.require_party()?,
            id,
        )
        .await
    }
}
