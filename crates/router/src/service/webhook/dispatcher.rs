//! Delivers each webhook's events in order and at least once.
//!
//! Concurrent deliveries are limited for each URL and each tenant, so an unresponsive webhook delays no other.

use std::collections::HashMap;
use std::hash::Hash;
use std::sync::Arc;
use std::time::Duration;

use hub_domain::{DurationMs, QuotaKey, TenantId};
use hub_model::{ErrorCode, Reason, Result};
use hub_proto::identity_client::IdentityClient;
use hub_proto::{Caller, StoredCaller};
use hub_runtime::rpc::{Peer, Transport};
use hub_runtime::telemetry::metrics;
use hub_runtime::telemetry::spans::{self, TraceHeaders};
use hub_runtime::{Lifecycle, fair_share};
use hub_stores::Db;
use opentelemetry::KeyValue;
use opentelemetry::metrics::Counter;
use parking_lot::Mutex;
use prost::Message;
use tracing::{Instrument, Span};
use uuid::Uuid;

use super::sender::WebhookSender;
use crate::domain::access::Readable;
use crate::domain::task::Fingerprint;
use crate::domain::webhook::{Webhook, WebhookPolicy};
use crate::service::content_reader::ContentReader;
use crate::service::fanout::Fanout;
use crate::service::span_attributes::build_span_attributes;
use crate::store::task;
use crate::store::webhook::{self, ClaimedWebhook};

const POLL_INTERVAL: Duration = Duration::from_millis(250);
const CLAIM_BATCH_SIZE: usize = 16;
const MAX_DELIVERIES_PER_URL: usize = 16;
const MAX_DELIVERIES_PER_TENANT: usize = 256;
const MAX_DELIVERIES: usize = 2048;
const SUSPENSION_RETRY_DELAY: DurationMs = DurationMs::from_seconds(5);

pub struct WebhookDispatcher {
    db: Db,
    content_reader: Arc<ContentReader>,
    lifecycle: Lifecycle,
    fanout: Arc<Fanout>,
    identity: IdentityClient<Transport>,
    sender: WebhookSender,
    /// The URL digest and the tenant of each delivery in progress, by claim.
    deliveries: Mutex<HashMap<Uuid, (Fingerprint, QuotaKey)>>,
    attempt_counter: Counter<u64>,
}

fn create_outcome_label(is_delivered: bool) -> [KeyValue; 1] {
    [KeyValue::new("outcome", if is_delivered { "delivered" } else { "failed" })]
}

/// Returns the keys that occur at least `limit` times.
fn find_saturated_keys<K: Hash + Eq>(keys: impl Iterator<Item = K>, limit: usize) -> Vec<K> {
    let mut key_counts = HashMap::new();
    keys.for_each(|key| *key_counts.entry(key).or_insert(0) += 1);
    key_counts.into_iter().filter(|(_, key_count)| *key_count >= limit).map(|(key, _)| key).collect()
}

impl WebhookDispatcher {
    pub fn start(
        lifecycle: &Lifecycle,
        content_reader: Arc<ContentReader>,
        identity: &Peer,
        policy: Arc<WebhookPolicy>,
        fanout: Arc<Fanout>,
    ) -> anyhow::Result<()> {
        let attempt_counter =
            metrics::get_meter().u64_counter("a2a.push.attempts").with_description("Calls to webhooks").build();
        [true, false].into_iter().for_each(|is_delivered| attempt_counter.add(0, &create_outcome_label(is_delivered)));
        let (identity, sender) =
            (IdentityClient::new(identity.create_transport()), WebhookSender::new(content_reader.clone(), policy)?);
        let dispatcher = Arc::new(Self {
            db: content_reader.db.clone(),
            content_reader,
            lifecycle: lifecycle.clone(),
            fanout,
            identity,
            sender,
            deliveries: Mutex::default(),
            attempt_counter,
        });
        lifecycle.spawn_loop("webhooks", async move {
            loop {
                if dispatcher.start_due_deliveries().await.unwrap_or_default() < CLAIM_BATCH_SIZE {
                    tokio::time::timeout(POLL_INTERVAL, dispatcher.fanout.webhook_notifier.notified()).await.ok();
                }
            }
        });
        Ok(())
    }

