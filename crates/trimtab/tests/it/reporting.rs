//! The log, and the metrics and events of the user's own.

use k8s_openapi::api::core::v1::ConfigMap;
use serde_json::json;
use trimtab::{Metric, prelude::*};
use trimtab_examples::webapp::WebApp;
use trimtab_testkit::Cluster;

use crate::{
    program::{Program, example},
    webapp::webapp,
    world::{Kiln, World, kilns, map},
};

const MAPS: Metric = Metric::gauge("kiln_maps", "Maps that are wanted");
const LOOKS: Metric = Metric::counter("kiln_looks_total", "Passes that looked");

fn measured() -> Reconciler<Kiln> {
    let mut kilns = kilns();
    kilns.add(
        action("look", async |cx: Context<Kiln>| {
            cx.record(MAPS, &[], cx.parent().spec.maps.len() as f64);
            cx.record(LOOKS, &[("note", &cx.parent().spec.note)], 1.0);
            if let Some(weather) = cx.get_opt::<ConfigMap>("weather").await? {
                cx.emit_warning("Weather", crate::world::note(&weather));
            }
            Ok(())
        })
        .reads::<ConfigMap>(),
    );
    kilns
}

#[tokio::test]
async fn a_hook_records_values_and_warns_once_though_the_status_does_not_change() {
    let world = World::new().await;
    let running = world.start(measured()).await;
    let has = async |line: &str| {
        let check = || async {
            let text = running.probes.get("/metrics").await.1;
            if text.lines().any(|it| it.starts_with(line)) { Ok(()) } else { Err(text) }
        };
        trimtab_testkit::eventually(line, check).await;
    };
    let ready = r#"trimtab_parents{controller="kiln",condition="Ready",status="true"}"#;
    world.kiln("k", &["a", "b"]).await;
    world.kiln("other", &["c"]).await;
    has(&format!("{ready} 2")).await;
    has("kiln_maps 3").await;
    has(r#"kiln_looks_total{note=""} "#).await;
    has(r#"trimtab_step_time_seconds_count{controller="kiln",step="look"} "#).await;
    world.delete::<Kiln>("other").await;
    has(&format!("{ready} 1")).await;
    has("kiln_maps 2").await;

    running.recheck(1).await;
    let (before, passes) =
        (world.get::<Kiln>("k").await.metadata.resource_version, running.passes().await);
    world.create(&map("weather", "rain")).await;
    running.idle_after(passes + 1).await;
    running.recheck(1).await;
    let warnings =
        Vec::from_iter(world.events().await.into_iter().filter(|it| it.starts_with("Warning")));
    assert_eq!(warnings, ["Warning Weather: rain"]);
    assert_eq!(world.get::<Kiln>("k").await.metadata.resource_version, before);
}

#[tokio::test]
async fn a_failure_is_logged_once_and_a_wait_when_it_begins_and_ends() {
    let world = World::on(Cluster::start().await.unwrap()).await;
    world.cluster.install_crd(<WebApp as kube::CustomResourceExt>::crd()).await.unwrap();
    let start = |level: &str| {
        let mut command = example("webapp", world.cluster.kubeconfig());
        command.args(["run", "--listen=127.0.0.1:0", "--log-format=json", "--leader-elect=false"]);
        command.env("RUST_LOG", level);
        Program::start(command)
    };
    world.create(&map("shop", "someone else's")).await;
    world.create(&webapp("shop")).await;

    let quiet = start("warn");
    let line = quiet.logs("is not managed here").await;
    assert_eq!(quiet.log.read().len(), 1, "{:?}", quiet.log.read());
    assert_eq!(line["parent"], format!("WebApp {}/shop", world.namespace));
    assert_eq!([&line["level"], &line["step"], &line["reason"]], ["WARN", "config", "Conflict"]);
    line["next_try"].as_str().unwrap().parse::<k8s_openapi::jiff::Timestamp>().unwrap();
    quiet.terminate().await;

    let program = start("info");
    program.probes().await.idle_after(3).await;
    world.cluster.node().hold(&world.namespace, "shop");
    world.delete::<ConfigMap>("shop").await;
    world.edit::<WebApp>("shop", json!({"spec": {"replicas": 2}})).await;
    world.reports::<WebApp>("shop", "WorkloadReady", "0 of 2 available").await;
    world.cluster.node().release(&world.namespace, "shop");
    assert_eq!(program.logs("no longer waiting").await["step"], "workload");
    let log = program.log.read();
    for text in ["is not managed here", "no longer failing", "\"waiting: ", "no longer waiting"] {
        assert_eq!(log.iter().filter(|line| line.contains(text)).count(), 1, "{text}: {log:#?}");
    }
}
