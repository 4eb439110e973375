use k8s_openapi::api::{
    autoscaling::{v1, v2},
    core::v1::{ConfigMap, ServiceAccount},
    rbac::v1::ClusterRole,
};
use kube::{
    Api, CustomResource, CustomResourceExt, ResourceExt, api::DeleteParams, core::DynamicObject,
};
use serde_json::json;
use trimtab::prelude::*;
use trimtab_testkit::{Fault, Match, Verb, until, until_gone};

use crate::world::{Kiln, World, condition, kilns, map, maps, note, typed};

#[tokio::test]
async fn a_dropped_child_is_pruned_but_no_copy_of_it_and_no_protected_one() {
    let world = World::new().await;
    let _running = world.start(kilns()).await;
    world.kiln("small", &["front", "precious", "stays"]).await;
    world.ready::<Kiln>("small").await;
    let mut mirror = map("front-mirror", "");
    let front = world.get::<ConfigMap>("front").await.metadata;
    (mirror.metadata.labels, mirror.metadata.annotations) = (front.labels, front.annotations);
    mirror.metadata.owner_references = front.owner_references;
    world.create(&mirror).await;
    world
        .edit::<ConfigMap>(
            "precious",
            json!({"metadata": {"annotations": {"trimtab.dev/prune": "false"}}}),
        )
        .await;

    world.edit::<Kiln>("small", json!({"spec": {"maps": ["stays"]}})).await;
    world.ready::<Kiln>("small").await;
    for (name, expected) in
        [("front", false), ("front-mirror", true), ("precious", true), ("stays", true)]
    {
        assert_eq!(world.has::<ConfigMap>(name).await, expected, "{name}");
    }
}

#[tokio::test]
async fn a_delete_spares_a_namesake_that_took_the_childs_place() {
    let world = World::new().await;
    let running = world.start(kilns()).await;
    world.kiln("small", &["front"]).await;
    world.ready::<Kiln>("small").await;

    let hang = world.tap.inject(Match::verb(Verb::Delete), Fault::Hang);
    world.edit::<Kiln>("small", json!({"spec": {"maps": []}})).await;
    hang.hit().await;
    world.delete::<ConfigMap>("front").await;
    world.create(&map("front", "theirs")).await;
    hang.remove();
    world.ready::<Kiln>("small").await;
    running.recheck(1).await;
    assert_eq!(note(&world.get("front").await), "theirs");
}

#[tokio::test]
async fn anothers_object_is_a_conflict_and_nobodys_is_adopted_only_on_request() {
    let world = World::new().await;
    let running = world.start(kilns()).await;
    let stray = world.create(&map("stray", "theirs")).await;
    world.kiln("first", &["shared"]).await;
    world.ready::<Kiln>("first").await;
    world.kiln("second", &["shared"]).await;
    world.kiln("third", &["stray"]).await;
    world.reports::<Kiln>("second", "Ready", "belongs to Kiln first").await;
    world.reports::<Kiln>("third", "Ready", "False Conflict").await;
    assert_eq!(world.get::<ConfigMap>("stray").await, stray);
    running.stop().await;

    let mut adopting = Reconciler::<Kiln>::new();
    adopting.add(step("maps", maps).adopt());
    let running = world.start(adopting).await;
    world.ready::<Kiln>("third").await;
    running.idle_after(0).await;
    assert_eq!(world.uid::<ConfigMap>("stray").await, stray.uid().unwrap());
    assert_eq!(world.get::<ConfigMap>("shared").await.owner_references()[0].name, "first");
    assert!(condition(&world.get::<Kiln>("second").await, "Ready").starts_with("False Conflict"));
}

#[tokio::test]
async fn a_parent_created_anew_gets_children_of_its_own() {
    let world = World::new().await;
    let _running = world.start(kilns()).await;
    world.kiln("small", &["front"]).await;
    world.ready::<Kiln>("small").await;

    // Both events arrive at once, and both objects are at generation 1.
    let lag = world.tap.pause_watches(Match::any());
    world.delete::<Kiln>("small").await;
    let reborn = world.kiln("small", &["front"]).await;
    lag.remove();
    world.ready::<Kiln>("small").await;
    assert_eq!(
        world.get::<ConfigMap>("front").await.owner_references()[0].uid,
        reborn.uid().unwrap()
    );
}

