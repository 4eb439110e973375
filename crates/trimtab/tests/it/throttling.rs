//! A server that asks its clients to wait.

use trimtab_testkit::{Fault, Match, Verb};

use crate::world::{Kiln, Running, World, kilns};

#[tokio::test]
async fn a_429_is_reported_without_a_retry_and_frees_the_only_worker() {
    let world = World::new().await;
    let _running = Running::start(world.operator().concurrency(1), kilns()).await;
    let busy = world.tap.inject(Match::writes().name("front"), Fault::Status(429));
    world.kiln("small", &["front"]).await;
    busy.hit().await;
    world.kiln("large", &["back"]).await;
    world.reports::<Kiln>("small", "Ready", "HTTP 429").await;
    world.ready::<Kiln>("large").await;

    let writes = world.tap.writes();
    let is_child = |it: &&trimtab_testkit::Request| it.name.as_deref() == Some("front");
    let before_status = writes
        .iter()
        .take_while(|it| it.name.as_deref() != Some("small") || it.subresource.is_none());
    assert_eq!(before_status.filter(is_child).count(), 1);
}

#[tokio::test]
async fn a_plan_waits_out_a_429() {
    let world = World::new().await;
    world.kiln("small", &["front"]).await;
    let busy = [Verb::Discover, Verb::List]
        .map(|verb| world.tap.inject(Match::verb(verb).times(1), Fault::Status(429)));
    let previews = world.operator().with(kilns()).plan(None).await.unwrap();
    assert!(previews[0].plan.has_changes());
    assert!(busy.iter().all(|fault| fault.hits().len() == 1));
}

#[tokio::test]
async fn an_event_is_not_lost_to_a_429() {
    let world = World::new().await;
    let _running = world.start(kilns()).await;
    let busy = world.tap.inject(Match::writes().resource("events").times(1), Fault::Status(429));
    world.kiln("small", &["front"]).await;
    busy.hit().await;
    trimtab_testkit::eventually("the event", || async {
        world.events().await.into_iter().find(|it| it.contains("create ConfigMap")).ok_or("none")
    })
    .await;
}
