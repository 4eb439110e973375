use std::{sync::Arc, time::Duration};

use k8s_openapi::api::{batch::v1::Job, core::v1::ConfigMap};
use kube::{ResourceExt, api::Patch};
use serde_json::json;
use tokio::sync::Barrier;
use trimtab::{Action, Error, Mode, Result, prelude::*};

use crate::world::{Burner, BurnerSpec, Diary, Kiln, World, condition, map, maps, note, typed};

fn gated(timeout: Duration) -> Reconciler<Kiln> {
    let mut kilns = Reconciler::new();
    let burner = |kiln: &Kiln| Burner::new("small", BurnerSpec { note: kiln.spec.note.clone() });
    let burner = kilns.add(step("burner", burner).ready_within(timeout));
    kilns.add(step("maps", maps).after(burner));
    kilns.add(step("aside", |kiln: &Kiln| map("aside", &kiln.spec.note)));
    kilns
}

async fn light(world: &World, generation: i64) {
    let ready = json!({"type": "Ready", "status": "True", "reason": "Lit", "message": "", "lastTransitionTime": "2001-01-01T00:00:00Z"});
    let status =
        Patch::Merge(json!({"status": {"observedGeneration": generation, "conditions": [ready]}}));
    world.api::<Burner>().patch_status("small", &Default::default(), &status).await.unwrap();
}

#[tokio::test]
async fn a_step_waits_for_the_current_generation_of_the_one_before_and_holds_no_other() {
    let world = World::new().await;
    let _running = world.start(gated(Duration::from_secs(3600))).await;
    world.kiln("big", &["after"]).await;
    world.reports::<Kiln>("big", "Ready", "small: no status yet").await;
    assert!(!world.has::<ConfigMap>("after").await && world.has::<ConfigMap>("aside").await);
    let parent = world.get::<Kiln>("big").await;
    assert_eq!(condition(&parent, "MapsReady"), "False Pending: step burner comes first");
    assert!(
        condition(&parent, "Reconciling").starts_with("True")
            && condition(&parent, "Stalled").starts_with("False")
    );
    light(&world, 1).await;
    world.ready::<Kiln>("big").await;

    world.edit::<Kiln>("big", json!({"spec": {"note": "hotter"}})).await;
    world.reports::<Kiln>("big", "Ready", "has not seen this generation").await;
    assert_eq!(note(&world.get("after").await), "");
    light(&world, 2).await;
    world.until::<ConfigMap>("after", |map| note(map) == "hotter").await;
}

#[tokio::test]
async fn a_timeout_names_the_child_outlasts_a_restart_and_ends_with_readiness() {
    let world = World::new().await;
    let running = world.start(gated(Duration::from_millis(300))).await;
    world.kiln("big", &["after"]).await;
    let stalled = world.reports::<Kiln>("big", "Stalled", "True TimedOut").await;
    assert!(
        stalled.contains(&format!("not ready after 300ms: Burner {}/small", world.namespace)),
        "{stalled}"
    );
    let _running = world.assert_quiet(running, 1, gated(Duration::from_millis(300))).await;
    light(&world, 1).await;
    world.ready::<Kiln>("big").await;
}

#[tokio::test]
async fn steps_with_no_path_between_them_run_at_the_same_time() {
    let world = World::new().await;
    let (mut kilns, both) = (Reconciler::<Kiln>::new(), Arc::new(Barrier::new(2)));
    for name in ["left", "right"] {
        let both = both.clone();
        kilns.add(step(name, move |_: Context<Kiln>| {
            let both = both.clone();
            async move { both.wait().await.is_leader().then(|| map("met", "")) }
        }));
    }
    let _running = world.start(kilns).await;
    world.kiln("small", &[]).await;
    world.ready::<Kiln>("small").await;
    assert!(world.has::<ConfigMap>("met").await);
}

#[tokio::test]
async fn a_step_that_is_switched_off_loses_its_children_and_holds_nothing() {
    let world = World::new().await;
    let mut kilns = Reconciler::<Kiln>::new();
    let optional = kilns.add(
        step("optional", |_: &Kiln| map("optional", "")).when(|kiln| kiln.spec.note.is_empty()),
    );
    let count = move |cx: Context<Kiln>| async move {
        Result::Ok(map("count", &cx.children(optional).await?.len().to_string()))
    };
    kilns.add(step("count", count).after(optional));
    let _running = world.start(kilns).await;
    world.kiln("small", &[]).await;
    world.ready::<Kiln>("small").await;
    assert_eq!(note(&world.get("count").await), "1");

    world.edit::<Kiln>("small", json!({"spec": {"note": "off"}})).await;
    assert!(
        condition(&world.ready::<Kiln>("small").await, "OptionalReady")
            .starts_with("True SwitchedOff")
    );
    assert_eq!(note(&world.get("count").await), "0");
    assert!(!world.has::<ConfigMap>("optional").await);
}

/// Holds updates until the parent has a label, and never lets `precious` go.
struct Reviewed(Diary);

impl Step<Kiln> for Reviewed {
    type Child = ConfigMap;

    async fn desired(&self, cx: &Context<Kiln>) -> Result<Vec<ConfigMap>> {
        Ok(maps(cx.parent()))
    }

