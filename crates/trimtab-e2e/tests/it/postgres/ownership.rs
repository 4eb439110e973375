use std::future::pending;

use anyhow::Result;
use k8s_openapi::api::core::v1::Namespace;
use kube::{Api, ResourceExt};
use serde_json::json;
use tokio_util::task::AbortOnDropHandle;
use trimtab_e2e::rig::postgres::{POLL, Postgres, User, install, operator};
use trimtab_examples::postgres::PostgresDatabase;
use trimtab_testkit::{Cluster, until, until_gone};

use super::World;

#[tokio::test(flavor = "multi_thread")]
async fn what_was_made_by_hand_is_never_altered_or_dropped() -> Result<()> {
    let server = Postgres::start().await?;
    server.query("CREATE ROLE mine").await?;
    server.query("CREATE DATABASE ledger").await?;
    let world = World::new(&server, json!({"name": "mine"})).await?;
    world.user.until("Role mine on main already exists and is not managed here").await;
    assert_eq!(server.writes(), [""; 0]);

    world.user.edit(json!({"spec": {"name": "ledger"}})).await?;
    world.user.until("Database ledger on main already exists").await;
    // Someone takes our role's name too.
    server.query("DROP ROLE ledger; CREATE ROLE ledger").await?;
    world.user.until("Role ledger on main already exists").await;
    world.user.delete().await?;
    until_gone(&world.user.api(), "app").await;
    assert_eq!(server.contents().await?, ["database ledger", "role ledger", "role mine"]);
    assert!(matches!(&server.writes()[..], [only] if only.starts_with(r#"CREATE ROLE "ledger""#)));
    Ok(())
}

#[tokio::test(flavor = "multi_thread")]
async fn a_namesake_in_another_cluster_is_a_conflict_and_a_restore_there_is_not() -> Result<()> {
    let server = Postgres::start().await?;
    let mut first = World::new(&server, json!({"name": "shop"})).await?;
    first.user.login().await?.query("CREATE TABLE orders ()").await?;
    let (backup, writes, name) =
        (first.user.api().get("app").await?, server.writes(), &first.user.0.namespace);
    first.running = None;

    let cluster = Cluster::builder().without_node().start().await?;
    let identity = install(&cluster).await?;
    let namespace = serde_json::from_value(json!({"metadata": {"name": name}}))?;
    Api::<Namespace>::all(cluster.client()).create(&Default::default(), &namespace).await?;
    let user = User::new(cluster.tap().client_in(name), &server).await?;
    let _running = AbortOnDropHandle::new(tokio::spawn(
        operator(identity.tap().client_in(name), POLL).run(pending()),
    ));
    user.create(json!({"name": "shop"})).await?;
    user.until("Role shop on main belongs to another parent").await;
    user.delete().await?;
    until_gone(&user.api(), "app").await;

    // A copy under another name has the annotations, and owns nothing.
    let like_the_backup = |name: &str| {
        let mut parent = PostgresDatabase::new(name, backup.spec.clone());
        (*parent.annotations_mut(), *parent.finalizers_mut()) =
            (backup.annotations().clone(), backup.finalizers().to_vec());
        parent
    };
    user.api().create(&Default::default(), &like_the_backup("copy")).await?;
    until(&user.api(), "copy", |it| {
        json!(it.status).to_string().contains("belongs to another parent")
    })
    .await;
    user.api().delete("copy", &Default::default()).await?;
    until_gone(&user.api(), "copy").await;
    assert_eq!(server.writes(), writes);

    // The garbage collector then removes the namesake's password.
    cluster.refresh_garbage_collector().await?;
    user.api().create(&Default::default(), &like_the_backup("app")).await?;
    user.login().await?.query("SELECT * FROM orders").await?;
    user.delete().await?;
    until_gone(&user.api(), "app").await;
    assert_eq!(server.contents().await?, [""; 0]);
    Ok(())
}

#[tokio::test(flavor = "multi_thread")]
async fn kept_things_stay_and_their_parents_successor_takes_them_back() -> Result<()> {
    let server = Postgres::start().await?;
    let world = World::new(&server, json!({"name": "shop"})).await?;
    world.user.login().await?.query("CREATE TABLE orders ()").await?;
    world.user.edit(json!({"spec": {"keep": true}})).await?;
    world.user.delete().await?;
    until_gone(&world.user.api(), "app").await;
    assert_eq!(server.contents().await?, ["database shop", "role shop"]);
    world.user.create(json!({"name": "shop"})).await?;
    world.user.login().await?.query("SELECT * FROM orders").await?;
    Ok(())
}

#[tokio::test(flavor = "multi_thread")]
async fn names_stay_names() -> Result<()> {
    let server = Postgres::start().await?;
    let (name, grantee) = (r#"a"; DROP ROLE x; --"#, r#"b'\ $$ ü"; DROP ROLE x; --"#);
    server
        .query(&format!("CREATE ROLE x; CREATE ROLE \"{}\"", grantee.replace('"', "\"\"")))
        .await?;
    let before = server.contents().await?;
    let world = World::new(
        &server,
        json!({"name": name, "grants": {grantee: ["Connect"], "public": ["Temporary"]}}),
    )
    .await?;
    assert_eq!(
        world.user.login().await?.query("SELECT current_user || current_database()").await?,
        [name.repeat(2)]
    );

    // The server would cut this down to the name of another.
    world.user.edit(json!({"spec": {"name": "x".repeat(64)}})).await?;
    world.user.until("a name takes 1 to 63 bytes").await;
    assert_eq!(server.contents().await?.len(), before.len() + 2);
    world.user.delete().await?;
    until_gone(&world.user.api(), "app").await;
    assert_eq!(server.contents().await?, before);
    Ok(())
}
