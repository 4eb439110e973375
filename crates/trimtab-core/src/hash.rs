//! Hashes of JSON values that depend on neither key order nor serde_json's features.
//!
//! The encoding is a stored format, so a library for canonical JSON cannot take its place.

use serde_json::Value;
use sha2::{Digest as _, Sha256};

/// The first 128 bits of a SHA-256.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(crate) struct Digest(u128);

impl Digest {
    pub(crate) fn of(value: &Value) -> Self {
        Self::truncate(&Sha256::digest(canonical(value)))
    }

    pub(crate) fn truncate(hash: &[u8]) -> Self {
        Self(hash.iter().take(16).fold(0, |sum, byte| sum << 8 | u128::from(*byte)))
    }

    pub(crate) fn hex(self) -> String {
        format!("{:032x}", self.0)
    }
}

/// A prefix-free encoding with sorted keys. Stamps in clusters depend on every byte of it.
pub(crate) fn canonical(value: &Value) -> Vec<u8> {
    let mut out = Vec::with_capacity(1024);
    encode(value, &mut out);
    out
}

fn encode(value: &Value, out: &mut Vec<u8>) {
    match value {
        Value::Null => out.push(b'n'),
        Value::Bool(flag) => out.push(if *flag { b't' } else { b'f' }),
        Value::Number(number) => match (number.as_i128(), number.as_f64()) {
            (Some(whole), _) => text(b'i', &whole.to_string(), out),
            (None, fraction) => text(b'd', &fraction.unwrap_or(0.0).to_bits().to_string(), out),
        },
        Value::String(string) => text(b's', string, out),
        Value::Array(list) => {
            out.push(b'[');
            list.iter().for_each(|item| encode(item, out));
            out.push(b']');
        }
        Value::Object(map) => {
            let mut entries: Vec<_> = map.iter().collect();
            entries.sort_unstable_by_key(|(key, _)| *key);
            out.push(b'{');
            for (key, value) in entries {
                text(b's', key, out);
                encode(value, out);
            }
            out.push(b'}');
        }
    }
}

fn text(tag: u8, text: &str, out: &mut Vec<u8>) {
    out.push(tag);
    out.extend((text.len() as u64).to_be_bytes());
    out.extend(text.as_bytes());
}