    async fn on_diff(&self, cx: &Context<Kiln>, plan: &mut Plan) -> Result<()> {
        self.0.add(plan.to_string());
        plan.retain(|change| change.action() != Action::Delete || change.key().name != "precious");
        if plan.has(Action::Update) && cx.parent().labels().is_empty() {
            Err(Error::wait("for approval"))
        } else {
            Ok(())
        }
    }
}

#[tokio::test]
async fn a_held_plan_writes_nothing_and_costs_one_dry_run() {
    let world = World::new().await;
    let (mut kilns, diary) = (Reconciler::<Kiln>::new(), Diary::default());
    kilns.add(step("maps", Reviewed(diary.clone())));
    let running = world.start(kilns).await;
    world.kiln("small", &["a", "b", "precious"]).await;
    world.ready::<Kiln>("small").await;
    running.recheck(1).await;
    assert_eq!(diary.take().len(), 1, "it sees only plans with changes");

    world.tap.clear();
    world.edit::<Kiln>("small", json!({"spec": {"maps": ["a"], "note": "new"}})).await;
    world.reports::<Kiln>("small", "Ready", "for approval").await;
    running.recheck(1).await;
    assert_eq!(world.writes("configmaps"), ["dry-run a"]);
    let seen = diary.take().pop().unwrap();
    assert!(seen.contains("+  note: new") && seen.contains("delete ConfigMap"), "{seen}");

    world.edit::<Kiln>("small", json!({"metadata": {"labels": {"approved": "yes"}}})).await;
    world.ready::<Kiln>("small").await;
    assert_eq!(world.writes("configmaps"), ["dry-run a", "apply a", "delete b"]);
}

#[tokio::test]
async fn on_diff_sees_the_servers_answer_even_where_everything_is_an_update() {
    let world = World::new().await;
    let (mut kilns, diary) = (Reconciler::<Kiln>::new(), Diary::default());
    kilns.add(step("maps", Reviewed(diary.clone())).classify(Mode::Always));
    let running = world.start(kilns).await;
    world.kiln("small", &["a"]).await;
    running.idle_after(1).await;
    world.tap.clear();
    diary.take();
    running.recheck(1).await;
    assert_eq!(world.writes("configmaps"), ["dry-run a"]);
    assert!(diary.take()[0].starts_with("update ConfigMap"));
}

#[tokio::test]
async fn each_step_has_its_own_classify_mode_and_a_needless_apply_is_no_change() {
    let world = World::new().await;
    let mut kilns = Reconciler::<Kiln>::new();
    for (name, mode) in [("prove", Mode::Prove), ("ask", Mode::DryRun), ("always", Mode::Always)] {
        kilns.add(step(name, move |_: &Kiln| map(name, "")).classify(mode));
    }
    let running = world.start(kilns).await;
    world.kiln("small", &[]).await;
    running.idle_after(1).await;
    world.tap.clear();
    running.recheck(1).await;
    let mut writes = world.writes("configmaps");
    writes.sort();
    assert_eq!(writes, ["apply always", "dry-run ask"]);
    assert_eq!(world.tap.writes().len(), 2, "no status and no event");
}

#[tokio::test]
async fn an_immutable_change_stalls_unless_replacement_is_allowed_and_a_failed_job_stalls() {
    let job = |kiln: &Kiln| -> Job {
        let pod = json!({"restartPolicy": "Never", "containers": [{"name": "c", "image": format!("i{}", kiln.spec.note)}]});
        typed(
            json!({"metadata": {"name": kiln.name_any()}, "spec": {"backoffLimit": 0, "template": {"spec": pod}}}),
        )
    };
    let world = World::new().await;
    let mut careful = Reconciler::<Kiln>::new();
    careful.add(step("job", job));
    let running = world.start(careful).await;
    world.kiln("small", &[]).await;
    world.ready::<Kiln>("small").await;
    let uid = world.uid::<Job>("small").await;
    world.edit::<Kiln>("small", json!({"spec": {"note": "2"}})).await;
    assert!(
        world
            .reports::<Kiln>("small", "Stalled", "True Immutable")
            .await
            .contains("spec.template cannot change")
    );
    assert_eq!(world.uid::<Job>("small").await, uid);
    running.stop().await;

    let mut replacing = Reconciler::<Kiln>::new();
    replacing.add(step("job", job).replace());
    let _running = world.start(replacing).await;
    world.ready::<Kiln>("small").await;
    assert_ne!(world.uid::<Job>("small").await, uid);

    world.cluster.node().fail(&world.namespace, "cracked");
    world.kiln("cracked", &[]).await;
    world.reports::<Kiln>("cracked", "Stalled", "True ChildFailed").await;
}

#[tokio::test]
async fn a_steps_readiness_rule_beats_the_kinds_which_beats_the_default() {
    let world = World::new().await;
    let mut kilns = Reconciler::<Kiln>::new();
    kilns.add(
        step("own", |_: &Kiln| map("own", ""))
            .ready_when(|map| Readiness::Progressing(map.name_any())),
    );
    kilns.add(step("kind", |_: &Kiln| map("kind", "")).condition("example.com/Kind"));
    kilns.ready_when(|_: &ConfigMap| Readiness::Progressing("by kind".into()));
    let _running = world.start(kilns).await;
    world.kiln("small", &[]).await;
    world.reports::<Kiln>("small", "OwnReady", "/own: own").await;
    world.reports::<Kiln>("small", "example.com/Kind", "/kind: by kind").await;
}
