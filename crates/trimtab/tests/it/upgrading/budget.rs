//! The budget in the audit log, through crashes and a failover.

use std::collections::BTreeMap;

use k8s_openapi::api::{apps::v1::Deployment, core::v1::ConfigMap};
use kube::{Api, Client, CustomResourceExt};
use trimtab::Operator;
use trimtab_examples::webapp::WebApp;
use trimtab_testkit::{Cluster, Request, Run, Seed, Sweep, most_restarting, until};

use super::{ROLLOUT, build, build_of, fill, runs};
use crate::{
    program::{Program, example},
    world::{World, map},
};

const NAMES: [&str; 5] = ["a", "b", "c", "d", "e"];

async fn audited() -> Cluster {
    let cluster = Cluster::builder().audit().start().await.unwrap();
    cluster.install_crd(WebApp::crd()).await.unwrap();
    cluster
}

fn operator(client: Client) -> Operator {
    Operator::new("webapp")
        .namespaces([client.default_namespace()])
        .leader_election(false)
        .client(client)
}

/// For each namespace, the most parents that restarted at once after its ConfigMap `go` was created.
fn most_by_namespace(cluster: &Cluster) -> Vec<usize> {
    let mut all = BTreeMap::<_, Vec<Request>>::new();
    for request in cluster.audit_log().unwrap().into_iter().map(|entry| entry.request) {
        match all.get_mut(&request.namespace) {
            Some(requests) => requests.push(request),
            // The operator applies, so only that create has no name.
            None if request.is_write()
                && request.resource == "configmaps"
                && request.name.is_none() =>
            {
                all.insert(request.namespace, Vec::new());
            }
            None => {}
        }
    }
    all.values().map(|requests| most_restarting(requests)).collect()
}

#[tokio::test(flavor = "multi_thread")]
async fn the_budget_holds_through_a_crash_around_a_write() {
    let cluster = audited().await;
    let new_build = |client: Client| async move {
        until(&Api::<ConfigMap>::default_namespaced(client.clone()), "go", |_| true).await;
        operator(client)
            .with(build("new"))
            .max_restarting(2)
            .run(std::future::pending())
            .await
            .unwrap();
    };
    let scenario = async |run: Run| {
        let world = World {
            cluster: cluster.clone(),
            namespace: run.namespace().into(),
            tap: cluster.tap(),
        };
        fill(&world, operator(run.client()), build("old"), &NAMES[..4]).await;
        world.create(&map("go", "")).await;
        for name in &NAMES[..4] {
            runs(&world, name, "new").await;
        }
        Ok(())
    };
    let report =
        Sweep::new(&cluster, new_build).sample(8, Seed::from_env()).run(scenario).await.unwrap();
    let most = most_by_namespace(&cluster);
    assert!(most.len() > report.crashes.len() && !report.crashes.is_empty(), "{report:?}");
    assert_eq!(most.iter().max(), Some(&2), "{most:?}");
}

#[tokio::test(flavor = "multi_thread")]
async fn the_budget_holds_when_the_leader_is_killed() {
    let world = World::on(audited().await).await;
    fill(&world, operator(world.tap.client_in(&world.namespace)), build("old"), &NAMES).await;
    world.create(&map("go", "")).await;
    let start = || {
        let mut command = example("webapp", world.cluster.kubeconfig());
        command.args(
            "run --listen=127.0.0.1:0 --log-format=json --lease-duration=6s --max-restarting=40%"
                .split(' '),
        );
        Program::start(command)
    };
    NAMES[1..]
        .iter()
        .for_each(|name| world.cluster.node().hold(&world.namespace, &format!("{name}-")));
    let leader = start();
    for name in ["b", "c"] {
        world.until::<Deployment>(name, |it| build_of(it).is_empty()).await;
    }
    let standby = start();
    standby.probes().await.answers("/readyz", 200).await;
    drop(leader);

    standby.probes().await.idle_after(5).await;
    world.reports::<WebApp>("d", ROLLOUT, "Waiting").await;
    assert_eq!(build_of(&world.get("d").await), "old");
    world.cluster.node().release(&world.namespace, "");
    for name in NAMES {
        runs(&world, name, "").await;
    }
    assert_eq!(most_by_namespace(&world.cluster), [2]);
}
