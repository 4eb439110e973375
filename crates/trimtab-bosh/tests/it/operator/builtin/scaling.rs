use futures::TryStreamExt;
use k8s_openapi::api::{apps::v1::StatefulSet, core::v1::Pod};
use kube::{
    ResourceExt,
    runtime::watcher::{Config, Event, watcher},
};
use serde_json::json;
use trimtab_testkit::until;

use super::{Release, World};

fn scale(instances: u32) -> String {
    format!("- {{type: replace, path: /instance_groups/0/instances, value: {instances}}}\n")
}

#[tokio::test]
async fn scaling_restarts_no_instance_and_stops_one_at_a_time_even_with_an_edit() {
    let release =
        Release::new().job("app", "properties: {port: {}}", &[("bin/drain", "#!/bin/sh\necho 1")]);
    let world = World::new().await;
    let user = &world.user;
    world.push("r:1", &release).await;
    let running =
        world.run_groups("\n- {name: db, instances: 1, jobs: [{name: app, release: r}]}").await;
    world.settled(&running).await;
    let before = user.get::<StatefulSet>("shop-db").await["spec"].take();
    user.ops(&scale(3)).await;
    let set =
        until(&user.api(), "shop-db", |it: &StatefulSet| json!(it.status)["readyReplicas"] == 3)
            .await;
    assert_eq!(json!(set.spec)["template"], before["template"]);

    let config = Config::default().labels("bosh.trimtab.dev/instance-group");
    let mut events = Box::pin(watcher(user.api::<Pod>(), config));
    while !matches!(events.try_next().await.unwrap(), Some(Event::InitDone)) {}
    user.ops(
        &(scale(1)
            + "- {type: replace, path: '/instance_groups/0/jobs/0/properties?/port', value: 1}"),
    )
    .await;
    let mut history = Vec::new();
    let record = async {
        while history.iter().filter(|it: &&String| it.ends_with("gone")).count() < 3 {
            history.extend(match events.try_next().await.unwrap() {
                Some(Event::Apply(pod)) if pod.metadata.deletion_timestamp.is_some() => {
                    Some(pod.name_any())
                }
                Some(Event::Delete(pod)) => Some(format!("{} gone", pod.name_any())),
                _ => None,
            });
        }
    };
    tokio::time::timeout(std::time::Duration::from_secs(120), record).await.unwrap();
    history.dedup();
    let expected =
        [2, 1, 0].map(|index| [format!("shop-db-{index}"), format!("shop-db-{index} gone")]);
    assert_eq!(history, expected.concat());
    world.settled(&running).await;
    let after = user.get::<StatefulSet>("shop-db").await["spec"].take();
    assert_eq!(
        (&after["replicas"], &after["updateStrategy"]),
        (&json!(1), &before["updateStrategy"])
    );
}
