use k8s_openapi::api::{
    core::v1::ConfigMap,
    rbac::v1::{Role, RoleBinding},
};
use kube::{Api, CustomResourceExt, ResourceExt};
use serde_json::json;
use trimtab::{Result, controller::Preview, prelude::*};
use trimtab_testkit::{Cluster, eventually};

use crate::world::{Kiln, World, kilns, map, maps, typed};

/// Each change as `PARENT STEP: ACTION NAME`, and each stop, with their marks.
fn lines(previews: &[Preview]) -> Vec<String> {
    let lines = previews.iter().flat_map(|preview| {
        let marks = [(preview.provisional, " provisional"), (preview.local, " local")]
            .map(|(is, mark)| if is { mark } else { "" });
        let changes = preview
            .plan
            .changed()
            .map(|change| format!("{} {}", change.action(), change.key().name));
        let stop = preview
            .stop
            .iter()
            .map(|stop| format!("{} {stop}", if stop.is_wait() { "waits" } else { "fails" }));
        changes.chain(stop).map(move |it| {
            format!("{} {}{}: {it}", preview.parent.name, preview.step, marks.concat())
        })
    });
    lines.collect()
}

/// The next build: it relabels `a`, drops `b` and adds one more.
fn next_build() -> Reconciler<Kiln> {
    let changed = |kiln: &Kiln| {
        let mut maps = maps(kiln);
        maps.retain(|map| !map.name_any().starts_with('b'));
        maps.iter_mut()
            .filter(|map| map.name_any() == "a")
            .for_each(|map| _ = map.labels_mut().insert("new".into(), "1".into()));
        maps.into_iter().chain([map(&kiln.name_any(), "")]).collect::<Vec<_>>()
    };
    let mut kilns = Reconciler::new();
    kilns.add(step("maps", changed));
    kilns
}

#[tokio::test]
async fn a_plan_changes_nothing_and_lists_what_the_run_then_changes() {
    let world = World::on(Cluster::builder().without_node().audit().start().await.unwrap()).await;
    world.cluster.install_crd(Kiln::crd()).await.unwrap();
    let running = world.start(kilns()).await;
    world.kiln("large", &["a", "b", "c"]).await;
    world.kiln("small", &["d"]).await;
    running.idle_after(2).await;
    running.stop().await;
    assert!(lines(&world.operator().with(kilns()).plan(None).await.unwrap()).is_empty());

    let before = world.cluster.audit_log().unwrap().len();
    let planned = lines(&world.operator().with(next_build()).plan(None).await.unwrap());
    assert_eq!(
        planned,
        [
            "large maps: update a",
            "large maps: create large",
            "large prune provisional: delete b",
            "small maps: create small"
        ]
    );
    let log = world.cluster.audit_log().unwrap();
    let writes: Vec<_> = log[before..]
        .iter()
        .map(|it| &it.request)
        .filter(|it| it.is_write() && it.namespace.as_ref() == Some(&world.namespace))
        .collect();
    assert!(writes.len() == 3 && writes.iter().all(|write| write.dry_run), "{writes:?}");
    assert_eq!(
        lines(&world.operator().with(next_build()).plan(Some("small")).await.unwrap()),
        planned[3..]
    );
    assert!(world.operator().with(next_build()).plan(Some("medium")).await.is_err());

    world.tap.clear();
    world.start(next_build()).await.idle_after(2).await;
    let mut done = world.writes("configmaps");
    done.sort();
    assert_eq!(done, ["apply a", "apply large", "apply small", "delete b"]);
}

struct Reviewed;

impl Step<Kiln> for Reviewed {
    type Child = ConfigMap;

    async fn desired(&self, _: &Context<Kiln>) -> Result<Vec<ConfigMap>> {
        Ok(vec![map("reviewed", "")])
    }

    async fn on_diff(&self, _: &Context<Kiln>, _: &mut Plan) -> Result<()> {
        panic!("a plan does not run on_diff")
    }
}

#[tokio::test]
async fn a_plan_marks_what_is_uncertain_reads_would_be_creates_and_refuses_writes() {
    let world = World::new().await;
    let mut kilns = Reconciler::<Kiln>::new();
    let first = kilns.add(step("first", |_: &Kiln| map("first", "")));
    let follow = move |cx: Context<Kiln>| async move {
        Result::Ok(map(&format!("after-{}", cx.child(first).await?.name_any()), ""))
    };
    kilns.add(step("second", follow).after(first));
    kilns.add(step("reviewed", Reviewed));
    kilns.add(step("adopts", |_: &Kiln| map("stray", "")).adopt());
    kilns.add(step("collides", |_: &Kiln| map("theirs", "")));
    let rogue = async |cx: Context<Kiln>| {
        Result::Ok(
            Api::<ConfigMap>::default_namespaced(cx.client().clone())
                .create(&Default::default(), &map("rogue", ""))
                .await?,
        )
    };
    kilns.add(step("rogue", rogue));
    kilns.finalizer("test.trimtab.dev/cleanup");
    world.create(&map("stray", "")).await;
    world.create(&map("theirs", "")).await;
    world.kiln("small", &[]).await;

    let planned = lines(&world.operator().with(kilns).plan(None).await.unwrap());
    for expected in [
        "small first: create first",
        "small second provisional: create after-first",
        "small reviewed provisional: create reviewed",
        "small adopts: update stray",
        "small collides: fails ConfigMap",
        "small rogue: fails cannot complete a request: this process may not write",
    ] {
        assert!(
            planned.iter().any(|line| line.starts_with(expected)),
            "{expected} in {planned:#?}"
        );
    }
    assert!(world.tap.writes().iter().all(|write| write.dry_run));
}

#[tokio::test]
async fn read_only_credentials_get_a_local_diff() {
    let world = World::new().await;
    let running = world.start(kilns()).await;
    world.kiln("small", &["a", "c"]).await;
    running.idle_after(1).await;
    running.stop().await;
    let reader = world.cluster.service_account(&world.namespace, "reader").await.unwrap();
    let rules =
        json!([{"apiGroups": ["*"], "resources": ["*"], "verbs": ["get", "list", "watch"]}]);
    world.create::<Role>(&typed(json!({"metadata": {"name": "reader"}, "rules": rules}))).await;
    let binding = json!({
        "metadata": {"name": "reader"}, "subjects": [{"kind": "ServiceAccount", "name": "reader"}],
        "roleRef": {"apiGroup": "rbac.authorization.k8s.io", "kind": "Role", "name": "reader"},
    });
    world.create::<RoleBinding>(&typed(binding)).await;
    let maps = Api::<ConfigMap>::namespaced(reader.client(), &world.namespace);
    eventually("the role to count", || maps.get("a")).await;

    let previews =
        world.operator().client(reader.client()).with(next_build()).plan(None).await.unwrap();
    assert_eq!(lines(&previews), ["small maps local: update a", "small maps local: create small"]);
    let diff = previews[0].plan.entries()[0].diff();
    assert_eq!(
        diff.lines().filter(|line| !line.starts_with(' ')).collect::<Vec<_>>(),
        [r#"+    new: "1""#]
    );
}
