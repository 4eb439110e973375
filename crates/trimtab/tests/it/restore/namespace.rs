//! A whole namespace: the `database` example, a BOSH deployment and a tenant.

use k8s_openapi::api::{
    apps::v1::StatefulSet,
    batch::v1::{CronJob, Job},
    core::v1::{ConfigMap, Pod, Secret, Service},
    policy::v1::PodDisruptionBudget,
    rbac::v1::ClusterRole,
};
use kube::{Api, CustomResourceExt, ResourceExt, core::Expression};
use serde_json::{Value, json};
use trimtab::{
    bosh::operator::{BOSHDeployment, Bosh},
    prelude::*,
    provider::{ControllerSet, Provider, ProviderConfig, Starter, TENANT_LABEL, Tenant},
};
use trimtab_examples::database::{self, Database};
use trimtab_testkit::{Verb, eventually, until, until_gone};

use super::backup::{Backup, Fields};
use crate::world::{Kiln, Namespaced, Running, World, condition, kilns, typed};

/// The database, the deployment, the ProviderConfig and its Kiln.
const PARENTS: u64 = 4;

fn manifest(motto: &str) -> Value {
    let manifest = format!(
        "
name: shop
releases: [{{name: r, version: 1}}]
instance_groups:
- {{name: db, instances: 1, jobs: [{{name: pg, release: r, properties: {{pass: ((pass)), motto: {motto}}}}}]}}
- {{name: smoke, lifecycle: errand, instances: 1, jobs: [{{name: check, release: r}}]}}
variables: [{{name: pass, type: password}}]"
    );
    json!({"metadata": {"name": "manifest"}, "data": {"manifest": manifest}})
}

struct Workshop;

impl Starter for Workshop {
    type Config = ProviderConfig;

    async fn start(&self, _: &ProviderConfig, tenant: &Tenant) -> trimtab::Result<ControllerSet> {
        Ok(tenant.controllers().with(tenant_kilns()))
    }
}

/// With a cluster-scoped child, for which a Kiln gets a finalizer and its tenant's annotation.
fn tenant_kilns() -> Reconciler<Kiln> {
    let mut kilns = kilns();
    kilns.add(step("role", |kiln: &Kiln| {
        typed::<ClusterRole>(json!({"metadata": {"name": kiln.namespace()}}))
    }));
    kilns
}

/// Starts the operator, and waits until every parent is ready.
async fn converge(world: &World) -> Running {
    // Other tests have ProviderConfigs too.
    let selector = Expression::Equal("test".into(), world.namespace.clone()).into();
    let provider = Provider::new(Workshop).runs(tenant_kilns());
    let operator = world.operator().selector(selector).with(Bosh::new()).with(provider);
    let running = Running::start(operator, database::reconciler()).await;
    running.idle_after(PARENTS).await;
    world.ready::<Database>("ledger").await;
    world.ready::<BOSHDeployment>("shop").await;
    world.ready::<Kiln>("small").await;
    let is_ready = |it: &ProviderConfig| condition(it, "Ready").starts_with("True");
    until(&Api::all(world.cluster.client()), &world.namespace, is_ready).await;
    running.idle_after(PARENTS).await;
    running
}

/// The name of each object of a kind, and its value at `pointer`.
async fn each<K: Namespaced>(world: &World, pointer: &str) -> Value {
    let all = world.api::<K>().list(&Default::default()).await.unwrap();
    all.iter().map(|it| (it.name_any(), json!(it).pointer(pointer).cloned())).collect()
}

