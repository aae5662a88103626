//! An agent whose tasks the gateways forward to an A2A server, and the encryption of its secrets.

use hub_domain::{AgentId, ChangeSeq, DurationMs, TenantId};
use hub_model::{Result, json};
use hub_runtime::keys::Key;
use serde::{Deserialize, Serialize};

/// The idle time after which an entry of the id mapping is deleted.
pub const SERVER_IDS_RETENTION: DurationMs = DurationMs::from_seconds(30 * 86_400);

#[derive(Serialize, Deserialize)]
pub struct RemoteServer {
    pub url: String,
    /// JSON that only gateways parse.
    pub options: String,
}

/// Stored as encrypted JSON, so the field names must not change.
#[derive(Serialize, Deserialize)]
pub struct RemoteSecrets {
    pub server: RemoteServer,
    pub worker_token: String,
}

pub struct RemoteAgent {
    pub id: AgentId,
    pub name: String,
    pub tenant: TenantId,
    pub seq: ChangeSeq,
    pub encrypted_secrets: Vec<u8>,
}

#[derive(Clone, Copy, PartialEq)]
pub struct ListVersion {
    pub agent_count: i64,
    pub last_seq: ChangeSeq,
}

/// A ciphertext is bound to its agent, so that it cannot be copied to another row.
fn encode_context(agent: AgentId) -> [u8; 8] {
    AgentId::encode(agent).to_be_bytes()
}

impl RemoteSecrets {
    pub fn encrypt_secrets(&self, key: &Key, agent: AgentId) -> Vec<u8> {
        key.encrypt_bytes(&encode_context(agent), &json::write_bytes(self))
    }

    pub fn decrypt_secrets(key: &Key, agent: AgentId, ciphertext: &[u8]) -> Result<Self> {
        json::read_bytes(&key.decrypt_bytes(&encode_context(agent), ciphertext)?)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn secrets_decrypt_only_for_their_agent_and_key() {
        let [first_agent, second_agent] = [1, 2].map(|id| AgentId::decode(id).unwrap());
        let server = RemoteServer { url: "https://a.example".into(), options: "{}".into() };
        let [old_key, rotated_key] = [&["old"][..], &["new", "old"]].map(|secrets| Key::derive(secrets, "test"));
        let ciphertext = RemoteSecrets { server, worker_token: "token".into() }.encrypt_secrets(&old_key, first_agent);
        assert_eq!(
            RemoteSecrets::decrypt_secrets(&rotated_key, first_agent, &ciphertext).unwrap().worker_token,
            "token"
        );
        assert!(RemoteSecrets::decrypt_secrets(&rotated_key, second_agent, &ciphertext).is_err());
        assert!(RemoteSecrets::decrypt_secrets(&rotated_key.to_primary(), first_agent, &ciphertext).is_err());
    }
}
