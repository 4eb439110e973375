//! X.509 certificates, with the subject and the extensions that bosh gives them.

use std::net::IpAddr;
use std::time::Duration;

use rsa::PrivateKey;
use rsa::pkcs1v15::{Signature, SigningKey};
use serde_json::{Value, json};
use sha2::Sha256;
use x509_cert::attr::AttributeTypeAndValue;
use x509_cert::builder::profile::BuilderProfile;
use x509_cert::builder::{self, Builder, CertificateBuilder};
use x509_cert::der::asn1::{Any, Ia5String};
use x509_cert::der::oid::ObjectIdentifier;
use x509_cert::der::oid::db::{rfc4519, rfc5280};
use x509_cert::der::pem::LineEnding;
use x509_cert::der::{self, EncodePem, Tag};
use x509_cert::ext::pkix::name::GeneralName;
use x509_cert::ext::pkix::{
    AuthorityKeyIdentifier, BasicConstraints, ExtendedKeyUsage, KeyUsage, KeyUsages,
    SubjectAltName, SubjectKeyIdentifier,
};
use x509_cert::ext::{Extension, ToExtension};
use x509_cert::name::{Name, RdnSequence};
use x509_cert::serial_number::SerialNumber;
use x509_cert::spki::SubjectPublicKeyInfoRef;
use x509_cert::time::Validity;
use x509_cert::{Certificate, SubjectPublicKeyInfo, TbsCertificate};

use super::authority::Authority;
use super::keys;
use crate::error::{Problem, Result};
use crate::field::Field;
use crate::vars::Vars;

const OPTIONS: &[&str] = &[
    "alternative_names",
    "ca",
    "common_name",
    "duration",
    "extended_key_usage",
    "is_ca",
    "key_length",
    "organization",
];

const ORGANIZATION: &str = "Cloud Foundry";

pub(super) struct Request {
    pub(super) ca: Option<String>,
    is_ca: bool,
    subject: Name,
    alternative_names: Vec<GeneralName>,
    usages: Vec<ObjectIdentifier>,
    days: u32,
    bits: usize,
    /// All of the above, as the manifest words it.
    #[cfg(feature = "operator")]
    pub(super) settings: Value,
}

impl Request {
    pub(super) fn read(options: &Field<'_>) -> Result<Self> {
        options.only(OPTIONS)?;
        let text = |key| {
            Ok::<_, crate::Error>(
                options.optional(key, Field::text)?.filter(|text| !text.is_empty()),
            )
        };
        let (ca, is_ca) = (text("ca")?, options.optional("is_ca", Field::flag)?.unwrap_or(false));
        if ca.is_none() && !is_ca {
            return Err(options.error("names no CA; set ca, or is_ca: true for a root"));
        }
        let mut usages =
            options.each("extended_key_usage", |usage| match usage.value.as_str() {
                Some("server_auth") => Ok(rfc5280::ID_KP_SERVER_AUTH),
                Some("client_auth") => Ok(rfc5280::ID_KP_CLIENT_AUTH),
                _ => Err(usage.expected("server_auth or client_auth")),
            })?;
        if usages.is_empty() {
            usages.push(rfc5280::ID_KP_SERVER_AUTH);
        }
        let days = options.optional("duration", |days| days.count(1_000_000))?;
        let days = days.filter(|&days| days > 0).unwrap_or(365);
        let (organization, common_name) = (text("organization")?, text("common_name")?);
        let bits = keys::bits(options, 3072)?;
        Ok(Self {
            #[cfg(feature = "operator")]
            settings: {
                use std::collections::BTreeSet;
                let names = BTreeSet::from_iter(options.each("alternative_names", Field::text)?);
                let usages = BTreeSet::from_iter(usages.iter().map(ToString::to_string));
                let organization = organization.as_deref().unwrap_or(ORGANIZATION);
                json!([ca, is_ca, organization, common_name, names, usages, days, bits])
            },
            ca,
            is_ca,
            subject: subject(organization, common_name)
                .map_err(|_| options.error("has a name that is too long; shorten it"))?,
            alternative_names: options.each("alternative_names", alternative_name)?,
            usages,
            days,
            bits,
        })
    }

