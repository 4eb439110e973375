//! TLS settings and failures. The server is verified by kube's own configuration of rustls.

use std::sync::Arc;

use kube::{Config, client::ConfigExt, config::AuthInfo};
use rustls::{
    CertificateError, ClientConfig, InconsistentKeys,
    crypto::{CryptoProvider, ring},
    pki_types::{PrivateKeyDer, pem::PemObject},
    sign::{CertifiedKey, SingleCertAndKey},
};

use crate::{error::innermost, pem};

/// The process's provider. rustls would panic rather than choose among several.
#[allow(deprecated, reason = "ring is the provider that kube builds in")]
fn provider() -> Arc<CryptoProvider> {
    if CryptoProvider::get_default().is_none() {
        let _another_came_first = ring::default_provider().install_default();
    }
    CryptoProvider::get_default().cloned().unwrap_or_else(|| ring::default_provider().into())
}

pub(crate) fn configure(
    config: &Config,
    certificate: Option<&Arc<CertifiedKey>>,
) -> Result<ClientConfig, String> {
    provider();
    // With the user in it, kube would run the exec plugin.
    let mut anonymous = config.clone();
    anonymous.auth_info = AuthInfo::default();
    let mut tls = anonymous.rustls_client_config().map_err(|error| {
        format!(
            "cannot load the certificate authorities to verify the server with: {}; \
             set a valid certificate-authority",
            innermost(&error)
        )
    })?;
    if let Some(certificate) = certificate {
        tls.client_auth_cert_resolver = Arc::new(SingleCertAndKey::from(certificate.clone()));
    }
    Ok(tls)
}

pub(crate) fn client_certificate(chain: &[u8], key: &[u8]) -> Result<Arc<CertifiedKey>, String> {
    let chain = pem::certificates("the client certificate", chain)?;
    let key = PrivateKeyDer::from_pem_slice(key)
        .map_err(|_| "the client key is not an unencrypted PEM key; decrypt or replace it")?;
    let key = provider().key_provider.load_private_key(key).map_err(|_| {
        "the client key is of a kind that rustls cannot use; have a certificate issued for \
         RSA with 2048 to 4096 bits, ECDSA with P-256 or P-384, or Ed25519"
    })?;
    let certified = CertifiedKey::new(chain.into_iter().map(Into::into).collect(), key);
    // rustls cannot parse an X.509 v1 certificate, and need not: it is the server that judges it.
    match certified.keys_match() {
        Err(rustls::Error::InconsistentKeys(InconsistentKeys::KeyMismatch)) => {
            Err("the client key does not belong to the client certificate; give a pair".into())
        }
        _ => Ok(certified.into()),
    }
}

/// The cause and the remedy, where the fault lies in a certificate or in the URL.
pub(crate) fn explain(error: &rustls::Error, name: &str) -> Option<String> {
    use CertificateError::*;
    let fault = match error {
        rustls::Error::InvalidCertificate(fault) => fault,
        rustls::Error::InvalidMessage(_) => {
            return Some("it does not speak TLS; check the scheme and the port in its URL".into());
        }
        _ => return None,
    };
    Some(match fault {
        UnknownIssuer | BadSignature => "its certificate is not signed by a trusted authority; \
            set certificate-authority to the certificate of the CA that signed it (the server's \
            own certificate is not enough, although kubectl accepts that)"
            .into(),
        NotValidForName | NotValidForNameContext { .. } => format!(
            "its certificate is not valid for {name:?}; use a name that the certificate lists, \
             in the URL or as tls-server-name"
        ),
        Expired | ExpiredContext { .. } | NotValidYet | NotValidYetContext { .. } => {
            format!("{fault}; renew the certificate, or correct this machine's clock")
        }
        _ => format!(
            "rustls does not accept its certificate ({fault}), although kubectl may; give the \
             server an X.509 v3 certificate for server authentication, signed by a separate CA"
        ),
    })
}
