//! One certificate, with a CA of its own.

use std::time::{Duration, SystemTime};

use rcgen::{
    BasicConstraints, CertificateParams, CertifiedIssuer, DnType, ExtendedKeyUsagePurpose, IsCa,
    KeyPair, KeyUsagePurpose,
};
use rustls::{
    RootCertStore,
    client::{verify_server_cert_signed_by_trust_anchor, verify_server_name},
    pki_types::{CertificateDer, ServerName, UnixTime, pem::PemObject},
    server::ParsedCertificate,
};
use trimtab_controller::Result;

use super::{load, provider};

/// All in PEM. The CA's key signs this one certificate, and is not kept.
#[derive(Clone, PartialEq)]
pub(super) struct Issued {
    pub(super) ca: Vec<u8>,
    pub(super) certificate: Vec<u8>,
    pub(super) key: Vec<u8>,
}

impl Issued {
    /// It is valid since long ago, so that no clock can be too early for it.
    pub(super) fn new(hosts: &[String], until: SystemTime) -> Result<Self> {
        let mut ca = CertificateParams::default();
        ca.distinguished_name
            .push(DnType::CommonName, format!("trimtab webhook CA {:08x}", fastrand::u32(..)));
        (ca.is_ca, ca.not_after) = (IsCa::Ca(BasicConstraints::Constrained(0)), until.into());
        ca.key_usages = vec![KeyUsagePurpose::KeyCertSign];
        let ca = CertifiedIssuer::self_signed(ca, KeyPair::generate()?)?;

        let (mut leaf, key) = (CertificateParams::new(hosts)?, KeyPair::generate()?);
        leaf.distinguished_name.push(DnType::CommonName, "trimtab webhook");
        (leaf.not_after, leaf.use_authority_key_identifier_extension) = (until.into(), true);
        leaf.extended_key_usages = vec![ExtendedKeyUsagePurpose::ServerAuth];
        let certificate = leaf.signed_by(&key, &ca)?.pem().into();
        Ok(Self { ca: ca.pem().into(), certificate, key: key.serialize_pem().into() })
    }

    /// Whether a client that trusts its CA would accept it at that time, under each of the names.
    pub(super) fn is_valid(&self, hosts: &[String], at: SystemTime) -> bool {
        let verify = || {
            let pair = load(&self.certificate, &self.key).ok()?;
            let leaf = ParsedCertificate::try_from(pair.cert.first()?).ok()?;
            let at = UnixTime::since_unix_epoch(
                at.duration_since(SystemTime::UNIX_EPOCH).unwrap_or(Duration::ZERO),
            );
            let algorithms = provider().signature_verification_algorithms.all;
            verify_server_cert_signed_by_trust_anchor(
                &leaf,
                &roots(&self.ca)?,
                &[],
                at,
                algorithms,
            )
            .ok()?;
            hosts.iter().all(|host| names(&self.certificate, host)).then_some(())
        };
        verify().is_some()
    }
}

/// The CA as a trust anchor, if it is a certificate.
pub(super) fn roots(ca: &[u8]) -> Option<RootCertStore> {
    let mut roots = RootCertStore::empty();
    roots.add(CertificateDer::from_pem_slice(ca).ok()?).ok()?;
    Some(roots)
}

/// Whether the first certificate of the chain is for this host.
pub(super) fn names(chain: &[u8], host: &str) -> bool {
    let (Ok(leaf), Ok(host)) = (CertificateDer::from_pem_slice(chain), ServerName::try_from(host))
    else {
        return false;
    };
    ParsedCertificate::try_from(&leaf).and_then(|leaf| verify_server_name(&leaf, &host)).is_ok()
}
