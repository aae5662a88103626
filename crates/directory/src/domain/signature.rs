//! Detached ES256 signatures over cards. They are deterministic, so every replica serves the same bytes.

use base64::Engine;
use base64::engine::general_purpose::URL_SAFE_NO_PAD as BASE64;
use hub_model::{Reason, Result};
use hub_runtime::keys::{Key, compute_digest};
use p256::ecdsa::signature::Signer as _;
use p256::ecdsa::{Signature, SigningKey};
use serde_json::{Value, json};

pub struct Signer {
    key: SigningKey,
    protected_header: String,
    /// The JWK set. During a rotation it also contains the secondary key.
    pub key_set: String,
}

fn to_public_jwk(key: &SigningKey) -> Value {
    let point = key.verifying_key().to_sec1_point(false);
    let id = BASE64.encode(&compute_digest([point.as_bytes()])[..12]);
    let (x, y) = (point.x().map(|x| BASE64.encode(x)), point.y().map(|y| BASE64.encode(y)));
    json!({"kty": "EC", "crv": "P-256", "alg": "ES256", "use": "sig", "kid": id, "x": x, "y": y})
}

impl Signer {
    pub fn new(seed: &Key) -> anyhow::Result<Self> {
        let mut keys =
            seed.versions().iter().map(|seed| SigningKey::from_slice(seed)).collect::<Result<Vec<_>, _>>()?;
        let public_jwks: Vec<_> = keys.iter().map(to_public_jwk).collect();
        Ok(Self {
            key: keys.swap_remove(0),
            protected_header: BASE64
                .encode(json!({"alg": "ES256", "typ": "JOSE", "kid": public_jwks[0]["kid"]}).to_string()),
            key_set: json!({"keys": public_jwks}).to_string(),
        })
    }

    pub fn sign_card(&self, mut card: Value) -> Result<String> {
        // The official SDKs verify a card without its empty values, including those in extension parameters.
        let mut signed_card = card.clone();
        hub_model::card::prune_empty_values(&mut signed_card);
        let canonical_json = serde_json_canonicalizer::to_vec(&signed_card)
            .map_err(|_| Reason::Internal.with_message("cannot canonicalize the card for signing"))?;
        let signature: Signature =
            self.key.sign(format!("{}.{}", self.protected_header, BASE64.encode(canonical_json)).as_bytes());
        card["signatures"] =
            json!([{"protected": self.protected_header, "signature": BASE64.encode(signature.to_bytes())}]);
        Ok(card.to_string())
    }
}
