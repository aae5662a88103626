//! Hashes, tokens, and the keys derived from the hub's secrets.

use aws_lc_rs::{aead, constant_time, digest, hmac};
use base64::Engine;
use base64::engine::general_purpose::URL_SAFE_NO_PAD;
use hub_model::{Error, Reason, Result};

pub type Digest = [u8; 32];

/// Returns the SHA-256 digest of `segments`, each prefixed with its length.
pub fn compute_digest<'a>(segments: impl IntoIterator<Item = &'a [u8]>) -> Digest {
    let mut context = digest::Context::new(&digest::SHA256);
    for segment in segments {
        context.update(&(segment.len() as u64).to_be_bytes());
        context.update(segment);
    }
    context.finish().as_ref().try_into().expect("SHA-256 has 32 bytes")
}

pub fn hash_token(token: &str) -> Digest {
    compute_digest([token.as_bytes()])
}

pub fn generate_token(prefix: &str) -> String {
    format!("{prefix}{}", hex::encode(rand::random::<[u8; 24]>()))
}

pub fn is_equal_constant_time(left_bytes: &[u8], right_bytes: &[u8]) -> bool {
    constant_time::verify_slices_are_equal(left_bytes, right_bytes).is_ok()
}

/// A key for one purpose. During secret rotation it has two versions; the first signs and encrypts.
#[derive(Clone)]
pub struct Key(Vec<Digest>);

fn create_cipher(version: &Digest) -> aead::LessSafeKey {
    aead::LessSafeKey::new(aead::UnboundKey::new(&aead::AES_256_GCM_SIV, version).expect("the key has 32 bytes"))
}

impl Key {
    pub fn derive(secrets: &[impl AsRef<[u8]>], purpose: &str) -> Self {
        let derive_version = |secret: &[u8]| {
            let tag = hmac::sign(&hmac::Key::new(hmac::HMAC_SHA256, secret), purpose.as_bytes());
            tag.as_ref().try_into().expect("SHA-256 has 32 bytes")
        };
        Self(secrets.iter().map(AsRef::as_ref).map(derive_version).collect())
    }

    /// Returns this key without its secondary version.
    pub fn to_primary(&self) -> Self {
        Self(self.0.iter().take(1).copied().collect())
    }

    pub fn versions(&self) -> &[Digest] {
        &self.0
    }

    /// Encrypts `plaintext` with `context` as associated data, so decryption requires the same `context`.
    pub fn encrypt_bytes(&self, context: &[u8], plaintext: &[u8]) -> Vec<u8> {
        let (nonce, mut encrypted_bytes) = (rand::random(), plaintext.to_vec());
        create_cipher(&self.0[0])
            .seal_in_place_append_tag(
                aead::Nonce::assume_unique_for_key(nonce),
                aead::Aad::from(context),
                &mut encrypted_bytes,
            )
            .expect("plaintext is below the AES-GCM-SIV size limit");
        encrypted_bytes.extend(nonce);
        encrypted_bytes
    }

    pub fn decrypt_bytes(&self, context: &[u8], encrypted_bytes: &[u8]) -> Result<Vec<u8>> {
        let decrypt_with_version = |version| {
            let (ciphertext, nonce) = encrypted_bytes.split_last_chunk()?;
            let (nonce, mut ciphertext) = (aead::Nonce::assume_unique_for_key(*nonce), ciphertext.to_vec());
            create_cipher(version)
                .open_in_place(nonce, aead::Aad::from(context), &mut ciphertext)
                .ok()
                .map(|plaintext| plaintext.to_vec())
        };
        (self.0.iter().find_map(decrypt_with_version))
            .ok_or_else(|| Reason::Internal.with_message("cannot decrypt a stored secret with A2A_SECRET_KEY"))
    }

    /// Returns an opaque cursor for `position` that is valid only with the same `context` (caller and filter).
    pub fn encode_cursor(&self, context: &str, position: &str) -> String {
        URL_SAFE_NO_PAD.encode(self.encrypt_bytes(context.as_bytes(), position.as_bytes()))
    }

    /// Returns the position in `cursor`, or `None` if it is empty, which selects the first page.
    pub fn decode_cursor(&self, context: &str, cursor: &str) -> Result<Option<String>> {
        if cursor.is_empty() {
            return Ok(None);
        }
        let decrypted_bytes = URL_SAFE_NO_PAD
            .decode(cursor)
            .ok()
            .and_then(|encrypted_bytes| self.decrypt_bytes(context.as_bytes(), &encrypted_bytes).ok());
        let position = decrypted_bytes.and_then(|position| String::from_utf8(position).ok());
        position.map(Some).ok_or_else(|| Error::invalid("cursor", "was not issued for this list, filter and caller"))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_cursor_is_bound_to_its_context() {
        let key = Key::derive(&["secret"], "cursors");
        let cursor = key.encode_cursor("alice", "42");
        assert_eq!(key.decode_cursor("alice", &cursor).unwrap().as_deref(), Some("42"));
        assert!(key.decode_cursor("bob", &cursor).is_err());
        assert!(key.decode_cursor("alice", &cursor[1..]).is_err());
    }
}
