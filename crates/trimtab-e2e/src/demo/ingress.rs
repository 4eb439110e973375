//! Starts a control plane, Caddy and the ingress controller, and sends requests through them.

use anyhow::{Result, anyhow, bail};
use k8s_openapi::api::networking::v1::Ingress;
use serde_json::json;
use trimtab::Operator;
use trimtab_examples::ingress::{Caddy, Settings, driver};
use trimtab_testkit::{Cluster, until_gone};

use crate::rig::{Backend, CaddyServer, Objects, get, get_tls, path, to_loopback};

pub(super) async fn run() -> Result<()> {
    println!("Starting a control plane and Caddy on 127.0.0.1.");
    let (cluster, caddy) = (Cluster::start().await?, CaddyServer::start().await?);
    let endpoints = Some(caddy.endpoints().to_owned());
    let settings = Settings {
        dial: to_loopback,
        endpoints,
        ..Settings::new("caddy", caddy.http, caddy.https)
    };
    let driver = Caddy::new(&caddy.url(), None)
        .and_then(|admin| driver("caddy", admin, settings))
        .map_err(|error| anyhow!("{error}"))?;
    let operator = Operator::new("ingress").client(cluster.client()).with(driver);
    tokio::select! {
        stopped = operator.run(std::future::pending()) => bail!("the operator stopped: {stopped:?}"),
        result = tour(&cluster, &caddy) => result,
    }
}

async fn tour(cluster: &Cluster, caddy: &CaddyServer) -> Result<()> {
    let objects = Objects::new(cluster).await?;
    let _backends = (objects.service("pages").await?, objects.service("cart").await?);
    let certificate = objects.certificate("shop", &["shop.test"]).await?;

    println!("\nThe Ingress `shop` sends /cart to the Service `cart`, and the rest to `pages`.");
    let paths = [path("Prefix", "/", "pages"), path("Prefix", "/cart", "cart")];
    let rules = json!([{"host": "shop.test", "http": {"paths": paths}}]);
    let tls = json!([{"hosts": ["shop.test"], "secretName": "shop"}]);
    objects.ingress("shop", json!({"rules": rules, "tls": tls})).await?;
    caddy.until("shop.test", "/", "pages").await;
    for (host, path) in [("shop.test", "/"), ("shop.test", "/cart/7"), ("other.test", "/")] {
        println!("  GET http://{host}{path} -> {}", get(caddy.http, host, path).await?);
    }
    let answer = get_tls(caddy.https, &certificate, "shop.test", "/cart").await?;
    println!("  GET https://shop.test/cart -> {answer}");

    println!("\nThe endpoint of `cart` moves.");
    let moved = Backend::start("cart-2").await?;
    objects.endpoint("cart", &moved).await?;
    caddy.until("shop.test", "/cart", "cart-2").await;
    println!("  GET http://shop.test/cart -> {}", get(caddy.http, "shop.test", "/cart").await?);

    println!("\nThe Ingress is deleted.");
    objects.api::<Ingress>().delete("shop", &Default::default()).await?;
    until_gone(&objects.api::<Ingress>(), "shop").await;
    println!("  Caddy's servers: {}", caddy.config().await["apps"]["http"]["servers"]);
    Ok(())
}
