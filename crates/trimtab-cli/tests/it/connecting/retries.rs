use std::sync::{
    Arc,
    atomic::{AtomicUsize, Ordering::SeqCst},
};

use anyhow::Result;
use serde_json::json;
use trimtab::runtime::Kubernetes;

use super::{
    FOUND, Home,
    servers::{Server, response},
};

#[tokio::test]
async fn a_busy_server_is_waited_for_if_it_asks_and_its_reason_is_shown() -> Result<()> {
    let mut home = Home::new().await?;
    for (code, retry_after, refusals, expected_requests, exit, text) in [
        (503, None, usize::MAX, 1, 2, "etcd is slow (HTTP 503)"),
        (429, None, usize::MAX, 1, 2, "etcd is slow (HTTP 429)"),
        (429, Some("0"), usize::MAX, 11, 2, "error: cannot discover"),
        (429, Some("60"), usize::MAX, 1, 2, "etcd is slow (HTTP 429)"),
        (403, Some("0"), usize::MAX, 1, 2, "etcd is slow (HTTP 403)"),
        (429, Some("1"), 1, 1, 0, "asks us to wait: etcd is slow (HTTP 429)"),
        (500, Some("0"), 3, 3, 0, FOUND),
    ] {
        let requests = Arc::new(AtomicUsize::new(0));
        let seen = requests.clone();
        let front = Server::http(None, home.cluster.client(), move |request| {
            let is_refused = request.uri().path() == "/api/v1" && seen.load(SeqCst) < refusals;
            is_refused.then(|| seen.fetch_add(1, SeqCst))?;
            response(code, retry_after, "etcd is slow")
        })
        .await?;
        *home.server() = json!({"server": format!("http://{}", front.address)});
        home.save()?;
        let input = crate::shell::config_map("a", "{}");
        let line = if exit == 0 { super::GET } else { "plan -f - --set shop" };
        home.run(line, &[], if exit == 0 { "" } else { &input }).await?.expect(exit, text);
        assert_eq!(requests.load(SeqCst), expected_requests, "{code} with {retry_after:?}");
    }
    Ok(())
}

#[tokio::test]
async fn the_client_of_an_operator_hands_on_a_429() -> Result<()> {
    let (home, requests) = (Home::new().await?, AtomicUsize::new(0));
    let front = Server::http(None, home.cluster.client(), move |_| {
        response(429, Some("0"), "busy").filter(|_| requests.fetch_add(1, SeqCst) == 0)
    })
    .await?;
    let config = kube::Config::new(format!("http://{}", front.address).parse()?);
    let answer = Kubernetes::from_config(config)?.client().apiserver_version().await;
    assert!(matches!(&answer, Err(kube::Error::Api(status)) if status.code == 429), "{answer:?}");
    Ok(())
}
