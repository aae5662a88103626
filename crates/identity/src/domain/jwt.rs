//! Owner, guest and task JWTs. All use HS256, with separate keys.

use hub_model::{Error, Reason, Result};
use jsonwebtoken::errors::ErrorKind;
use jsonwebtoken::{Algorithm, DecodingKey, EncodingKey, Header, Validation};
use serde::de::DeserializeOwned;
use serde::{Deserialize, Serialize};

#[derive(Clone, Serialize, Deserialize)]
pub struct OwnerClaims {
    pub sub: String,
    pub exp: f64,
    pub iat: Option<f64>,
    /// In the hub's own tokens, the tenant's `owner_tokens_since` when the password was checked.
    pub hub_since: Option<i64>,
}

#[derive(Clone, Serialize, Deserialize)]
pub struct GuestClaims {
    pub jti: String,
    pub sub: String,
    pub aud: String,
    pub exp: i64,
    pub scopes: Vec<String>,
}

#[derive(Clone, Serialize, Deserialize)]
pub struct TaskClaims {
    pub agent: i64,
    /// The agent's token generation, which changes when it is revoked.
    pub generation: Option<i64>,
    pub task: String,
    pub issued_at: i64,
    pub expires_at: i64,
}

/// Signs `claims` with `secrets[0]`.
pub fn sign_token(secrets: &[impl AsRef<[u8]>], claims: &impl Serialize) -> Result<String> {
    EncodingKey::from_secret(secrets[0].as_ref())
        .and_then(|key| jsonwebtoken::encode(&Header::new(Algorithm::HS256), claims, &key))
        .map_err(|_| Reason::Internal.with_message("a token could not be signed"))
}

/// Does not validate `exp`: the caller compares it with the database time.
fn create_validation() -> Validation {
    let mut validation = Validation::new(Algorithm::HS256);
    (validation.validate_exp, validation.validate_nbf, validation.leeway) = (false, true, 5);
    validation.required_spec_claims.clear();
    validation
}

/// Returns the result for the first secret whose signature matches.
fn decode_claims<C: DeserializeOwned + Clone>(
    secrets: &[impl AsRef<[u8]>],
    token: &str,
    validation: &Validation,
) -> Result<C, ErrorKind> {
    let keys = secrets.iter().flat_map(|secret| DecodingKey::from_secret(secret.as_ref()));
    keys.map(|key| jsonwebtoken::decode(token, &key, validation).map_err(|error| error.into_kind()))
        .find(|result| !matches!(result, Err(ErrorKind::InvalidSignature)))
        .map_or(Err(ErrorKind::InvalidSignature), |result| result.map(|token| token.claims))
}

/// The audience is not validated here: the token's database row references its agent.
pub fn verify_guest_token(secrets: &[impl AsRef<[u8]>], token: &str) -> Option<GuestClaims> {
    let mut validation = create_validation();
    validation.validate_aud = false;
    decode_claims(secrets, token, &validation).ok()
}

pub fn verify_task_token(secrets: &[impl AsRef<[u8]>], token: &str) -> Option<TaskClaims> {
    decode_claims(secrets, token, &create_validation()).ok()
}

/// The keys of owner tokens, and the `aud` and `iss` values that are accepted (RFC 8725, 3.8 and 3.9).
pub struct OwnerJwtVerifier {
    pub secrets: Vec<Vec<u8>>,
    validation: Validation,
}

impl OwnerJwtVerifier {
    pub fn new(secrets: Vec<Vec<u8>>, audiences: &[String], issuers: &[String]) -> Self {
        let mut validation = create_validation();
        validation.set_audience(audiences);
        validation.set_issuer(issuers);
        Self { secrets, validation }
    }

    pub fn verify_token(&self, token: &str) -> Result<OwnerClaims> {
        let describe_mismatch = |claim, variable| {
            Error::invalid_credential().with_hint(format!(
                "The token's `{claim}` is not accepted. The operator lists the values in {variable}."
            ))
        };
        decode_claims(&self.secrets, token, &self.validation).map_err(|kind| match kind {
            ErrorKind::InvalidAudience => describe_mismatch("aud", "A2A_OWNER_JWT_AUDIENCE"),
            ErrorKind::InvalidIssuer => describe_mismatch("iss", "A2A_OWNER_JWT_ISSUER"),
            _ => Error::invalid_credential(),
        })
    }
}

#[cfg(test)]
mod tests {
    use serde_json::{Value, json};

    use super::*;

    const SECRETS: [[u8; 32]; 2] = [[1; 32], [2; 32]];

    fn is_accepted(allowed_values: &[String], secret: [u8; 32], mut claims: Value) -> bool {
        (claims["sub"], claims["exp"]) = (json!("ana"), json!(1));
        let verifier = OwnerJwtVerifier::new(SECRETS.map(Vec::from).into(), allowed_values, allowed_values);
        verifier.verify_token(&sign_token(&[secret], &claims).unwrap()).is_ok()
    }

    #[test]
    fn audience_and_issuer_are_validated_when_present() {
        let allowed_values = ["hub".to_owned()];
        for secret in SECRETS {
            for claims in [json!({}), json!({"aud": "hub", "iss": "hub"}), json!({"aud": ["billing", "hub"]})] {
                assert!(is_accepted(&allowed_values, secret, claims.clone()), "{claims}");
            }
            for claims in [json!({"aud": "billing"}), json!({"aud": []}), json!({"aud": 1}), json!({"iss": "other"})] {
                assert!(!is_accepted(&allowed_values, secret, claims.clone()), "{claims}");
            }
        }
        assert!(!is_accepted(&allowed_values, [3; 32], json!({})));
    }

    #[test]
    fn empty_lists_accept_only_tokens_without_the_claims() {
        assert!(is_accepted(&[], SECRETS[0], json!({})));
        assert!(!is_accepted(&[], SECRETS[0], json!({"aud": "hub"})));
        assert!(!is_accepted(&[], SECRETS[0], json!({"iss": "hub"})));
    }
}
