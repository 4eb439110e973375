//! `plan` before an upgrade or an edit, and the warning that kubectl prints.

use k8s_openapi::api::{apps::v1::Deployment, core::v1::ConfigMap};
use kube::{Api, CustomResourceExt};
use serde_json::{Value, json};
use tokio::process::Command;
use trimtab::{Result, controller::Install, prelude::*, runtime::Manifests, webhook::Webhooks};
use trimtab_examples::{
    versions::{self, v1, v1alpha1},
    webapp::{self, WebApp},
};
use trimtab_testkit::{Cluster, eventually};

use super::{build, fill};
use crate::{
    program::{example, text},
    world::{Kiln, Running, World, map, note, typed},
};

/// The exit code and the output of a command that reads `manifest` from the file `app.yaml`.
async fn run(mut command: Command, world: &World, line: &str, manifest: &str) -> (i32, String) {
    let folder = tempfile::tempdir().unwrap();
    std::fs::write(folder.path().join("app.yaml"), manifest).unwrap();
    let output = command.current_dir(&folder).args(line.split_whitespace()).output().await;
    let (code, text) = text(&output.unwrap());
    (code.unwrap(), text.replace(&format!("{}/", world.namespace), ""))
}

async fn plan(world: &World, flags: &str, manifest: &str) -> (i32, String) {
    run(example("webapp", world.cluster.kubeconfig()), world, &format!("plan {flags}"), manifest)
        .await
}

async fn apply(world: &World, manifest: &str) -> String {
    let line = format!("apply -f app.yaml -n {}", world.namespace);
    let (code, text) = run(world.cluster.kubectl().into(), world, &line, manifest).await;
    assert_eq!(code, 0, "{text}");
    text
}

/// Older kubectls take a file that starts with `{` for JSON.
fn app(name: &str, spec: &str) -> String {
    format!(
        "apiVersion: example.trimtab.dev/v1\nkind: WebApp\nmetadata: {{name: {name}}}\nspec: {{{spec}}}"
    )
}

fn operator(world: &World) -> Operator {
    Operator::new("webapp").client(world.tap.client_in(&world.namespace)).leader_election(false)
}

#[tokio::test]
async fn a_file_is_planned_without_a_write_and_kubectl_warns_of_its_restarts() {
    let world = World::on(Cluster::builder().audit().start().await.unwrap()).await;
    let webhooks = Webhooks::new().warn_of_restarts::<WebApp>().on_loopback().unwrap();
    let manifests = operator(&world).with(webapp::reconciler()).with(webhooks.clone());
    let manifests = manifests.manifests(&Install::new(&world.namespace)).unwrap();
    world.cluster.install(&manifests).await.unwrap();
    let running = Running::start(operator(&world).with(webhooks), webapp::reconciler()).await;
    world.cluster.until_webhooks_ready(&manifests).await.unwrap();
    let stored = app("shop", "image: a, replicas: 3, config: {A: b}");
    apply(&world, &stored).await;
    world.ready::<WebApp>("shop").await;
    running.idle_after(1).await;

    let earlier = world.cluster.audit_log().unwrap().len();
    let flags = format!("-f app.yaml --fail-on restart -n {}", world.namespace);
    let restart = "error: WebApp shop would update Deployment shop (restarts 3 Pods)";
    for (manifest, code, expected) in [
        (stored.clone(), 0, "Plan: 3 unchanged\n"),
        (stored.replace("replicas: 3", "replicas: 4"), 1, "+  replicas: 4"),
        (stored.replace("A: b", "A: c"), 3, restart),
        (app("shop", "image: a, replicas: 3"), 3, restart),
        (app("new", "image: a"), 1, "Plan: 3 create"),
        (app("new", "replicas: 1"), 2, "spec.image: Required value"),
        (app("shop", "image: a, colour: red"), 2, "colour"),
        (app("new, namespace: default", "image: a"), 2, "would not reconcile WebApp default/new"),
        (
            "{apiVersion: v1, kind: Service, metadata: {name: a}}".into(),
            2,
            "nothing that this operator reconciles",
        ),
    ] {
        let found = plan(&world, &flags, &manifest).await;
        assert!(found.0 == code && found.1.contains(expected), "{manifest}: {found:?}");
    }
    let requests = world.cluster.audit_log().unwrap().split_off(earlier).into_iter();
    let (dry_runs, writes): (Vec<_>, Vec<_>) =
        requests.filter(|it| it.request.is_write()).partition(|it| it.request.dry_run);
    assert!(!dry_runs.is_empty() && writes.is_empty(), "{writes:?}");

    // On a busy machine a preview can be too slow for the warning.
    let line = format!("apply -f app.yaml --dry-run=server -n {}", world.namespace);
    let warns = || async {
        let edit = stored.replace("image: a", "image: b");
        let (_, text) = run(world.cluster.kubectl().into(), &world, &line, &edit).await;
        if text.contains("Warning: this change restarts 3 Pods\n") { Ok(()) } else { Err(text) }
    };
    eventually("the warning", warns).await;
    assert_eq!(world.get::<Deployment>("shop").await.metadata.generation, Some(1));
    assert!(
        !apply(&world, &stored.replace("replicas: 3", "replicas: 2")).await.contains("Warning")
    );
    drop(running);
    assert!(apply(&world, &stored.replace("image: a", "image: b")).await.ends_with("configured\n"));
}

