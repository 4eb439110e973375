//! Certificates and keys, which a kubeconfig has either as data or as a path.

use base64::{Engine, engine::general_purpose::STANDARD_PAD_INDIFFERENT};
use rustls::pki_types::{CertificateDer, pem::PemObject};

/// The bytes of `FIELD-data`, or else those of the file that `FIELD` names.
pub(crate) fn read(
    field: &str,
    data: Option<&str>,
    file: Option<&str>,
) -> Result<Option<Vec<u8>>, String> {
    let decode = |data: &str| {
        STANDARD_PAD_INDIFFERENT
            .decode(data.split_whitespace().collect::<String>())
            .map_err(|_| format!("{field}-data is not base64; encode the whole PEM file"))
    };
    let open = |file: &str| {
        if file.contains("-----BEGIN") || file.contains("LS0tLS1CRUdJTi") {
            return Err(format!("{field} must be a path; put the base64 text in {field}-data"));
        }
        std::fs::read(file)
            .map_err(|error| format!("cannot read {field} {file:?}: {error}; correct the path"))
    };
    data.map(decode).or_else(|| file.map(open)).transpose()
}

pub(crate) fn certificates(field: &str, pem: &[u8]) -> Result<Vec<Vec<u8>>, String> {
    let found = CertificateDer::pem_slice_iter(pem).map(|der| der.map(|der| der.to_vec()));
    let found = found.collect::<Result<Vec<_>, _>>().ok().filter(|found| !found.is_empty());
    found.ok_or_else(|| format!("{field} holds no valid certificate; give one in PEM format"))
}

/// As [`read`], for the certificates of authorities.
pub(crate) fn authorities(
    field: &str,
    data: Option<&str>,
    file: Option<&str>,
) -> Result<Option<Vec<Vec<u8>>>, String> {
    read(field, data, file)?.map(|pem| certificates(field, &pem)).transpose()
}