#[tokio::test]
async fn children_keep_their_uid_across_steps_and_versions_and_go_with_a_removed_step() {
    let scaler = json!({"metadata": {"name": "wren"}, "spec": {"maxReplicas": 3, "scaleTargetRef": {"apiVersion": "apps/v1", "kind": "Deployment", "name": "wren"}}});
    let (old, new): (v1::HorizontalPodAutoscaler, v2::HorizontalPodAutoscaler) =
        (typed(scaler.clone()), typed(scaler));
    let world = World::new().await;
    let mut before = Reconciler::<Kiln>::new();
    before.add(step("first", |_: &Kiln| vec![map("moved", ""), map("renamed", "")]));
    before.add(step("removed", |_: &Kiln| map("removed", "")));
    before.add(step("account", |_: &Kiln| {
        typed::<ServiceAccount>(json!({"metadata": {"name": "retired"}}))
    }));
    before.add(step("scaler", move |_: &Kiln| old.clone()));
    let running = world.start(before).await;
    world.kiln("small", &[]).await;
    world.ready::<Kiln>("small").await;
    running.stop().await;
    let uids = async || {
        let scaler = world.uid::<v2::HorizontalPodAutoscaler>("wren").await;
        [world.uid::<ConfigMap>("moved").await, world.uid::<ConfigMap>("renamed").await, scaler]
    };
    let expected = uids().await;

    let mut after = Reconciler::<Kiln>::new();
    let first = after.add(step("premier", |_: &Kiln| map("renamed", "")));
    after.add(step("second", |_: &Kiln| map("moved", "")).after(first));
    after.add(step("scaler", move |_: &Kiln| new.clone()));
    after.retired::<ServiceAccount>().retired::<v1::HorizontalPodAutoscaler>();
    let _running = world.start(after).await;
    let parent = world
        .until::<Kiln>("small", |kiln| condition(kiln, "SecondReady").starts_with("True"))
        .await;
    assert_eq!(uids().await, expected);
    assert!(
        !world.has::<ConfigMap>("removed").await && !world.has::<ServiceAccount>("retired").await
    );
    assert_eq!(condition(&parent, "RemovedReady"), "");
}

#[tokio::test]
async fn nothing_of_a_kind_is_pruned_while_a_step_that_declares_it_is_held() {
    let world = World::new().await;
    let mut kilns = kilns();
    let later = |kiln: &Kiln| match kiln.spec.note.as_str() {
        "wait" => Err(trimtab::Error::wait("not yet")),
        _ => Ok(None::<ConfigMap>),
    };
    kilns.add(step("later", later));
    let _running = world.start(kilns).await;
    world.kiln("small", &["front"]).await;
    world.ready::<Kiln>("small").await;

    world.edit::<Kiln>("small", json!({"spec": {"maps": [], "note": "wait"}})).await;
    world.reports::<Kiln>("small", "Ready", "not yet").await;
    assert!(world.has::<ConfigMap>("front").await);
    world.edit::<Kiln>("small", json!({"spec": {"note": ""}})).await;
    world.gone::<ConfigMap>("front").await;
}

