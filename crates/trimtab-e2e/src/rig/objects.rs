//! Ingresses, and the objects that they refer to.

use std::fmt::Debug;

use anyhow::{Result, ensure};
use k8s_openapi::{
    NamespaceResourceScope,
    api::{
        core::v1::{Secret, Service},
        discovery::v1::EndpointSlice,
        events::v1::Event,
        networking::v1::Ingress,
    },
};
use kube::{
    Api, Client, Resource,
    api::{Patch, PatchParams},
};
use serde::de::DeserializeOwned;
use serde_json::{Value, json};
use trimtab_testkit::{Cluster, eventually};

use super::web::Backend;

/// What a user keeps in one namespace.
pub struct Objects {
    pub client: Client,
    pub namespace: String,
}

impl Objects {
    pub async fn new(cluster: &Cluster) -> Result<Self> {
        Ok(Self { client: cluster.client(), namespace: cluster.namespace().await? })
    }

    pub fn api<K: Resource<DynamicType = (), Scope = NamespaceResourceScope>>(&self) -> Api<K> {
        Api::namespaced(self.client.clone(), &self.namespace)
    }

    pub async fn apply<K>(&self, name: &str, mut object: Value) -> Result<K>
    where
        K: Resource<DynamicType = (), Scope = NamespaceResourceScope>
            + Clone
            + Debug
            + DeserializeOwned,
    {
        (object["apiVersion"], object["kind"]) = (K::api_version(&()).into(), K::kind(&()).into());
        object["metadata"]["name"] = name.into();
        Ok(self
            .api()
            .patch(name, &PatchParams::apply("user").force(), &Patch::Apply(object))
            .await?)
    }

    pub async fn ingress(&self, name: &str, mut spec: Value) -> Result<Ingress> {
        if spec["ingressClassName"].is_null() {
            spec["ingressClassName"] = "caddy".into();
        }
        self.apply(name, json!({"spec": spec})).await
    }

    /// A Service whose port 80, `http`, leads to a backend that answers with the Service's name.
    pub async fn service(&self, name: &str) -> Result<Backend> {
        let backend = Backend::start(name).await?;
        self.service_of(name, &backend).await?;
        Ok(backend)
    }

    pub async fn service_of(&self, name: &str, backend: &Backend) -> Result<()> {
        let ports = json!([{"name": "metrics", "port": 90}, {"name": "http", "port": 80}]);
        self.apply::<Service>(name, json!({"spec": {"clusterIP": "None", "ports": ports}})).await?;
        self.endpoint(name, backend).await
    }

    pub async fn endpoint(&self, service: &str, backend: &Backend) -> Result<()> {
        self.slice(service, service, backend).await
    }

    pub async fn slice(&self, name: &str, service: &str, backend: &Backend) -> Result<()> {
        let slice = json!({
            "metadata": {"labels": {"kubernetes.io/service-name": service}},
            "addressType": "IPv4",
            "endpoints": [{"addresses": ["198.51.100.1"]}, {"addresses": ["198.51.100.2"], "conditions": {"ready": false}}],
            "ports": [{"name": "metrics"}, {"name": "http", "port": backend.port}],
        });
        self.apply::<EndpointSlice>(name, slice).await.map(drop)
    }

    /// Stores a new self-signed certificate, and returns it.
    pub async fn certificate(&self, name: &str, hosts: &[&str]) -> Result<String> {
        let hosts: Vec<_> = hosts.iter().map(|host| (*host).to_owned()).collect();
        let pair = rcgen::generate_simple_self_signed(hosts)?;
        self.tls_secret(name, &pair.cert.pem(), &pair.signing_key.serialize_pem()).await?;
        Ok(pair.cert.pem())
    }

    pub async fn tls_secret(&self, name: &str, certificate: &str, key: &str) -> Result<()> {
        let data = json!({"tls.crt": certificate, "tls.key": key});
        self.apply::<Secret>(name, json!({"type": "kubernetes.io/tls", "stringData": data}))
            .await
            .map(drop)
    }

    /// Each warning, as `NAME: NOTE`.
    pub async fn warnings(&self) -> Result<Vec<String>> {
        let events = self.api::<Event>().list(&Default::default()).await?.into_iter();
        let warnings = events.filter(|event| event.type_.as_deref() == Some("Warning"));
        Ok(warnings
            .filter_map(|it| Some(format!("{}: {}", it.regarding?.name?, it.note?)))
            .collect())
    }

    pub async fn until_warning(&self, name: &str, text: &str) {
        eventually(&format!("a warning about {name} with {text:?}"), || async {
            let all = self.warnings().await?;
            ensure!(
                all.iter().any(|it| it.starts_with(&format!("{name}:")) && it.contains(text)),
                "{all:?}"
            );
            Ok(())
        })
        .await;
    }
}

pub fn backend(service: &str) -> Value {
    json!({"service": {"name": service, "port": {"number": 80}}})
}

pub fn path(kind: &str, path: &str, service: &str) -> Value {
    json!({"pathType": kind, "path": path, "backend": backend(service)})
}

/// Sends all of a host to one Service.
pub fn rule(host: &str, service: &str) -> Value {
    json!({"host": host, "http": {"paths": [path("Prefix", "/", service)]}})
}
