//! What a paced rollout holds back, and what it does not.

use std::time::Duration;

use k8s_openapi::api::{
    apps::v1::Deployment,
    batch::v1::Job,
    core::v1::{ConfigMap, Service},
};
use serde_json::json;
use trimtab::{Impact, Result, prelude::*};
use trimtab_examples::webapp::WebApp;

use super::{ROLLOUT, build, build_of, fill, runs, workload};
use crate::world::{Diary, Running, World, condition, map, note, typed};

async fn paced(world: &World, steps: Reconciler<WebApp>, deadline: u64) -> Running {
    let operator =
        world.operator().max_restarting(2).restart_deadline(Duration::from_secs(deadline));
    Running::start(operator, steps).await
}

async fn order(world: &World, name: &str, order: &str) {
    let labels = json!({"metadata": {"labels": {"trimtab.dev/rollout-order": order}}});
    world.edit::<WebApp>(name, labels).await;
}

/// The parents whose Deployments were written, in that order.
fn restarted(world: &World) -> Vec<String> {
    let writes = world.writes("deployments").into_iter();
    writes.filter_map(|it| Some(it.strip_prefix("apply ")?.to_owned())).collect()
}

#[tokio::test]
async fn a_stopped_rollout_serves_edits_repairs_and_deletions_and_the_old_build_recovers_it() {
    let world = World::new().await;
    fill(&world, world.operator(), build("old"), &["a", "b", "c", "d", "e"]).await;
    order(&world, "e", "1").await;
    world.tap.clear();
    let running = paced(&world, build("bad"), 2).await;
    for name in ["a", "b", "c", "d"] {
        let stopped = world.reports::<WebApp>(name, ROLLOUT, "False Stopped").await;
        assert!(
            stopped.contains("/e is not ready after its restart; run the earlier"),
            "{stopped}"
        );
        world.ready::<WebApp>(name).await;
    }
    assert_eq!(restarted(&world), ["e"]);
    assert_eq!(world.get::<ConfigMap>("a").await.data.unwrap()["BUILD"], "old");
    assert_eq!(running.probes.sum(r#"trimtab_rollout_parents{state="failed"}"#).await, 1);
    assert_eq!(running.probes.sum(r#"trimtab_rollout_parents{state="waiting"}"#).await, 4);
    let events = world.events().await.join("\n");
    assert!(
        events.contains(
            "Warning RolloutStopped: no other parent restarts, since this one is not ready 2s after"
        ),
        "{events}"
    );
    assert!(events.contains("/e (restarts 1 Pod)"), "{events}");
    let explained =
        world.operator().with(build("bad")).explain(&format!("{}/a", world.namespace)).await;
    assert!(explained.unwrap()[0].to_string().contains("the rollout has stopped, since"));

    // The repairs are to what the old build applied.
    world.edit::<Deployment>("a", json!({"spec": {"replicas": 0}})).await;
    world.edit::<ConfigMap>("a", json!({"data": {"COLOUR": "pink"}})).await;
    world.delete::<Service>("a").await;
    let repaired = world.until::<Deployment>("a", |it| json!(it)["spec"]["replicas"] == 1).await;
    let config = world.until::<ConfigMap>("a", |it| json!(it)["data"]["COLOUR"] == "red").await;
    assert_eq!([build_of(&repaired), config.data.unwrap()["BUILD"].clone()], ["old", "old"]);
    world.until::<Service>("a", |_| true).await;
    world.delete::<Deployment>("a").await;
    let again = world.until::<Deployment>("a", |it| it.metadata.uid != repaired.metadata.uid).await;
    world.ready::<WebApp>("a").await;
    running.recheck(5).await;
    assert_eq!([build_of(&again), build_of(&world.get("a").await)], ["old", "old"]);
    assert_eq!(world.get::<ConfigMap>("a").await.data.unwrap()["BUILD"], "old");

    world.edit::<WebApp>("b", json!({"spec": {"image": "nginx:1.28"}})).await;
    world.until::<Deployment>("b", |it| json!(it).to_string().contains("nginx:1.28")).await;
    world.delete::<WebApp>("c").await;
    world.gone::<Deployment>("c").await;

    // A restart of the operator does not start the rollout again.
    running.stop().await;
    world.tap.clear();
    let running = paced(&world, build("bad"), 600).await;
    running.idle_after(4).await;
    running.stop().await;
    assert_eq!(restarted(&world), [""; 0]);

    let _running = paced(&world, build("old"), 600).await;
    for name in ["a", "b", "d", "e"] {
        runs(&world, name, "old").await;
    }
    assert_eq!(world.get::<Deployment>("d").await.metadata.generation, Some(1));
}

#[tokio::test]
async fn a_parent_that_was_broken_goes_last_and_stops_nothing() {
    let world = World::new().await;
    fill(&world, world.operator(), build("old"), &["a", "b", "c"]).await;
    let running = world.start(build("old")).await;
    world.cluster.node().fail(&world.namespace, "a-");
    world.reports::<WebApp>("a", "Ready", "False").await;
    running.stop().await;
    order(&world, "b", "101").await;
    world.tap.clear();

    let running = paced(&world, build("new"), 600).await;
    world.reports::<WebApp>("a", ROLLOUT, "True RestartingUnready").await;
    world.until::<Deployment>("a", |it| build_of(it) == "new").await;
    runs(&world, "b", "new").await;
    running.stop().await;
    assert_eq!(restarted(&world), ["c", "b", "a"]);

    let _running = paced(&world, build("new"), 1).await;
    world.until::<WebApp>("a", |it| condition(it, ROLLOUT).is_empty()).await;
    assert!(!world.events().await.join("\n").contains("RolloutStopped"));
}

/// A migration comes before the workload, and an action after it.
fn with_hooks(name: &'static str, diary: &Diary) -> Reconciler<WebApp> {
    let migration = move |cx: Context<WebApp>| async move {
        let pod = json!({"restartPolicy": "Never", "containers": [{"name": "m", "image": "m"}]});
        let job = json!({"metadata": cx.metadata(&format!("-{name}")), "spec": {"template": {"spec": pod}}});
        Result::Ok(typed::<Job>(job))
    };
    let server = move |cx: Context<WebApp>| async move {
        let mut server = workload(cx.parent(), name);
        let input = cx
            .get_opt::<ConfigMap>(&format!("{}-input", server.metadata.name.clone().unwrap()))
            .await?;
        input.inspect(|input| roll_on_config(&mut server.spec.as_mut().unwrap().template, input));
        Result::Ok(server)
    };
    let diary = diary.clone();
    let finish = move |cx: Context<WebApp>| {
        let (diary, line) =
            (diary.clone(), format!("{} {name}", cx.parent().metadata.name.clone().unwrap()));
        async move {
            if !diary.read().contains(&line) {
                cx.perform("finish", async {
                    diary.add(line);
                    Ok(())
                })
                .await?;
            }
            Ok(())
        }
    };
    let mut steps = Reconciler::new();
    let migration = steps.add(step("migration", migration));
    let server = steps.add(step("server", server).after(migration).reads::<ConfigMap>());
    steps.add(action("finish", finish).after(server));
    steps.add(step("apart", move |cx: Context<WebApp>| async move {
        Result::Ok(ConfigMap { metadata: cx.metadata("-apart"), ..map("", name) })
    }));
    steps
}

#[tokio::test]
async fn what_goes_with_a_restart_waits_with_it_until_an_input_is_edited() {
    let (world, diary) = (World::new().await, Diary::default());
    fill(&world, world.operator(), with_hooks("old", &diary), &["a", "b"]).await;
    world.cluster.node().hold(&world.namespace, "a-");
    let running = paced(&world, with_hooks("new", &diary), 600).await;
    world.until::<Job>("a-new", |_| true).await;
    let waiting = world
        .reports::<WebApp>("b", ROLLOUT, "False Waiting: it waits for its turn to create Job")
        .await;
    assert!(waiting.ends_with("/b (restarts 1 Pod), finish"), "{waiting}");
    running.recheck(2).await;
    world.ready::<WebApp>("b").await;
    assert!(world.has::<Job>("b-old").await && !world.has::<Job>("b-new").await);
    assert!(!diary.read().contains(&"b new".into()));
    assert_eq!(note(&world.get::<ConfigMap>("b-apart").await), "new");

    world.create(&map("b-input", "edited")).await;
    runs(&world, "b", "new").await;
    world.gone::<Job>("b-old").await;
    assert!(diary.read().contains(&"b new".into()));
    world.reports::<WebApp>("a", ROLLOUT, "True Restarting").await;
}

#[tokio::test]
async fn an_edit_that_is_half_applied_is_not_held_after_a_restart_of_the_operator() {
    let (world, diary) = (World::new().await, Diary::default());
    fill(&world, world.operator(), with_hooks("old", &diary), &["a", "b"]).await;
    world.cluster.node().hold(&world.namespace, "");
    world.edit::<WebApp>("b", json!({"spec": {"image": "nginx:1.28"}})).await;
    let running = paced(&world, with_hooks("new", &diary), 600).await;
    world.reports::<WebApp>("b", ROLLOUT, "True Edited").await;
    world.reports::<WebApp>("a", ROLLOUT, "True Restarting").await;
    running.stop().await;

    let _running = paced(&world, with_hooks("new", &diary), 600).await;
    world.cluster.node().release(&world.namespace, "b-");
    runs(&world, "b", "new").await;
}

/// Holds each restart until the parent has an annotation.
struct Approved(&'static str);

impl Step<WebApp> for Approved {
    type Child = Deployment;

    async fn desired(&self, cx: &Context<WebApp>) -> Result<Vec<Deployment>> {
        Ok(vec![workload(cx.parent(), self.0)])
    }

    async fn on_diff(&self, cx: &Context<WebApp>, plan: &mut Plan) -> Result<()> {
        let restarts = plan.entries_mut().iter_mut().filter(|it| it.impact() == Impact::Restart);
        restarts
            .filter(|_| cx.parent().metadata.annotations.is_none())
            .for_each(|it| it.hold("approve it"));
        Ok(())
    }
}

#[tokio::test]
async fn a_restart_that_a_hook_holds_takes_no_turn() {
    let approved = |name| {
        let mut steps = Reconciler::new();
        let config = steps.add(step("config", move |cx: Context<WebApp>| async move {
            Result::Ok(ConfigMap { metadata: cx.metadata(""), ..map("", name) })
        }));
        steps.add(step("workload", Approved(name)).after(config));
        steps
    };
    let world = World::new().await;
    fill(&world, world.operator(), approved("old"), &["a", "b"]).await;
    let _running = paced(&world, approved("new"), 600).await;
    world.reports::<WebApp>("a", "Ready", "approve it").await;
    world.edit::<WebApp>("b", json!({"metadata": {"annotations": {"approved": "yes"}}})).await;
    runs(&world, "b", "new").await;
    world.until::<ConfigMap>("a", |it| note(it) == "new").await;
    world.until::<WebApp>("a", |it| condition(it, ROLLOUT).is_empty()).await;
    assert_eq!(build_of(&world.get("a").await), "old");
}

#[tokio::test]
async fn a_declared_impact_is_planned_and_paced() {
    let declared = |name| {
        let config = move |cx: Context<WebApp>| async move {
            Result::Ok(ConfigMap { metadata: cx.metadata(""), ..map("", name) })
        };
        let is_released = |it: &ConfigMap| match note(it) {
            "new" => Readiness::Failed("it is refused".into()),
            _ => Readiness::Ready,
        };
        let mut steps = Reconciler::new();
        steps.add(
            step("config", config)
                .ready_when(is_released)
                .impact_if(Impact::Destroy, |it| it.touches("/data/note")),
        );
        steps
    };
    let world = World::new().await;
    fill(&world, world.operator(), declared("old"), &["a", "b"]).await;
    let previews = world.operator().with(declared("new")).plan(Some("a")).await.unwrap();
    assert_eq!(previews[0].impact(), Impact::Destroy);
    assert!(previews[0].plan.summary().ends_with("/a (may destroy data)"));

    let _running = paced(&world, declared("new"), 600).await;
    world.reports::<WebApp>("b", ROLLOUT, "Stopped").await;
    assert_eq!(note(&world.get::<ConfigMap>("b").await), "old");
    // Pausing the parent that has failed lets the next one try.
    world
        .edit::<WebApp>("a", json!({"metadata": {"annotations": {"trimtab.dev/paused": "true"}}}))
        .await;
    world.reports::<WebApp>("b", ROLLOUT, "Failed").await;
}

#[tokio::test]
async fn a_renamed_workload_is_created_only_in_its_turn() {
    let named = |name: &'static str| {
        let server = move |cx: Context<WebApp>| async move {
            let metadata = cx.metadata(&format!("-{name}"));
            Result::Ok(Deployment { metadata, ..workload(cx.parent(), name) })
        };
        let mut steps = Reconciler::new();
        let server = steps.add(step("server", server));
        let address = move |cx: Context<WebApp>| async move {
            let server = cx.child(server).await?.metadata.name.unwrap();
            Result::Ok(ConfigMap { metadata: cx.metadata(""), ..map("", &server) })
        };
        steps.add(step("address", address).after_applied(server));
        steps
    };
    let world = World::new().await;
    fill(&world, world.operator(), named("old"), &["a", "b"]).await;
    world.tap.clear();
    let running = paced(&world, named("bad"), 1).await;
    world.reports::<WebApp>("b", ROLLOUT, "Stopped").await;
    world.ready::<WebApp>("b").await;
    running.stop().await;
    assert_eq!(restarted(&world), ["a-bad"]);
    assert!(world.has::<Deployment>("b-old").await);
    assert_eq!(note(&world.get::<ConfigMap>("b").await), "b-old");

    let _running = paced(&world, named("new"), 600).await;
    world.until::<ConfigMap>("b", |it| note(it) == "b-new").await;
    world.gone::<Deployment>("b-old").await;
}

#[tokio::test]
async fn the_config_of_a_workload_whose_step_fails_stops_at_the_canary() {
    let world = World::new().await;
    fill(&world, world.operator(), build("old"), &["a", "b"]).await;
    let config = |cx: Context<WebApp>| async move {
        Result::Ok(ConfigMap { metadata: cx.metadata(""), ..map("", "new") })
    };
    let broken = |_: &WebApp| Result::<Deployment>::Err(trimtab::Error::permanent("a fault"));
    let mut steps = Reconciler::<WebApp>::new();
    let config = steps.add(step("config", config));
    steps.add(step("workload", broken).after(config));
    let _running = paced(&world, steps, 600).await;
    world.reports::<WebApp>("b", ROLLOUT, "Stopped").await;
    assert_eq!(world.get::<ConfigMap>("b").await.data.unwrap()["BUILD"], "old");
}
