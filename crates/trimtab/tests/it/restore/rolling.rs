//! A workload that rolls on a Secret which the operator only reads.

use k8s_openapi::api::{apps::v1::Deployment, core::v1::Secret};
use kube::api::DeleteParams;
use serde_json::{Value, json};
use trimtab::prelude::*;

use super::backup::{ALL, Backup};
use crate::world::{Kiln, Running, World, typed};

struct Web;

impl Step<Kiln> for Web {
    type Child = Deployment;

    async fn desired(&self, cx: &Context<Kiln>) -> trimtab::Result<Vec<Deployment>> {
        let (labels, login) = (json!({"app": "web"}), json!({"secretRef": {"name": "login"}}));
        let pod = json!({"containers": [{"name": "web", "image": "web", "envFrom": [login]}]});
        let mut template = typed(json!({"metadata": {"labels": labels}, "spec": pod}));
        roll_on_secret(&mut template, &cx.get("login").await?)?;
        let spec = json!({"selector": {"matchLabels": labels}, "template": template});
        Ok(vec![typed(json!({"metadata": {"name": "web"}, "spec": spec}))])
    }
}

fn webs() -> Reconciler<Kiln> {
    let mut kilns = Reconciler::new();
    kilns.add(step("web", Web).reads::<Secret>());
    kilns
}

async fn template(world: &World) -> Value {
    json!(world.get::<Deployment>("web").await)["spec"]["template"].take()
}

/// Returns the template once a new operator has made the Kiln ready.
async fn converge(world: &World) -> (Running, Value) {
    let running = world.start(webs()).await;
    running.idle_after(1).await;
    world.ready::<Kiln>("small").await;
    (running, template(world).await)
}

async fn deploy() -> (World, Value) {
    let world = World::new().await;
    let login = json!({"metadata": {"name": "login"}, "stringData": {"pin": "1"}});
    world.create::<Secret>(&typed(login)).await;
    world.kiln("small", &[]).await;
    let (running, template) = converge(&world).await;
    running.stop().await;
    (world, template)
}

#[tokio::test]
async fn a_restored_workload_rolls_only_once_its_secret_changes() {
    for fields in ALL {
        let (world, first) = deploy().await;
        // The second backup is of what the operator made of the first.
        for _ in 0..2 {
            let kinds = [Kind::of::<Secret>(), Kind::of::<Deployment>(), Kind::of::<Kiln>()];
            Backup::take(&world, &kinds).await.destroy(&world).await.restore(fields).await;
            let (running, now) = converge(&world).await;
            assert_eq!(now, first, "{fields:?}");
            world.assert_quiet(running, 1, webs()).await.stop().await;
        }
        world.edit::<Secret>("login", json!({"stringData": {"pin": "2"}})).await;
        assert_ne!(converge(&world).await.1, first, "{fields:?}");
        let annotations = world.get::<Deployment>("web").await.metadata.annotations.unwrap();
        assert!(!annotations.contains_key("trimtab.dev/inputs-alias"), "{fields:?}");
    }
}

#[tokio::test]
async fn an_orphaned_or_untracked_workload_rolls_if_its_secret_changed_meanwhile() {
    for (is_orphaned, pin) in [(true, "1"), (true, "2"), (false, "1"), (false, "2")] {
        let (world, first) = deploy().await;
        if is_orphaned {
            world.api::<Kiln>().delete("small", &DeleteParams::orphan()).await.unwrap();
            world.gone::<Kiln>("small").await;
            world.kiln("small", &[]).await;
        } else {
            world.edit::<Deployment>("web", json!({"metadata": {"managedFields": [{}]}})).await;
        }
        world.edit::<Secret>("login", json!({"stringData": {"pin": pin}})).await;
        assert_eq!(converge(&world).await.1 == first, pin == "1", "orphaned: {is_orphaned}");
    }
}