async fn deploy(world: &World) {
    world.cluster.install_crd(BOSHDeployment::crd()).await.unwrap();
    world.cluster.install_crd(ProviderConfig::crd()).await.unwrap();
    let parent = |name: &str, spec: Value| {
        let labels = json!({"test": world.namespace, TENANT_LABEL: world.namespace});
        json!({"metadata": {"name": name, "labels": labels}, "spec": spec})
    };
    let tuning = json!({"metadata": {"name": "tuning"}, "data": {"postgresql.conf": "a"}});
    world.create::<ConfigMap>(&typed(tuning)).await;
    let ledger = json!({"version": "17.1", "config": "tuning", "protected": true});
    world.create::<Database>(&typed(parent("ledger", ledger))).await;
    world.create::<ConfigMap>(&typed(manifest("old"))).await;
    let shop = json!({"manifest": {"type": "configmap", "ref": "manifest"}});
    world.create::<BOSHDeployment>(&typed(parent("shop", shop))).await;
    let config: ProviderConfig = typed(parent(&world.namespace, json!({})));
    Api::all(world.cluster.client()).create(&Default::default(), &config).await.unwrap();
    world.create::<Kiln>(&typed(parent("small", json!({"maps": ["front"]})))).await;

    let running = converge(world).await;
    // After an edit, the name of the group's Secret no longer follows from the manifest alone.
    world.edit::<ConfigMap>("manifest", manifest("new")).await;
    world.gone::<Secret>("shop-db.instance-group-1").await;
    running.stop().await;
}

async fn survives_a_restore(fields: Fields) {
    let world = &World::new().await;
    deploy(world).await;
    let content = async || {
        let templates = each::<StatefulSet>(world, "/spec/template").await;
        [each::<Secret>(world, "/data").await, templates, each::<CronJob>(world, "/spec").await]
    };
    let backed_up = content().await;
    let kinds = [
        Kind::of::<Secret>(),
        Kind::of::<ConfigMap>(),
        Kind::of::<ClusterRole>(),
        Kind::of::<Service>(),
        Kind::of::<StatefulSet>(),
        Kind::of::<Job>(),
        Kind::of::<CronJob>(),
        Kind::of::<PodDisruptionBudget>(),
        Kind::of::<Database>(),
        Kind::of::<BOSHDeployment>(),
        Kind::of::<Kiln>(),
        Kind::of::<ProviderConfig>(),
    ];
    Backup::take(world, &kinds).await.destroy(world).await.restore(fields).await;
    // Those of the two StatefulSets, and that of the migration, which Kubernetes runs again.
    eventually("three Pods", || async {
        let pods = each::<Pod>(world, "/metadata/uid").await;
        if pods.as_object().unwrap().len() == 3 { Ok(()) } else { Err(pods) }
    })
    .await;
    let identities = async || {
        let mut found = vec![each::<Pod>(world, "/metadata/uid").await];
        found.push(each::<StatefulSet>(world, "/metadata/generation").await);
        let restored = Backup::take(world, &kinds).await.0;
        found.extend(restored.iter().map(|(_, it)| json!([it.name_any(), it.uid()])));
        found
    };
    let restored = identities().await;

    world.tap.clear();
    converge(world).await.stop().await;
    assert_eq!(content().await, backed_up);
    assert_eq!(identities().await, restored);
    assert_eq!(world.tap.count(Verb::Delete), 0);
    assert_eq!(condition(&world.get::<BOSHDeployment>("shop").await, "Leftovers"), "");
    let server = world.get::<StatefulSet>("ledger").await;
    assert_eq!(server.owner_references()[0].uid, world.uid::<Database>("ledger").await);

    world.tap.clear();
    let _running = converge(world).await;
    world.tap.assert_quiet();

    // The restored finalizers and the tenant's annotation still do their work.
    world.delete::<Kiln>("small").await;
    world.gone::<Kiln>("small").await;
    let roles = Api::<ClusterRole>::all(world.cluster.client());
    assert!(roles.get_opt(&world.namespace).await.unwrap().is_none());
    let configs = Api::<ProviderConfig>::all(world.cluster.client());
    configs.delete(&world.namespace, &Default::default()).await.unwrap();
    until_gone(&configs, &world.namespace).await;
}

#[tokio::test]
async fn a_namespace_survives_a_restore_with_managed_fields() {
    survives_a_restore(Fields::Restored).await;
}

#[tokio::test]
async fn a_namespace_survives_a_restore_without_managed_fields() {
    survives_a_restore(Fields::Dropped).await;
}

#[tokio::test]
async fn a_namespace_survives_a_restore_that_clears_managed_fields() {
    survives_a_restore(Fields::Cleared).await;
}
