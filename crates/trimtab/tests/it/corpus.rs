use std::path::{Path, PathBuf};

use kube::{CustomResourceExt, core::DynamicObject};
use trimtab::prelude::*;
use trimtab_testkit::Cluster;

use crate::world::{Kiln, Running, World, condition};

fn read(path: &Path) -> Vec<Object> {
    if path.is_dir() {
        let mut entries: Vec<_> =
            path.read_dir().unwrap().map(|entry| entry.unwrap().path()).collect();
        entries.sort();
        return entries.iter().flat_map(|entry| read(entry)).collect();
    }
    let documents =
        trimtab::core::manifest::parse(&path.to_string_lossy(), &std::fs::read(path).unwrap());
    documents.unwrap().into_iter().map(|document| document.object).collect()
}

#[tokio::test(flavor = "multi_thread")]
#[ignore = "needs TRIMTAB_CORPUS"]
async fn one_step_applies_real_manifests_in_one_go_and_a_restart_is_quiet() {
    let corpus = PathBuf::from(std::env::var_os("TRIMTAB_CORPUS").unwrap());
    let parts = ["online-boutique/release", "kube-prometheus/manifests"]
        .map(|part| read(&corpus.join(part)));
    assert_eq!(parts.each_ref().map(Vec::len), [35, 131]);
    let objects = parts.concat();
    let everything = || {
        let children: Vec<DynamicObject> =
            objects.iter().map(|object| object.parse().unwrap()).collect();
        let mut kilns = Reconciler::<Kiln>::new();
        kilns
            .add(step("all", move |_: &Kiln| children.clone()).kinds(&objects).ready_when_exists());
        kilns
    };
    let world = World::on(Cluster::builder().without_node().start().await.unwrap()).await;
    world.cluster.install_crd(Kiln::crd()).await.unwrap();
    let start = async || Running::start(world.operator().namespaces([""; 0]), everything()).await;

    let running = start().await;
    world.kiln("small", &[]).await;
    running.idle_after(1).await;
    assert_eq!(condition(&world.get::<Kiln>("small").await, "Ready"), "True Reconciled: ");
    assert_eq!(running.probes.sum("trimtab_changes_total").await, 166);
    assert_eq!(running.probes.sum("controller_runtime_reconcile_errors_total").await, 0);
    running.stop().await;

    world.tap.clear();
    let running = start().await;
    running.idle_after(1).await;
    world.tap.assert_quiet();
    assert_eq!(running.probes.sum("controller_runtime_reconcile_errors_total").await, 0);
}
