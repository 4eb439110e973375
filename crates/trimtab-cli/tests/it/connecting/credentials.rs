use std::{
    fs,
    os::unix::fs::PermissionsExt,
    sync::{
        Arc,
        atomic::{AtomicUsize, Ordering::SeqCst},
    },
};

use anyhow::Result;
use base64::{
    Engine,
    engine::general_purpose::{STANDARD, URL_SAFE_NO_PAD},
};
use rcgen::{KeyPair, SigningKey};
use serde_json::json;
use trimtab::runtime::{Kind, Kubernetes, Runtime};
use trimtab_testkit::Cluster;

use super::{
    FOUND, GET, Home, SECRET, credential,
    servers::{Authority, Server, response},
};
use crate::shell::config_map;

#[tokio::test]
async fn an_exec_plugin_runs_once_and_does_not_get_the_manifests() -> Result<()> {
    let mut home = Home::new().await?;
    let (token, namespace) = (home.take_token(), home.cluster.namespace().await?);
    let spy = r#"read -r line; printf %s "$line$KUBERNETES_EXEC_INFO" > seen"#;
    home.use_plugin(&format!("{spy}\n{}", credential(json!({"token": token}))))?;
    home.user()["exec"]["provideClusterInfo"] = true.into();
    home.save()?;
    let line = format!("apply -f - --set shop --wait -n {namespace}");
    home.run(&line, &[], &config_map("a", "{}")).await?.expect(0, "1 create");
    assert_eq!(home.plugin_runs()?, 1);
    let seen: serde_json::Value = serde_json::from_slice(&fs::read(home.path("seen"))?)?;
    assert_eq!(seen["spec"]["interactive"], false);
    assert_eq!(seen["spec"]["cluster"]["server"], home.server()["server"]);
    Ok(())
}

#[tokio::test]
async fn nothing_that_a_failing_plugin_prints_is_shown() -> Result<()> {
    let mut home = Home::new().await?;
    let token = credential(json!({"token": SECRET}));
    for (script, expected) in [
        (format!("{token}; {token} >&2; exit 3"), "\"/bin/sh\" failed (exit status: 3)"),
        (format!("echo 'status: [{SECRET}'"), "printed no valid ExecCredential"),
        (credential(json!({"expirationTimestamp": SECRET})), "printed no valid ExecCredential"),
        (credential(json!({"clientKeyData": SECRET})), "gave no token"),
        (credential(json!({"token": format!("{SECRET}\n{SECRET}")})), "line break"),
        (token.replace("/v1", "/v1beta1"), "correct exec.apiVersion"),
        (token, "does not accept these credentials"),
    ] {
        home.use_plugin(&script)?;
        home.get(&[]).await?.expect(2, expected);
        assert_eq!(home.plugin_runs()?, 1, "{script}");
    }
    home.user()["exec"]["command"] = "./none".into();
    home.user()["exec"]["installHint"] = "ask the platform team".into();
    home.get(&[]).await?.expect(2, "was not found; ask the platform team");

    let script = home.write("gcloud", format!("echo {SECRET}; exit 1"))?;
    let config = json!({"cmd-path": "/bin/sh", "cmd-args": script});
    *home.user() = json!({"auth-provider": {"name": "gcp", "config": config}});
    home.get(&[]).await?.expect(2, "the auth-provider failed");
    Ok(())
}

#[tokio::test]
async fn credentials_are_renewed_when_they_expire_or_are_refused() -> Result<()> {
    let mut home = Home::new().await?;
    let valid = Arc::new(AtomicUsize::new(1));
    let wanted = valid.clone();
    let front = Server::http(None, home.cluster.client(), move |request| {
        let is_valid =
            request.headers()["authorization"] == format!("Bearer t{}", wanted.load(SeqCst));
        response(401, None, "").filter(|_| !is_valid)
    })
    .await?;
    *home.server() = json!({"server": format!("http://{}", front.address)});
    let expired = json!({"token": "t0", "expirationTimestamp": "2000-01-01T00:00:00Z"});
    home.use_plugin("read -r line < next; eval \"$line\"; echo \"$THEN\" > next")?;
    home.user()["exec"]["env"] =
        json!([{"name": "THEN", "value": credential(json!({"token": "t1"}))}]);
    home.write("next", credential(expired))?;

    let cluster = Kubernetes::from_kubeconfig(Some(home.save()?.as_ref()), None).await?;
    let kind = Kind::new("v1", "Namespace");
    assert!(cluster.read(&kind, None, "default").await?.is_some());
    assert_eq!(home.plugin_runs()?, 2);

    valid.store(2, SeqCst);
    home.write("next", credential(json!({"token": "t2"})))?;
    assert!(cluster.read(&kind, None, "default").await?.is_some());
    assert_eq!(home.plugin_runs()?, 3);
    Ok(())
}

#[tokio::test]
async fn a_token_can_come_from_a_provider_and_a_user_can_be_impersonated() -> Result<()> {
    let mut home = Home::new().await?;
    let config = json!({"id-token": home.take_token()});
    *home.user() = json!({"auth-provider": {"name": "gcp", "config": config}, "as": "nobody"});
    home.get(&[]).await?.expect(2, "not allowed");
    home.user()["as-groups"] = json!(["system:masters"]);
    home.get(&[]).await?.expect(0, FOUND);
    home.user()["as"] = "".into();
    home.get(&[]).await?.expect(2, "add `as`");
    Ok(())
}

