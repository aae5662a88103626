//! A caller's message before admission, and the metadata that the hub writes for it.

use bytes::Bytes;
use hub_domain::{
    AGENTIC_SCOPE, AgentId, AgentPrincipal, AgentRef, BYPASS_PERMISSIONS_SCOPE, DurationMs, Party, Principal, Timestamp,
};
use hub_model::{Error, Json, Object, Reason, Result, STAMP_URI, Stamp, json};

use super::command::FileLink;
use super::lineage::Lineage;
use super::task::Fingerprint;
use super::webhook::WebhookConfig;

const SKIP_PERMISSIONS_KEY: &str = "skipPermissions";

/// String fields are not normalized, because they are inputs to the fingerprint. An absent field is empty.
#[derive(Default)]
pub struct SendRequest {
    pub principal: Principal,
    pub target_name: String,
    /// The name of the target or of its owner.
    pub tenant_name: String,
    /// Whether the URL specifies the target, in which case `tenant_name` cannot select another target.
    pub is_target_pinned: bool,
    pub message: Bytes,
    pub metadata: Bytes,
    pub context_id: String,
    pub task_id: String,
    pub skill: String,
    /// The media types of the file parts.
    pub media_types: Vec<String>,
    pub requested_extensions: Vec<String>,
    pub accepted_output_modes: Vec<String>,
    pub referenced_task_ids: Vec<String>,
    pub files: Vec<FileLink>,
    pub idempotency_key: String,
    /// Whether the request came through `/rpc`, which has its own channel rules and adds items to the sender's inbox.
    pub is_relay: bool,
    pub waits_for_turn: bool,
    pub history_length: Option<u32>,
    pub timeout: Option<DurationMs>,
    /// The verified scopes of the agentic header, which are valid only for `extra_scopes_agent`.
    pub extra_scopes: Vec<String>,
    pub extra_scopes_agent: Option<AgentId>,
    pub traceparent: String,
    pub tracestate: String,
    pub skips_permissions: bool,
    pub webhook: Option<WebhookConfig>,
    pub options: SendOptions,
}

/// A follow-up uses only `not_before`.
#[derive(Default)]
pub struct SendOptions {
    pub parent_task_id: String,
    pub is_detached: bool,
    pub max_depth: Option<i64>,
    pub max_tasks: Option<i64>,
    pub not_before: Option<Timestamp>,
    pub retry_of: String,
}

impl SendRequest {
    /// If the sender is a delegate, makes this its agent's request for a child of its task, and returns the delegate.
    pub fn resolve_delegate(&mut self) -> Result<Option<Principal>> {
        let Some(delegate) = self.principal.as_delegate() else { return Ok(None) };
        let parent_task_id = delegate.task.format_id();
        let forbidden_options = [
            ("another parentTaskId", !["", &parent_task_id].contains(&&self.options.parent_task_id[..])),
            ("detached", self.options.is_detached),
            // A context could contain the conversation of another caller's task.
            ("the contextId of a new task", self.task_id.is_empty() && !self.context_id.is_empty()),
            ("a push configuration", self.webhook.is_some()),
        ];
        if let Some((name, _)) = forbidden_options.iter().find(|(_, is_set)| *is_set) {
            return Err(Error::not_authorized().with_hint(format!("A task token cannot set {name}.")));
        }
        self.options.parent_task_id = parent_task_id;
        let agent = AgentPrincipal {
            agent: delegate.agent.clone(),
            instance: String::new(),
            validity: delegate.validity,
            limits: delegate.limits.clone(),
        };
        Ok(Some(std::mem::replace(&mut self.principal, Principal::Agent(agent))))
    }

    /// Fingerprints are stored, so the order of these fields must not change.
    pub fn compute_fingerprint(&self, sender: &Party, executor: AgentId, skill: &str) -> Fingerprint {
        let (sender, executor) = (sender.to_string(), AgentId::encode(executor).to_be_bytes());
        let texts = [&sender, skill, &self.context_id, &self.task_id].map(str::as_bytes);
        let related_ids =
            [&self.options.parent_task_id, &self.options.retry_of].into_iter().filter(|id| !id.is_empty());
        Fingerprint::compute(
            texts.into_iter().chain([&executor[..], &self.message]).chain(related_ids.map(String::as_bytes)),
        )
    }

