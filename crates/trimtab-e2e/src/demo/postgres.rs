//! Runs the `postgres` example on a real PostgreSQL, and logs in with the Secret that it makes.

use std::future::pending;

use anyhow::{Result, ensure};
use serde_json::json;
use tokio_util::task::AbortOnDropHandle;
use trimtab_testkit::{Cluster, eventually, until_gone};

use crate::rig::postgres::{POLL, Postgres, User, install, operator, plan};

pub(super) async fn run() -> Result<()> {
    println!("Installing PostgreSQL if need be, and starting it and a control plane on loopback.");
    let (server, cluster) =
        (Postgres::start().await?, Cluster::builder().without_node().start().await?);
    let identity = install(&cluster).await?;
    let user = User::new(cluster.client(), &server).await?;
    let plan_and_start = async || {
        let before = server.writes();
        plan(identity.client()).await?.lines().for_each(|line| println!("   {line}"));
        ensure!(server.writes() == before, "the plan wrote to PostgreSQL");
        Ok(AbortOnDropHandle::new(tokio::spawn(operator(identity.client(), POLL).run(pending()))))
    };
    let report = async || {
        println!("   => the server has {:?}", server.contents().await?);
        anyhow::Ok(())
    };

    println!(
        "\n1. A PostgresDatabase is created, which the role `analyst` may connect to. The plan says:"
    );
    server.query("CREATE ROLE analyst").await?;
    user.create(json!({"name": "shop", "grants": {"analyst": ["Connect"]}})).await?;
    let running = plan_and_start().await?;
    let first = user.login().await?;
    println!("   => logged in with its Secret, as {:?}", first.query("SELECT current_user").await?);
    drop(running);

    println!("\n2. Someone revokes that grant.");
    server.query("REVOKE CONNECT ON DATABASE shop FROM analyst").await?;
    let running = plan_and_start().await?;
    let is_back = || async {
        ensure!(
            server.query("SELECT has_database_privilege('analyst', 'shop', 'CONNECT')").await?
                == ["t"]
        );
        Ok(())
    };
    eventually("the grant to be back", is_back).await;
    println!("   => it is back");
    drop(running);

    println!("\n3. The password is rotated.");
    user.edit(json!({"spec": {"rotation": "1"}})).await?;
    let running = plan_and_start().await?;
    user.login().await?.query("SELECT 1").await?;
    let refusal =
        first.query("SELECT 1").await.err().ok_or(anyhow::anyhow!("the old password works"))?;
    println!("   => the new one works, and the old one gets: {}", refusal.root_cause());
    drop(running);

    println!("\n4. It is deleted with `keep: true`.");
    user.edit(json!({"spec": {"keep": true}})).await?;
    user.delete().await?;
    let running = plan_and_start().await?;
    until_gone(&user.api(), "app").await;
    report().await?;

    println!("\n5. It is created again, takes both back, and is deleted for good.");
    user.create(json!({"name": "shop"})).await?;
    user.login().await?.query("SELECT 1").await?;
    drop(running);
    user.delete().await?;
    let _running = plan_and_start().await?;
    until_gone(&user.api(), "app").await;
    server
        .writes()
        .iter()
        .filter(|it| it.starts_with("DROP"))
        .for_each(|it| println!("   => {it}"));
    report().await
}
