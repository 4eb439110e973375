//! The custom resource, and a function for each of its children.

// ANCHOR: resource
use k8s_openapi::{
    api::{
        apps::v1::{Deployment, DeploymentSpec},
        core::v1::{
            ConfigMap, ConfigMapVolumeSource, Container, PodSpec, PodTemplateSpec, Volume,
            VolumeMount,
        },
    },
    apimachinery::pkg::apis::meta::v1::LabelSelector,
};
use kube::{CustomResource, ResourceExt, core::ObjectMeta};
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

/// A web site of one page.
#[derive(CustomResource, Clone, Debug, Deserialize, Serialize, JsonSchema)]
#[kube(group = "example.com", version = "v1", kind = "Site", namespaced)]
#[kube(status = "trimtab::Status")]
pub(crate) struct SiteSpec {
    /// The content of `index.html`.
    pub(crate) html: String,
}
// ANCHOR_END: resource

// ANCHOR: builders
pub(crate) fn page(site: &Site) -> ConfigMap {
    ConfigMap {
        metadata: ObjectMeta { name: Some(site.name_any()), ..Default::default() },
        data: Some([("index.html".into(), site.spec.html.clone())].into()),
        ..Default::default()
    }
}

pub(crate) fn server(site: &Site) -> Deployment {
    let labels = Some([("site".into(), site.name_any())].into());
    let selector = LabelSelector { match_labels: labels.clone(), ..Default::default() };
    let mut template = PodTemplateSpec {
        metadata: Some(ObjectMeta { labels, ..Default::default() }),
        spec: Some(pod(site)),
    };
    trimtab::roll_on_config(&mut template, &page(site));
    Deployment {
        metadata: ObjectMeta { name: Some(site.name_any()), ..Default::default() },
        spec: Some(DeploymentSpec { selector, template, ..Default::default() }),
        ..Default::default()
    }
}

fn pod(site: &Site) -> PodSpec {
    let source = ConfigMapVolumeSource { name: site.name_any(), ..Default::default() };
    let volume = Volume { name: "page".into(), config_map: Some(source), ..Default::default() };
    let mount = VolumeMount {
        name: "page".into(),
        mount_path: "/usr/share/nginx/html".into(),
        ..Default::default()
    };
    let nginx = Container {
        name: "nginx".into(),
        image: Some("nginx:1.27".into()),
        volume_mounts: Some(vec![mount]),
        ..Default::default()
    };
    PodSpec { containers: vec![nginx], volumes: Some(vec![volume]), ..Default::default() }
}
// ANCHOR_END: builders
