use std::time::Duration;

use anyhow::{Result, ensure};
use k8s_openapi::api::core::v1::Secret;
use kube::{
    CustomResourceExt, ResourceExt,
    api::{DeleteParams, Patch},
};
use serde_json::json;
use tokio::net::TcpListener;
use trimtab_controller::Install;
use trimtab_provider::{Provider, ProviderConfig};
use trimtab_testkit::{Cluster, Fault, Match, Verb, eventually, until, until_gone};

use crate::{
    rig::{FINALIZER, Rig, apply},
    workshop::{FUEL, Kiln, Shelf},
};

const ONCE: &str = "starts,runs,stops,ended";

#[tokio::test]
async fn creating_editing_and_deleting_starts_restarts_and_stops_exactly_its_controllers()
-> Result<()> {
    let rig = Rig::new().await?;
    let _operator = rig.start();
    rig.open("south").await?;
    let finalizer = rig.tap.inject(Match::writes().name(rig.id("north")), Fault::Hang);
    rig.configure("north", json!({})).await?;
    assert_eq!(finalizer.hit().await.subresource, None);
    assert_eq!(rig.story("north"), "");
    finalizer.remove();
    rig.until_lines("north runs", 1).await;

    rig.configure("north", json!({"endpoint": "new"})).await?;
    rig.until_lines("north runs", 2).await;
    let stop = rig.workshop.stall("north stops");
    rig.delete("north").await?;
    rig.until_status("north", "Stopping").await;
    assert_eq!(rig.finalizers("north").await?, [FINALIZER]);
    stop.cancel();
    rig.until_gone("north").await;
    assert_eq!(
        (rig.story("north"), rig.story("south")),
        (format!("{ONCE},{ONCE}"), "starts,runs".into())
    );
    Ok(())
}

#[tokio::test]
async fn a_changed_input_restarts_the_set_and_a_new_list_does_not() -> Result<()> {
    let rig = Rig::new().await?;
    let _operator = rig.start();
    rig.configure("north", json!({"credentials": {"namespace": rig.namespace, "name": "login"}}))
        .await?;
    rig.until_status("north", "InputMissing").await;
    for (round, token) in ["a", "b"].into_iter().enumerate() {
        apply::<Secret>(&rig.api(), "login", json!({"stringData": {"token": token}})).await?;
        rig.until_lines("north runs", round + 1).await;
        rig.until_status("north", "Reconciled").await;
    }
    rig.tap.clear();
    let watches = rig.tap.expire_watches(Match::any());
    eventually("new watches", || async {
        if rig.tap.count(Verb::Watch) >= watches { Ok(()) } else { Err("too few") }
    })
    .await;
    rig.open("south").await?;
    assert_eq!(rig.story("north"), format!("{ONCE},starts,runs"));
    Ok(())
}

#[tokio::test]
async fn a_failed_start_is_reported_and_retried_and_takes_back_only_its_own_finalizer() -> Result<()>
{
    let rig = Rig::new().await?;
    rig.workshop.0.lock().failing.insert("north starts".into());
    let _operator = rig.start();
    rig.configure("north", json!({})).await?;
    rig.until_status("north", "cannot start: no fuel").await;
    rig.until_lines("north starts", 3).await;
    until(&rig.configs, &rig.id("north"), |north| north.finalizers().is_empty()).await;
    rig.workshop.0.lock().failing.clear();
    rig.until_status("north", "Reconciled").await;
    rig.until_lines("north runs", 1).await;

    rig.workshop.0.lock().failing.insert("north starts".into());
    rig.tap.clear();
    rig.configure("north", json!({"endpoint": "new"})).await?;
    rig.until_lines("north starts", rig.lines("north starts").len() + 3).await;
    assert_eq!(rig.tap.count(Verb::Patch), 0);
    assert_eq!(
        (rig.finalizers("north").await?, rig.lines("north runs").len()),
        (vec![FINALIZER.into()], 1)
    );
    Ok(())
}

