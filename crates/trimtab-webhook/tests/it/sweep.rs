use std::{collections::HashMap, future::pending};

use kube::{Client, CustomResourceExt};
use serde_json::{Value, json};
use tokio::sync::watch;
use trimtab_core::Object;
use trimtab_testkit::{Run, Seed, Sweep, until_gone};
use trimtab_webhook::{Install, Operator, Webhooks};

use crate::{
    kiln::{Kiln, down, rules, up},
    versions::owners,
    world::{DELAY, World, heat, own_cluster},
};

fn operator(webhooks: Webhooks) -> Operator {
    Operator::new("kilns").leader_election(false).with(webhooks.propagation_delay(DELAY))
}

#[tokio::test(flavor = "multi_thread")]
async fn the_first_start_a_migration_and_a_rotation_survive_a_sample_of_crashes()
-> anyhow::Result<()> {
    let cluster = &own_cluster().await?;
    let identity = cluster.service_account("default", "swept").await?;
    // The operator of a run starts once its manifests are installed.
    let (installed, to_start) = watch::channel(HashMap::<String, Webhooks>::new());
    let operate = move |client: Client| {
        let mut to_start = to_start.clone();
        async move {
            let namespace = client.default_namespace().to_owned();
            let webhooks = to_start.wait_for(|it| it.contains_key(&namespace)).await.unwrap()
                [&namespace]
                .clone();
            operator(webhooks).client(client).run(pending()).await.unwrap();
        }
    };
    let scenario = async |run: Run| {
        // The CRD and the webhooks are for the whole cluster, so the runs take turns.
        let mut world = World::within(cluster, run.namespace());
        let _ = world.crds().delete(Kiln::crd_name(), &Default::default()).await;
        until_gone(&world.crds(), Kiln::crd_name()).await;
        for kind in ["MutatingWebhookConfiguration", "ValidatingWebhookConfiguration"] {
            world
                .configurations(kind)
                .delete_collection(&Default::default(), &Default::default())
                .await?;
        }
        cluster.until_webhooks_ready(&world.manifests).await?;
        world.store_old(&["a", "b"]).await?;

        let webhooks = rules().version(up, down).on_loopback()?;
        let printed = operator(webhooks.clone()).manifests(&Install::new(run.namespace()))?;
        let for_the_sweep = |object: Object| {
            let mut object = object.into_value();
            if let Some(subjects) = object.get_mut("subjects") {
                *subjects =
                    json!([{"kind": "ServiceAccount", "namespace": "default", "name": "swept"}]);
            }
            Object::new(object)
        };
        world.manifests = printed.into_iter().map(for_the_sweep).collect::<Result<_, _>>()?;
        cluster.install(&world.manifests).await?;
        installed.send_replace([(run.namespace().to_owned(), webhooks)].into());

        world.until_migrated().await;
        let first = world.until_settled().await;
        run.checkpoint("migrated").await?;
        world.rotate().await?;
        assert_ne!(world.until_settled().await, first);
        cluster.until_webhooks_ready(&world.manifests).await?;
        world.merge("a", heat(800)).await?;
        Ok(())
    };
    let ownership = |run: Run| async move {
        let kilns = kube::Api::<Kiln>::default_namespaced(run.client())
            .list(&Default::default())
            .await
            .unwrap();
        Value::from_iter(kilns.iter().map(|kiln| owners(&json!(kiln))))
    };
    let sweep = Sweep::new(cluster, operate).identity(&identity).outside(ownership).concurrency(1);
    let report = sweep.sample(3, Seed::from_env()).run(scenario).await?;
    assert!(!report.crashes.is_empty(), "{report:?}");
    Ok(())
}
