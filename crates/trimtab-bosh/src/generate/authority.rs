//! A CA, as read from the value of a variable.

use rsa::PrivateKey;
use rsa::pkcs1::DecodeRsaPrivateKey;
use rsa::pkcs8::DecodePrivateKey;
use serde_json::Value;
use x509_cert::der::Decode;
use x509_cert::ext::pkix::BasicConstraints;
use x509_cert::{Certificate, SubjectPublicKeyInfo, Version};

use crate::error::Problem;
use crate::vars::Vars;

pub(super) struct Authority {
    pub(super) certificate: Certificate,
    pub(super) key: PrivateKey,
}

impl Authority {
    pub(super) fn read(name: &str, vars: &Vars) -> Result<Self, Problem> {
        let unusable = |problem| format!("cannot be signed by {name:?}, {problem}");
        let value = vars.get(name).unwrap_or(&Value::Null);
        let certificate = certificate(&value["certificate"])
            .ok_or_else(|| unusable("whose field certificate is missing or not PEM; correct it"))?;
        let key = first_block(&value["private_key"])
            .and_then(|der| {
                PrivateKey::from_pkcs1_der(&der).ok().or_else(|| PrivateKey::from_pkcs8_der(&der).ok())
            })
            .ok_or_else(|| {
                unusable("whose field private_key is missing or not an unencrypted RSA key in PEM; correct it")
            })?;

        let content = certificate.tbs_certificate();
        let public = SubjectPublicKeyInfo::from_key(key.as_public_key()).ok();
        if public.as_ref() != Some(content.subject_public_key_info()) {
            return Err(unusable("whose private_key is not that of its certificate; correct it"));
        }
        let constraints = content.get_extension::<BasicConstraints>().ok().flatten();
        // Version 1 has no extensions, and verifiers take such a root for a CA.
        if !constraints.map_or(content.version() == Version::V1, |(_, constraints)| constraints.ca)
        {
            return Err(unusable("which is no CA; name a certificate that has is_ca: true"));
        }
        Ok(Self { certificate, key })
    }
}

/// Whether two PEM texts start with the same certificate. What is unreadable counts as the same,
/// so that a damaged CA never has working certificates thrown away.
pub(super) fn same(recorded: &Value, current: &Value) -> bool {
    certificate(recorded)
        .zip(certificate(current))
        .is_none_or(|(recorded, current)| recorded == current)
}

fn certificate(pem: &Value) -> Option<Certificate> {
    Certificate::from_der(&first_block(pem)?).ok()
}

/// The DER of the first block of a PEM text, which may be a chain, indented, or between comments.
fn first_block(pem: &Value) -> Option<Vec<u8>> {
    let lines = pem.as_str()?.lines().map(str::trim).filter(|line| !line.is_empty());
    let lines: Vec<_> = lines.skip_while(|line| !line.starts_with("-----BEGIN")).collect();
    pem::parse(lines.join("\n")).ok().map(pem::Pem::into_contents)
}
