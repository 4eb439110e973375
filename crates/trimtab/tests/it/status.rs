use std::collections::HashSet;

use k8s_openapi::api::core::v1::ConfigMap;
use kube::{
    CustomResourceExt, ResourceExt,
    api::{Patch, PatchParams},
};
use serde_json::json;
use trimtab::{Result, prelude::*};
use trimtab_testkit::{Cluster, Fault, Match, eventually};

use crate::world::{Kiln, World, condition, kilns, note};

/// Lists the children in the status, in whatever order a hash set has them.
struct Parts;

impl Hooks<Kiln> for Parts {
    async fn on_success(&self, cx: &Context<Kiln>) -> Result<()> {
        let parts: HashSet<_> = cx.parent().spec.maps.iter().cloned().collect();
        cx.set_status(|status| status.parts = Some(parts.into_iter().collect()))
    }
}

fn listing() -> Reconciler<Kiln> {
    let mut kilns = kilns();
    kilns.hooks(Parts);
    kilns
}

#[tokio::test]
async fn the_status_holds_still_over_twenty_passes_and_a_restart() {
    let world = World::new().await;
    let running = world.start(listing()).await;
    world.kiln("small", &["a", "b", "c", "d", "e"]).await;
    let before = world.ready::<Kiln>("small").await;
    running.idle_after(1).await;
    assert_eq!(running.passes().await, 1, "its own writes do not wake it");
    assert_eq!(world.tap.writes().iter().filter(|it| it.subresource.is_some()).count(), 1);
    assert_eq!(before.status.as_ref().unwrap().parts.as_ref().unwrap().len(), 5);

    for _ in 0..20 {
        running.recheck(1).await;
    }
    let _running = world.assert_quiet(running, 1, listing()).await;
    assert_eq!(world.get::<Kiln>("small").await.resource_version(), before.resource_version());
    assert_eq!(world.events().await.len(), 1);
}

#[tokio::test]
async fn a_transition_time_moves_only_with_its_conditions_status() {
    let world = World::new().await;
    let running = world.start(kilns()).await;
    world.kiln("small", &["a"]).await;
    let mut status = json!(world.ready::<Kiln>("small").await.status.unwrap().common);
    running.stop().await;
    let long_ago = "2001-01-01T00:00:00Z";
    status["conditions"]
        .as_array_mut()
        .unwrap()
        .iter_mut()
        .for_each(|it| it["lastTransitionTime"] = long_ago.into());
    let body = json!({"apiVersion": "test.trimtab.dev/v1", "kind": "Kiln", "status": status});
    world
        .api::<Kiln>()
        .patch_status("small", &PatchParams::apply(&world.namespace), &Patch::Apply(body))
        .await
        .unwrap();
    let since = |kiln: Kiln| {
        json!(kiln.status.unwrap().common.condition("Ready").unwrap().last_transition_time)
    };

    let _running = world.start(kilns()).await;
    world.edit::<Kiln>("small", json!({"spec": {"note": "new"}})).await;
    assert_eq!(since(world.ready("small").await), long_ago);
    world.edit::<Kiln>("small", json!({"spec": {"maps": ["NOT A NAME"]}})).await;
    world.reports::<Kiln>("small", "Ready", "False").await;
    assert_ne!(since(world.get("small").await), long_ago);
}

#[tokio::test]
async fn other_writers_keep_their_conditions_and_fields() {
    let world = World::new().await;
    world.kiln("small", &["a"]).await;
    let audited = json!({"type": "Audited", "status": "True", "reason": "Yes", "message": "", "lastTransitionTime": "2001-01-01T00:00:00Z"});
    let write = async |theirs: &str| {
        let body = json!({"apiVersion": "test.trimtab.dev/v1", "kind": "Kiln", "status": {"theirs": theirs, "conditions": [audited]}});
        // Without force, this fails if the operator has come to share the field.
        world
            .api::<Kiln>()
            .patch_status("small", &PatchParams::apply("auditor"), &Patch::Apply(body))
            .await
            .unwrap()
    };
    write("one").await;
    let running = world.start(listing()).await;
    world.ready::<Kiln>("small").await;
    write("two").await;
    world.edit::<Kiln>("small", json!({"spec": {"note": "new"}})).await;
    let status = world.ready::<Kiln>("small").await.status.unwrap();
    assert!(status.common.condition("Audited").is_some() && status.theirs.unwrap() == "two");
    world.assert_quiet(running, 1, listing()).await;
}

