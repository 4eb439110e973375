//! Installing an operator's manifests, and telling when its webhooks are in effect.

use k8s_openapi::api::core::v1::ConfigMap;
use kube::{
    Api, Client, ResourceExt,
    api::{ApiResource, DynamicObject, GroupVersionKind, Patch, PatchParams, PostParams},
    discovery::{Scope, pinned_kind},
};
use serde::Serialize;
use serde_json::{Value, json};

use crate::{
    BoxError, Result,
    error::Action,
    wait::{DEADLINE, poll},
};

pub(super) fn parse(manifests: &[impl Serialize]) -> Result<Vec<DynamicObject>> {
    let objects = serde_json::to_value(manifests).and_then(serde_json::from_value);
    objects.map_err(kube::Error::SerdeError).action("read the manifests")
}

pub(super) fn describe(object: &DynamicObject) -> String {
    format!("{} {}", object.types.as_ref().map_or("the object", |it| &it.kind), object.name_any())
}

pub(super) async fn api(
    client: &Client,
    object: &DynamicObject,
) -> Result<(Api<DynamicObject>, ApiResource)> {
    let kind = GroupVersionKind::try_from(object.types.clone().unwrap_or_default());
    let kind = kind.unwrap_or_else(|_| GroupVersionKind::gvk("", "", ""));
    let (resource, capabilities) = pinned_kind(client, &kind)
        .await
        .action(format_args!("find the kind of {}", describe(object)))?;
    let api = match (capabilities.scope, object.namespace()) {
        (Scope::Cluster, _) => Api::all_with(client.clone(), &resource),
        (_, Some(namespace)) => Api::namespaced_with(client.clone(), &namespace, &resource),
        (_, None) => Api::default_namespaced_with(client.clone(), &resource),
    };
    Ok((api, resource))
}

pub(super) async fn install(client: &Client, objects: &[DynamicObject]) -> Result<()> {
    for object in objects {
        if object.types.as_ref().is_some_and(|it| it.kind == "CustomResourceDefinition") {
            let crd = serde_json::from_value(json!(object)).map_err(kube::Error::SerdeError);
            super::crd::install(
                client.clone(),
                crd.action(format_args!("read {}", describe(object)))?,
            )
            .await?;
            continue;
        }
        let (api, params) =
            (api(client, object).await?.0, PatchParams::apply("trimtab-testkit").force());
        let applied = api.patch(&object.name_any(), &params, &Patch::Apply(object)).await;
        applied.action(format_args!("install {}", describe(object)))?;
    }
    Ok(())
}

fn client_configs(object: &DynamicObject) -> impl Iterator<Item = &Value> {
    let webhooks = object.data["webhooks"].as_array().into_iter().flatten();
    webhooks
        .chain([&object.data["spec"]["conversion"]["webhook"]])
        .filter_map(|it| it.get("clientConfig"))
}

pub(super) async fn until_webhooks_ready(client: &Client, objects: &[DynamicObject]) -> Result<()> {
    for object in objects.iter().filter(|it| client_configs(it).next().is_some()) {
        let (api, _) = api(client, object).await?;
        poll(DEADLINE, format!("the caBundle of {}", describe(object)), || async {
            let is_injected = client_configs(&api.get(&object.name_any()).await?)
                .all(|it| it["caBundle"].is_string());
            is_injected.then_some(()).ok_or(BoxError::from("it has none; does the operator run?"))
        })
        .await?;
    }
    until_loaded(client, "MutatingWebhookConfiguration").await?;
    until_loaded(client, "ValidatingWebhookConfiguration").await
}

/// The API server loads the configurations of one kind in the order of their writes. So once a
/// new one refuses a request, all earlier ones are in effect. Its Service does not exist.
async fn until_loaded(client: &Client, kind: &str) -> Result<()> {
    let name = format!("marker-{:x}.testkit.trimtab.dev", fastrand::u64(..));
    let marker = parse(&[json!({
        "apiVersion": "admissionregistration.k8s.io/v1", "kind": kind, "metadata": {"name": name},
        "webhooks": [{
            "name": name, "sideEffects": "None", "admissionReviewVersions": ["v1"],
            "clientConfig": {"service": {"namespace": "kube-system", "name": "trimtab-testkit-missing"}},
            "rules": [{"apiGroups": [""], "apiVersions": ["v1"], "resources": ["configmaps"], "operations": ["CREATE"]}],
            "objectSelector": {"matchLabels": {&name: ""}},
        }],
    })])?;
    install(client, &marker).await?;
    let mut map = ConfigMap::default();
    (map.metadata.name, map.metadata.labels) =
        (Some(name.clone()), Some([(name.clone(), String::new())].into()));
    let (maps, dry_run) = (
        Api::namespaced(client.clone(), "kube-system"),
        PostParams { dry_run: true, field_manager: None },
    );
    poll(DEADLINE, "the API server to load the webhooks", || async {
        match maps.create(&dry_run, &map).await {
            Err(error) if error.to_string().contains(&name) => Ok(()),
            other => Err(format!("{:?}", other.map(drop))),
        }
    })
    .await?;
    let deleted = api(client, &marker[0]).await?.0.delete(&name, &Default::default()).await;
    deleted.map(drop).action(format_args!("delete {kind} {name}"))
}
