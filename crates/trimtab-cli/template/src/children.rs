//! A function for each child. None sets a namespace or an owner reference.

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
use kube::{ResourceExt, core::ObjectMeta};

use crate::resource::Site;

// ANCHOR: page
pub(crate) fn page(parent: &Site) -> ConfigMap {
    ConfigMap {
        metadata: ObjectMeta { name: Some(parent.name_any()), ..Default::default() },
        data: Some([("index.html".into(), parent.spec.html.clone())].into()),
        ..Default::default()
    }
}
// ANCHOR_END: page

pub(crate) fn server(parent: &Site) -> Deployment {
    let labels = Some([("site".into(), parent.name_any())].into());
    let selector = LabelSelector { match_labels: labels.clone(), ..Default::default() };
    let mut template = PodTemplateSpec {
        metadata: Some(ObjectMeta { labels, ..Default::default() }),
        spec: Some(pod(parent)),
    };
    // A new page then rolls the Pods.
    trimtab::roll_on_config(&mut template, &page(parent));
    Deployment {
        metadata: ObjectMeta { name: Some(parent.name_any()), ..Default::default() },
        spec: Some(DeploymentSpec { selector, template, ..Default::default() }),
        ..Default::default()
    }
}

fn pod(parent: &Site) -> PodSpec {
    let source = ConfigMapVolumeSource { name: parent.name_any(), ..Default::default() };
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
