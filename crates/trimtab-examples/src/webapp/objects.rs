//! The custom resource and its three builders.

use std::collections::BTreeMap;

use k8s_openapi::{
    api::{
        apps::v1::{Deployment, DeploymentSpec},
        core::v1::{
            ConfigMap, ConfigMapEnvSource, Container, EnvFromSource, PodSpec, PodTemplateSpec,
            Service, ServicePort, ServiceSpec,
        },
    },
    apimachinery::pkg::apis::meta::v1::LabelSelector,
};
use kube::{CustomResource, ResourceExt, core::ObjectMeta};
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

/// A web server, its configuration and its address.
#[derive(CustomResource, Clone, Debug, Deserialize, Serialize, JsonSchema)]
#[kube(
    group = "example.trimtab.dev",
    version = "v1",
    kind = "WebApp",
    namespaced,
    status = "trimtab::Status"
)]
#[kube(
    printcolumn = r#"{"name": "Ready", "type": "string", "jsonPath": ".status.conditions[?(@.type=='Ready')].status"}"#
)]
pub struct WebAppSpec {
    /// An image that listens on port 80.
    pub image: String,
    /// How many Pods run; one by default.
    pub replicas: Option<i32>,
    /// Environment variables. A change rolls the Pods.
    #[serde(default)]
    pub config: BTreeMap<String, String>,
}

pub fn config_map(app: &WebApp) -> ConfigMap {
    ConfigMap { metadata: metadata(app), data: Some(app.spec.config.clone()), ..Default::default() }
}

pub fn deployment(app: &WebApp) -> Deployment {
    let config = ConfigMapEnvSource { name: app.name_any(), optional: None };
    let container = Container {
        name: "web".into(),
        image: Some(app.spec.image.clone()),
        env_from: Some(vec![EnvFromSource { config_map_ref: Some(config), ..Default::default() }]),
        ..Default::default()
    };
    let mut template = PodTemplateSpec {
        metadata: Some(ObjectMeta { labels: labels(app), ..Default::default() }),
        spec: Some(PodSpec { containers: vec![container], ..Default::default() }),
    };
    trimtab::roll_on_config(&mut template, &config_map(app));
    let selector = LabelSelector { match_labels: labels(app), ..Default::default() };
    let spec =
        DeploymentSpec { replicas: app.spec.replicas, selector, template, ..Default::default() };
    Deployment { metadata: metadata(app), spec: Some(spec), ..Default::default() }
}

pub fn service(app: &WebApp) -> Service {
    let ports = Some(vec![ServicePort { port: 80, ..Default::default() }]);
    let spec = ServiceSpec { selector: labels(app), ports, ..Default::default() };
    Service { metadata: metadata(app), spec: Some(spec), ..Default::default() }
}

fn metadata(app: &WebApp) -> ObjectMeta {
    ObjectMeta { name: Some(app.name_any()), ..Default::default() }
}

fn labels(app: &WebApp) -> Option<BTreeMap<String, String>> {
    Some([("app".into(), app.name_any())].into())
}