#[tokio::test]
async fn twins_nameless_children_and_undeclared_kinds_stall_with_the_remedy() {
    let world = World::new().await;
    let mut kilns = kilns();
    let other = |kiln: &Kiln| -> Option<DynamicObject> {
        let (kind, metadata) = match kiln.name_any().as_str() {
            "twins" => ("ConfigMap", json!({"name": "a"})),
            "nameless" => ("ConfigMap", json!({"generateName": "a-"})),
            "stray" => ("Secret", json!({"name": "a"})),
            _ => return None,
        };
        Some(typed(json!({"apiVersion": "v1", "kind": kind, "metadata": metadata})))
    };
    kilns.add(step("other", other).kinds([Kind::of::<ConfigMap>()]));
    let _running = world.start(kilns).await;
    for (name, maps, expected) in [
        ("twins", &["a"][..], "desired twice, by step maps and by step other"),
        ("own-twins", &["b", "b"], "desired twice, by step maps and by step maps"),
        ("nameless", &[], "step other: a ConfigMap has no metadata.name"),
        ("stray", &[], r#"add `.kinds([Kind::new("v1", "Secret")])`"#),
    ] {
        world.kiln(name, maps).await;
        assert!(world.reports::<Kiln>(name, "Stalled", expected).await.starts_with("True"));
    }
}

#[tokio::test]
async fn a_kept_child_outlives_its_parent_and_returns_to_its_namesake() {
    let world = World::new().await;
    let mut kilns = kilns();
    kilns.add(step("vault", |kiln: &Kiln| map("vault", &kiln.uid().unwrap())).keep().create_once());
    let _running = world.start(kilns).await;
    let first = world.kiln("small", &["front"]).await;
    assert!(world.ready::<Kiln>("small").await.finalizers().is_empty());
    world.delete::<Kiln>("small").await;
    world.gone::<ConfigMap>("front").await;

    world.kiln("small", &[]).await;
    world.ready::<Kiln>("small").await;
    assert_eq!(note(&world.get("vault").await), first.uid().unwrap());
}

#[tokio::test]
async fn the_finalizer_is_stored_before_a_far_child_and_removed_after_it() {
    let world = World::new().await;
    let far = world.cluster.namespace().await.unwrap();
    let (mut kilns, name) = (Reconciler::<Kiln>::new(), far.clone());
    kilns.add(step("far", move |_: &Kiln| {
        typed::<ConfigMap>(json!({"metadata": {"name": "far", "namespace": name}}))
    }));
    kilns.add(step("role", |kiln: &Kiln| {
        typed::<ClusterRole>(json!({"metadata": {"name": kiln.namespace()}}))
    }));
    let _running =
        crate::world::Running::start(world.operator().namespaces([&world.namespace, &far]), kilns)
            .await;
    let (maps, roles) = (
        Api::<ConfigMap>::namespaced(world.cluster.client(), &far),
        Api::<ClusterRole>::all(world.cluster.client()),
    );

    let refused = world.tap.inject(Match::verb(Verb::Patch).resource("kilns"), Fault::Status(500));
    world.kiln("small", &[]).await;
    world.reports::<Kiln>("small", "Ready", "False Failed").await;
    assert!(world.writes("configmaps").is_empty() && world.writes("clusterroles").is_empty());
    refused.remove();
    let finalizer = format!("trimtab.dev/{}", world.namespace);
    assert_eq!(world.ready::<Kiln>("small").await.finalizers(), [finalizer]);
    assert!(maps.get("far").await.unwrap().owner_references().is_empty());

    let refused =
        world.tap.inject(Match::verb(Verb::Delete).resource("clusterroles"), Fault::Status(500));
    world.delete::<Kiln>("small").await;
    world.reports::<Kiln>("small", "Ready", "cannot delete ClusterRole").await;
    refused.remove();
    world.gone::<Kiln>("small").await;
    assert!(
        maps.get_opt("far").await.unwrap().is_none()
            && roles.get_opt(&world.namespace).await.unwrap().is_none()
    );
}

#[derive(
    CustomResource, Clone, Debug, serde::Deserialize, serde::Serialize, schemars::JsonSchema,
)]
#[kube(group = "test.trimtab.dev", version = "v1", kind = "Quarry", status = "trimtab::Status")]
struct QuarrySpec {
    namespace: Option<String>,
}

#[tokio::test]
async fn a_cluster_scoped_parent_references_children_in_any_namespace() {
    let world = World::new().await;
    world.cluster.install_crd(Quarry::crd()).await.unwrap();
    let mut quarries = Reconciler::<Quarry>::new();
    let child = |quarry: &Quarry| {
        typed::<ConfigMap>(json!({"metadata": {"name": "pit", "namespace": quarry.spec.namespace}}))
    };
    quarries.add(step("pit", child));
    let _running = world.start(quarries).await;
    let api = Api::<Quarry>::all(world.cluster.client());

    for (namespace, expected) in [
        (None, "has no namespace"),
        (Some("default"), "outside the operator's"),
        (Some(&*world.namespace), "True"),
    ] {
        let quarry = Quarry::new("deep", QuarrySpec { namespace: namespace.map(str::to_owned) });
        api.patch("deep", &kube::api::PatchParams::apply("test"), &kube::api::Patch::Apply(quarry))
            .await
            .unwrap();
        assert!(
            until(&api, "deep", |it| condition(it, "Ready").contains(expected))
                .await
                .finalizers()
                .is_empty()
        );
    }
    assert_eq!(world.get::<ConfigMap>("pit").await.owner_references()[0].kind, "Quarry");
    api.delete("deep", &DeleteParams::default()).await.unwrap();
    until_gone(&api, "deep").await;
}

