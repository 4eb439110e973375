//! `explain`, for each way of being stuck.

use k8s_openapi::api::{
    apps::v1::{Deployment, StatefulSet},
    coordination::v1::Lease,
    core::v1::{ConfigMap, PersistentVolumeClaim, Pod, ResourceQuota, Secret},
};
use kube::{ResourceExt, api::Patch};
use serde_json::{Value, json};
use trimtab::{controller::Install, prelude::*};
use trimtab_examples::webapp::{WebApp, reconciler as webapps};
use trimtab_testkit::{Cluster, eventually};

use crate::{
    program::{example, text},
    webapp::webapp,
    world::{Kiln, Running, World, kilns, map, typed},
};

/// Waits until the explanation of `k` has all of `lines` in this order, without having written.
async fn explains(world: &World, operator: impl Fn() -> Operator, lines: &[&str]) {
    let tap = world.cluster.tap();
    let check = || async {
        let operator = operator().client(tap.client_in(&world.namespace));
        let all = operator.explain(&format!("{}/k", world.namespace)).await.unwrap();
        let text = all[0].to_string().replace(&format!("{}/", world.namespace), "");
        let rest = lines.iter().try_fold(&*text, |rest, line| Some(rest.split_once(line)?.1));
        rest.map(drop).ok_or_else(|| text.clone())
    };
    eventually(&format!("{lines:?}"), check).await;
    tap.assert_quiet();
}

/// Runs the reconciler on the Kiln `k`, and waits for that explanation.
async fn is_stuck(world: &World, reconciler: fn() -> Reconciler<Kiln>, lines: &[&str]) {
    let _running = world.start(reconciler()).await;
    world.kiln("k", &["m"]).await;
    explains(world, || world.operator().with(reconciler()), lines).await;
}

fn workload<K: serde::de::DeserializeOwned>(mut pod: Value) -> K {
    pod["containers"] = json!([{"name": "web", "image": "web:1"}]);
    let labels = json!({"app": "k"});
    let template = json!({"metadata": {"labels": labels}, "spec": pod});
    typed(
        json!({"metadata": {"name": "k"}, "spec": {"selector": {"matchLabels": labels}, "template": template}}),
    )
}

fn servers() -> Reconciler<Kiln> {
    let mut kilns = kilns();
    let server = kilns.add(step("server", |_: &Kiln| workload::<Deployment>(json!({}))));
    kilns.add(step("last", |_: &Kiln| map("last", "")).after(server));
    kilns
}

async fn forbid_pods(world: &World) {
    let quota = json!({"metadata": {"name": "none"}, "spec": {"hard": {"pods": "0"}}});
    world.create::<ResourceQuota>(&typed(quota)).await;
    world
        .until::<ResourceQuota>("none", |it| it.status.as_ref().is_some_and(|it| it.used.is_some()))
        .await;
}

#[tokio::test]
async fn a_pod_in_a_crash_loop() {
    let world = World::new().await;
    world.cluster.node().fail(&world.namespace, "k-");
    let lines = [
        "Kiln k is not ready, since 2",
        "\n\n  maps    ready\n  server  not ready (Progressing)\n    └─ Deployment k: 0 of 1 available\n",
        "       └─ Pod k-",
        "          └─ container web is in CrashLoopBackOff (restarts: 1)\n",
        "its log: kubectl logs -n test-",
        " -c web --previous\n  last    pending: step server comes first\n",
    ];
    is_stuck(&world, servers, &lines).await;
}

#[tokio::test]
async fn an_image_that_cannot_be_pulled_and_a_pod_that_fits_no_node() {
    let world = World::new().await;
    world.cluster.node().hold(&world.namespace, "k-");
    is_stuck(&world, servers, &["Pod k-"]).await;
    // The node of the tests reports neither, so the test writes what a kubelet and a scheduler do.
    let pods = world.api::<Pod>();
    let name = pods.list(&Default::default()).await.unwrap().items[0].name_any();
    let waiting = json!({"reason": "ImagePullBackOff", "message": "Back-off pulling \u{1b}[2J"});
    let container = json!({"name": "web", "image": "web:1", "imageID": "", "ready": false, "restartCount": 0, "state": {"waiting": waiting}});
    let unfit = json!({"type": "PodScheduled", "status": "False", "reason": "Unschedulable", "message": "3 Insufficient cpu"});
    for (status, line) in [
        (
            json!({"containerStatuses": [container]}),
            r"container web is in ImagePullBackOff: Back-off pulling \u{1b}[2J",
        ),
        (
            json!({"containerStatuses": null, "conditions": [unfit]}),
            "└─ Unschedulable: 3 Insufficient cpu",
        ),
    ] {
        pods.patch_status(&name, &Default::default(), &Patch::Merge(json!({"status": status})))
            .await
            .unwrap();
        explains(&world, || world.operator().with(servers()), &["Deployment k", "Pod k-", line])
            .await;
    }
}

