//! A driver's conditions and rules.

use std::{collections::BTreeSet, future::pending, time::Duration};

use anyhow::Result;
use kube::{Api, CustomResource, CustomResourceExt, api::Patch};
use serde::{Deserialize, Serialize};
use serde_json::json;
use tokio_util::task::AbortOnDropHandle;
use trimtab_controller::{Install, Operator, Status};
use trimtab_syncer::{Context, Driver, IngressSyncer, Keep, Source, Stage};
use trimtab_testkit::{Cluster, until};

use crate::{
    cloud::{Cloud, Wish},
    rig::Rig,
};

#[derive(CustomResource, Clone, Debug, Deserialize, Serialize, schemars::JsonSchema)]
#[kube(group = "syncer.trimtab.dev", version = "v1", kind = "Route", namespaced, status = "Status")]
struct RouteSpec {
    class: String,
}

struct Routes;

impl Source<IngressSyncer<Cloud>> for Routes {
    type Resource = Route;

    async fn claims(&self, route: &Route, _: &Context) -> trimtab_controller::Result<bool> {
        Ok(route.spec.class == "ours")
    }

    async fn state(&self, _: &Route, cx: &Context) -> trimtab_controller::Result<Wish> {
        cx.set_condition("Accepted", true, "Ours", "")?;
        Ok(Wish { owner: cx.uid().to_owned(), backend: "web".into() })
    }

    async fn gc_state(&self, keep: Keep) -> trimtab_controller::Result<BTreeSet<String>> {
        Ok(keep.iter().map(|(uid, _)| uid.to_owned()).collect())
    }
}

#[tokio::test(flavor = "multi_thread")]
async fn conditions_report_our_objects_alone_and_go_when_one_leaves() -> Result<()> {
    let (rig, cluster) = (Rig::new().await?, Cluster::shared().await?);
    cluster.install_crd(Route::crd()).await?;
    let routes = Api::<Route>::namespaced(cluster.client(), &rig.namespace);
    for class in ["theirs", "ours"] {
        routes
            .create(&Default::default(), &Route::new(class, RouteSpec { class: class.into() }))
            .await?;
    }
    rig.cloud.0.lock().failing.push(Stage::LoadBalancer);
    let soon = Duration::from_millis(50);
    let driver = Driver::new("edge", IngressSyncer::new(rig.cloud.clone()), Routes)
        .gc_delay(soon, soon)
        .conditions();
    let operator = Operator::new("test")
        .client(rig.tap.client())
        .namespaces([&rig.namespace])
        .leader_election(false);
    let _running = AbortOnDropHandle::new(tokio::spawn(operator.with(driver).run(pending())));

    let status = |route: &Route| route.status.clone().unwrap_or_default();
    until(&routes, "ours", |it| {
        status(it).condition("Ready").is_some_and(|it| it.message.contains("over quota"))
    })
    .await;
    rig.cloud.0.lock().failing.clear();
    let ready = until(&routes, "ours", |it| status(it).is_ready(it.metadata.generation)).await;
    assert!(status(&ready).condition("Accepted").is_some());

    routes
        .patch("ours", &Default::default(), &Patch::Merge(json!({"spec": {"class": "theirs"}})))
        .await?;
    until(&routes, "ours", |it| {
        it.metadata.finalizers.iter().flatten().count() == 0 && status(it) == Status::default()
    })
    .await;
    assert!(rig.tap.writes().iter().all(|it| it.name.as_deref() != Some("theirs")));
    Ok(())
}

#[test]
fn rules_are_granted_in_the_watched_namespaces_or_across_the_cluster() {
    let driver = Driver::new("edge", IngressSyncer::new(Cloud::default()), Routes);
    let driver = driver.rule("", "endpoints", &["update"]).cluster_rule("", "nodes", &["list"]);
    let printed =
        Operator::new("test").namespaces(["shop"]).with(driver).manifests(&Install::new("shop"));
    let kinds = |resource| {
        Vec::from_iter(
            printed
                .iter()
                .flatten()
                .filter(|it| it.value()["rules"].to_string().contains(resource))
                .map(|it| &it.key().kind),
        )
    };
    assert_eq!([kinds("endpoints"), kinds("nodes")], [["Role"], ["ClusterRole"]]);
}
