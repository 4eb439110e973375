//! The default readiness, as steps see it.

use std::time::Duration;

use k8s_openapi::api::{batch::v1::Job, core::v1::ConfigMap};
use serde_json::json;
use trimtab::{core::names, prelude::*};
use trimtab_testkit::eventually;

use crate::world::{Burner, BurnerSpec, Kiln, World, maps, typed};

/// A Job that is suspended until the parent has a note, and ConfigMaps after it.
fn migrating(ttl: Option<u32>) -> Reconciler<Kiln> {
    let job = move |kiln: &Kiln| -> Job {
        let pod = json!({"restartPolicy": "Never", "containers": [{"name": "main", "image": "a"}]});
        let suspend = kiln.spec.note.is_empty();
        let spec =
            json!({"suspend": suspend, "ttlSecondsAfterFinished": ttl, "template": {"spec": pod}});
        typed(json!({"metadata": {"name": "migrate"}, "spec": spec}))
    };
    let mut kilns = Reconciler::new();
    let job = kilns.add(step("job", job));
    kilns.add(step("maps", maps).after(job));
    kilns
}

#[tokio::test]
async fn a_suspended_child_holds_the_later_steps_and_says_why() {
    let world = World::new().await;
    let _running = world.start(migrating(None)).await;
    world.kiln("big", &["after"]).await;
    world.reports::<Kiln>("big", "Ready", "migrate: suspended: spec.suspend is true").await;
    assert!(!world.has::<ConfigMap>("after").await);
    world.edit::<Kiln>("big", json!({"spec": {"note": "go"}})).await;
    world.ready::<Kiln>("big").await;
}

#[tokio::test]
async fn a_job_that_its_ttl_removed_is_made_again_while_its_step_desires_it() {
    let world = World::new().await;
    let _running = world.start(migrating(Some(0))).await;
    world.kiln("big", &[]).await;
    world.reports::<Kiln>("big", "Ready", "suspended").await;
    let first = world.uid::<Job>("migrate").await;
    world.edit::<Kiln>("big", json!({"spec": {"note": "go"}})).await;
    eventually("another Job", || async {
        let job = world.api::<Job>().get("migrate").await.map_err(|error| error.to_string())?;
        job.metadata.uid.filter(|uid| *uid != first).ok_or("it is the first".to_owned())
    })
    .await;
}

#[tokio::test]
async fn a_child_without_a_status_names_the_annotation_that_makes_it_ready() {
    let world = World::new().await;
    let mut kilns = Reconciler::<Kiln>::new();
    kilns.add(step("burner", |kiln: &Kiln| {
        let mut burner = Burner::new("small", BurnerSpec { note: String::new() });
        let rule = Some(kiln.spec.note.clone()).filter(|note| !note.is_empty());
        burner.metadata.annotations = rule.map(|rule| [(names::READY_WHEN.into(), rule)].into());
        burner
    }));
    let _running = world.start(kilns).await;
    world.kiln("big", &[]).await;
    world.reports::<Kiln>("big", "Ready", "trimtab.dev/ready-when=exists").await;
    world.edit::<Kiln>("big", json!({"spec": {"note": "exists"}})).await;
    world.ready::<Kiln>("big").await;
}

#[tokio::test(flavor = "multi_thread")]
async fn the_deadline_applies_to_an_early_stage_that_is_never_ready() {
    struct Staged;

    impl trimtab::Step<Kiln> for Staged {
        type Child = ConfigMap;

        async fn desired(&self, cx: &Context<Kiln>) -> trimtab::Result<Vec<ConfigMap>> {
            Ok(maps(cx.parent()))
        }

        async fn apply(&self, cx: &Context<Kiln>, plan: Plan) -> trimtab::Result<Plan> {
            cx.apply_in_stages(plan, |change| change.key().name.clone()).await
        }
    }

    let (world, mut kilns) = (World::new().await, Reconciler::new());
    let never = |_: &ConfigMap| Readiness::Progressing("cold".into());
    kilns.add(step("maps", Staged).ready_when(never).ready_within(Duration::from_millis(200)));
    let _running = world.start(kilns).await;
    world.kiln("k", &["canary", "rest"]).await;
    world.reports::<Kiln>("k", "Stalled", "True TimedOut").await;
    assert!(!world.has::<ConfigMap>("rest").await);
}
