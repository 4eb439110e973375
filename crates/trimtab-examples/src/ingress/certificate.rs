use k8s_openapi::api::core::v1::Secret;
use pem::Pem;
use rustls::{
    crypto::ring::sign::any_supported_type,
    pki_types::{CertificateDer, PrivateKeyDer, pem::PemObject},
    server::ParsedCertificate,
    sign::CertifiedKey,
};
use serde_json::{Value, json};

/// A TLS Secret as an entry of Caddy's `load_pem`, or what is wrong with it, in words that quote
/// none of it.
///
/// Caddy refuses a whole configuration for one bad certificate, and expands placeholders such as
/// `{file.…}` in PEM text. So the pair is checked here, and written anew from its bytes.
pub(super) fn read(secret: &Secret) -> Result<Value, &'static str> {
    let field =
        |name| secret.data.as_ref().and_then(|data| data.get(name)).map_or(&[][..], |it| &it.0);
    let chain =
        CertificateDer::pem_slice_iter(field("tls.crt")).collect::<Result<Vec<_>, _>>().ok();
    let chain = chain
        .filter(|all| {
            !all.is_empty() && all.iter().all(|it| ParsedCertificate::try_from(it).is_ok())
        })
        .ok_or("has no valid certificate in tls.crt")?;
    let key = PrivateKeyDer::from_pem_slice(field("tls.key")).or(Err("has no key in tls.key"))?;
    let signer = any_supported_type(&key).or(Err("has a key of a type that is not supported"))?;
    let pair = CertifiedKey::new(chain.clone(), signer);
    pair.keys_match().or(Err("has a key that is not its certificate's"))?;

    let label = match key {
        PrivateKeyDer::Pkcs1(_) => "RSA PRIVATE KEY",
        PrivateKeyDer::Sec1(_) => "EC PRIVATE KEY",
        _ => "PRIVATE KEY",
    };
    let chain: Vec<_> = chain.iter().map(|it| Pem::new("CERTIFICATE", it.to_vec())).collect();
    let key = Pem::new(label, key.secret_der());
    Ok(json!({"certificate": pem::encode_many(&chain), "key": pem::encode(&key)}))
}
