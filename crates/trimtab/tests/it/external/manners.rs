use std::time::{Duration, Instant};

use trimtab::{Error, Limits};
use trimtab_testkit::eventually;

use super::cloud::{Cloud, NAME, with};
use crate::world::{Kiln, Running, World};

#[tokio::test(flavor = "multi_thread")]
async fn a_system_that_hangs_holds_up_no_parent_of_another() {
    let (world, cloud) = (World::new().await, Cloud::default());
    cloud.0.lock().hanging = Some("east");
    let mut kilns = with(cloud.step::<NAME>());
    kilns.limits(Limits::new().concurrency(2).timeout(Duration::from_secs(3600)));
    let _running = Running::start(world.operator().concurrency(2), kilns).await;
    for nth in 0..12 {
        world.kiln(&format!("east-{nth}"), &[&format!("east/{nth}")]).await;
    }
    world.reports::<Kiln>("east-11", "Ready", "the zone east is busy with other parents").await;
    world.kiln("west", &["west/a"]).await;
    world.ready::<Kiln>("west").await;
    assert_eq!(
        cloud.0.lock().observed.iter().filter(|(key, _)| key.starts_with("east")).count(),
        2
    );
}

#[tokio::test(flavor = "multi_thread")]
async fn a_retry_after_holds_for_all_parents_and_changes_no_others_status() {
    let (world, cloud) = (World::new().await, Cloud::default());
    let running = world.start(with(cloud.step::<NAME>())).await;
    world.kiln("settled", &["a"]).await;
    world.ready::<Kiln>("settled").await;
    cloud.0.lock().refusals.push(Error::wait("slow down").after(Duration::from_secs(3600)));
    world.kiln("new", &["b"]).await;
    world.reports::<Kiln>("new", "Ready", "cannot create Disk b: slow down").await;

    running.idle_after(2).await;
    world.tap.clear();
    running.recheck(2).await;
    assert_eq!(world.tap.outside_calls(), []);
    world.tap.assert_quiet();
    world.kiln("elsewhere", &["west/c"]).await;
    world.ready::<Kiln>("elsewhere").await;
}

#[tokio::test(flavor = "multi_thread")]
async fn a_restart_spreads_its_first_polls_and_writes_nothing() {
    let (world, cloud) = (World::new().await, Cloud::default());
    let running = world.start(with(cloud.step::<NAME>())).await;
    for nth in 0..30 {
        world.kiln(&format!("k-{nth}"), &[&nth.to_string()]).await;
    }
    world.all_ready::<Kiln>(30).await;
    running.stop().await;
    cloud.0.lock().observed.clear();
    world.tap.clear();

    let _running = world.start(with(cloud.step::<NAME>())).await;
    let times = || Vec::<Instant>::from_iter(cloud.0.lock().observed.iter().map(|(_, at)| *at));
    let times = eventually("a poll of each", || async {
        Some(times()).filter(|it| it.len() == 30).ok_or("too few")
    })
    .await;
    // They are drawn from 2.9 seconds, and a slow machine only widens that.
    assert!(times[29] - times[0] > Duration::from_secs(1), "{times:?}");
    world.tap.assert_quiet();
}