#[tokio::test]
async fn an_edit_that_shows_only_in_the_answer_to_the_status_write_is_not_lost() {
    let world = World::new().await;
    let running = world.start(kilns()).await;
    let hang = world.tap.inject(Match::writes().subresource("status").times(1), Fault::Hang);
    world.kiln("small", &["a"]).await;
    hang.hit().await;
    let _lag = world.tap.pause_watches(Match::any());
    world
        .edit::<Kiln>("small", json!({"metadata": {"annotations": {"trimtab.dev/paused": "true"}}}))
        .await;
    hang.remove();
    world.reports::<Kiln>("small", "Paused", "True").await;
    drop(running);
}

#[tokio::test]
async fn a_paused_parent_says_so_is_left_alone_and_can_be_deleted() {
    let world = World::new().await;
    let mut kilns = kilns();
    kilns.finalizer("test.trimtab.dev/cleanup");
    let running = world.start(kilns).await;
    world.kiln("small", &["a"]).await;
    world.ready::<Kiln>("small").await;
    running.idle_after(1).await;
    let pause = async |value: &str| {
        world
            .edit::<Kiln>(
                "small",
                json!({"metadata": {"annotations": {"trimtab.dev/paused": value}}}),
            )
            .await
    };

    world.tap.clear();
    pause("true").await;
    world.edit::<Kiln>("small", json!({"spec": {"note": "new"}})).await;
    world.reports::<Kiln>("small", "Paused", "True").await;
    assert!(world.tap.writes().iter().all(|write| write.subresource.is_some()));
    assert_eq!(
        world.get::<Kiln>("small").await.status.unwrap().common.observed_generation,
        Some(1)
    );

    pause("false").await;
    assert_eq!(condition(&world.ready::<Kiln>("small").await, "Paused"), "");
    assert_eq!(note(&world.get::<ConfigMap>("a").await), "new");
    pause("true").await;
    world.delete::<Kiln>("small").await;
    world.gone::<Kiln>("small").await;
}

#[tokio::test]
async fn a_crd_without_the_status_or_its_fields_gives_one_clear_error() {
    let world = World::on(Cluster::builder().without_node().start().await.unwrap()).await;
    let mut crd = Kiln::crd();
    let schema = crd.spec.versions[0].schema.as_mut().unwrap().open_api_v3_schema.as_mut().unwrap();
    schema
        .properties
        .as_mut()
        .unwrap()
        .get_mut("status")
        .unwrap()
        .properties
        .as_mut()
        .unwrap()
        .remove("conditions");
    world.cluster.install_crd(crd).await.unwrap();
    let running = world.start(kilns()).await;
    world.kiln("small", &[]).await;
    let warning =
        eventually("a warning", || async { world.events().await.pop().ok_or("none") }).await;
    assert!(warning.contains("must be or flatten `trimtab::Status`"), "{warning}");
    running.recheck(1).await;
    assert_eq!(world.events().await.len(), 1);

    let mut crd = trimtab_examples::webapp::WebApp::crd();
    crd.spec.versions[0].subresources = None;
    world.cluster.install_crd(crd).await.unwrap();
    let error =
        world.start(trimtab_examples::webapp::reconciler()).await.task.await.unwrap().unwrap_err();
    assert!(error.to_string().contains("has no status subresource"), "{error}");
}
