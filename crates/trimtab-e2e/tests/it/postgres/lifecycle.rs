use std::{fs, future::pending};

use anyhow::{Result, ensure};
use k8s_openapi::api::{core::v1::Secret, events::v1::Event};
use serde_json::json;
use tokio_util::task::AbortOnDropHandle;
use tracing::instrument::WithSubscriber;
use trimtab_e2e::rig::postgres::{ADMIN_PASSWORD, POLL, Postgres, operator, plan};
use trimtab_testkit::{eventually, until_gone};

use super::World;

#[tokio::test(flavor = "multi_thread")]
async fn it_logs_in_repairs_rotates_rests_and_drops_in_order_and_shows_no_password() -> Result<()> {
    let server = Postgres::start().await?;
    server.query("CREATE ROLE analyst").await?;
    let mut world =
        World::new(&server, json!({"name": "shop", "grants": {"analyst": ["Connect"]}})).await?;
    let first = world.user.login().await?;
    assert_eq!(first.query("CREATE TABLE orders (); SELECT current_user").await?, ["shop"]);

    world.polls(2).await;
    let writes = server.writes();
    world.tap.clear();
    world.polls(2).await;
    world.restart();
    world.polls(2).await;
    assert_eq!(plan(world.client()).await?, "");
    world.tap.assert_quiet();
    assert_eq!(server.writes(), writes);

    let may_connect = async |role: &str| {
        server.query(&format!("SELECT has_database_privilege('{role}', 'shop', 'CONNECT')")).await
    };
    server.query("REVOKE CONNECT ON DATABASE shop FROM analyst; CREATE ROLE guest; GRANT CONNECT ON DATABASE shop TO guest").await?;
    eventually("the grants to be repaired", || async {
        ensure!([may_connect("analyst").await?, may_connect("guest").await?] == [["t"], ["f"]]);
        Ok(())
    })
    .await;

    world.polls(2).await;
    world.running = None;
    server.query("REVOKE CONNECT ON DATABASE shop FROM analyst").await?;
    world.user.edit(json!({"spec": {"rotation": "1", "connectionLimit": 5}})).await?;
    let writes = server.writes();
    let planned = plan(world.client()).await?;
    let role = "update Role shop on main (connectionLimit: -1 → 5, password: (hidden) → (hidden, changed))";
    assert!(planned.contains(role) && planned.contains("+  analyst:\n"), "{planned}");
    assert!(server.writes() == writes && !server.statements().is_empty());

    let log = tempfile::NamedTempFile::new()?;
    let subscriber = tracing_subscriber::fmt()
        .with_env_filter("trimtab=trace")
        .with_writer(log.reopen()?)
        .finish();
    let run = operator(world.client(), POLL).run(pending()).with_subscriber(subscriber);
    world.running = Some(AbortOnDropHandle::new(tokio::spawn(run)));
    let second = world.user.login().await?;
    assert_eq!(second.query("SELECT count(*) FROM orders").await?, ["0"]);
    assert!(
        format!("{:#}", first.query("SELECT 1").await.unwrap_err())
            .contains("password authentication failed")
    );

    let events = eventually("the event", || async {
        let events =
            json!(world.user.0.api::<Event>().list(&Default::default()).await?).to_string();
        ensure!(events.contains(role), "{events}");
        Ok(events)
    });
    let shown = [
        planned,
        events.await,
        json!(world.user.api().get("app").await?).to_string(),
        fs::read_to_string(log.path())?,
    ]
    .concat();
    assert!(fs::read_to_string(log.path())?.contains(role) && !shown.contains("SCRAM"));
    for password in [&first.0["password"], &second.0["password"], ADMIN_PASSWORD] {
        assert!(!shown.contains(password) && !server.log().contains(password));
    }

    world.running = None;
    world.user.delete().await?;
    let planned = plan(world.client()).await?;
    assert!(
        planned.contains("delete Database shop on main (may destroy data)\n")
            && planned.contains("delete Role shop on main (may destroy data)\n"),
        "{planned}"
    );
    world.restart();
    until_gone(&world.user.api(), "app").await;
    let drops = Vec::from_iter(server.writes().into_iter().filter(|it| it.starts_with("DROP")));
    assert_eq!(drops, [r#"DROP DATABASE "shop" WITH (FORCE)"#, r#"DROP ROLE "shop""#]);
    assert_eq!(server.contents().await?, ["role analyst", "role guest"]);
    Ok(())
}

#[tokio::test(flavor = "multi_thread")]
async fn a_new_name_or_server_moves_it_and_a_new_name_for_the_same_server_does_not() -> Result<()> {
    let (one, two) = (Postgres::start().await?, Postgres::start().await?);
    let mut world = World::new(&one, json!({"name": "shop"})).await?;
    world.user.login().await?.query("CREATE TABLE orders ()").await?;

    world.user.add_server("alias", one.address).await?;
    world.user.edit(json!({"spec": {"server": "alias"}})).await?;
    world.user.login().await?.query("SELECT * FROM orders").await?;

    world.running = None;
    world.user.edit(json!({"spec": {"name": "store"}})).await?;
    let planned = plan(world.client()).await?;
    assert!(
        planned.contains("create Database store on alias")
            && planned.contains("delete Database shop on alias"),
        "{planned}"
    );
    world.restart();
    world.user.login().await?;
    assert_eq!(one.contents().await?, ["database store", "role store"]);

    world.user.add_server("other", two.address).await?;
    world.user.edit(json!({"spec": {"server": "other"}})).await?;
    world.user.login().await?.query("SELECT 1").await?;
    assert_eq!((one.contents().await?.len(), two.contents().await?.len()), (0, 2));
    Ok(())
}

#[tokio::test(flavor = "multi_thread")]
async fn while_the_server_is_stopped_parents_say_why_forget_nothing_and_then_recover() -> Result<()>
{
    let mut server = Postgres::start().await?;
    let (staying, going) = (
        World::new(&server, json!({"name": "stays"})).await?,
        World::new(&server, json!({"name": "goes"})).await?,
    );
    let login = staying.user.login().await?;
    going.user.login().await?;
    server.stop();
    going.user.delete().await?;
    let coming = World::new(&server, json!({"name": "comes"})).await?;

    let cause = format!("cannot connect to PostgreSQL at {}", server.address);
    for world in [&staying, &going, &coming] {
        world.user.until(&cause).await;
    }
    going.user.until("trimtab.dev/abandon=database,role").await;
    assert!(staying.user.0.api::<Secret>().get_opt("app").await?.is_some());

    server.restart().await?;
    until_gone(&going.user.api(), "app").await;
    coming.user.login().await?.query("SELECT 1").await?;
    assert!(staying.user.login().await? == login);
    assert_eq!(
        server.contents().await?,
        ["database comes", "database stays", "role comes", "role stays"]
    );
    Ok(())
}

#[tokio::test(flavor = "multi_thread")]
async fn without_its_servers_secret_a_deletion_says_so_and_can_be_abandoned() -> Result<()> {
    let server = Postgres::start().await?;
    let world = World::new(&server, json!({"name": "shop"})).await?;
    world.user.login().await?;
    world.user.0.api::<Secret>().delete("main", &Default::default()).await?;
    world.user.until("Secret main does not exist").await;
    world.user.delete().await?;
    assert!(
        world
            .user
            .until("trimtab.dev/abandon=database,role")
            .await
            .contains("Secret main does not exist")
    );
    world
        .user
        .edit(json!({"metadata": {"annotations": {"trimtab.dev/abandon": "database,role"}}}))
        .await?;
    until_gone(&world.user.api(), "app").await;
    assert_eq!(server.contents().await?, ["database shop", "role shop"]);
    Ok(())
}

#[tokio::test(flavor = "multi_thread")]
async fn a_grant_to_a_missing_role_waits_and_holds_up_no_rotation_or_revocation() -> Result<()> {
    let server = Postgres::start().await?;
    let world =
        World::new(&server, json!({"name": "shop", "grants": {"public": ["Connect"]}})).await?;
    let first = world.user.login().await?;
    let grants = json!({"public": null, "late": ["Connect"]});
    world.user.edit(json!({"spec": {"rotation": "1", "grants": grants}})).await?;
    world.user.until(r#"the role "late" of spec.grants does not exist"#).await;
    eventually("the new password", || async { world.user.secret().await?.query("SELECT 1").await })
        .await;
    assert!(first.query("SELECT 1").await.is_err());

    let may_connect = "SELECT has_database_privilege(it, 'shop', 'CONNECT') FROM unnest('{public,late}'::name[]) AS it";
    server.query("CREATE ROLE late").await?;
    world.user.login().await?;
    assert_eq!(server.query(may_connect).await?, ["f", "t"]);
    Ok(())
}

#[tokio::test(flavor = "multi_thread")]
async fn a_role_is_kept_ordinary_and_a_database_open_and_a_lost_one_is_named() -> Result<()> {
    let server = Postgres::start().await?;
    let mut world = World::new(&server, json!({"name": "shop"})).await?;
    let login = world.user.login().await?;
    for drift in [
        "ALTER ROLE shop SUPERUSER",
        "ALTER ROLE shop VALID UNTIL '2020-01-01'",
        "ALTER DATABASE shop ALLOW_CONNECTIONS false",
    ] {
        server.query(drift).await?;
        eventually(drift, || async {
            ensure!(login.query("SHOW is_superuser").await? == ["off"]);
            Ok(())
        })
        .await;
    }

    server.query("COMMENT ON DATABASE shop IS 'orders'").await?;
    let report = world.user.until("give it back its mark ").await;
    let mark = &report[report.find("trimtab-").unwrap_or_default()..][..41];
    server.query(&format!("COMMENT ON DATABASE shop IS '{mark}'")).await?;
    world.user.login().await?;

    world.running = None;
    server.query("DROP DATABASE shop WITH (FORCE)").await?;
    let planned = plan(world.client()).await?;
    assert!(
        planned.contains("create Database shop on main (it is recorded, but missing)"),
        "{planned}"
    );
    Ok(())
}
