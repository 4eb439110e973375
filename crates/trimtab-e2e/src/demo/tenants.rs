//! Starts a control plane, two Caddys and the example `tenants`, and moves a Site between them.

use anyhow::{Result, anyhow, bail};
use trimtab::Operator;
use trimtab_examples::tenants::provider;
use trimtab_testkit::until_gone;

use crate::rig::{CaddyServer, World, get, to_loopback};

pub(super) async fn run() -> Result<()> {
    println!("Starting a control plane and two Caddys on 127.0.0.1.");
    let world = World::start().await?;
    let provider = provider(to_loopback).map_err(|error| anyhow!("{error}"))?;
    let operator = Operator::new("tenants").client(world.cluster.client()).with(provider);
    tokio::select! {
        stopped = operator.run(std::future::pending()) => bail!("the operator stopped: {stopped:?}"),
        result = tour(&world) => result,
    }
}

async fn tour(world: &World) -> Result<()> {
    let (north, south) = (CaddyServer::start().await?, CaddyServer::start().await?);
    let _backends = (world.objects.service("shop").await?, world.objects.service("blog").await?);
    let show = async || {
        for (tenant, caddy) in [("north", &north), ("south", &south)] {
            for host in ["shop.test", "blog.test"] {
                let answer = get(caddy.http, host, "/").await.unwrap_or("not listening".into());
                println!("  {tenant}: GET http://{host}/ -> {answer}");
            }
        }
    };

    println!("\nThe Site `shop` is labelled with the tenant `north`, and `blog` with `south`.");
    for (tenant, caddy, site) in [("north", &north, "shop"), ("south", &south, "blog")] {
        world.tenant(tenant, &caddy.url(), caddy).await?;
        world.site(site, tenant).await?;
        caddy.until(&format!("{site}.test"), "/", site).await;
    }
    show().await;

    println!("\nThe ProviderConfig `north` is deleted, and stays:");
    world.configs.delete("north", &Default::default()).await?;
    println!("  {}", world.until_reason("north", "InUse").await);

    println!("\n`shop` is labelled with `south`. `north` cleans up, hands it over and goes.");
    world.site("shop", "south").await?;
    until_gone(&world.configs, "north").await;
    south.until("shop.test", "/", "shop").await;
    show().await;
    Ok(())
}
