use std::{
    net::{SocketAddr, TcpListener},
    sync::{Arc, mpsc},
    time::Duration,
};

use anyhow::Result;
use k8s_openapi::{ByteString, api::core::v1::Secret};
use parking_lot::Mutex;
use rustls::pki_types::{CertificateDer, ServerName, pem::PemObject};
use serde_json::json;
use tokio::{
    io::{AsyncReadExt, AsyncWriteExt},
    net::TcpStream,
};
use trimtab_testkit::Cluster;
use trimtab_webhook::{Review, Webhooks};

use crate::{
    kiln::{Kiln, rules},
    world::{World, heat, log, operator, refusal},
};

#[tokio::test(flavor = "multi_thread")]
async fn a_panic_or_a_hang_costs_one_request_and_logs_no_content() -> Result<()> {
    let (_release, released) = mpsc::channel::<()>();
    let released = Mutex::new(released);
    let rule = move |kiln: &Kiln, _: Option<&Kiln>, _: &mut Review| match kiln.spec.note.as_deref()
    {
        Some("plum-4471") => panic!("{:?}", kiln.spec),
        Some("hang") => drop(released.lock().recv()),
        _ => {}
    };
    let (world, running) =
        World::serving(Webhooks::new().validate(rule).timeout(Duration::from_secs(3))).await?;
    world.apply::<Kiln>("a", "user", heat(1)).await?;
    for (note, what) in [("plum-4471", "panicked"), ("hang", "failed calling webhook")] {
        let message = refusal(world.merge("a", json!({"spec": {"note": note}})).await);
        assert!(message.contains(what), "{message}");
        world.merge("a", json!({"spec": {"note": format!("after {what}")}})).await?;
    }
    running.until_metric(&["controller_runtime_webhook_panics_total"], 1).await;
    running.until_metric(&["controller_runtime_webhook_requests_in_flight"], 0).await;
    running.stop().await;
    let log = log();
    assert!(
        log.contains("/validate/kilns.v1.test.trimtab.dev panicked") && !log.contains("plum"),
        "{log}"
    );
    Ok(())
}

#[tokio::test(flavor = "multi_thread")]
async fn a_kind_that_ignores_failures_is_stored_when_its_rule_fails() -> Result<()> {
    let broken = |_: &Kiln, _: Option<&Kiln>, _: &mut Review| panic!("a bug");
    let (world, running) =
        World::serving(Webhooks::new().validate(broken).ignore_failures::<Kiln>()).await?;
    world.apply::<Kiln>("a", "user", heat(1)).await?;
    running.until_metric(&["controller_runtime_webhook_requests_total", "500"], 1).await;
    Ok(())
}

/// Sends `request` to a server that must have a certificate of `ca`, and returns the status line.
pub(crate) async fn send(address: SocketAddr, ca: &[u8], request: &str) -> Result<String> {
    let mut roots = rustls::RootCertStore::empty();
    roots.add(CertificateDer::from_pem_slice(ca)?)?;
    #[allow(deprecated, reason = "kube builds rustls with ring")]
    let config =
        rustls::ClientConfig::builder().with_root_certificates(roots).with_no_client_auth();
    let connector = tokio_rustls::TlsConnector::from(Arc::new(config));
    let mut stream = connector
        .connect(ServerName::from(address.ip()), TcpStream::connect(address).await?)
        .await?;
    stream.write_all(request.as_bytes()).await?;
    let mut line = [0; 12];
    stream.read_exact(&mut line).await?;
    Ok(String::from_utf8_lossy(&line[9..]).into())
}

#[tokio::test(flavor = "multi_thread")]
async fn bad_requests_get_a_status_and_idle_connections_hold_up_nobody() -> Result<()> {
    let listener = TcpListener::bind("127.0.0.1:0")?;
    let address = listener.local_addr()?;
    let webhooks = rules()
        .url(&format!("https://{address}"))
        .listener(listener)
        .timeout(Duration::from_secs(3));
    let mut world = World::new(&Cluster::shared().await?).await?;
    world.cluster.install_crd(<Kiln as kube::CustomResourceExt>::crd()).await?;
    let _running = world.deploy(operator(&world.namespace, &webhooks)).await?;
    let ByteString(ca) = serde_json::from_value(
        world.get::<Secret>(&world.secret_name()).await?["data"]["ca.crt"].take(),
    )?;

    let path = "/validate/kilns.v1.test.trimtab.dev";
    let post = |length: usize, body: &str| {
        format!("POST {path} HTTP/1.1\r\nHost: a\r\nContent-Length: {length}\r\n\r\n{body}")
    };
    let deep = "[".repeat(50_000);
    for (request, status) in [
        ("POST /other HTTP/1.1\r\nHost: a\r\n\r\n".to_owned(), "404"),
        (format!("GET {path} HTTP/1.1\r\nHost: a\r\n\r\n"), "405"),
        (post(2, "{}"), "400"),
        (post(deep.len() + 21, &format!(r#"{{"request":{{"object":{deep}"#)), "400"),
        (post(8 << 20, ""), "413"),
        (post(2, "{"), "408"),
    ] {
        assert_eq!(send(address, &ca, &request).await?, status, "{:.80}", request);
    }

    let mut idle = Vec::new();
    for _ in 0..260 {
        idle.push(TcpStream::connect(address).await?);
    }
    world.apply::<Kiln>("a", "user", heat(1)).await?;
    // Well before the handshake's own timeout.
    assert_eq!(tokio::time::timeout(Duration::from_secs(5), idle[0].read(&mut [0])).await??, 0);
    Ok(())
}