    /// Returns the number of deliveries that it started.
    async fn start_due_deliveries(self: &Arc<Self>) -> Result<usize> {
        let (saturated_urls, saturated_tenants, limit) = {
            let deliveries = self.deliveries.lock();
            (
                find_saturated_keys(deliveries.values().map(|(url, _)| *url), MAX_DELIVERIES_PER_URL),
                find_saturated_keys(deliveries.values().map(|(_, tenant)| *tenant), MAX_DELIVERIES_PER_TENANT),
                CLAIM_BATCH_SIZE.min(MAX_DELIVERIES.saturating_sub(deliveries.len())),
            )
        };
        let claimed_webhooks =
            webhook::claim_due_webhooks(&self.db, &saturated_urls, &saturated_tenants, limit).await?;
        let claimed_count = claimed_webhooks.len();
        for claimed_webhook in claimed_webhooks {
            let (dispatcher, claim) = (self.clone(), claimed_webhook.claim);
            self.deliveries
                .lock()
                .insert(claim, (claimed_webhook.webhook.url_digest, claimed_webhook.webhook.quota_key));
            self.lifecycle.spawn_cancelable_task("webhook delivery", async move {
                let tenant = TenantId::encode(claimed_webhook.webhook.quota_key.issuing_tenant());
                if let Err(error) =
                    fair_share::run_as_tenant(Some(tenant), dispatcher.deliver_events(claimed_webhook)).await
                {
                    tracing::debug!(%error, "a webhook delivery will be retried when its claim expires");
                }
                dispatcher.deliveries.lock().remove(&claim);
                dispatcher.fanout.webhook_notifier.notify_one();
            });
        }
        Ok(claimed_count)
    }

    /// The webhook's row is read again after each event, so that nothing is sent once it is deleted.
    async fn deliver_events(&self, first_webhook: ClaimedWebhook) -> Result<()> {
        let (db, mut next_webhook, mut loaded_task) = (&self.db, Some(first_webhook), None);
        while let Some(claimed_webhook) = next_webhook {
            // Only a v0.3 notification depends on the task's current size.
            if loaded_task.is_none() || claimed_webhook.webhook.is_legacy {
                loaded_task = task::find_task(db, claimed_webhook.webhook.task).await?;
            }
            let Some(task) = loaded_task.clone() else { break };
            let task = Readable::for_webhook(&claimed_webhook.webhook, task)?;
            let after_seq = claimed_webhook.webhook.get_resume_position(&task, claimed_webhook.head);
            let (mut events, _permit) = self.content_reader.load_events_after(&task.to_id(), after_seq, 1).await?;
            let Some(event) = events.pop() else {
                break;
            };
            let trace = TraceHeaders::new(&task.definition.traceparent, &task.definition.tracestate);
            let create_span = || tracing::info_span!("push", otel.kind = "client", http.request.method = "POST");
            let span =
                if trace.traceparent.is_empty() { Span::none() } else { spans::continue_trace(trace, create_span) };
            span.in_scope(|| spans::add_attributes(|| build_span_attributes(&task.definition, event.state)));
            let result = match self.confirm_setter(&claimed_webhook.webhook).instrument(span.clone()).await {
                Err(error) if error.reason == Reason::InvalidCredential => {
                    return claimed_webhook.delete_webhook(db).await;
                }
                Err(error) if error.code == ErrorCode::TenantSuspended => {
                    return claimed_webhook.postpone_delivery(db, SUSPENSION_RETRY_DELAY).await;
                }
                Err(error) => Err(error.into()),
                Ok(()) => self.sender.post_event(&claimed_webhook, &task, &event, trace).instrument(span.clone()).await,
            };
            spans::end_span(&span, [], result.is_err().then_some("failed"));
            self.attempt_counter.add(1, &create_outcome_label(result.is_ok()));
            if let Err(cause) = result {
                span.in_scope(|| {
                    tracing::info!(
                        task.id = task.id().format_id(),
                        cause = format!("{cause:#}"),
                        "a push notification failed"
                    )
                });
                return claimed_webhook.record_failure(db).await;
            }
            next_webhook = claimed_webhook.record_success(db, event.seq).await?;
        }
        Ok(())
    }

    /// Fails with `InvalidCredential` if the credential that set the webhook was revoked.
    async fn confirm_setter(&self, webhook: &Webhook) -> Result<()> {
        let setter = Caller::decode(&webhook.encoded_principal[..]);
        let setter =
            setter.map_err(|_| Reason::Internal.with_message("the stored setter of a webhook cannot be decoded"))?;
        let request = StoredCaller { caller: Some(setter), min_use_time: webhook.task.created_at().0 };
        Ok(self.identity.clone().confirm_caller(request).await.map(drop)?)
    }
}
