//! Installing CRDs, and telling the garbage collector about them.

use std::collections::BTreeSet;

use k8s_openapi::apiextensions_apiserver::pkg::apis::apiextensions::v1::CustomResourceDefinition;
use kube::{
    Api, Client, ResourceExt,
    api::{ApiResource, DynamicObject, GroupVersionKind, ListParams, Patch, PatchParams},
    runtime::{conditions::is_crd_established, wait::Condition},
};
use tower::BoxError;

use super::Cluster;
use crate::{
    Result,
    error::Action,
    wait::{DEADLINE, poll},
};

/// The uid and generation of CRDs.
pub(super) type Generations = BTreeSet<(Option<String>, Option<i64>)>;

impl Cluster {
    /// Applies a CRD, and waits until each served version is in discovery and can be listed.
    ///
    /// Any number of tests can install the same CRD at once.
    ///
    /// # Errors
    ///
    /// If the API server refuses the CRD, or does not accept its names.
    ///
    /// ```no_run
    /// # use kube::CustomResourceExt;
    /// # async fn test<Widget: CustomResourceExt>(cluster: trimtab_testkit::Cluster) -> trimtab_testkit::Result<()> {
    /// cluster.install_crd(Widget::crd()).await?;
    /// cluster.refresh_garbage_collector().await?;
    /// # Ok(())
    /// # }
    /// ```
    pub async fn install_crd(&self, crd: CustomResourceDefinition) -> Result<()> {
        let client = self.system_client();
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

    /// Makes the garbage collector follow owner references to and from every installed CRD.
    ///
    /// By itself it notices a new CRD within 30 seconds. This restarts kube-controller-manager
    /// instead, if a CRD has changed or the API server was restarted since the last call. Other
    /// tests on the cluster see no more than a pause of the built-in controllers.
    ///
    /// # Errors
    ///
    /// If kube-controller-manager does not come back.
    pub async fn refresh_garbage_collector(&self) -> Result<()> {
        let client = self.system_client();
        let crds = Api::<CustomResourceDefinition>::all(client.clone());
        let mut collected = self.0.collected_crds.lock().await;
        let mut changed = Generations::new();
        for crd in crds.list(&ListParams::default()).await.action("list CRDs")? {
            let generation = (crd.uid(), crd.metadata.generation);
            // One that another test is still installing is left to that test's own call.
            if !collected.contains(&generation) && served(&client, &crd).await.is_ok() {
                changed.insert(generation);
            }
        }
        if !changed.is_empty() {
            self.0.plane.restart_controller_manager().await?;
            collected.append(&mut changed);
        }
        Ok(())
    }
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
        let resource = ApiResource::from_gvk_with_plural(&gvk, &names.plural);
        let objects = Api::<DynamicObject>::all_with(client.clone(), &resource);
        // "Any version" is answered from the watch cache, until whose start watches get a 429.
        objects.list_metadata(&ListParams::default().match_any()).await?;
    }
    Ok(())
}
