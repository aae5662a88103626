//! Revalidates the credential of a principal that another service stored, such as the creator of a webhook.
//!
//! Expiry and routine rotation leave it valid. A revocation invalidates it permanently, even if the agent is restored.

use hub_domain::{DurationMs, Timestamp, Validity};

pub const AGENT_TOKEN_PREFIX: &str = "hub_agent_";
/// The prefix of the token with which the gateways serve a remote agent. That token is never sent outside the hub.
pub const WORKER_TOKEN_PREFIX: &str = "hub_worker_";
pub const USER_TOKEN_PREFIX: &str = "hub_user_";
pub const TASK_TOKEN_PREFIX: &str = "hub_task_";
pub const GUEST_TOKEN_ID_PREFIX: &str = "g-";

/// The generation of every credential before its first revocation after format 1.
const FIRST_GENERATION: i64 = 1;

/// The current state of the kind of credential that a principal used.
#[derive(Clone, Copy, Default)]
pub struct CredentialState {
    pub is_retired: bool,
    pub is_suspended: bool,
    pub generation: i64,
    /// Whether the principal's own token is revoked, if its row still exists.
    pub is_token_revoked: Option<bool>,
    pub format1_revoked_at: Option<Timestamp>,
}

impl CredentialState {
    /// The principal authenticated at or after `min_use_time`. `lifetime` is set if its token type has a fixed
    /// lifetime.
    pub fn is_valid(self, validity: Validity, lifetime: Option<DurationMs>, min_use_time: Timestamp) -> bool {
        if self.is_retired {
            return false;
        } else if let Some(is_revoked) = self.is_token_revoked {
            return !is_revoked;
        } else if let Some(generation) = validity.generation {
            return generation == self.generation;
        }
        // Format 1 stored no generation, so the credential must have been issued or used after its last revocation.
        let issue_time = validity.expires_at.zip(lifetime).map(|(expires_at, lifetime)| expires_at - lifetime);
        self.generation == FIRST_GENERATION && issue_time.max(Some(min_use_time)) > self.format1_revoked_at
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn principal_is_valid_only_in_its_own_generation() {
        let is_valid = |state: CredentialState| {
            state.is_valid(Validity { expires_at: None, generation: Some(2) }, None, Timestamp(0))
        };
        let state = CredentialState { generation: 2, ..CredentialState::default() };
        assert!(is_valid(state) && !is_valid(CredentialState { generation: 3, ..state }));
        assert!(!is_valid(CredentialState { is_token_revoked: Some(true), ..state }));
        assert!(!is_valid(CredentialState { is_retired: true, ..state }));
    }

    #[test]
    fn format1_principal_is_valid_if_it_was_issued_or_used_after_the_last_revocation() {
        let is_valid = |state: CredentialState, issue_time: i64, min_use_time| {
            let validity = Validity { expires_at: Some(Timestamp(issue_time + 1000)), generation: None };
            state.is_valid(validity, Some(DurationMs(1000)), Timestamp(min_use_time))
        };
        let state = CredentialState {
            generation: FIRST_GENERATION,
            format1_revoked_at: Some(Timestamp(5000)),
            ..CredentialState::default()
        };
        assert!(!is_valid(state, 4999, 4999) && is_valid(state, 5001, 0) && is_valid(state, 0, 5001));
        assert!(is_valid(CredentialState { format1_revoked_at: None, ..state }, 0, 0));
        assert!(!is_valid(CredentialState { generation: FIRST_GENERATION + 1, ..state }, 5001, 5001));
    }
}
