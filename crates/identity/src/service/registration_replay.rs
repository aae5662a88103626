//! Replays the response to a registration whose first response was lost. It is stored as an encrypted `Registered`.

use hub_domain::{ChangeSeq, Timestamp};
use hub_model::Result;
use hub_proto::Registered;
use hub_runtime::keys::{Digest, Key, hash_token};
use hub_stores::Transaction;
use prost::Message;

use crate::domain::admission::RegistrationResult;
use crate::domain::change::Change;
use crate::store::replay;

pub struct ReplayLog {
    pub key: Key,
}

pub fn encode_change(change: &Change) -> hub_proto::Change {
    hub_proto::Change {
        seq: change.seq.0,
        invalidates_caches: change.invalidates_caches,
        warnings: change.warnings.clone(),
    }
}

pub fn encode_result(result: &RegistrationResult) -> Registered {
    Registered {
        agent_id: result.agent_name.clone(),
        token: result.token.clone(),
        expires_at: result.expires_at.0,
        user_token: result.user_token.clone(),
        change: Some(encode_change(&result.change)),
    }
}

fn decode_result(Registered { agent_id, token, expires_at, user_token, change }: Registered) -> RegistrationResult {
    let hub_proto::Change { seq, invalidates_caches, warnings } = change.unwrap_or_default();
    let change = Change { seq: ChangeSeq(seq), invalidates_caches, warnings };
    RegistrationResult { agent_name: agent_id, token, expires_at: Timestamp(expires_at), user_token, change }
}

impl ReplayLog {
    pub async fn find_result(&self, tx: &Transaction, fingerprint: &Digest) -> Result<Option<RegistrationResult>> {
        let Some(ciphertext) = replay::find_response(tx, fingerprint).await? else { return Ok(None) };
        Ok(Registered::decode(&self.key.decrypt_bytes(fingerprint, &ciphertext)?[..]).ok().map(decode_result))
    }

    pub async fn store_result(
        &self,
        tx: &Transaction,
        fingerprint: &Digest,
        result: &RegistrationResult,
    ) -> Result<()> {
        let ciphertext = self.key.encrypt_bytes(fingerprint, &encode_result(result).encode_to_vec());
        replay::upsert_response(tx, fingerprint, &hash_token(&result.token), &ciphertext).await
    }
}
