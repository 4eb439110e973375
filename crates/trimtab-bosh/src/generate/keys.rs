//! RSA keys, in the encodings that bosh uses.

use std::fmt::Display;

use md5::{Digest, Md5};
use rsa::PrivateKey;
use rsa::pkcs1::EncodeRsaPrivateKey;
use rsa::pkcs8::{EncodePublicKey, LineEnding};
use rsa::traits::PublicKeyParts;
use serde_json::{Value, json};
use ssh_key::Mpint;
use ssh_key::public::RsaPublicKey;

use crate::error::{Problem, Result};
use crate::field::Field;

/// Reads the option `key_length`.
pub(super) fn bits(options: &Field<'_>, default: usize) -> Result<usize> {
    let bits = options.optional("key_length", |length| match length.value.as_u64() {
        Some(0) => Ok(default),
        Some(bits @ (2048 | 3072 | 4096)) => Ok(bits as usize),
        _ => Err(length.expected("2048, 3072 or 4096")),
    })?;
    Ok(bits.unwrap_or(default))
}

pub(super) fn failed(cause: impl Display) -> Problem {
    format!("cannot be generated: {cause}; check its options")
}

pub(super) fn private(bits: usize) -> Result<PrivateKey, Problem> {
    PrivateKey::new(&mut rand::rng(), bits).map_err(failed)
}

pub(super) fn pem(key: &PrivateKey) -> Result<String, Problem> {
    Ok(key.to_pkcs1_pem(LineEnding::LF).map_err(failed)?.to_string())
}

pub(super) fn rsa(bits: usize) -> Result<Value, Problem> {
    let key = private(bits)?;
    let public = key.as_public_key().to_public_key_pem(LineEnding::LF).map_err(failed)?;
    Ok(json!({"private_key": pem(&key)?, "public_key": public}))
}

pub(super) fn ssh(bits: usize) -> Result<Value, Problem> {
    let key = private(bits)?;
    let number = |bytes: Box<[u8]>| Mpint::from_bytes(&bytes).map_err(failed);
    let public =
        RsaPublicKey::new(number(key.e_bytes())?, number(key.n_bytes())?).map_err(failed)?;
    let public = ssh_key::PublicKey::from(public);
    let digest = Md5::digest(public.to_bytes().map_err(failed)?);
    let fingerprint: Vec<_> = digest.iter().map(|byte| format!("{byte:02x}")).collect();
    Ok(json!({
        "private_key": pem(&key)?,
        "public_key": public.to_openssh().map_err(failed)? + "\n",
        "public_key_fingerprint": fingerprint.join(":"),
    }))
}