#[tokio::test]
async fn a_child_is_not_pruned_for_a_spec_that_was_reverted_meanwhile() {
    let world = World::new().await;
    let running = world.start(kilns()).await;
    world.kiln("small", &["precious"]).await;
    running.idle_after(1).await;
    let hang = world.tap.inject(Match::writes().name("other"), Fault::Hang);
    world.edit::<Kiln>("small", json!({"spec": {"maps": ["other"]}})).await;
    hang.hit().await;
    let lag = world.tap.pause_watches(Match::any());
    world.edit::<Kiln>("small", json!({"spec": {"maps": ["precious"]}})).await;
    hang.remove();
    running.idle_after(2).await;
    lag.remove();
    world.ready::<Kiln>("small").await;
    assert_eq!(world.writes("configmaps"), ["apply precious", "apply other", "delete other"]);
}

#[tokio::test]
async fn a_replaced_child_stays_until_the_steps_after_it_are_ready() {
    let world = World::new().await;
    let mut kilns = Reconciler::<Kiln>::new();
    let config = kilns.add(step("maps", maps));
    let user = |kiln: &Kiln| match kiln.spec.note.as_str() {
        "hold" => Err(trimtab::Error::wait("held")),
        _ => Ok(None::<ServiceAccount>),
    };
    kilns.add(step("user", user).after(config));
    let _running = world.start(kilns).await;
    world.kiln("small", &["v1"]).await;
    world.ready::<Kiln>("small").await;
    world.edit::<Kiln>("small", json!({"spec": {"maps": ["v2"], "note": "hold"}})).await;
    world.reports::<Kiln>("small", "Ready", "held").await;
    assert!(world.has::<ConfigMap>("v1").await);
    world.edit::<Kiln>("small", json!({"spec": {"note": ""}})).await;
    world.gone::<ConfigMap>("v1").await;
}

#[tokio::test]
async fn a_new_field_manager_prunes_what_the_old_one_made_and_a_new_keep_counts_at_once() {
    let world = World::new().await;
    let mut before = kilns();
    before.add(step("vault", |_: &Kiln| map("vault", "")));
    let running = world.start(before).await;
    world.kiln("small", &["stays", "goes"]).await;
    world.ready::<Kiln>("small").await;
    running.stop().await;

    let mut after = kilns();
    after.add(step("vault", |_: &Kiln| None::<ConfigMap>).keep());
    after.field_manager("new").take_over_from(&world.namespace);
    world.edit::<Kiln>("small", json!({"spec": {"maps": ["stays"]}})).await;
    let _running = world.start(after).await;
    world.ready::<Kiln>("small").await;
    assert!(!world.has::<ConfigMap>("goes").await && world.has::<ConfigMap>("vault").await);
}

#[tokio::test]
async fn a_takeover_whose_apply_failed_is_finished_later() {
    let world = World::new().await;
    let params = kube::api::PostParams { field_manager: Some("by-hand".into()), dry_run: false };
    world.api().create(&params, &map("front", "old")).await.unwrap();
    let mut kilns = kilns();
    kilns.take_over_from("by-hand");
    let takeover = world.tap.inject(Match::verb(Verb::Patch).name("front"), Fault::HoldAnswer);
    let _running = world.start(kilns).await;
    world.kiln("small", &["front"]).await;
    takeover.hit().await;
    let refused =
        world.tap.inject(Match::verb(Verb::Apply).name("front").nth(1), Fault::Status(500));
    takeover.remove();
    world.ready::<Kiln>("small").await;
    assert_eq!((refused.hits().len(), note(&world.get("front").await)), (1, ""));
}

#[tokio::test]
async fn a_namespace_is_not_deleted_from_under_a_child_that_stays() {
    use k8s_openapi::api::core::v1::Namespace;
    let world = World::new().await;
    let annex = format!("{}-annex", world.namespace);
    let namespace: Namespace = typed(json!({"metadata": {"name": annex}}));
    let vault: ConfigMap = typed(json!({"metadata": {"name": "vault", "namespace": annex}}));
    let mut kilns = Reconciler::<Kiln>::new();
    let home = kilns.add(
        step("home", move |_: &Kiln| namespace.clone()).when(|kiln| kiln.spec.note.is_empty()),
    );
    kilns.add(step("vault", move |_: &Kiln| vault.clone()).after(home).keep());
    let _running = crate::world::Running::start(
        world.operator().namespaces([&world.namespace, &annex]),
        kilns,
    )
    .await;
    world.kiln("small", &[]).await;
    world.ready::<Kiln>("small").await;
    world.edit::<Kiln>("small", json!({"spec": {"note": "off"}})).await;
    world.ready::<Kiln>("small").await;
    world.delete::<Kiln>("small").await;
    world.gone::<Kiln>("small").await;
    assert_eq!(world.tap.count(Verb::Delete), 0);
}
