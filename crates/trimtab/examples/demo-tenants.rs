//! Starts a control plane, two Caddys and the example `tenants`, and moves a Site between them.

#[path = "ingress/controller/mod.rs"]
mod ingress;
#[path = "ingress/rig/mod.rs"]
mod rig;
#[path = "tenants/site.rs"]
mod site;
#[path = "tenants/starter.rs"]
mod starter;
#[path = "tenants/world.rs"]
mod world;

use rig::{Proxy, get, to_loopback};
use trimtab::{Error, Operator};
use trimtab_testkit::until_gone;
use world::World;

#[tokio::main]
async fn main() -> trimtab::Result<()> {
    println!("Starting a control plane and two Caddys on 127.0.0.1.");
    let world = World::start().await.map_err(Error::retry)?;
    let operator = Operator::new("tenants").client(world.cluster.client());
    tokio::select! {
        result = operator.with(starter::provider(to_loopback)?).run(std::future::pending()) => result,
        result = tour(&world) => result.map_err(Error::retry),
    }
}

async fn tour(world: &World) -> anyhow::Result<()> {
    let (north, south) = (Proxy::start().await?, Proxy::start().await?);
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
