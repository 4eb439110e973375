//! Starts a control plane, Caddy and the ingress controller, and sends requests through them.

#[path = "ingress/controller/mod.rs"]
mod controller;
#[path = "ingress/rig/mod.rs"]
mod rig;

use controller::{Caddy, Settings};
use k8s_openapi::api::networking::v1::Ingress;
use rig::{Backend, Objects, Proxy, get, get_tls, path, to_loopback};
use serde_json::json;
use trimtab::Operator;
use trimtab_testkit::{Cluster, until_gone};

#[tokio::main]
async fn main() -> trimtab::Result<()> {
    println!("Starting a control plane and Caddy on 127.0.0.1.");
    let (cluster, caddy) =
        (Cluster::start().await?, Proxy::start().await.map_err(trimtab::Error::retry)?);
    let endpoints = Some(caddy.endpoints().to_owned());
    let settings = Settings {
        dial: to_loopback,
        endpoints,
        ..Settings::new("caddy", caddy.http, caddy.https)
    };
    let driver = controller::driver("caddy", Caddy::new(&caddy.url(), None)?, settings)?;
    let operator = Operator::new("ingress").client(cluster.client()).with(driver);
    tokio::select! {
        result = operator.run(std::future::pending()) => result,
        result = tour(&cluster, &caddy) => result.map_err(trimtab::Error::retry),
    }
}

async fn tour(cluster: &Cluster, caddy: &Proxy) -> anyhow::Result<()> {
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
