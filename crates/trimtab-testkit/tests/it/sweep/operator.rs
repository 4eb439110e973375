//! A plain kube-rs operator, into which one fault can be planted.
//!
//! For each `Widget` it makes a bucket outside the cluster, a Secret with a generated password and a
//! ConfigMap, and then notes the size that it has served in an annotation.

use std::{collections::BTreeSet, sync::Arc, time::Duration};

use futures::StreamExt;
use k8s_openapi::api::core::v1::{ConfigMap, Secret};
use kube::{
    Api, Client, Resource, ResourceExt,
    api::{Patch, PatchParams},
    runtime::{Controller, controller::Action},
};
use parking_lot::Mutex;
use serde_json::{Value, json};

use crate::fixtures::{Widget, create};

pub(super) const SERVED: &str = "testkit.trimtab.dev/served";
const FINALIZER: &str = "testkit.trimtab.dev/bucket";

#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) enum Planted {
    Nothing,
    LateFinalizer,
    ForgetfulPassword,
    GeneratedChildName,
}

/// The namespace and name of each bucket.
pub(super) type Cloud = Arc<Mutex<BTreeSet<(String, String)>>>;

struct Context {
    client: Client,
    cloud: Cloud,
    planted: Planted,
    /// New at each start.
    password: String,
}

pub(super) async fn run(client: Client, cloud: Cloud, planted: Planted) {
    let widgets = Api::<Widget>::default_namespaced(client.clone());
    let context = Context { client, cloud, planted, password: fastrand::u64(..).to_string() };
    let retry = |_, _: &_, _| Action::requeue(Duration::from_millis(100));
    let controller = Controller::new(widgets, Default::default());
    controller.run(reconcile, retry, Arc::new(context)).for_each(|_| async {}).await;
}

async fn reconcile(cached: Arc<Widget>, cx: Arc<Context>) -> kube::Result<Action> {
    let widgets = Api::<Widget>::default_namespaced(cx.client.clone());
    let name = cached.name_any();
    // A fresh read keeps a lagging cache from exposing the faults without any crash.
    let Some(widget) = widgets.get_opt(&name).await? else { return Ok(Action::await_change()) };
    let bucket = (cx.client.default_namespace().to_owned(), name.clone());
    let edit = async |metadata: Value| {
        let patch = Patch::Merge(json!({"metadata": metadata}));
        widgets.patch(&name, &PatchParams::default(), &patch).await
    };

    if widget.metadata.deletion_timestamp.is_some() {
        cx.cloud.lock().remove(&bucket);
        edit(json!({"finalizers": null})).await?;
        return Ok(Action::await_change());
    }
    if cx.planted == Planted::LateFinalizer {
        cx.cloud.lock().insert(bucket.clone());
    }
    if widget.finalizers().is_empty() {
        edit(json!({"finalizers": [FINALIZER]})).await?;
    }
    cx.cloud.lock().insert(bucket);

    let size = widget.spec.size.to_string();
    if widget.annotations().get(SERVED) != Some(&size) {
        make_children(&widget, &cx).await?;
        edit(json!({"annotations": {SERVED: size}})).await?;
    }
    Ok(Action::await_change())
}

async fn make_children(widget: &Widget, cx: &Context) -> kube::Result<()> {
    let (name, params) = (widget.name_any(), PatchParams::apply("widgets").force());
    let child = |kind: &str, field: &str, data: Value| {
        let metadata = json!({"name": name, "ownerReferences": [widget.controller_owner_ref(&())]});
        json!({"apiVersion": "v1", "kind": kind, "metadata": metadata, field: data})
    };

    let secrets = Api::<Secret>::default_namespaced(cx.client.clone());
    if cx.planted == Planted::ForgetfulPassword || secrets.get_opt(&name).await?.is_none() {
        let secret = child("Secret", "stringData", json!({"password": cx.password}));
        secrets.patch(&name, &params, &Patch::Apply(secret)).await?;
    }

    let maps = Api::<ConfigMap>::default_namespaced(cx.client.clone());
    let mut map = child("ConfigMap", "data", json!({"size": widget.spec.size.to_string()}));
    if cx.planted == Planted::GeneratedChildName {
        map["metadata"]["generateName"] = json!(format!("{name}-"));
        create(&maps, "", map).await?;
    } else {
        maps.patch(&name, &params, &Patch::Apply(map)).await?;
    }
    Ok(())
}
