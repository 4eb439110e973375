use std::{future::pending, sync::Arc, time::Duration};

use kube::Client;
use serde_json::json;
use trimtab_e2e::rig::postgres::{Postgres, User, operator};
use trimtab_examples::postgres::PostgresDatabase;
use trimtab_testkit::{Run, Seed, Sweep};

use super::rig;

#[tokio::test(flavor = "multi_thread")]
async fn a_creation_a_rotation_a_renaming_and_a_deletion_survive_a_sample_of_crashes()
-> anyhow::Result<()> {
    let (cluster, identity) = rig().await;
    let server = &Arc::new(Postgres::start().await?);
    let operate = |client: Client| async {
        operator(client, Duration::from_secs(3600)).run(pending()).await.unwrap()
    };
    let scenario = |run: Run| async move {
        let (user, name) = (User::new(run.client(), server).await?, run.namespace());
        user.create(json!({"name": name})).await?;
        user.login().await?.query("SELECT 1").await?;
        run.checkpoint("created").await?;
        user.edit(json!({"spec": {"rotation": "1", "grants": {"public": ["Connect"]}}})).await?;
        user.login().await?.query("SELECT 1").await?;
        user.edit(json!({"spec": {"name": format!("{name}-2")}})).await?;
        user.login().await?.query("SELECT 1").await?;
        Ok(())
    };
    // By their owner, so that a database which has not got its name yet is seen too.
    let observed = server.clone();
    let outside = move |run: Run| {
        let (server, name) = (observed.clone(), run.namespace().to_owned());
        async move {
            let query = format!(
                "SELECT concat_ws(' ', rolname, datname, datacl) FROM pg_roles AS r \
                 LEFT JOIN pg_database ON datdba = r.oid WHERE rolname LIKE '{name}%' ORDER BY 1"
            );
            json!(server.query(&query).await.unwrap())
        }
    };
    let sweep = Sweep::new(cluster, operate).identity(identity).outside(outside);
    let sweep = sweep.then_delete::<PostgresDatabase>().sample(6, Seed::from_env());
    let report = sweep.run(scenario).await?;
    assert!(
        !report.crashes.is_empty() && report.generated.iter().all(|(key, _)| key != "outside"),
        "{report:?}"
    );
    Ok(())
}
