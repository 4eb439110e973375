use k8s_openapi::api::{
    apps::v1::StatefulSet,
    core::v1::{ConfigMap, PersistentVolumeClaim, Pod},
    storage::v1::StorageClass,
};
use kube::{Api, api::DeleteParams};
use serde_json::json;
use trimtab_bosh::operator::{BOSHDeployment, Bosh, State};
use trimtab_testkit::{until, until_gone};

use super::world::{SHOP, World};

const CLAIM: &str = "store-shop-db-0";

fn disk(size: u32) -> String {
    format!("- {{type: replace, path: /instance_groups/0/persistent_disk, value: {size}}}\n")
}

#[tokio::test]
async fn a_disk_grows_under_its_running_pod() {
    let world = World::new().await;
    let (user, class) = (&world.user, &world.namespace);
    let body = json!({"metadata": {"name": class}, "provisioner": "testkit.trimtab.dev", "allowVolumeExpansion": true});
    let classes = Api::<StorageClass>::all(world.cluster.client());
    classes.create(&Default::default(), &serde_json::from_value(body).unwrap()).await.unwrap();
    // Made beforehand, since the shared cluster has no default class.
    let resources = json!({"requests": {"storage": "1Gi"}});
    let spec = json!({"accessModes": ["ReadWriteOnce"], "storageClassName": class, "resources": resources});
    user.create::<PersistentVolumeClaim>(CLAIM, json!({"spec": spec})).await;
    user.files(SHOP).await;
    user.deploy().await;
    let running = world.start(Bosh::new()).await;
    world.settled(&running).await;
    let pod = user.get::<Pod>("shop-db-0").await["metadata"]["uid"].take();

    user.ops(&disk(2048)).await;
    until(&user.api(), "shop-db", |set: &StatefulSet| {
        json!(set.spec)["volumeClaimTemplates"][0]["spec"]["resources"]["requests"]["storage"]
            == "2Gi"
    })
    .await;
    world.settled(&running).await;
    assert_eq!(
        user.get::<PersistentVolumeClaim>(CLAIM).await["status"]["capacity"]["storage"],
        "2Gi"
    );
    assert_eq!(user.get::<Pod>("shop-db-0").await["metadata"]["uid"], pod);
}

#[tokio::test]
async fn a_disk_that_cannot_change_stops_the_rollout_at_its_group() {
    let (world, running) = World::deployed().await;
    let user = &world.user;
    for (size, text) in [
        (512, "cannot shrink from 1Gi to 512Mi"),
        (2048, "go back to the old size"),
        (0, "--cascade=orphan"),
    ] {
        let new_image = "- {type: replace, path: /releases/0/version, value: 2}";
        user.ops(&(disk(size) + new_image)).await;
        user.stalls(text).await;
        user.rolled(&[1, 1]).await;
    }
    user.api::<StatefulSet>().delete("shop-db", &DeleteParams::orphan()).await.unwrap();
    user.rolled(&[1, 2]).await;
    world.settled(&running).await;
}

#[tokio::test]
async fn a_deployment_does_not_take_the_claim_that_another_has_left() {
    let (world, _running) = World::deployed().await;
    let user = &world.user;
    let manifest = |group| {
        let group = format!(
            "{{name: {group}, instances: 1, persistent_disk: 1, jobs: [{{name: j, release: r}}]}}"
        );
        format!("{{name: x, releases: [{{name: r, version: 1}}], instance_groups: [{group}]}}")
    };
    let spec = json!({"manifest": {"type": "configmap", "ref": "other"}});
    let body = json!({"apiVersion": "bosh.trimtab.dev/v1", "kind": "BOSHDeployment", "spec": spec});
    user.create::<ConfigMap>("other", json!({"data": {"manifest": manifest("c")}})).await;
    user.create::<BOSHDeployment>("shop-b", body).await;
    until(&user.api::<PersistentVolumeClaim>(), "store-shop-b-c-0", |_| true).await;
    user.delete::<BOSHDeployment>("shop-b").await;
    until_gone(&user.api::<StatefulSet>(), "shop-b-c").await;

    user.edit::<ConfigMap>("manifest", json!({"data": {"manifest": manifest("b-c")}})).await;
    user.stalls("would take the claim store-shop-b-c-0 of the deployment shop-b").await;
    assert_eq!(user.names::<StatefulSet>().await, ["shop-db", "shop-web-ui"]);

    let label = json!({"metadata": {"labels": {"bosh.trimtab.dev/deployment": "shop"}}});
    user.edit::<PersistentVolumeClaim>("store-shop-b-c-0", label).await;
    until(&user.api::<StatefulSet>(), "shop-b-c", |_| true).await;
}

#[tokio::test]
async fn a_migration_that_would_leave_a_disk_behind_stalls() {
    let (world, running) = World::deployed().await;
    let user = &world.user;
    let migrate = |index: u8, from: &str, to: &str| {
        let group = format!("type: replace, path: '/instance_groups/{index}");
        format!(
            "[{{{group}/name', value: {to}}}, {{{group}/migrated_from?', value: [{{name: {from}}}]}}]"
        )
    };
    user.ops(&migrate(0, "db", "sql")).await;
    user.reaches(State::DataGathered, r#""sql" is migrated_from "db", whose disks"#).await;
    assert_eq!(user.names::<StatefulSet>().await, ["shop-db", "shop-web-ui"]);

    user.ops(&migrate(1, "web_ui", "www")).await;
    until_gone(&user.api::<StatefulSet>(), "shop-web-ui").await;
    world.settled(&running).await;
    assert_eq!(user.names::<StatefulSet>().await, ["shop-db", "shop-www"]);
    user.rolled(&[1, 1]).await;
}
