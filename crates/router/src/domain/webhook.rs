//! Webhooks. Each is a cursor over one task's events.

use bytes::Bytes;
use http::header::{AUTHORIZATION, HeaderMap, HeaderName, HeaderValue};
use hub_domain::{EventSeq, Party, Principal, QuotaKey, TaskId};
use hub_model::names::{check_id, require_id};
use hub_model::request::PushConfig;
use hub_model::{Error, Reason, Result, json};
use hub_runtime::keys::Key;
use ipnet::IpNet;

use super::task::{Fingerprint, Task};
use hub_runtime::egress::check_url;

const MAX_CONFIG_BYTES: usize = 16 << 10;
const MAX_REPEATED_TASK_BYTES: usize = 64 << 10;

/// A push configuration as v1.0 JSON, including its secrets.
#[derive(Default)]
pub struct WebhookConfig {
    pub id: String,
    pub json: Bytes,
    /// Whether the configuration was set through A2A v0.3.
    pub is_legacy: bool,
}

#[derive(Clone)]
pub struct Webhook {
    pub task: TaskId,
    pub setter: Party,
    pub principal: Principal,
    /// `principal` as it is stored, so that identity can confirm that its credential was not revoked.
    pub encoded_principal: Vec<u8>,
    pub id: String,
    pub quota_key: QuotaKey,
    /// A digest of `quota_key` and the URL, which identifies the URL without storing it in plaintext.
    pub url_digest: Fingerprint,
    pub encrypted_config: Vec<u8>,
    pub is_legacy: bool,
    pub context_id: String,
    /// The webhook receives the events after this sequence number.
    pub delivered_seq: EventSeq,
}

pub struct WebhookPolicy {
    /// The non-public networks that webhooks may connect to.
    pub allowlist: Vec<IpNet>,
    pub key: Key,
}

impl Webhook {
    /// A webhook without a configuration.
    pub fn new(principal: &Principal, setter: Party, task: TaskId, id: String) -> Self {
        let (encoded_principal, url_digest, encrypted_config, context_id, delivered_seq) = Default::default();
        let (quota_key, principal) = (principal.quota_key().unwrap_or(QuotaKey::GuestsOf(None)), principal.clone());
        Self {
            task,
            setter,
            principal,
            encoded_principal,
            id,
            quota_key,
            url_digest,
            encrypted_config,
            is_legacy: false,
            context_id,
            delivered_seq,
        }
    }

    /// Returns the position before the next event to post. Each v0.3 notification contains the whole task, so for a
    /// large task only the newest event, at `head`, is posted.
    pub fn get_resume_position(&self, task: &Task, head: EventSeq) -> EventSeq {
        let skips_to_head = self.is_legacy && task.estimate_size(true) > MAX_REPEATED_TASK_BYTES;
        if skips_to_head { self.delivered_seq.max(EventSeq(head.0 - 1)) } else { self.delivered_seq }
    }

    /// Returns a copy for `task`. The writer calls this, because a send may be deduplicated to an earlier task.
    pub fn bind_to_task(&self, task: &Task) -> Self {
        let context_id = task.definition.get_context_id(&self.principal);
        Self { task: task.id(), context_id, delivered_seq: task.execution.seq, ..self.clone() }
    }
}

impl WebhookPolicy {
    /// Validates and encrypts a configuration.
    pub fn create_webhook(&self, principal: &Principal, task: TaskId, request: &WebhookConfig) -> Result<Webhook> {
        if request.json.len() > MAX_CONFIG_BYTES {
            return Err(
                Reason::TooLarge.with_message(format!("a push configuration has at most {MAX_CONFIG_BYTES} bytes"))
            );
        }
        let mut config: PushConfig = json::read_bytes(&request.json)?;
        let url = check_url(&config.url, &self.allowlist)?;
        build_headers(&config)?;
        check_id("id", &config.id)?;
        if config.id.is_empty() {
            // The id is derived from the content, so that a configuration repeated with each message creates one
            // webhook.
            config.id = Fingerprint::compute([&request.json[..]]).0.to_string();
        }
        let webhook = Webhook::new(principal, principal.require_party()?, task, config.id.clone());
        Ok(Webhook {
            url_digest: Fingerprint::compute([
                &webhook.quota_key.encode().to_be_bytes(),
                url[..url::Position::AfterPath].as_bytes(),
            ]),
            encrypted_config: self
                .key
                .encrypt_bytes(webhook.setter.to_string().as_bytes(), &json::write_bytes(&config)),
            is_legacy: request.is_legacy,
            ..webhook
        })
    }

    pub fn decrypt_config(&self, webhook: &Webhook) -> Result<PushConfig> {
        json::read_bytes(&self.key.decrypt_bytes(webhook.setter.to_string().as_bytes(), &webhook.encrypted_config)?)
    }
}

pub fn build_headers(config: &PushConfig) -> Result<HeaderMap> {
    let parse_value = |field, text: &str| {
        HeaderValue::from_str(text).map_err(|_| Error::invalid(field, "is not a valid HTTP header value"))
    };
    let mut headers = HeaderMap::new();
    if !config.token.is_empty() {
        headers.insert(HeaderName::from_static("x-a2a-notification-token"), parse_value("token", &config.token)?);
    }
    if let Some(authentication) =
        config.authentication.as_ref().filter(|authentication| !authentication.credentials.is_empty())
    {
        require_id("authentication.scheme", &authentication.scheme)?;
        let value = format!("{} {}", authentication.scheme, authentication.credentials);
        headers.insert(AUTHORIZATION, parse_value("authentication", &value)?);
    }
    Ok(headers)
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::domain::task::ExecutionState;
    use crate::domain::test_support::{create_agent, create_definition};

    #[test]
    fn only_a_v03_webhook_of_a_large_task_skips_to_the_newest_event() {
        let sender = create_agent(1, 10);
        let get_position = |is_legacy, output_bytes| {
            let task = Task {
                definition: create_definition(&sender).into(),
                execution: ExecutionState { output_bytes, ..ExecutionState::default() },
            };
            let webhook = Webhook::new(&sender, sender.party().unwrap(), task.id(), String::new());
            Webhook { is_legacy, delivered_seq: EventSeq(2), ..webhook }.get_resume_position(&task, EventSeq(9)).0
        };
        assert_eq!(
            [get_position(true, 1 << 20), get_position(true, 64 << 10), get_position(false, 1 << 20)],
            [8, 2, 2]
        );
    }
}
