use kube::{
    ResourceExt,
    api::{DeleteParams, PropagationPolicy},
};
use serde_json::json;
use trimtab::{Context, Error, Reconciler, action, external};

use super::cloud::{BARE, Cloud, Disks, NAME, with};
use crate::world::{Kiln, World};

#[tokio::test(flavor = "multi_thread")]
async fn only_a_thing_without_a_mark_is_adopted_and_only_on_request() {
    let (world, cloud) = (World::new().await, Cloud::default());
    cloud.add("free", Some("a note"), "theirs");
    cloud.add("taken", Some("trimtab-0-0"), "theirs");
    let running = world.start(with(cloud.step::<NAME>())).await;
    for name in ["free", "taken"] {
        world.kiln(name, &[name]).await;
        world.reports::<Kiln>(name, "Ready", "Conflict").await;
        assert!(world.get::<Kiln>(name).await.finalizers().is_empty());
    }
    running.stop().await;

    let _running = world.start(with(cloud.step::<NAME>().adopt())).await;
    world.ready::<Kiln>("free").await;
    assert_eq!(cloud.disks(), ["disk-1 free", "disk-2 taken theirs"]);
    for name in ["free", "taken"] {
        world.delete::<Kiln>(name).await;
        world.gone::<Kiln>(name).await;
    }
    assert_eq!(cloud.disks(), ["disk-2 taken theirs"]);
}

#[tokio::test(flavor = "multi_thread")]
async fn without_marks_a_thing_is_ours_only_if_our_create_may_have_made_it() {
    let (world, cloud) = (World::new().await, Cloud::default());
    cloud.0.lock().refusals.push(Error::permanent("too large"));
    let running = world.start(with(cloud.step::<BARE>())).await;
    world.kiln("k", &["a"]).await;
    world.reports::<Kiln>("k", "Stalled", "cannot create Disk a: too large").await;
    cloud.add("a", None, "theirs");
    running.recheck(1).await;
    world.reports::<Kiln>("k", "Ready", "Conflict").await;
    world.edit::<Kiln>("k", json!({"spec": {"maps": ["b"]}})).await;
    world.ready::<Kiln>("k").await;
    world.delete::<Kiln>("k").await;
    world.gone::<Kiln>("k").await;
    assert_eq!(cloud.disks(), ["disk-1 a theirs"]);
}

#[tokio::test(flavor = "multi_thread")]
async fn a_step_that_only_observes_waits_for_its_thing_and_writes_nothing() {
    let (world, cloud) = (World::new().await, Cloud::default());
    let running = world.start(with(cloud.step::<NAME>().observe_only())).await;
    world.kiln("k", &["a"]).await;
    world.reports::<Kiln>("k", "Ready", "Disk a does not exist").await;
    cloud.add("a", Some("trimtab-0-0"), "theirs");
    running.recheck(1).await;
    assert_eq!(world.ready::<Kiln>("k").await.status.unwrap().theirs.as_deref(), Some("disk-1"));
    assert!(world.writes("kilns").is_empty() && cloud.disks() == ["disk-1 a theirs"]);
}

#[tokio::test(flavor = "multi_thread")]
async fn the_old_thing_goes_once_later_steps_are_ready_and_when_its_step_is_switched_off() {
    let (world, cloud) = (World::new().await, Cloud::default());
    let mut kilns = Reconciler::<Kiln>::new();
    let disk = kilns.add(cloud.step::<NAME>().when(|kiln| !kiln.spec.maps.is_empty()));
    let mount = move |cx: Context<Kiln>| async move {
        match cx.parent().spec.note.as_str() {
            "slow" => Err(Error::wait(format!("mounting {}", cx.outputs(disk)?))),
            _ => Ok(()),
        }
    };
    kilns.add(action("mount", mount).after(disk));
    let _running = world.start(kilns).await;
    world.kiln("k", &["a"]).await;
    world.ready::<Kiln>("k").await;
    world.edit::<Kiln>("k", json!({"spec": {"maps": ["b"], "note": "slow"}})).await;
    world.reports::<Kiln>("k", "Ready", "mounting disk-2").await;
    assert_eq!(cloud.disks(), ["disk-1 a", "disk-2 b slow"]);
    world.set_note("").await;
    world.ready::<Kiln>("k").await;
    assert_eq!(cloud.disks(), ["disk-2 b"]);
    world.edit::<Kiln>("k", json!({"spec": {"maps": []}})).await;
    assert!(world.ready::<Kiln>("k").await.annotations().is_empty() && cloud.disks().is_empty());
}

#[tokio::test(flavor = "multi_thread")]
async fn a_renamed_step_keeps_its_thing_and_a_removed_one_forgets_it_only_on_request() {
    let (world, cloud) = (World::new().await, Cloud::default());
    let running = world.start(with(cloud.step::<NAME>())).await;
    world.kiln("k", &["a"]).await;
    world.ready::<Kiln>("k").await;
    running.stop().await;
    let running = world.start(with(external("volume", Disks::<NAME>(cloud.clone())))).await;
    world.reports::<Kiln>("k", "VolumeReady", "True").await;
    running.stop().await;

    let _running = world.start(Reconciler::<Kiln>::new()).await;
    world.reports::<Kiln>("k", "Stalled", "trimtab.dev/abandon=volume, and remove").await;
    world.delete::<Kiln>("k").await;
    world.reports::<Kiln>("k", "Stalled", "no step deletes").await;
    world
        .edit::<Kiln>("k", json!({"metadata": {"annotations": {"trimtab.dev/abandon": "volume"}}}))
        .await;
    world.gone::<Kiln>("k").await;
    assert_eq!(cloud.disks(), ["disk-1 a"]);
}

#[tokio::test(flavor = "multi_thread")]
async fn a_kept_thing_takes_no_finalizer_and_an_orphaning_deletion_leaves_any() {
    let (world, cloud) = (World::new().await, Cloud::default());
    let _running =
        world.start(with(cloud.step::<NAME>().keep_if(|kiln| kiln.name_any() == "kept"))).await;
    for (name, policy) in
        [("kept", PropagationPolicy::Background), ("orphaning", PropagationPolicy::Orphan)]
    {
        world.kiln(name, &[name]).await;
        assert_eq!(world.ready::<Kiln>(name).await.finalizers().is_empty(), name == "kept");
        let params = DeleteParams { propagation_policy: Some(policy), ..DeleteParams::default() };
        world.api::<Kiln>().delete(name, &params).await.unwrap();
        world.gone::<Kiln>(name).await;
    }
    assert_eq!(cloud.disks(), ["disk-1 kept", "disk-2 orphaning"]);
}