/// `certificate` without its version and extensions, signed again.
fn as_x509_v1(certificate: &[u8], authority: &KeyPair) -> Result<String> {
    /// The whole elements inside a DER sequence.
    fn elements(sequence: &[u8]) -> Vec<&[u8]> {
        let header = |der: &[u8]| if der[1] < 0x80 { 2 } else { 2 + usize::from(der[1] & 0x7f) };
        let (mut rest, mut found) = (&sequence[header(sequence)..], Vec::new());
        while !rest.is_empty() {
            let digits = if rest[1] < 0x80 { &rest[1..2] } else { &rest[2..header(rest)] };
            let length = digits.iter().fold(0, |sum, digit| sum * 256 + usize::from(*digit));
            let element;
            (element, rest) = rest.split_at(header(rest) + length);
            found.push(element);
        }
        found
    }
    let wrap = |tag: u8, body: Vec<u8>| match (body.len() as u16).to_be_bytes() {
        [0, short @ ..0x80] => [vec![tag, short], body].concat(),
        [0, low] => [vec![tag, 0x81, low], body].concat(),
        [high, low] => [vec![tag, 0x82, high, low], body].concat(),
    };
    let parts = elements(certificate);
    let signed = wrap(0x30, elements(parts[0])[1..7].concat());
    let signature = wrap(3, [vec![0], authority.sign(&signed)?].concat());
    let der = wrap(0x30, [&signed, parts[1], &signature].concat());
    Ok(pem::encode(&pem::Pem::new("CERTIFICATE", der)))
}

#[tokio::test]
async fn a_client_certificate_may_be_x509_v1_and_may_come_from_a_plugin() -> Result<()> {
    let (authority, file) = (Authority::new()?, tempfile::NamedTempFile::new()?);
    fs::write(&file, authority.0.pem())?;
    let flag = format!("--client-ca-file={}", file.path().display());
    let mut home = Home::on(Cluster::builder().without_node().apiserver_flag(flag).start().await?)?;
    let (modern, key) = authority.issue()?;
    let (old, key) = (as_x509_v1(modern.der(), authority.0.key())?, key.serialize_pem());

    home.write("key", &key)?;
    *home.user() = json!({"client-certificate-data": STANDARD.encode(&old), "client-key": "key"});
    home.get(&[]).await?.expect(0, FOUND);

    home.write("key", KeyPair::generate()?.serialize_pem())?;
    home.user()["client-certificate-data"] = STANDARD.encode(modern.pem()).into();
    home.get(&[]).await?.expect(2, "does not belong to the client certificate");

    home.use_plugin(&credential(json!({"clientCertificateData": old, "clientKeyData": key})))?;
    home.get(&[]).await?.expect(0, FOUND);
    assert_eq!(home.plugin_runs()?, 1);
    Ok(())
}

#[tokio::test]
async fn an_expired_oidc_token_is_refreshed_once_and_saved() -> Result<()> {
    let jwt = |expiry: u64| {
        format!("e30.{}.", URL_SAFE_NO_PAD.encode(json!({"exp": expiry}).to_string()))
    };
    let (mut home, authority, fresh) = (Home::new().await?, Authority::new()?, jwt(1 << 33));
    let refreshes = Arc::new(AtomicUsize::new(0));
    let (count, issued) = (refreshes.clone(), fresh.clone());
    // It is the issuer, and the front of a cluster that trusts the issuer.
    let server = Server::http(Some(&authority), home.cluster.client(), move |request| {
        let header = |name: &str| request.headers().get(name).and_then(|it| it.to_str().ok());
        let form = String::from_utf8_lossy(request.body());
        let grant = format!(
            "grant_type=refresh_token&refresh_token={SECRET}-1&client_id=me&client_secret={SECRET}"
        );
        let answer = match request.uri().path() {
            "/.well-known/openid-configuration" => {
                json!({"token_endpoint": format!("https://{}/token", header("host")?)})
            }
            "/token" if form == grant && count.fetch_add(1, SeqCst) == 0 => {
                json!({"id_token": issued, "refresh_token": format!("{SECRET}-2")})
            }
            "/token" => return response(400, None, &form),
            _ if header("authorization") == Some(&format!("Bearer {issued}")) => return None,
            _ => return response(401, None, ""),
        };
        response(200, None, &answer.to_string())
    })
    .await?;
    let (url, trusted) =
        (format!("https://{}", server.address), home.write("ca", authority.0.pem())?);
    *home.server() = json!({"server": url, "certificate-authority": "ca"});
    *home.user() = json!({"auth-provider": {"name": "oidc", "config": {
        "idp-issuer-url": url, "idp-certificate-authority": trusted,
        "client-id": "me", "client-secret": SECRET,
        "id-token": jwt(1), "refresh-token": format!("{SECRET}-1"),
    }}});
    home.config["contexts"][0]["context"]["namespace"] = "no".into();

    home.get(&[]).await?.expect(0, FOUND);
    home.run(GET, &[], "").await?.expect(0, FOUND);
    assert_eq!(refreshes.load(SeqCst), 1);
    assert_eq!(fs::metadata(home.path("config"))?.permissions().mode() & 0o777, 0o600);
    assert!(!home.path("config.lock").exists());
    let mut kubectl = home.cluster.kubectl();
    kubectl
        .arg("--kubeconfig")
        .arg(home.path("config"))
        .args(["config", "view", "--raw", "-ojson"]);
    let saved: serde_json::Value = serde_json::from_slice(&kubectl.output()?.stdout)?;
    let tokens = &saved["users"][0]["user"]["auth-provider"]["config"];
    assert_eq!(
        (&tokens["id-token"], &tokens["refresh-token"]),
        (&json!(fresh), &json!(format!("{SECRET}-2")))
    );
    assert_eq!(saved["contexts"], home.config["contexts"]);

    // The first refresh token again, which the issuer no longer takes.
    home.get(&[]).await?.expect(2, "cannot refresh the OIDC token");
    Ok(())
}