#[tokio::test]
async fn a_new_build_groups_like_changes_and_checks_its_installation() {
    let world = World::on(Cluster::start().await.unwrap()).await;
    let manifests = webapp::operator().manifests(&Install::new(&world.namespace)).unwrap();
    let mut manifests = Vec::from_iter(manifests.into_iter().map(Object::into_value));
    // The earlier build had one more field, and made no Service.
    let schema = &mut manifests[0]["spec"]["versions"][0]["schema"]["openAPIV3Schema"];
    schema["properties"]["spec"]["properties"]["colour"] = json!({"type": "string"});
    let role = manifests[2].to_string().replace(r#","services""#, "");
    manifests[2] = serde_json::from_str(&role).unwrap();
    world.cluster.install(&manifests).await.unwrap();
    fill(&world, operator(&world), build("old"), &["a", "b", "c"]).await;
    world.edit::<WebApp>("b", json!({"spec": {"colour": "red"}})).await;
    world.edit::<WebApp>("c", json!({"spec": {"image": "other"}})).await;

    let (code, text) = plan(&world, "", "").await;
    for expected in [
        "# 3 parents: the same change to `config`\n# WebApp a, WebApp b, WebApp c. For the first:\n",
        "# 2 parents: the same change to `workload`, restarts 2 Pods (provisional)\n",
        "# WebApp c, step workload (provisional)\nupdate Deployment c (restarts 1 Pod)\n",
        "webapps.example.trimtab.dev: drops the field spec.colour, whose value is lost in: WebApp b\n",
        r#"ServiceAccount webapp: lacks {apiGroups: [""], resources: ["services"], verbs: ["create", "delete", "get", "list", "patch", "watch"]} across the cluster"#,
        "Plan: 6 update, 3 unchanged, 2 in the installation; restarts 3 Pods\n",
    ] {
        assert!(code == 1 && text.contains(expected), "{expected}: {text}");
    }
    let (code, text) = plan(&world, "--fail-on destroy", "").await;
    assert!(code == 3 && text.matches("error: ").count() == 1, "{text}");
    let report: Value = serde_json::from_str(&plan(&world, "-o json", "").await.1).unwrap();
    let workload =
        report["steps"].as_array().unwrap().iter().find(|it| it["step"] == "workload").unwrap();
    assert_eq!(
        json!([
            workload["impact"],
            workload["changes"][0]["restartedPods"],
            report["installation"][0]["impact"]
        ]),
        json!(["restart", 1, "destroy"])
    );
}

#[tokio::test]
async fn a_build_with_a_new_version_is_planned_before_its_crd_is_installed() {
    let world = World::on(Cluster::builder().without_node().start().await.unwrap()).await;
    world.cluster.install_crd(v1alpha1::Redirect::crd()).await.unwrap();
    let mut first = Reconciler::<v1alpha1::Redirect>::new();
    first.add(step("config", |old: &v1alpha1::Redirect| {
        v1::config_map(&v1alpha1::to_stored(old.clone()))
    }));
    let running = world.start(first).await;
    let spec = typed(json!({"host": "shop.test", "target": "https://new.test/"}));
    world.create(&v1alpha1::Redirect::new("shop", spec)).await;
    world.ready::<v1alpha1::Redirect>("shop").await;
    running.stop().await;

    let second = || world.operator().with(versions::reconciler());
    let previews = second().with(versions::webhooks()).plan(None).await.unwrap();
    assert_eq!(
        (&*previews[0].parent.name, previews[0].plan.tally()),
        ("shop", "1 unchanged".into())
    );
    let error = tokio::spawn(second().plan(None)).await.unwrap().unwrap_err().to_string();
    assert!(error.contains("does not serve Redirect"), "{error}");
}

#[tokio::test]
async fn a_given_input_is_planned_for_the_parents_that_read_it() {
    let reconciler = || {
        let copy = async |cx: Context<Kiln>| {
            let input = cx.get::<ConfigMap>(&cx.parent().spec.note).await?;
            Result::Ok(ConfigMap { metadata: cx.metadata("-copy"), ..map("", note(&input)) })
        };
        let mut kilns = Reconciler::new();
        kilns.add(step("copy", copy).reads::<ConfigMap>());
        kilns
    };
    let world = World::new().await;
    for name in ["a", "b"] {
        world.create(&map(name, "stored")).await;
        world.create(&Kiln::new(name, typed(json!({"note": name})))).await;
    }
    let given = Manifests::from_iter([Object::from_typed(&map("b", "given")).unwrap()]);
    let previews = world.operator().with(reconciler()).plan_manifests(given).await.unwrap();
    assert!(previews.iter().all(|preview| preview.parent.name == "b"));
    assert!(previews[0].plan.to_string().contains("+  note: given"));
    let maps = Api::<ConfigMap>::namespaced(world.cluster.client(), &world.namespace);
    assert_eq!(note(&maps.get("b").await.unwrap()), "stored");
}