#[tokio::test]
async fn a_panic_in_a_start_or_in_a_set_restarts_that_tenant_alone() -> Result<()> {
    let rig = Rig::new().await?;
    rig.workshop.0.lock().panicking.extend(["north starts".into(), "north runs".into()]);
    let provider = rig.provider();
    let sets = provider.sets();
    let _operator = rig.spawn(rig.operator().with(provider));
    rig.open("south").await?;
    let north = rig.configure("north", json!({})).await?;
    rig.until_lines("north runs", 2).await;
    assert_eq!(rig.story("north"), "starts,starts,runs,ended,starts,runs");

    let set = sets.get(&north.uid().unwrap()).unwrap();
    set.stop();
    set.ended().await;
    rig.until_lines("north runs", 3).await;
    rig.until_status("north", "Reconciled").await;
    assert_eq!((rig.story("south").as_str(), sets.len()), ("starts,runs", 2));
    Ok(())
}

#[tokio::test]
async fn a_forced_deletion_stops_the_set_and_a_namesake_waits_for_its_end() -> Result<()> {
    let rig = Rig::new().await?;
    let _operator = rig.start();
    rig.open("north").await?;
    let stop = rig.workshop.stall("north stops");
    for _ in 0..2 {
        // The provider is to see no deletion, only that the object has gone.
        let pause = rig.tap.pause_watches(Match::any().resource("providerconfigs"));
        let force = Patch::Merge(json!({"metadata": {"finalizers": null}}));
        rig.configs.patch(&rig.id("north"), &Default::default(), &force).await?;
        rig.delete("north").await?;
        rig.tap.expire_watches(Match::any().resource("providerconfigs"));
        pause.remove();
        rig.until_lines("north stops", 1).await;
        rig.configure("north", json!({})).await?;
        rig.until_status("north", "Starting").await;
    }
    assert_eq!(rig.story("north"), "starts,runs,stops");
    stop.cancel();
    rig.until_lines("north runs", 2).await;
    assert_eq!(rig.story("north"), format!("{ONCE},starts,runs"));
    Ok(())
}

#[tokio::test]
async fn a_shutdown_or_a_crash_stops_every_set_and_a_restart_writes_nothing() -> Result<()> {
    let mut rig = Rig::new().await?;
    let operator = rig.start();
    rig.open("north").await?;
    rig.open("south").await?;
    rig.shutdown.cancel();
    operator.await?.unwrap();
    assert_eq!([rig.story("north"), rig.story("south")], [ONCE, ONCE]);
    assert_eq!(rig.finalizers("north").await?, [FINALIZER]);

    rig.tap.clear();
    rig.shutdown = Default::default();
    rig.workshop.stall("north stops");
    let operator = rig.start();
    rig.until_lines("runs", 4).await;
    // As the loss of the Lease does.
    drop(operator);
    rig.until_lines("ended", 4).await;
    rig.tap.assert_quiet();
    Ok(())
}

#[tokio::test]
async fn a_tenant_that_is_deleted_first_lasts_until_its_objects_are_cleaned_up() -> Result<()> {
    let rig = Rig::new().await?;
    let operator = rig.start();
    rig.open("north").await?;
    rig.assign::<Kiln>("big", "north").await?;
    rig.until_lines("north fires big", 1).await;
    rig.delete("north").await?;
    rig.until_status("north", &format!("{}/big", rig.namespace)).await;
    assert_eq!(rig.lines("north starts").len(), 1);

    drop(operator);
    rig.until_lines("north ended", 1).await;
    rig.assign::<Kiln>("late", "north").await?;
    let (_operator, cooling) = (rig.start(), rig.workshop.stall("north cools"));
    rig.api::<Kiln>().delete("big", &DeleteParams::foreground()).await?;
    rig.until_lines("north cools big", 1).await;
    rig.until_status("north", "InUse").await;
    assert_eq!(rig.lines("north ended").len(), 1);
    cooling.cancel();
    until_gone(&rig.api::<Kiln>(), "big").await;
    rig.until_gone("north").await;
    assert!(rig.story("north").ends_with("cools big,stops,ended"), "{}", rig.story("north"));
    assert!(
        rig.lines("late").is_empty()
            && rig.api::<Kiln>().get("late").await?.finalizers().is_empty()
    );
    Ok(())
}

