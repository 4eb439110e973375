use std::time::Duration;

use kube::ResourceExt;
use serde_json::json;
use trimtab::Error;
use trimtab_testkit::{Fault, Match};

use super::cloud::{Cloud, ID, NAME, TOKEN, with};
use crate::world::{Kiln, World};

fn late_cloud() -> Cloud {
    let cloud = Cloud::default();
    cloud.0.lock().lag = Duration::from_secs(1);
    cloud
}

fn first_create() -> Match {
    Match::outside().name("create").nth(1)
}

/// The answer to the create is lost, or the operator crashes before it; then the same with a deletion
/// before the disk shows.
async fn one_disk_and_then_none<const BY: u8>() {
    for (fault, is_deleted_at_once) in
        [(Fault::LoseAnswer, false), (Fault::HoldAnswer, false), (Fault::HoldAnswer, true)]
    {
        let (world, cloud) = (World::new().await, late_cloud());
        let struck = world.tap.inject(first_create(), fault);
        let mut running = world.start(with(cloud.step::<BY>())).await;
        world.kiln("k", &["a"]).await;
        struck.hit().await;
        if fault == Fault::HoldAnswer {
            drop(running);
            if is_deleted_at_once {
                world.delete::<Kiln>("k").await;
            }
            running = world.start(with(cloud.step::<BY>())).await;
        }
        if !is_deleted_at_once {
            world.ready::<Kiln>("k").await;
            assert_eq!(cloud.disks(), ["disk-1 a"], "{fault:?}");
            world.tap.inject(Match::outside().name("delete").nth(1), Fault::LoseAnswer);
            world.delete::<Kiln>("k").await;
        }
        world.gone::<Kiln>("k").await;
        assert_eq!(cloud.disks(), [""; 0], "{fault:?}");
        running.stop().await;
    }
}

#[tokio::test(flavor = "multi_thread")]
async fn a_thing_with_a_name_is_made_once_and_never_leaks() {
    one_disk_and_then_none::<NAME>().await;
}

#[tokio::test(flavor = "multi_thread")]
async fn a_thing_with_a_token_is_made_once_and_never_leaks() {
    one_disk_and_then_none::<TOKEN>().await;
}

#[tokio::test(flavor = "multi_thread")]
async fn a_lost_id_stalls_until_someone_gives_it_or_says_that_there_is_none() {
    let (world, cloud) = (World::new().await, late_cloud());
    let say = async |name, id: &str| {
        world
            .edit::<Kiln>(name, json!({"metadata": {"annotations": {"id.trimtab.dev/disk": id}}}))
            .await
    };
    let stalls = async |name, text| world.reports::<Kiln>(name, "Stalled", text).await;
    world.tap.inject(first_create(), Fault::LoseAnswer);
    let running = world.start(with(cloud.step::<ID>())).await;
    world.kiln("k", &["a"]).await;
    let message = stalls("k", "IdLost").await;
    let mark = cloud.0.lock().disks[0].mark.clone().unwrap();
    assert!(message.contains("id.trimtab.dev/disk=ID") && message.contains(&mark), "{message}");
    running.recheck(1).await;
    assert_eq!(cloud.disks(), ["disk-1 a"]);

    cloud.0.lock().lag = Duration::ZERO;
    say("k", "disk-9").await;
    world.reports::<Kiln>("k", "Ready", "no Disk has the id \"disk-9\"").await;
    say("k", &cloud.add("theirs", None, "")).await;
    world.reports::<Kiln>("k", "Ready", "Conflict").await;
    say("k", "disk-1").await;
    assert!(!world.ready::<Kiln>("k").await.annotations().contains_key("id.trimtab.dev/disk"));

    // Neither of two creates reaches the cloud, and one `none` covers one of them.
    let timeouts = world.tap.inject(Match::outside().name("create").times(2), Fault::Timeout);
    world.kiln("l", &["b"]).await;
    stalls("l", "IdLost").await;
    say("l", "none").await;
    world.until::<Kiln>("l", |it| !it.annotations().contains_key("id.trimtab.dev/disk")).await;
    running.recheck(2).await;
    stalls("l", "IdLost").await;
    assert_eq!((timeouts.hits().len(), cloud.disks().len()), (2, 2));
    say("l", "none").await;
    world.ready::<Kiln>("l").await;
    assert_eq!(cloud.disks(), ["disk-1 a", "disk-2 theirs", "disk-3 b"]);
}

#[tokio::test(flavor = "multi_thread")]
async fn an_id_that_was_answered_is_kept_through_an_edit_a_failed_write_and_a_lost_status() {
    let (world, cloud) = (World::new().await, late_cloud());
    // A refusal made nothing, and needs nobody.
    cloud.0.lock().refusals.push(Error::wait("over quota").after(Duration::from_millis(100)));
    let answer = world.tap.inject(Match::outside().name("create").nth(2), Fault::HoldAnswer);
    let running = world.start(with(cloud.step::<ID>())).await;
    world.kiln("k", &["a"]).await;
    answer.hit().await;
    world.set_note("edited").await;
    let refused = world.tap.inject(Match::writes().resource("kilns").nth(2), Fault::Status(500));
    answer.remove();
    let mut backup = world.ready::<Kiln>("k").await;
    assert_eq!((cloud.disks(), refused.hits().len()), (vec!["disk-1 a edited".into()], 1));

    running.stop().await;
    world.edit::<Kiln>("k", json!({"metadata": {"finalizers": null}})).await;
    world.delete::<Kiln>("k").await;
    (backup.status, backup.metadata.uid, backup.metadata.resource_version) = (None, None, None);
    world.create(&backup).await;
    let _running = world.start(with(cloud.step::<ID>())).await;
    assert_eq!(world.ready::<Kiln>("k").await.status.unwrap().theirs.as_deref(), Some("disk-1"));
    assert_eq!(cloud.disks().len(), 1);
}

#[tokio::test(flavor = "multi_thread")]
async fn a_failed_read_is_not_absence_and_a_thing_deleted_by_hand_is_made_again() {
    let (world, cloud) = (World::new().await, Cloud::default());
    let _running = world.start(with(cloud.step::<TOKEN>().poll(Duration::from_millis(200)))).await;
    world.kiln("k", &["a"]).await;
    world.ready::<Kiln>("k").await;
    cloud.0.lock().disks.clear();
    world.reports::<Kiln>("k", "Ready", "Disk a is not found").await;
    world.ready::<Kiln>("k").await;
    assert_eq!(cloud.disks(), ["disk-2 a"]);

    let outage = world.tap.inject(Match::outside(), Fault::Status(503));
    world.edit::<Kiln>("k", json!({"spec": {"maps": ["b"]}})).await;
    world.reports::<Kiln>("k", "Ready", "cannot read Disk b").await;
    world.delete::<Kiln>("k").await;
    world.reports::<Kiln>("k", "Ready", "cannot read Disk a").await;
    assert_eq!(cloud.disks(), ["disk-2 a"]);
    outage.remove();
    world.gone::<Kiln>("k").await;
    assert_eq!(cloud.disks(), [""; 0]);
}
