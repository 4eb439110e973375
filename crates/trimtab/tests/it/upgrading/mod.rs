//! From one build of an operator to the next.

mod budget;
mod pacing;
mod planning;
mod recorded;

use k8s_openapi::api::apps::v1::Deployment;
use serde_json::json;
use trimtab::prelude::*;
use trimtab_examples::webapp::{WebApp, config_map, deployment, service};

use crate::{
    webapp::webapp,
    world::{World, condition},
};

const ROLLOUT: &str = "trimtab.dev/Rollout";
const BUILD: &str = "example.com/build";

/// The Deployment of `webapp`, with `build` on its Pods. Those of the build `bad` fail.
fn workload(app: &WebApp, build: &str) -> Deployment {
    let mut workload = deployment(app);
    let pod = workload.spec.as_mut().unwrap().template.metadata.as_mut().unwrap();
    let annotations = pod.annotations.as_mut().unwrap();
    annotations.insert(BUILD.into(), build.into());
    annotations
        .extend((build == "bad").then(|| ("testkit.trimtab.dev/outcome".into(), "fail".into())));
    workload
}

/// The steps of `webapp`. Its ConfigMap names the build too.
fn build(name: &'static str) -> Reconciler<WebApp> {
    let config = move |app: &WebApp| {
        let mut config = config_map(app);
        config.data.get_or_insert_default().insert("BUILD".into(), name.into());
        config
    };
    let mut steps = Reconciler::new();
    let config = steps.add(step("config", config));
    steps.add(step("workload", move |app: &WebApp| workload(app, name)).after(config));
    steps.add(step("service", service));
    steps
}

/// Has an operator make these parents ready, and stops it.
async fn fill(world: &World, operator: Operator, steps: Reconciler<WebApp>, names: &[&str]) {
    let running = crate::world::Running::start(operator, steps).await;
    for name in names {
        world.create(&webapp(name)).await;
    }
    world.all_ready::<WebApp>(names.len()).await;
    running.stop().await;
}

fn build_of(workload: &Deployment) -> String {
    let build = &json!(workload)["spec"]["template"]["metadata"]["annotations"][BUILD];
    build.as_str().unwrap_or_default().to_owned()
}

/// Waits until the parent runs `build`, is ready, and has no part in a rollout any more.
async fn runs(world: &World, name: &str, build: &str) {
    world.until::<Deployment>(name, |it| build_of(it) == build).await;
    let is_done = |it: &WebApp| {
        condition(it, "Ready").starts_with("True") && condition(it, ROLLOUT).is_empty()
    };
    world.until::<WebApp>(name, is_done).await;
}