#[tokio::test]
async fn a_tenant_that_is_deleted_with_its_credentials_still_cleans_up() -> Result<()> {
    let rig = Rig::new().await?;
    let _operator = rig.start();
    apply::<Secret>(&rig.api(), "login", json!({})).await?;
    for tenant in ["north", "south"] {
        let login = json!({"namespace": rig.namespace, "name": "login"});
        rig.configure(tenant, json!({"credentials": login})).await?;
        rig.until_status(tenant, "Reconciled").await;
    }
    rig.assign::<Kiln>("big", "north").await?;
    rig.until_lines("north fires big", 1).await;
    rig.delete("north").await?;
    rig.until_status("north", "InUse").await;
    rig.api::<Secret>().delete("login", &Default::default()).await?;
    rig.until_status("south", "InputMissing").await;
    rig.api::<Kiln>().delete("big", &Default::default()).await?;
    rig.until_gone("north").await;
    assert!(rig.story("north").ends_with("cools big,stops,ended"), "{}", rig.story("north"));
    Ok(())
}

#[tokio::test]
async fn a_set_knows_the_objects_that_an_earlier_leader_took_on_though_the_watch_lags() -> Result<()>
{
    let rig = Rig::new().await?;
    rig.tap.pause_watches(Match::any().resource("kilns"));
    let _operator = rig.start();
    eventually("the watch", || async {
        rig.tap.open_watches().into_iter().find(|it| it.resource == "kilns").ok_or("none")
    })
    .await;
    rig.assign::<Kiln>("big", "north").await?;
    let held = Patch::Merge(json!({"metadata": {"finalizers": [FUEL]}}));
    rig.api::<Kiln>().patch("big", &Default::default(), &held).await?;
    rig.open("north").await?;
    rig.until_lines("north fires big", 1).await;
    Ok(())
}

#[tokio::test]
async fn neither_an_entry_made_by_hand_nor_a_panic_in_needs_keeps_a_tenant_from_starting()
-> Result<()> {
    let rig = Rig::new().await?;
    rig.workshop.0.lock().panicking.insert("north declares".into());
    let provider = rig.provider();
    provider.sets().get_or_create(&rig.configure("north", json!({})).await?.uid().unwrap());
    let _operator = rig.spawn(rig.operator().with(provider));
    rig.until_lines("north runs", 1).await;
    assert_eq!(rig.story("north"), "starts,starts,runs");
    Ok(())
}

#[tokio::test]
async fn hung_starts_hold_up_nobody_and_can_be_stopped() -> Result<()> {
    let rig = Rig::new().await?;
    rig.workshop.stall("north");
    let provider = rig.provider().start_timeout(Duration::from_secs(3600));
    let _operator = rig.spawn(rig.operator().concurrency(1).with(provider));
    rig.configure("north", json!({})).await?;
    rig.until_lines("north starts", 1).await;
    rig.open("south").await?;
    rig.delete("north").await?;
    rig.until_gone("north").await;
    assert_eq!(rig.story("north"), "starts");
    Ok(())
}

#[tokio::test]
async fn a_start_times_out_and_a_set_that_does_not_stop_is_aborted() -> Result<()> {
    let rig = Rig::new().await?;
    let (start, second) = (rig.workshop.stall("north starts"), Duration::from_secs(1));
    let _operator =
        rig.spawn(rig.operator().with(rig.provider().start_timeout(second).grace_period(second)));
    rig.configure("north", json!({})).await?;
    rig.until_status("north", "TimedOut").await;
    start.cancel();
    rig.workshop.stall("north stops");
    rig.until_lines("north runs", 1).await;
    rig.delete("north").await?;
    rig.until_gone("north").await;
    assert!(rig.story("north").ends_with(ONCE));
    Ok(())
}

