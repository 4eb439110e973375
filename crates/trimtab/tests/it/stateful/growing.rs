use k8s_openapi::api::{
    apps::v1::StatefulSet,
    core::v1::{PersistentVolumeClaim, Pod},
    storage::v1::StorageClass,
};
use kube::{
    Api, Client, ResourceExt,
    api::{Patch, PatchParams},
};
use serde_json::{Value, json};
use trimtab::Operator;
use trimtab_testkit::{Fault, Match, Run, Seed, Sweep, Verb, until};

use super::{Careful, database, evicted, pods, start};
use crate::world::{Kiln, World, condition, typed};

pub(super) async fn install_classes(world: &World) {
    for (name, expands) in [("roomy", true), ("fixed", false)] {
        let class = json!({
            "apiVersion": "storage.k8s.io/v1", "kind": "StorageClass", "metadata": {"name": name},
            "provisioner": "testkit.trimtab.dev", "allowVolumeExpansion": expands,
        });
        let classes = Api::<StorageClass>::all(world.cluster.client());
        classes.patch(name, &PatchParams::apply("test"), &Patch::Apply(class)).await.unwrap();
    }
}

/// What each claim asks for, and then the template.
async fn sizes(world: &World) -> Vec<String> {
    let claims = world.api::<PersistentVolumeClaim>().list(&Default::default()).await.unwrap();
    let templates = world.get::<StatefulSet>("db").await.spec.unwrap().volume_claim_templates;
    let size = |claim: PersistentVolumeClaim| claim.spec?.resources?.requests?.remove("storage");
    claims.into_iter().chain(templates.unwrap()).map(|claim| size(claim).unwrap().0).collect()
}

async fn start_bound(note: &str) -> (World, Careful, crate::world::Running) {
    let (world, hooks, running) = start(note).await;
    for pod in pods(&world).await.keys() {
        let is_bound =
            |it: &PersistentVolumeClaim| it.status.as_ref().is_some_and(|it| it.capacity.is_some());
        world.until(&format!("data-{pod}"), is_bound).await;
    }
    (world, hooks, running)
}

#[tokio::test(flavor = "multi_thread")]
async fn claims_grow_as_planned_and_no_pod_restarts() {
    let (world, hooks, running) = start_bound("v1 3").await;
    world.set_note("v1 2").await;
    world.ready::<Kiln>("k").await;
    running.stop().await;
    let before = pods(&world).await;
    world.set_note("v1 2 2Gi").await;
    let expansions =
        [0, 1, 2].map(|it| format!("expand PersistentVolumeClaim data-db-{it} to 2Gi"));
    let replacement = "replace StatefulSet db around its Pods".to_owned();
    assert_eq!(
        world.operations(database(&hooks)).await,
        [&expansions[..], &[replacement]].concat()
    );
    assert_eq!(sizes(&world).await, ["1Gi"; 4]);

    let running = world.start(database(&hooks)).await;
    world.ready::<Kiln>("k").await;
    assert_eq!(sizes(&world).await, ["2Gi"; 4]);
    assert_eq!(pods(&world).await, before);
    world.until::<Pod>("db-0", |pod| pod.owner_references().len() == 1).await;
    world.until::<Pod>("db-1", |pod| pod.owner_references().len() == 1).await;
    let events = world.events().await;
    assert!(events.iter().all(|it| it.starts_with("Normal")), "{events:?}");
    world.assert_quiet(running, 1, database(&hooks)).await;
}

#[tokio::test(flavor = "multi_thread")]
async fn a_plan_warns_where_the_successor_loses_what_another_manager_set_in_the_template() {
    let (world, hooks, running) = start_bound("v1 1").await;
    running.stop().await;
    let restarted = json!({"metadata": {"annotations": {"restartedAt": "noon"}}});
    world.edit::<StatefulSet>("db", json!({"spec": {"template": restarted}})).await;
    world.set_note("v1 1 2Gi").await;
    let planned = world.operations(database(&hooks)).await;
    assert!(planned[1].contains("around its Pods, which may then restart"), "{planned:?}");
}

#[tokio::test(flavor = "multi_thread")]
async fn a_shrink_or_a_class_that_cannot_expand_stalls_and_changes_nothing() {
    for (note, edit, reason) in [
        ("v1 2 2Gi roomy", "v2 1 1Gi roomy", "cannot shrink from 2Gi to 1Gi; ask for 2Gi or more"),
        ("v1 2 1Gi fixed", "v2 1 2Gi fixed", "must support resize"),
    ] {
        let (world, hooks, running) = start_bound(note).await;
        let before = world.cluster.snapshot(&world.namespace).await.unwrap();
        running.recheck(1).await;
        world.tap.clear();
        world.set_note(edit).await;
        let stall = world.reports::<Kiln>("k", "Stalled", "True CannotResize").await;
        assert!(stall.contains(reason), "{stall}");
        assert!(world.operations(database(&hooks)).await[0].contains(reason));
        let written = world.tap.writes().into_iter().filter(|it| !it.dry_run).map(|it| it.resource);
        assert_eq!(written.filter(|it| it != "kilns" && it != "events").count(), 0);
        assert!(hooks.0.read().is_empty());

        world.set_note(note).await;
        world.ready::<Kiln>("k").await;
        assert_eq!(before.diff(&world.cluster.snapshot(&world.namespace).await.unwrap()), None);
    }
}

