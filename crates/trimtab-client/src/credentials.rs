//! What a request presents to prove who the user is.

use std::sync::Arc;

use base64::{Engine, engine::general_purpose::STANDARD};
use http::HeaderValue;
use k8s_openapi::jiff::Timestamp;
use rustls::sign::CertifiedKey;

#[derive(Clone, Default)]
pub(crate) struct Credentials {
    pub(crate) authorization: Option<HeaderValue>,
    pub(crate) certificate: Option<Arc<CertifiedKey>>,
    pub(crate) expiry: Option<Timestamp>,
}

impl Credentials {
    pub(crate) fn has_certificate_of(&self, other: &Self) -> bool {
        self.certificate.as_ref().map(|it| &it.cert)
            == other.certificate.as_ref().map(|it| &it.cert)
    }
}

pub(crate) fn bearer(token: &str) -> Result<HeaderValue, String> {
    sensitive(format!("Bearer {}", token.trim()))
}

pub(crate) fn basic(user: &str, password: &str) -> Result<HeaderValue, String> {
    sensitive(format!("Basic {}", STANDARD.encode(format!("{user}:{password}"))))
}

fn sensitive(text: String) -> Result<HeaderValue, String> {
    let mut value = HeaderValue::try_from(text)
        .map_err(|_| "the token has a line break or a control character in it; remove that")?;
    value.set_sensitive(true);
    Ok(value)
}