#[tokio::test]
async fn a_pass_that_outlives_the_abort_holds_back_the_next_set_and_metrics_say_so() -> Result<()> {
    let rig = Rig::new().await?;
    let probes = TcpListener::bind("127.0.0.1:0").await?;
    let address = probes.local_addr()?;
    let until_metric = async |name: &str, value: u32| {
        let line = format!("trimtab_{name}{{kind=\"ProviderConfig\"}} {value}\n");
        eventually(&line, || async {
            let (_, text) = trimtab_testkit::probe(address, "/metrics").await?;
            ensure!(text.contains(&line), "{text}");
            Ok(())
        })
        .await;
    };
    rig.workshop.0.lock().blocking = true;
    let blocked = rig.workshop.stall("north fires").drop_guard();
    let provider = rig.provider().grace_period(Duration::ZERO);
    let _operator = rig.spawn(rig.operator().serve(probes).with(provider));
    rig.open("north").await?;
    rig.assign::<Kiln>("big", "north").await?;
    rig.until_lines("north fires big", 1).await;

    rig.configure("north", json!({"endpoint": "new"})).await?;
    until_metric("tenant_aborts_total", 1).await;
    until_metric("tenants_running", 0).await;
    rig.open("south").await?;
    rig.until_status("north", "Restarting").await;
    assert_eq!(rig.lines("north starts").len(), 1);
    drop(blocked);
    rig.until_lines("north fires big", 2).await;
    until_metric("tenants_running", 2).await;
    Ok(())
}

#[tokio::test]
async fn an_undeclared_controller_or_input_names_the_line_to_add() -> Result<()> {
    let rig = Rig::new().await?;
    let _operator = rig.spawn(rig.operator().with(Provider::new(rig.workshop.clone())));
    rig.configure("north", json!({})).await?;
    rig.until_status("north", ".runs(…)").await;
    rig.configure("north", json!({"credentials": {"namespace": rig.namespace, "name": "login"}}))
        .await?;
    rig.until_status("north", ".reads::<Secret>()").await;
    let long = "n".repeat(63);
    rig.configure(&long, json!({})).await?;
    rig.until_status(&long, "at most 63 characters").await;
    assert_eq!(rig.lines("runs"), [""; 0]);
    Ok(())
}

#[tokio::test]
async fn it_runs_alone_with_a_chosen_finalizer_and_label() -> Result<()> {
    // It would take the other tests' tenants for its own.
    let (rig, cluster) = (Rig::new().await?, Cluster::start().await?);
    for crd in [ProviderConfig::crd(), Kiln::crd(), Shelf::crd()] {
        cluster.install_crd(crd).await?;
    }
    let (configs, kilns) =
        (kube::Api::all(cluster.client()), kube::Api::default_namespaced(cluster.client()));
    apply::<ProviderConfig>(&configs, "north", json!({"spec": {}})).await?;
    apply::<Kiln>(&kilns, "big", json!({"metadata": {"labels": {"yard": "north"}}, "spec": {}}))
        .await?;
    let provider = rig.provider().finalizer("example.com/mine").label("yard");
    let running = tokio::spawn(provider.run_alone(
        "alone",
        cluster.client(),
        rig.shutdown.clone().cancelled_owned(),
    ));
    rig.until_lines("north fires big", 1).await;
    rig.shutdown.cancel();
    running.await?.unwrap();
    assert_eq!(rig.lines("north ended").len(), 1);
    assert_eq!(configs.get("north").await?.finalizers(), ["example.com/mine"]);
    Ok(())
}

#[tokio::test]
async fn rules_are_granted_in_the_watched_namespaces_or_across_the_cluster() -> Result<()> {
    let rig = Rig::new().await?;
    let provider =
        rig.provider().rule("", "endpoints", &["update"]).cluster_rule("", "nodes", &["list"]);
    let operator = rig.operator().namespaces(["shop"]).with(provider);
    let printed = operator.manifests(&Install::new("shop")).map_err(anyhow::Error::msg)?;
    for (resource, kind) in [("endpoints", "Role"), ("nodes", "ClusterRole")] {
        let granting = printed.iter().find(|it| it.value()["rules"].to_string().contains(resource));
        assert_eq!(granting.map(|it| it.key().kind.as_str()), Some(kind));
    }
    Ok(())
}