    /// Merges `self.metadata` into `stored_metadata`, and adds the keys that are reserved for the hub.
    pub fn build_metadata(
        &self,
        executor: &AgentRef,
        skill: &str,
        active_extensions: &[String],
        stored_metadata: &[u8],
        lineage: Option<&Lineage>,
    ) -> Result<Vec<u8>> {
        if self.extra_scopes_agent.is_some_and(|agent| agent != executor.id) {
            return Err(Reason::Forbidden.with_message("the agentic token's audience is not the target agent"));
        }
        let mut scopes = self.principal.scopes().to_vec();
        let has_scope = |scopes: &[String], expected_scope: &str| scopes.iter().any(|scope| scope == expected_scope);
        for scope in [AGENTIC_SCOPE, BYPASS_PERMISSIONS_SCOPE] {
            if has_scope(&self.extra_scopes, scope) && !has_scope(&scopes, scope) {
                scopes.push(scope.into());
            }
        }
        let is_executor_owner = self.principal.is_owner() && self.principal.tenant() == Some(executor.tenant);
        if self.skips_permissions && !is_executor_owner && !has_scope(&scopes, BYPASS_PERMISSIONS_SCOPE) {
            return Err(
                Reason::Forbidden.with_message("skipPermissions needs the `permissions:bypass` scope or owner proof")
            );
        }
        let mut metadata: Object = json::read_bytes(stored_metadata)?;
        metadata.extend(json::read_bytes::<Object>(&self.metadata)?);
        metadata.retain(|key, _| ![SKIP_PERMISSIONS_KEY, "skip_permissions"].contains(&key.as_str()));
        if self.skips_permissions {
            metadata.insert(SKIP_PERMISSIONS_KEY.into(), Json::of(&true));
        }
        let (from, to, traceparent) = (self.principal.display_name(), executor.name.clone(), self.traceparent.clone());
        metadata.insert("to".into(), Json::of(&to));
        let (extensions, undeclared_extensions) =
            self.requested_extensions.iter().cloned().partition(|uri| active_extensions.contains(uri));
        let accepted_output_modes = self.accepted_output_modes.clone();
        let ancestor_ids = lineage.map_or(&[][..], |lineage| &lineage.ancestors);
        let stamp = Stamp {
            from,
            to,
            skill: skill.into(),
            traceparent,
            tracestate: self.tracestate.clone(),
            scopes,
            extensions,
            undeclared_extensions,
            accepted_output_modes,
            parent_task_id: ancestor_ids.last().cloned().unwrap_or_default(),
            depth: Some(ancestor_ids.len() as u32).filter(|depth| *depth > 0),
            retry_of: lineage.and_then(|lineage| lineage.retry_of.clone()).unwrap_or_default(),
        };
        metadata.insert(STAMP_URI.into(), Json::of(&stamp));
        Ok(json::write_bytes(&metadata))
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::domain::test_support::{create_agent, create_guest, create_owner};

    fn build_metadata(request: SendRequest) -> Result<String> {
        let metadata =
            request.build_metadata(create_agent(2, 20).as_agent().unwrap(), "read", &[], br#"{"earlier":1}"#, None)?;
        Ok(String::from_utf8(metadata).unwrap())
    }

    #[test]
    fn caller_cannot_write_reserved_metadata_keys() {
        let metadata = format!(r#"{{"own":1,"to":"forged","skipPermissions":"forged","{STAMP_URI}":"forged"}}"#).into();
        let metadata =
            build_metadata(SendRequest { principal: create_agent(1, 10), metadata, ..SendRequest::default() }).unwrap();
        assert!(!metadata.contains("forged"), "{metadata}");
        assert!([r#""own":1"#, r#""earlier":1"#, r#""from":"agent10""#].iter().all(|field| metadata.contains(field)));
    }

    #[test]
    fn skipping_permissions_requires_the_scope_or_the_executors_owner() {
        let may_skip_permissions = |principal, agent_id| {
            let extra_scopes_agent = AgentId::decode(agent_id);
            let extra_scopes = extra_scopes_agent.iter().map(|_| BYPASS_PERMISSIONS_SCOPE.into()).collect();
            build_metadata(SendRequest {
                principal,
                extra_scopes,
                extra_scopes_agent,
                skips_permissions: true,
                ..SendRequest::default()
            })
            .is_ok()
        };
        assert!(
            may_skip_permissions(create_owner(2), 0)
                && may_skip_permissions(create_guest("ci", &[BYPASS_PERMISSIONS_SCOPE]), 0)
        );
        assert!(may_skip_permissions(create_agent(1, 10), 20) && !may_skip_permissions(create_agent(1, 10), 21));
        assert!(
            !may_skip_permissions(create_owner(1), 0)
                && !may_skip_permissions(create_agent(2, 21), 0)
                && !may_skip_permissions(create_guest("ci", &["*"]), 0)
        );
    }
}
