//! Steps without children, and the options that let other steps go on around a wait.

use std::time::Duration;

use k8s_openapi::api::core::v1::ConfigMap;
use kube::ResourceExt;
use serde_json::json;
use trimtab::{Error, Result, prelude::*};

use crate::world::{Diary, Kiln, World, condition, map, maps, note};

/// Makes the last line of `outside` the parent's note. The notes `wait` and `fail` do that.
fn copying(outside: &Diary) -> Reconciler<Kiln> {
    let (outside, mut kilns) = (outside.clone(), Reconciler::<Kiln>::new());
    let copy = move |cx: Context<Kiln>| {
        let outside = outside.clone();
        async move {
            let note = &cx.parent().spec.note;
            let write = async {
                match note.as_str() {
                    "wait" => return Err(Error::wait("it is busy")),
                    "fail" => return Err(Error::permanent("it is full")),
                    _ => outside.add(note),
                }
                Ok(())
            };
            if outside.read().last() != Some(note) {
                cx.perform(&format!("write {note:?}"), write).await?;
            }
            Ok(())
        }
    };
    let copy = kilns.add(action("copy", copy).ready_within(Duration::from_secs(2)));
    kilns.add(step("after", |kiln: &Kiln| map("after", &kiln.spec.note)).after(copy));
    kilns.add(step("applied", |kiln: &Kiln| map("applied", &kiln.spec.note)).after_applied(copy));
    kilns
}

#[tokio::test(flavor = "multi_thread")]
async fn an_action_is_previewed_reported_and_quiet_when_there_is_nothing_to_do() {
    let (world, outside) = (World::new().await, Diary::default());
    world.kiln("k", &[]).await;
    world.set_note("hot").await;
    assert_eq!(world.operations(copying(&outside)).await, [r#"write "hot""#]);
    assert!(outside.read().is_empty());

    let running = world.start(copying(&outside)).await;
    assert_eq!(condition(&world.ready::<Kiln>("k").await, "CopyReady"), "True Ready: ");
    running.idle_after(1).await;
    assert!(world.events().await.contains(&r#"Normal Performed: write "hot""#.into()));
    let metrics = running.probes.get("/metrics").await.1;
    assert!(metrics.contains(r#"step="copy",action="perform"} 1"#), "{metrics}");
    world.assert_quiet(running, 1, copying(&outside)).await;
    assert_eq!(outside.read(), ["hot"]);
    assert!(world.operations(copying(&outside)).await.is_empty());
}

#[tokio::test(flavor = "multi_thread")]
async fn an_action_that_waits_is_applied_until_its_deadline_and_one_that_fails_is_not() {
    let (world, outside) = (World::new().await, Diary::default());
    world.kiln("k", &[]).await;
    world.set_note("wait").await;
    let _running = world.start(copying(&outside)).await;
    world.reports::<Kiln>("k", "CopyReady", "TimedOut: not ready after 2s: it is busy").await;
    assert!(world.has::<ConfigMap>("applied").await && !world.has::<ConfigMap>("after").await);

    world.set_note("fail").await;
    world.reports::<Kiln>("k", "Stalled", r#"step copy: cannot write "fail": it is full"#).await;
    assert_eq!(note(&world.get("applied").await), "wait");
}

#[tokio::test(flavor = "multi_thread")]
async fn a_step_runs_after_one_that_is_applied_and_not_ready_and_the_status_shows_its_children() {
    let (world, mut kilns) = (World::new().await, Reconciler::<Kiln>::new());
    let cold = step("cold", maps).ready_when(|_| Readiness::Progressing("cold".into()));
    let cold = kilns.add(cold.set_status(|status, maps| {
        status.parts = Some(maps.iter().map(ResourceExt::name_any).collect());
    }));
    let next = kilns.add(step("next", |_: &Kiln| map("next", "")).after_applied(cold));
    kilns.add(step("last", |_: &Kiln| map("last", "")).after(next));
    kilns.add(step("both", |_: &Kiln| map("both", "")).after(next).after(cold));
    let _running = world.start(kilns).await;
    world.kiln("k", &["a", "b"]).await;

    world.reports::<Kiln>("k", "BothReady", "step cold comes first").await;
    assert!(world.has::<ConfigMap>("last").await && !world.has::<ConfigMap>("both").await);
    assert_eq!(world.get::<Kiln>("k").await.status.unwrap().parts.unwrap(), ["a", "b"]);
}

#[tokio::test(flavor = "multi_thread")]
async fn a_step_sees_its_own_last_write_without_a_request_while_its_watch_lags() {
    async fn append(cx: Context<Kiln>) -> Result<ConfigMap> {
        let (own, new) = (cx.own_children::<ConfigMap>().await?, &cx.parent().spec.note);
        let old = own.first().map_or("", note);
        Ok(map("log", &if old.ends_with(new) { old.into() } else { format!("{old}{new}") }))
    }
    let (world, mut kilns) = (World::new().await, Reconciler::<Kiln>::new());
    kilns.add(step("maps", maps));
    kilns.add(step("log", append));
    let running = world.start(kilns).await;
    running.idle_after(0).await;
    let _lag = world.tap.pause_watches(trimtab_testkit::Match::any().resource("configmaps"));
    // Its first pass has the cache confirmed.
    world.kiln("k", &["a"]).await;
    world.ready::<Kiln>("k").await;
    world.tap.clear();
    for letter in ["x", "y", "z"] {
        world.set_note(letter).await;
        world.ready::<Kiln>("k").await;
    }
    assert_eq!(note(&world.get("log").await), "xyz");
    let requests = world.tap.requests();
    assert!(requests.iter().all(|it| it.resource != "configmaps" || it.is_write()), "{requests:?}");
}

#[tokio::test(flavor = "multi_thread")]
async fn one_change_is_held_while_the_others_go_on_and_nothing_is_pruned() {
    struct Careful;

    impl Step<Kiln> for Careful {
        type Child = ConfigMap;

        async fn desired(&self, cx: &Context<Kiln>) -> Result<Vec<ConfigMap>> {
            Ok(maps(cx.parent()))
        }

        async fn on_diff(&self, cx: &Context<Kiln>, plan: &mut Plan) -> Result<()> {
            let is_risky = |it: &&mut trimtab::Change| it.key().name == "a" && it.live().is_some();
            if !cx.parent().annotations().contains_key("approved") {
                plan.entries_mut().iter_mut().filter(is_risky).for_each(|it| it.hold("approve it"));
            }
            Ok(())
        }
    }
    let (world, mut kilns) = (World::new().await, Reconciler::<Kiln>::new());
    kilns.add(step("maps", Careful).ready_within(Duration::from_millis(1)));
    let running = world.start(kilns).await;
    world.kiln("k", &["a", "b", "old"]).await;
    world.ready::<Kiln>("k").await;

    world.edit::<Kiln>("k", json!({"spec": {"note": "new", "maps": ["a", "b"]}})).await;
    let held = format!("False Held: ConfigMap {}/a: approve it", world.namespace);
    world.reports::<Kiln>("k", "MapsReady", &held).await;
    running.recheck(1).await;
    assert_eq!(condition(&world.get::<Kiln>("k").await, "MapsReady"), held);
    assert_eq!([note(&world.get("a").await), note(&world.get("b").await)], ["", "new"]);
    assert!(world.has::<ConfigMap>("old").await);

    world.edit::<Kiln>("k", json!({"metadata": {"annotations": {"approved": ""}}})).await;
    world.ready::<Kiln>("k").await;
    assert_eq!(note(&world.get("a").await), "new");
    world.gone::<ConfigMap>("old").await;
}
