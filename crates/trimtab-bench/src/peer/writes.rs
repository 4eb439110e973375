//! What the hand-written operators and the floor have in common.

use std::fmt::Debug;

use k8s_openapi::{NamespaceResourceScope, api::apps::v1::Deployment, jiff::Timestamp};
use kube::{
    Api, Client, Resource, ResourceExt, Result,
    api::{Patch, PatchParams},
};
use serde::{Serialize, de::DeserializeOwned};
use serde_json::json;
use trimtab_examples::webapp::{WebApp, config_map, deployment, service};

pub(crate) const LABEL: &str = "app.kubernetes.io/managed-by";
pub(crate) const MANAGER: &str = "webapp";

/// In the example's order: the Deployment after the ConfigMap, and the Service beside both.
pub(crate) async fn apply_children(
    client: &Client,
    params: &PatchParams,
    app: &WebApp,
) -> Result<Deployment> {
    let workload = async {
        apply(client, params, app, config_map(app)).await?;
        apply(client, params, app, deployment(app)).await
    };
    Ok(tokio::try_join!(workload, apply(client, params, app, service(app)))?.0)
}

pub(crate) async fn apply<K>(
    client: &Client,
    params: &PatchParams,
    app: &WebApp,
    mut child: K,
) -> Result<K>
where
    K: Resource<DynamicType = (), Scope = NamespaceResourceScope>,
    K: Clone + Debug + Serialize + DeserializeOwned,
{
    child.labels_mut().insert(LABEL.into(), MANAGER.into());
    child.owner_references_mut().extend(app.controller_owner_ref(&()));
    let children = Api::<K>::namespaced(client.clone(), &app.namespace().unwrap_or_default());
    children.patch(&child.name_any(), params, &Patch::Apply(&child)).await
}

/// Writes only a status that differs.
pub(crate) async fn apply_status(
    client: &Client,
    params: &PatchParams,
    app: &WebApp,
    is_ready: bool,
) -> Result<()> {
    let (state, reason) = if is_ready { ("True", "Ready") } else { ("False", "Progressing") };
    let generation = app.metadata.generation;
    let stored = app.status.as_ref().and_then(|status| status.condition("Ready"));
    let since = match stored.filter(|stored| stored.status == state) {
        Some(stored) if stored.observed_generation == generation => return Ok(()),
        Some(stored) => stored.last_transition_time.0,
        None => Timestamp::now(),
    };
    let ready = json!({
        "type": "Ready",
        "status": state,
        "reason": reason,
        "message": "",
        "observedGeneration": generation,
        "lastTransitionTime": since.strftime("%Y-%m-%dT%H:%M:%SZ").to_string(),
    });
    let patch = json!({
        "apiVersion": WebApp::api_version(&()),
        "kind": WebApp::kind(&()),
        "status": {"observedGeneration": generation, "conditions": [ready]},
    });
    let apps = Api::<WebApp>::namespaced(client.clone(), &app.namespace().unwrap_or_default());
    apps.patch_status(&app.name_any(), params, &Patch::Apply(patch)).await.map(drop)
}

pub(crate) fn is_rolled_out(workload: &Deployment) -> bool {
    let wanted = workload.spec.as_ref().and_then(|spec| spec.replicas).unwrap_or(1);
    workload.status.as_ref().is_some_and(|status| {
        let counters = [status.replicas, status.updated_replicas, status.available_replicas];
        status.observed_generation >= workload.metadata.generation
            && counters.iter().all(|count| count.unwrap_or(0) == wanted)
    })
}
