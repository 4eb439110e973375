//! The metadata of what a deployment makes.

use std::sync::Arc;

use k8s_openapi::{
    api::core::v1::{ConfigMap, Secret},
    apimachinery::pkg::apis::meta::v1::{ObjectMeta, OwnerReference},
};
use kube::ResourceExt;
use trimtab_controller::Result;

use super::BOSHDeployment;
use crate::names;

pub(super) const DEPLOYMENT_LABEL: &str = "bosh.trimtab.dev/deployment";

type References = dyn Fn(&BOSHDeployment, &str) -> Result<Vec<OwnerReference>> + Send + Sync;

/// Builds metadata, with the owner references that the user chooses.
#[derive(Clone, Default)]
pub(super) struct Metadata(pub(super) Option<Arc<References>>);

impl Metadata {
    pub(super) fn of(&self, deployment: &BOSHDeployment, name: &str) -> Result<ObjectMeta> {
        let references = self.0.as_ref().map(|choose| choose(deployment, name)).transpose()?;
        Ok(ObjectMeta {
            name: Some(name.to_owned()),
            namespace: deployment.namespace(),
            labels: Some([(DEPLOYMENT_LABEL.into(), names::label(&deployment.name_any()))].into()),
            owner_references: references.filter(|references| !references.is_empty()),
            ..ObjectMeta::default()
        })
    }

    pub(super) fn config_map(
        &self,
        deployment: &BOSHDeployment,
        name: &str,
        entries: &[(&str, &str)],
    ) -> Result<ConfigMap> {
        Ok(ConfigMap {
            metadata: self.of(deployment, name)?,
            data: Some(entries.iter().map(|&(key, text)| (key.into(), text.into())).collect()),
            ..ConfigMap::default()
        })
    }

    pub(super) fn secret<'a>(
        &self,
        deployment: &BOSHDeployment,
        name: &str,
        entries: impl IntoIterator<Item = (&'a str, &'a str)>,
    ) -> Result<Secret> {
        let entry = |(key, text): (&str, &str)| (key.into(), k8s_openapi::ByteString(text.into()));
        Ok(Secret {
            metadata: self.of(deployment, name)?,
            data: Some(entries.into_iter().map(entry).collect()),
            ..Secret::default()
        })
    }
}