#[tokio::test]
async fn a_claim_that_is_not_bound() {
    let world = World::on(Cluster::builder().without_node().start().await.unwrap()).await;
    world.cluster.install_crd(<Kiln as kube::CustomResourceExt>::crd()).await.unwrap();
    let spec = json!({"storageClassName": "fast", "accessModes": ["ReadWriteOnce"], "resources": {"requests": {"storage": "1Gi"}}});
    world
        .create::<PersistentVolumeClaim>(&typed(
            json!({"metadata": {"name": "data"}, "spec": spec}),
        ))
        .await;
    let reconciler = || {
        let pod = |_: &Kiln| {
            workload::<StatefulSet>(
                json!({"volumes": [{"name": "data", "persistentVolumeClaim": {"claimName": "data"}}]}),
            )
        };
        let mut kilns = Reconciler::new();
        kilns.add(step("server", pod));
        kilns
    };
    let lines = [
        "StatefulSet k: 0 of 1",
        "Pod k-0",
        "PersistentVolumeClaim data: not bound",
        "└─ StorageClass fast: does not exist",
    ];
    is_stuck(&world, reconciler, &lines).await;
}

#[tokio::test]
async fn a_quota_that_refuses_the_pod_of_a_deployment() {
    let world = World::new().await;
    forbid_pods(&world).await;
    is_stuck(&world, servers, &["Deployment k: ", "└─ pods \"k-", "exceeded quota: none"]).await;
}

#[tokio::test]
async fn a_quota_that_refuses_the_pod_of_a_stateful_set() {
    let world = World::new().await;
    forbid_pods(&world).await;
    let reconciler = || {
        let mut kilns = Reconciler::new();
        kilns.add(step("server", |_: &Kiln| workload::<StatefulSet>(json!({}))));
        kilns
    };
    is_stuck(
        &world,
        reconciler,
        &["StatefulSet k: ", "└─ FailedCreate at 2", "exceeded quota: none"],
    )
    .await;
}

#[tokio::test]
async fn a_broken_pod_that_a_stateful_set_does_not_replace() {
    let world = World::new().await;
    world.cluster.node().fail(&world.namespace, "k-");
    let reconciler = || {
        let pod = |kiln: &Kiln| json!({"terminationGracePeriodSeconds": kiln.spec.note.len()});
        let mut kilns = Reconciler::new();
        kilns.add(step("server", move |kiln: &Kiln| workload::<StatefulSet>(pod(kiln))));
        kilns
    };
    is_stuck(&world, reconciler, &["CrashLoopBackOff"]).await;
    world.set_note("mended").await;
    let _running = world.start(reconciler()).await;
    let lines = ["Pod k-0: it has an earlier template", "kubectl delete -n test-", "pod/k-0"];
    explains(&world, || world.operator().with(reconciler()), &lines).await;
}

#[tokio::test]
async fn a_missing_input() {
    let reconciler = || {
        let copy =
            async |cx: Context<Kiln>| Ok(map("m", &cx.get::<Secret>("login").await?.name_any()));
        let mut kilns = Reconciler::new();
        kilns.add(step("copy", copy).reads::<Secret>());
        kilns
    };
    let lines = ["copy  not ready (InputMissing)\n    Secret login does not exist\n"];
    is_stuck(&World::new().await, reconciler, &lines).await;
}

#[tokio::test]
async fn someone_elses_object() {
    let world = World::new().await;
    world.create(&map("m", "theirs")).await;
    is_stuck(
        &world,
        kilns,
        &["not ready (Conflict)\n    ConfigMap m already exists and is not managed here"],
    )
    .await;
}

#[tokio::test]
async fn a_missing_permission() {
    let world = World::new().await;
    // The RBAC of a build without the Deployment.
    let manifests =
        world.operator().with(kilns()).manifests(&Install::new(&world.namespace)).unwrap();
    world.cluster.install(&manifests[1..]).await.unwrap();
    let account =
        world.cluster.service_account(&world.namespace, &manifests[1].key().name).await.unwrap();
    let operator = || world.operator().client(account.client());
    let _running = Running::start(operator(), servers()).await;
    world.kiln("k", &["m"]).await;
    let rule = r#"add the RBAC rule {apiGroups: ["apps"], resources: ["deployments"]"#;
    explains(&world, || world.operator().with(servers()), &["server  not ready (Forbidden)", rule])
        .await;

    // Whoever may not read everything gets the rest.
    let confined = operator().with(servers()).explain("k").await.unwrap()[0].to_string();
    assert!(
        confined.contains("cannot look further") && confined.contains("maps    ready"),
        "{confined}"
    );
}

