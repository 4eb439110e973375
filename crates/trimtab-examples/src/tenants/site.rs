//! A Site becomes an Ingress of its tenant.

use k8s_openapi::api::networking::v1::{
    HTTPIngressPath, HTTPIngressRuleValue, Ingress, IngressBackend, IngressRule,
    IngressServiceBackend, IngressSpec, ServiceBackendPort,
};
use kube::{CustomResource, ResourceExt, core::ObjectMeta};
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};
use trimtab::{prelude::*, provider::TENANT_LABEL};

pub(super) const CLASS: &str = "caddy";

/// A host name for a Service.
#[derive(CustomResource, Clone, Debug, Deserialize, Serialize, JsonSchema)]
#[kube(
    group = "example.trimtab.dev",
    version = "v1",
    kind = "Site",
    namespaced,
    status = "trimtab::Status"
)]
pub struct SiteSpec {
    /// The host name.
    pub host: String,
    /// A Service with a port called `http`.
    pub service: String,
}

pub(super) fn reconciler(tenant: &str) -> Reconciler<Site> {
    let (mut sites, tenant) = (Reconciler::new(), tenant.to_owned());
    sites.add(step("ingress", move |site: &Site| ingress(site, &tenant)));
    sites
}

fn ingress(site: &Site, tenant: &str) -> Ingress {
    let port = Some(ServiceBackendPort { name: Some("http".into()), number: None });
    let service = Some(IngressServiceBackend { name: site.spec.service.clone(), port });
    let backend = IngressBackend { service, resource: None };
    let paths =
        vec![HTTPIngressPath { path: Some("/".into()), path_type: "Prefix".into(), backend }];
    let rule = IngressRule {
        host: Some(site.spec.host.clone()),
        http: Some(HTTPIngressRuleValue { paths }),
    };
    // With the Site's labels, it is within any selector that the Site is.
    let mut labels = site.labels().clone();
    labels.insert(TENANT_LABEL.to_owned(), tenant.to_owned());
    let labels = Some(labels);
    Ingress {
        metadata: ObjectMeta { name: Some(site.name_any()), labels, ..Default::default() },
        spec: Some(IngressSpec {
            ingress_class_name: Some(CLASS.into()),
            rules: Some(vec![rule]),
            ..Default::default()
        }),
        status: None,
    }
}
