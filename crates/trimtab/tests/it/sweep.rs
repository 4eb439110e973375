//! The examples, cut off around their writes.

use k8s_openapi::api::core::v1::ConfigMap;
use kube::{Api, Client, api::Patch};
use serde_json::{Value, json};
use trimtab::{Operator, controller::Component};
use trimtab_examples::{
    database::{APPROVE, Database, reconciler},
    webapp::{WebApp, reconciler as webapps},
};
use trimtab_testkit::{Run, Seed, Sweep, until};

use crate::{
    webapp::webapp,
    world::{Namespaced, World, condition, typed},
};

async fn operate(client: Client, component: impl Into<Component>) {
    let operator =
        Operator::new("swept").namespaces([client.default_namespace()]).leader_election(false);
    operator.client(client).with(component).run(std::future::pending()).await.unwrap();
}

async fn edit<K: Namespaced>(run: &Run, patch: Value, until_ready_says: &str) -> K {
    let api = Api::<K>::default_namespaced(run.client());
    api.patch("swept", &Default::default(), &Patch::Merge(patch)).await.unwrap();
    until(&api, "swept", |it| condition(it, "Ready").contains(until_ready_says)).await
}

#[tokio::test(flavor = "multi_thread")]
async fn webapp_recovers_from_a_crash_around_each_write() {
    let sweep = Sweep::new(&World::new().await.cluster, |client| operate(client, webapps()));
    let scenario = |run: Run| async move {
        Api::default_namespaced(run.client()).create(&Default::default(), &webapp("swept")).await?;
        edit::<WebApp>(&run, json!({}), "True").await;
        run.checkpoint("created").await?;
        edit::<WebApp>(&run, json!({"spec": {"config": {"COLOUR": "blue"}}}), "True").await;
        Ok(())
    };
    let report = sweep.then_delete::<WebApp>().run(scenario).await.unwrap();
    assert!(report.crashes.len() >= 10, "{report:?}");
}

#[tokio::test(flavor = "multi_thread")]
async fn database_recovers_from_a_sample_of_crashes() {
    let sweep = Sweep::new(&World::new().await.cluster, |client| operate(client, reconciler()));
    let scenario = |run: Run| async move {
        let tuning: ConfigMap = typed(json!({"metadata": {"name": "tuning"}}));
        Api::default_namespaced(run.client()).create(&Default::default(), &tuning).await?;
        let database =
            Database::new("swept", typed(json!({"version": "17.1", "config": "tuning"})));
        Api::default_namespaced(run.client()).create(&Default::default(), &database).await?;
        edit::<Database>(&run, json!({}), "True").await;
        run.checkpoint("created").await?;
        let held =
            edit::<Database>(&run, json!({"spec": {"version": "17.2"}}), "a restart needs").await;
        let approval =
            json!({"metadata": {"annotations": {APPROVE: held.status.unwrap().pending_update}}});
        edit::<Database>(&run, approval, "True").await;
        Ok(())
    };
    let report =
        sweep.then_delete::<Database>().sample(8, Seed::from_env()).run(scenario).await.unwrap();
    assert!(!report.crashes.is_empty(), "{report:?}");
}