#[tokio::test]
async fn no_leader_and_a_parent_out_of_scope() {
    let world = World::new().await;
    // As on a laptop, where the flags of the installed operator are not known.
    let asker = || Operator::new(&world.namespace).with(kilns());
    world.kiln("k", &["m"]).await;
    let lines = [
        "has no current status\n  └─ no operator holds the Lease\n",
        "install the operator",
        "maps  not reported",
    ];
    explains(&world, asker, &lines).await;

    let gold = trimtab::runtime::parse_selector("tier=gold").unwrap();
    let running =
        Running::start(world.operator().leader_election(true).selector(gold), kilns()).await;
    explains(
        &world,
        asker,
        &["out of the scope", "its holder works only on parents with the labels tier=gold"],
    )
    .await;
    explains(
        &world,
        || asker().namespaces(["yard"]),
        &["out of scope: the operator works only in yard"],
    )
    .await;
    world.edit::<Kiln>("k", json!({"metadata": {"labels": {"tier": "gold"}}})).await;
    explains(&world, asker, &["Kiln k is ready\n\n  maps  ready\n"]).await;

    running.stop().await;
    explains(
        &world,
        asker,
        &["is ready", "no operator holds the Lease", "its last holder has stopped"],
    )
    .await;
    let lease = world.api::<Lease>().list(&Default::default()).await.unwrap().items[0].name_any();
    let silent =
        json!({"spec": {"holderIdentity": "pod-1", "renewTime": "2020-01-01T00:00:00.000000Z"}});
    world.edit::<Lease>(&lease, silent).await;
    world.cluster.node().fail(&world.namespace, &world.namespace);
    let own = asker().manifests(&Install::new(&world.namespace).image("kilns:1")).unwrap();
    let own = Vec::from_iter(own.into_iter().filter(|it| it.key().namespace.is_some()));
    world.cluster.install(&own).await.unwrap();
    let lines = [
        "pod-1 last renewed it at 2020-01-01T00:00:00Z",
        "container operator is in CrashLoopBackOff",
    ];
    explains(&world, asker, &lines).await;
}

#[tokio::test]
async fn a_pause_and_finalizers() {
    let world = World::new().await;
    let reconciler = || {
        let mut kilns = kilns();
        kilns.finalizer("test.trimtab.dev/order");
        kilns
    };
    let (_running, asker) =
        (world.start(reconciler()).await, || world.operator().with(reconciler()));
    world.kiln("k", &["m"]).await;
    world.ready::<Kiln>("k").await;
    world
        .edit::<Kiln>("k", json!({"metadata": {"annotations": {"trimtab.dev/paused": "true"}}}))
        .await;
    explains(&world, asker, &["Kiln k is paused", "kiln.test.trimtab.dev/k trimtab.dev/paused-"])
        .await;

    world.edit::<ConfigMap>("m", json!({"metadata": {"finalizers": ["example.com/backup"]}})).await;
    world.delete::<Kiln>("k").await;
    let lines = [
        "Kiln k is being deleted",
        "├─ it waits for the finalizer test.trimtab.dev/order",
        "└─ ConfigMap m: being deleted\n     └─ it waits for the finalizer example.com/backup, which someone added",
    ];
    explains(&world, asker, &lines).await;
}

#[tokio::test]
async fn the_command_prints_text_json_and_a_graph() {
    let world = World::new().await;
    let explain = async |args: &[&str]| {
        let mut command = example("webapp", world.cluster.kubeconfig());
        text(&command.arg("explain").args(args).output().await.unwrap())
    };
    let name = &world.namespace;
    world.cluster.node().fail(name, name);
    let _running = Running::start(
        Operator::new("webapp").client(world.tap.client_in(name)).namespaces([name]),
        webapps(),
    )
    .await;
    world.create(&webapp(name)).await;
    let check = || async {
        let (code, json) = explain(&[name, "-o", "json"]).await;
        let all: Value = serde_json::from_str(&json).unwrap();
        let cause = &all[0]["steps"][1]["causes"][0]["causes"][0];
        let is_found =
            cause["object"]["kind"] == "Pod" && cause["causes"][0]["reason"] == "CrashLoopBackOff";
        if is_found { Ok(code) } else { Err(json) }
    };
    assert_eq!(eventually("the cause", check).await, Some(1));

    world.cluster.node().release(name, name);
    world.ready::<WebApp>(name).await;
    let ready = format!(
        "WebApp {name}/{name} is ready\n\n  config    ready\n  workload  ready\n  service   ready\n"
    );
    assert_eq!(explain(&[name, "-n", name]).await, (Some(0), ready));
    for missing in ["nothing", "a,metadata.name!=a", "../a"] {
        let (code, error) = explain(&[missing]).await;
        assert!(code == Some(2) && error.starts_with("error: no parent is called"), "{error}");
    }

    let graph =
        example("webapp", "/nonexistent".as_ref()).args(["explain", "--graph"]).output().await;
    let expected = r#"flowchart TD
  subgraph p0["WebApp"]
    p0s0["config<br>ConfigMap"]
    p0s1["workload<br>Deployment"]
    p0s0 --> p0s1
    p0s2["service<br>Service"]
  end
"#;
    assert_eq!(text(&graph.unwrap()), (Some(0), expected.into()));
}
