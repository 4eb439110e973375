//! Installing CRDs, and telling when they are served.

use std::collections::BTreeSet;

use k8s_openapi::apiextensions_apiserver::pkg::apis::apiextensions::v1::CustomResourceDefinition;
use kube::{
    Api, Client, ResourceExt,
    api::{ApiResource, DynamicObject, GroupVersionKind, ListParams, Patch, PatchParams},
    runtime::{conditions::is_crd_established, wait::Condition},
};
use tower::BoxError;

use crate::{
    Result,
    error::Action,
    wait::{DEADLINE, poll},
};

/// The uid and generation of CRDs.
pub(super) type Generations = BTreeSet<(Option<String>, Option<i64>)>;

pub(super) async fn install(client: Client, crd: CustomResourceDefinition) -> Result<()> {
    let crds = Api::<CustomResourceDefinition>::all(client.clone());
    let name = crd.name_any();
    let params = PatchParams::apply("trimtab-testkit").force();
    let patch = Patch::Apply(&crd);
    poll(DEADLINE, format!("the CRD {name} to be applied"), || async {
        match crds.patch(&name, &params, &patch).await {
            Err(kube::Error::Api(status)) if status.code == 409 => Err(status),
            answer => Ok(answer),
        }
    })
    .await?
    .action(format_args!("install the CRD {name}"))?;

    poll(DEADLINE, format!("the CRD {name} to be served"), || async {
        served(&client, &crds.get(&name).await?).await
    })
    .await
}

/// The CRDs that are served, and are not among `known`.
pub(super) async fn served_since(client: Client, known: &Generations) -> Result<Generations> {
    let crds = Api::<CustomResourceDefinition>::all(client.clone());
    let mut changed = Generations::new();
    for crd in crds.list(&ListParams::default()).await.action("list CRDs")? {
        let generation = (crd.uid(), crd.metadata.generation);
        // A CRD that another test is still installing is left to that test's own call.
        if !known.contains(&generation) && served(&client, &crd).await.is_ok() {
            changed.insert(generation);
        }
    }
    Ok(changed)
}

async fn served(client: &Client, crd: &CustomResourceDefinition) -> Result<(), BoxError> {
    if !is_crd_established().matches_object(Some(crd)) {
        let conditions = crd.status.as_ref().map(|status| &status.conditions);
        return Err(format!("not established: {}", serde_json::to_string(&conditions)?).into());
    }
    let (group, names) = (&crd.spec.group, &crd.spec.names);
    // The two forms of discovery are updated separately, and clients use either.
    let aggregated = client.list_api_groups_aggregated().await?;
    for version in crd.spec.versions.iter().filter(|version| version.served) {
        let gvk = GroupVersionKind::gvk(group, &version.name, &names.kind);
        let in_aggregated = (aggregated.items.iter())
            .filter(|g| g.metadata.as_ref().is_some_and(|m| m.name.as_ref() == Some(group)))
            .flat_map(|g| &g.versions)
            .filter(|v| v.version.as_ref() == Some(&version.name))
            .flat_map(|v| &v.resources)
            .any(|r| r.resource.as_ref() == Some(&names.plural));
        let listed = client.list_api_group_resources(&gvk.api_version()).await?;
        // Servers before 1.30 answer the aggregated request in the old form, which has no items.
        if !(in_aggregated || aggregated.items.is_empty())
            || !listed.resources.iter().any(|resource| resource.name == names.plural)
        {
            return Err(format!("{} is not in discovery", gvk.api_version()).into());
        }
        // Its objects may not be readable before an operator runs that converts them.
        if crd.spec.conversion.as_ref().is_some_and(|it| it.webhook.is_some()) {
            continue;
        }
        let resource = ApiResource::from_gvk_with_plural(&gvk, &names.plural);
        let objects = Api::<DynamicObject>::all_with(client.clone(), &resource);
        // "Any version" is answered from the watch cache, until whose start watches get a 429.
        objects.list_metadata(&ListParams::default().match_any()).await?;
    }
    Ok(())
}