#[tokio::test(flavor = "multi_thread")]
async fn a_broken_pod_is_mended_while_an_expansion_hangs() {
    let (world, _, _running) = start_bound("v1 2").await;
    world.set_note("bad 2").await;
    world.reports::<Kiln>("k", "Stalled", "db-0: failed").await;
    world.cluster.node().hold(&world.namespace, "data-db-1");
    world.set_note("v2 2 2Gi").await;
    world.reports::<Kiln>("k", "DbReady", "claims are expanding: data-db-1").await;
    world.reports::<Kiln>("k", "RestartReady", "db comes first").await;
    assert_eq!(evicted(&world), ["db-0", "db-0"]);
    assert_eq!(sizes(&world).await, ["2Gi", "2Gi", "1Gi"]);

    world.cluster.node().release(&world.namespace, "data-db-1");
    world.ready::<Kiln>("k").await;
    assert_eq!(evicted(&world), ["db-0", "db-0", "db-1"]);
    assert_eq!(sizes(&world).await, ["2Gi"; 3]);
}

#[tokio::test(flavor = "multi_thread")]
async fn pods_go_with_a_parent_that_is_deleted_between_a_stateful_set_and_its_successor() {
    let (world, _, running) = start_bound("v1 2").await;
    let write = Match::writes().resource("statefulsets").when(|it| !it.dry_run);
    let create = world.tap.inject(write.when(|it| it.verb != Verb::Delete), Fault::Hang);
    world.set_note("v1 2 2Gi").await;
    create.hit().await;
    drop(running);
    assert!(!world.has::<StatefulSet>("db").await && world.has::<Pod>("db-0").await);

    world.delete::<Kiln>("k").await;
    world.gone::<Pod>("db-0").await;
    world.gone::<Pod>("db-1").await;
}

#[tokio::test(flavor = "multi_thread")]
async fn growth_resumes_after_a_crash() {
    let world = World::new().await;
    install_classes(&world).await;
    let operate = |client: Client| async move {
        let operator =
            Operator::new("swept").namespaces([client.default_namespace()]).client(client);
        let operator = operator.leader_election(false).with(database(&Careful::default()));
        operator.run(std::future::pending()).await.unwrap();
    };
    let list = async |run: &Run| {
        Api::<Pod>::default_namespaced(run.client()).list(&Default::default()).await
    };
    let scenario = |run: Run| async move {
        let kilns = Api::<Kiln>::default_namespaced(run.client());
        let is_ready = |kiln: &Kiln| condition(kiln, "Ready").starts_with("True");
        kilns.create(&Default::default(), &Kiln::new("k", typed(json!({"note": "v1 2"})))).await?;
        until(&kilns, "k", is_ready).await;
        run.checkpoint("created").await?;
        let before = Vec::from_iter(list(&run).await?.iter().map(ResourceExt::uid));
        let edit = Patch::Merge(json!({"spec": {"note": "v1 2 2Gi"}}));
        kilns.patch("k", &Default::default(), &edit).await?;
        until(&kilns, "k", is_ready).await;
        assert_eq!(Vec::from_iter(list(&run).await?.iter().map(ResourceExt::uid)), before);
        Ok(())
    };
    let owners = move |run: Run| async move {
        let pods = list(&run).await.unwrap();
        Value::from_iter(
            pods.iter()
                .filter(|it| it.metadata.deletion_timestamp.is_none())
                .map(|pod| pod.owner_references().len()),
        )
    };
    // Claims outlive their parent, with whatever size the deletion has found them at.
    let without_claims = |object: &mut Value| {
        if object["kind"] == "PersistentVolumeClaim" {
            *object = json!({"apiVersion": "v1", "kind": "PersistentVolumeClaim", "metadata": {"name": object["metadata"]["name"]}});
        }
    };
    let sweep = Sweep::new(&world.cluster, operate).outside(owners).normalize(without_claims);
    let report =
        sweep.then_delete::<Kiln>().sample(8, Seed::from_env()).run(scenario).await.unwrap();
    assert!(!report.crashes.is_empty(), "{report:?}");
}