    pub(super) fn make(&self, vars: &Vars) -> Result<Value, Problem> {
        let authority = self.ca.as_ref().map(|name| Authority::read(name, vars)).transpose()?;
        let key = keys::private(self.bits)?;
        let certificate = self.sign(&key, authority.as_ref()).map_err(keys::failed)?;
        let ca = authority.as_ref().map_or(&certificate, |authority| &authority.certificate);
        Ok(json!({
            "ca": ca.to_pem(LineEnding::LF).map_err(keys::failed)?,
            "certificate": certificate.to_pem(LineEnding::LF).map_err(keys::failed)?,
            "private_key": keys::pem(&key)?,
        }))
    }

    fn sign(
        &self,
        key: &PrivateKey,
        authority: Option<&Authority>,
    ) -> builder::Result<Certificate> {
        let rng = &mut rand::rng();
        let issuer = authority.map(|authority| authority.certificate.tbs_certificate());
        let signer = authority.map_or(key, |authority| &authority.key);
        CertificateBuilder::new(
            Profile { request: self, issuer },
            SerialNumber::generate(rng),
            Validity::from_now(Duration::from_hours(24 * u64::from(self.days)))?,
            SubjectPublicKeyInfo::from_key(key.as_public_key())?,
        )?
        .build_with_rng::<_, Signature, _>(&SigningKey::<Sha256>::new(signer.clone()), rng)
    }
}

fn subject(organization: Option<String>, common_name: Option<String>) -> der::Result<Name> {
    let mut name = RdnSequence::default();
    for (oid, tag, text) in [
        (rfc4519::C, Tag::PrintableString, Some("US")),
        (rfc4519::O, Tag::Utf8String, organization.as_deref().or(Some(ORGANIZATION))),
        (rfc4519::CN, Tag::Utf8String, common_name.as_deref()),
    ] {
        let Some(text) = text else { continue };
        let value = Any::new(tag, text.as_bytes())?;
        name.push(vec![AttributeTypeAndValue { oid, value }].try_into()?);
    }
    Ok(Name::hazmat_from_rdn_sequence(name))
}

fn alternative_name(field: &Field<'_>) -> Result<GeneralName> {
    let text = field.text()?;
    if let Ok(address) = text.parse::<IpAddr>() {
        return Ok(address.into());
    }
    let name =
        Ia5String::new(&text).map_err(|_| field.error("is not ASCII; write it in Punycode"))?;
    Ok(GeneralName::DnsName(name))
}

struct Profile<'a> {
    request: &'a Request,
    /// None for a root.
    issuer: Option<&'a TbsCertificate>,
}

impl BuilderProfile for Profile<'_> {
    fn get_issuer(&self, subject: &Name) -> Name {
        self.issuer.map_or(subject, |issuer| issuer.subject()).clone()
    }

    fn get_subject(&self) -> Name {
        self.request.subject.clone()
    }

    fn build_extensions(
        &self,
        key: SubjectPublicKeyInfoRef<'_>,
        issuer_key: SubjectPublicKeyInfoRef<'_>,
        _: &TbsCertificate,
    ) -> builder::Result<Vec<Extension>> {
        let Request { is_ca, subject, alternative_names, usages, .. } = self.request;
        // Key ids let verifiers tell a leaf from a CA of the same name. Tools derive them in
        // different ways, so the CA's own is used where it has one.
        let issuer_id = self.issuer.map(|issuer| issuer.get_extension()).transpose()?.flatten();
        let SubjectKeyIdentifier(issuer_id) = match issuer_id {
            Some((_, id)) => id,
            None => issuer_key.try_into()?,
        };
        let issuer_id =
            AuthorityKeyIdentifier { key_identifier: Some(issuer_id), ..Default::default() };
        let key_usage = KeyUsage(if *is_ca {
            KeyUsages::KeyCertSign | KeyUsages::CRLSign
        } else {
            KeyUsages::DigitalSignature | KeyUsages::KeyEncipherment
        });
        let constraints = BasicConstraints { ca: *is_ca, path_len_constraint: None };
        let mut extensions = vec![
            (true, &constraints).to_extension(subject, &[])?,
            key_usage.to_extension(subject, &[])?,
            SubjectKeyIdentifier::try_from(key)?.to_extension(subject, &[])?,
            issuer_id.to_extension(subject, &[])?,
        ];
        if !is_ca {
            extensions.push(ExtendedKeyUsage(usages.clone()).to_extension(subject, &[])?);
            if !alternative_names.is_empty() {
                extensions
                    .push(SubjectAltName(alternative_names.clone()).to_extension(subject, &[])?);
            }
        }
        Ok(extensions)
    }
}
