use std::{future::pending, time::Duration};

use kube::{Client, ResourceExt};
use serde_json::{Value, json};
use trimtab_e2e::rig::valkey::{Group, NEW, Rig, Writer, operator};
use trimtab_examples::valkey::Valkey;
use trimtab_testkit::{Run, Seed, Sweep};

use super::{rig, until_replicated};

#[tokio::test(flavor = "multi_thread")]
async fn an_upgrade_growth_and_a_scale_down_lose_no_write_in_a_sample_of_crashes() {
    let Rig { cluster, identity } = rig().await;
    let operate = |client: Client| async { operator(client).run(pending()).await.unwrap() };
    let scenario = |run: Run| async move {
        let group = Group::create(cluster, run.client(), 2).await?;
        let writer = Writer::start(&group, false).await?;
        let uids =
            async || anyhow::Ok(Vec::from_iter(group.pods().await?.values().map(ResourceExt::uid)));
        // The upgrade leaves the primary on the Pod that the scale-down removes.
        group.change(json!({"image": NEW})).await?;
        until_replicated(&group, "kv-1").await;
        let before = uids().await?;
        group.change(json!({"storage": "2Gi"})).await?;
        assert_eq!(uids().await?, before);
        group.change(json!({"replicas": 1})).await?;
        until_replicated(&group, "kv-0").await;
        writer.check().await?;
        Ok(())
    };
    // Claims outlive their parent, in whatever state the deletion has found them.
    let without_claims = |object: &mut Value| {
        if object["kind"] == "PersistentVolumeClaim" {
            object["spec"] = Value::Null;
            object["metadata"] = json!({"name": object["metadata"]["name"]});
        }
    };
    let sweep = Sweep::new(cluster, operate).identity(identity).normalize(without_claims);
    let sweep = sweep.then_delete::<Valkey>().patience(Duration::from_secs(60));
    let report = sweep.sample(6, Seed::from_env()).run(scenario).await.unwrap();
    assert!(!report.crashes.is_empty(), "{report:?}");
}
