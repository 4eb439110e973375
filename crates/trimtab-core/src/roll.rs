use hmac::{Hmac, KeyInit, Mac};
use serde_json::{Value, json};
use sha2::Sha256;

use crate::hash::{Digest, canonical};

/// Folds one more input into the fingerprint that rolls a workload.
///
/// `key` is the uid of a Secret, so that whoever can read the workload but not the Secret cannot
/// test a guess at `content`. It is empty for an input that is not secret.
pub fn fingerprint(previous: Option<&str>, key: &str, content: &Value) -> String {
    // HMAC takes a key of any length.
    let digest = Hmac::<Sha256>::new_from_slice(key.as_bytes())
        .map(|mac| mac.chain_update(canonical(&json!([previous, content]))).finalize());
    digest.map(|digest| Digest::truncate(&digest.into_bytes()).hex()).unwrap_or_default()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_fingerprint_is_pinned_because_a_change_rolls_every_workload() {
        assert_eq!(fingerprint(None, "", &json!({"a": "1"})), "cf97469a788cfa8487405e0d43ec5c9f");
        assert_eq!(
            fingerprint(Some("x"), "uid", &json!({"a": "1"})),
            "e9568c13b7cb24b7e12b75281e009d05"
        );
    }
}
