//! Writing straight to etcd. The API server would give an object a new uid, and what an operator
//! stores often holds uids, or hashes of them.

use http::Request;
use k8s_openapi::ByteString;
use kube::{Client, Config, ResourceExt, api::DynamicObject, core::ApiResource};
use serde_json::{Value, json};

use super::{Cluster, manifests};
use crate::{Result, error::Action};

/// Stores the object as it is, with its uid and its `managedFields`.
///
/// # Errors
///
/// If its kind is not served, or the API server does not find it afterwards.
pub async fn store_in_etcd(cluster: &Cluster, object: &Value) -> Result<()> {
    let typed: DynamicObject = manifests::parse(&[object])?.remove(0);
    let action = format!("restore {}", manifests::describe(&typed));
    let (api, resource) = manifests::api(&cluster.system_client(), &typed).await?;
    let place = [typed.namespace(), Some(typed.name_any())].into_iter().flatten();
    let plane = &cluster.0.plane;
    let key =
        format!("{}/{}/{}", plane.etcd_prefix, folder(&resource), Vec::from_iter(place).join("/"));
    let body =
        json!({"key": ByteString(key.into()), "value": ByteString(object.to_string().into())});
    let put = async {
        let server = format!("http://127.0.0.1:{}", plane.ports.etcd).parse();
        let server = server.map_err(|error| kube::Error::HttpError(http::Error::from(error)))?;
        let request = Request::post("/v3/kv/put").body(body.to_string().into_bytes());
        let etcd = Client::try_from(Config::new(server))?;
        etcd.request_text(request.map_err(kube::Error::HttpError)?).await?;
        api.get(&typed.name_any()).await.map(drop)
    };
    put.await.action(action)
}

fn folder(ApiResource { group, plural, .. }: &ApiResource) -> String {
    let is_built_in = !group.contains('.')
        || ["networking", "rbac.authorization", "storage"]
            .iter()
            .any(|it| *group == format!("{it}.k8s.io"));
    match plural.as_str() {
        _ if !is_built_in => format!("{group}/{plural}"),
        "services" => "services/specs".into(),
        "ingresses" => "ingress".into(),
        "replicationcontrollers" => "controllers".into(),
        _ => plural.clone(),
    }
}
