//! StatefulSets on the stand-in node: restarts, scaling down and growing claims.

mod growing;
mod restarting;
mod scaling;

use std::collections::BTreeMap;

use k8s_openapi::api::{apps::v1::StatefulSet, core::v1::Pod};
use kube::ResourceExt;
use serde_json::json;
use trimtab::{Error, Result, prelude::*};

use crate::world::{Diary, Kiln, World, typed};

/// The StatefulSet `db`, from the note `IMAGE REPLICAS SIZE CLASS`. Pods of the image `bad` crash.
fn set(kiln: &Kiln) -> StatefulSet {
    let word = |at, default| kiln.spec.note.split(' ').nth(at).unwrap_or(default);
    let (image, replicas) = (word(0, ""), word(1, "").parse::<i32>().ok());
    let (size, class) = (word(2, "1Gi"), word(3, "roomy"));
    let outcome = if image == "bad" { "fail" } else { "run" };
    let metadata =
        json!({"labels": {"app": "db"}, "annotations": {"testkit.trimtab.dev/outcome": outcome}});
    let claim = json!({"accessModes": ["ReadWriteOnce"], "storageClassName": class, "resources": {"requests": {"storage": size}}});
    typed(json!({
        "metadata": {"name": "db"},
        "spec": {
            "replicas": replicas,
            "serviceName": "db",
            "podManagementPolicy": "Parallel",
            "updateStrategy": {"type": "OnDelete"},
            "selector": {"matchLabels": {"app": "db"}},
            "template": {"metadata": metadata, "spec": {"containers": [{"name": "main", "image": image}]}},
            "volumeClaimTemplates": [{"metadata": {"name": "data"}, "spec": claim}],
        },
    }))
}

/// `db-1` goes last. A Pod's annotation `health` decides that, and `busy` holds its hook.
#[derive(Clone, Default)]
struct Careful(Diary);

impl PodHooks<Kiln> for Careful {
    async fn rank(&self, _: &Context<Kiln>, pod: &Pod) -> Result<i32> {
        Ok((pod.name_any() == "db-1").into())
    }

    async fn health(&self, _: &Context<Kiln>, pod: &Pod) -> Result<Readiness> {
        match pod.annotations().get("health").map(String::as_str) {
            None => Ok(Readiness::Ready),
            Some("corrupt") => Ok(Readiness::Failed("corrupt".into())),
            Some(other) => Err(Error::retry(other)),
        }
    }

    async fn before_stop(&self, _: &Context<Kiln>, pod: &Pod) -> Result<()> {
        if pod.annotations().contains_key("busy") {
            return Err(Error::wait("it is draining"));
        }
        if self.0.read().last() != Some(&pod.name_any()) {
            self.0.add(pod.name_any());
        }
        Ok(())
    }
}

fn database(hooks: &Careful) -> Reconciler<Kiln> {
    let mut kilns = Reconciler::new();
    let db = kilns.add(step("db", set).scale_down_with(hooks.clone()).grow_claims());
    kilns.add(restart_pods("restart", db, hooks.clone()));
    kilns
}

/// A namespace in which the Kiln `k` has this note and is ready.
async fn start(note: &str) -> (World, Careful, crate::world::Running) {
    let (world, hooks) = (World::new().await, Careful::default());
    growing::install_classes(&world).await;
    world.create(&Kiln::new("k", typed(json!({"note": note})))).await;
    let running = world.start(database(&hooks)).await;
    world.ready::<Kiln>("k").await;
    (world, hooks, running)
}

async fn annotate(world: &World, pod: &str, name: &str, value: Option<&str>) {
    world.edit::<Pod>(pod, json!({"metadata": {"annotations": {name: value}}})).await;
}

/// The uid of each Pod.
async fn pods(world: &World) -> BTreeMap<String, String> {
    let all = world.api::<Pod>().list(&Default::default()).await.unwrap();
    all.iter().map(|pod| (pod.name_any(), pod.uid().unwrap())).collect()
}

/// The Pods that were evicted, in order.
fn evicted(world: &World) -> Vec<String> {
    let evictions =
        world.tap.writes().into_iter().filter(|it| it.subresource.as_deref() == Some("eviction"));
    evictions.filter(|it| it.status == Some(201)).filter_map(|it| it.name).collect()
}
