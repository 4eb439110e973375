//! The certificate that the server presents: from files, or made and rotated by the operator.

mod bundle;
mod files;
mod issued;
mod keeper;
mod rotation;

use std::{convert::Infallible, sync::Arc};

use parking_lot::Mutex;
use rustls::{
    crypto::CryptoProvider,
    pki_types::{CertificateDer, PrivateKeyDer, pem::PemObject},
    server::{ClientHello, ResolvesServerCert},
    sign::CertifiedKey,
};
use trimtab_controller::{Error, Result, internal::Env};

pub(crate) use self::rotation::check_lifetime;
use crate::{Webhooks, endpoint::Endpoint};

#[allow(deprecated, reason = "kube builds rustls with ring")]
pub(crate) fn provider() -> Arc<CryptoProvider> {
    rustls::crypto::ring::default_provider().into()
}

/// The certificate for new connections.
#[derive(Debug, Default)]
pub(crate) struct Current(Mutex<Option<Arc<CertifiedKey>>>);

impl ResolvesServerCert for Current {
    fn resolve(&self, _: ClientHello<'_>) -> Option<Arc<CertifiedKey>> {
        self.0.lock().clone()
    }
}

impl Current {
    /// Serves this pair from now on, unless it is malformed.
    fn set(&self, chain: &[u8], key: &[u8]) -> Result<()> {
        *self.0.lock() = Some(load(chain, key)?.into());
        Ok(())
    }
}

/// Reads a chain and its key from PEM. The parser's errors may quote the key, so they are left out.
fn load(chain: &[u8], key: &[u8]) -> Result<CertifiedKey> {
    let chain = CertificateDer::pem_slice_iter(chain).collect::<Result<Vec<_>, _>>();
    let chain = chain
        .ok()
        .filter(|it| !it.is_empty())
        .ok_or_else(|| Error::retry("tls.crt is not a PEM certificate"))?;
    let key = PrivateKeyDer::from_pem_slice(key)
        .map_err(|_| Error::retry("tls.key is not a PEM private key"))?;
    CertifiedKey::from_der(chain, key, &provider())
        .map_err(|error| Error::retry(error).context("tls.key cannot be used with tls.crt"))
}

/// Keeps `current` up to date, and marks `env` ready once it can be served.
pub(crate) async fn keep(
    webhooks: &Webhooks,
    endpoint: &Endpoint<'_>,
    env: &Env,
    current: &Current,
) -> Infallible {
    match &endpoint.cert_dir {
        Some(folder) => {
            files::keep(folder, &endpoint.hosts().pop().unwrap_or_default(), env, current).await
        }
        None => keeper::Keeper::new(webhooks, endpoint, env, current).keep().await,
    }
}
