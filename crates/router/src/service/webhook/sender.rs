//! Posts one event to one webhook.

use std::sync::Arc;
use std::time::Duration;

use hub_domain::{Event, Principal, TaskView};
use hub_model::{Dialect, json};
use hub_runtime::egress::{check_url, create_client_builder};
use hub_runtime::telemetry::spans::{self, TraceHeaders};
use opentelemetry::KeyValue;
use reqwest::header::CONTENT_TYPE;
use tokio::sync::Semaphore;
use tracing::Span;

use crate::domain::access::Readable;
use crate::domain::task::Detail;
use crate::domain::webhook::{WebhookPolicy, build_headers};
use crate::service::content_reader::ContentReader;
use crate::store::event;
use crate::store::webhook::ClaimedWebhook;

const REQUEST_TIMEOUT: Duration = Duration::from_secs(10);
const MAX_POSTED_MEBIBYTES: usize = 256;

pub struct WebhookSender {
    content_reader: Arc<ContentReader>,
    http_client: reqwest::Client,
    policy: Arc<WebhookPolicy>,
    /// One permit for each whole mebibyte of a task that is being posted.
    memory_permits: Semaphore,
}

impl WebhookSender {
    pub fn new(content_reader: Arc<ContentReader>, policy: Arc<WebhookPolicy>) -> anyhow::Result<Self> {
        let http_client = create_client_builder(&policy.allowlist).timeout(REQUEST_TIMEOUT).build()?;
        Ok(Self { content_reader, http_client, policy, memory_permits: Semaphore::new(MAX_POSTED_MEBIBYTES) })
    }

    pub async fn post_event(
        &self,
        claimed_webhook: &ClaimedWebhook,
        task: &Readable,
        event: &Event,
        trace: TraceHeaders<&str>,
    ) -> anyhow::Result<()> {
        let (webhook, task_bytes) = (&claimed_webhook.webhook, task.estimate_size(true));
        let (config, context_id) = (self.policy.decrypt_config(webhook)?, webhook.context_id.clone());
        let _permits;
        let (media_type, body) = if webhook.is_legacy {
            // v0.3 sends the whole task as it was at this event, so a later event includes this artifact.
            if event.seq < claimed_webhook.head && !event.is_status() {
                return Ok(());
            }
            _permits = self.memory_permits.acquire_many((task_bytes >> 20).min(MAX_POSTED_MEBIBYTES) as u32).await?;
            let view = self
                .content_reader
                .load_view(&Principal::Anonymous, &task.clone().truncate_after(event), Detail::FULL)
                .await?;
            let status_seq =
                view.events.iter().rfind(|event| event.is_status()).map(|event| event.seq).unwrap_or_default();
            (
                "application/json",
                json::write_bytes(&Dialect::V03.to_view(&TaskView { status_seq, context_id, ..view }.to_task()?)),
            )
        } else {
            let view = TaskView { id: task.id().format_id(), context_id, ..TaskView::default() };
            let mut update = view.decode_update(event, false)?;
            if let hub_model::Event::Artifact(chunk) = &mut update
                && chunk.append
            {
                chunk.append =
                    event::has_earlier_chunk(&self.content_reader.db, task, event.seq, &chunk.artifact.artifact_id)
                        .await?;
            }
            ("application/a2a+json", json::write_bytes(&Dialect::V1.to_view(&update)))
        };
        let mut headers = build_headers(&config)?;
        trace.replace_with_current().insert_into(&mut headers);
        let request = self.http_client.post(check_url(&config.url, &self.policy.allowlist)?).headers(headers);
        // The URL can contain a secret, so the error omits it.
        let response =
            request.header(CONTENT_TYPE, media_type).body(body).send().await.map_err(reqwest::Error::without_url)?;
        let status = KeyValue::new("http.response.status_code", i64::from(response.status().as_u16()));
        spans::end_span(&Span::current(), [status], None);
        anyhow::ensure!(response.status().is_success(), "the webhook responded with {}", response.status());
        Ok(())
    }
}
