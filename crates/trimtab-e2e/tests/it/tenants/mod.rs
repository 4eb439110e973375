//! The provider, the syncer and the reconciler together, with a real Caddy for each tenant.

mod sweep;

use anyhow::Result;
use kube::api::DeleteParams;
use tokio::{io::AsyncReadExt, net::TcpListener};
use tokio_util::task::AbortOnDropHandle;
use trimtab::Operator;
use trimtab_e2e::rig::{CaddyServer, TOKEN, World, get, to_loopback};
use trimtab_examples::tenants::{Site, provider};
use trimtab_testkit::until_gone;

fn run(world: &World) -> AbortOnDropHandle<trimtab::Result<()>> {
    let operator = Operator::new("tenants").client(world.cluster.client());
    let operator = operator.with(provider(to_loopback).unwrap());
    AbortOnDropHandle::new(tokio::spawn(operator.run(std::future::pending())))
}

#[tokio::test(flavor = "multi_thread")]
async fn sites_are_served_by_their_tenants_caddy_and_nothing_leaks() -> Result<()> {
    let (world, north, south) =
        (World::start().await?, CaddyServer::start().await?, CaddyServer::start().await?);
    let _up =
        (run(&world), world.objects.service("shop").await?, world.objects.service("blog").await?);
    world.tenant("north", &north.url(), &north).await?;
    world.tenant("south", &south.url(), &south).await?;
    world.site("shop", "north").await?;
    world.site("blog", "south").await?;
    north.until("shop.test", "/", "shop").await;
    south.until("blog.test", "/", "blog").await;
    assert_eq!(get(north.http, "blog.test", "/").await?, "404");
    assert_eq!(get(south.http, "shop.test", "/").await?, "404");

    world.site("blog", "north").await?;
    north.until("blog.test", "/", "blog").await;
    assert!(!south.config().await.to_string().contains("blog"));

    world.configs.delete("north", &Default::default()).await?;
    let message = world.until_reason("north", "InUse").await;
    assert!(message.contains("/blog") && message.contains("/shop"), "{message}");
    for site in ["shop", "blog"] {
        assert_eq!(get(north.http, &format!("{site}.test"), "/").await?, site);
        world.objects.api::<Site>().delete(site, &DeleteParams::foreground()).await?;
    }
    until_gone(&world.configs, "north").await;
    assert!(!north.config().await.to_string().contains("caddy-"));
    Ok(())
}

#[tokio::test(flavor = "multi_thread")]
async fn a_tenant_whose_caddy_never_answers_times_out_retries_and_can_be_stopped() -> Result<()> {
    let (world, caddy) = (World::start().await?, CaddyServer::start().await?);
    let _up = (run(&world), world.objects.service("blog").await?);
    let mute = TcpListener::bind("127.0.0.1:0").await?;
    world.tenant("north", &format!("http://{}", mute.local_addr()?), &caddy).await?;
    let (mut first, mut request) = (mute.accept().await?.0, Vec::new());
    while !request.ends_with(b"\r\n\r\n") {
        request.push(first.read_u8().await?);
    }
    assert!(String::from_utf8(request)?.contains(&format!("Bearer {TOKEN}")));

    world.tenant("south", &caddy.url(), &caddy).await?;
    world.site("blog", "south").await?;
    caddy.until("blog.test", "/", "blog").await;

    let message = world.until_reason("north", "Failed").await;
    assert!(message.contains("did not answer") && !message.contains(TOKEN), "{message}");
    let _retry = mute.accept().await?;
    world.configs.delete("north", &Default::default()).await?;
    until_gone(&world.configs, "north").await;
    Ok(())
}
