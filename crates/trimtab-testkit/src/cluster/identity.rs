use std::{any::Any, path::Path, sync::Arc};

use k8s_openapi::api::core::v1::ServiceAccount;
use kube::{Api, Client, api::PostParams};
use serde_json::{Value, json};

use super::Credentials;
use crate::{Result, Tap, error::Action};

/// A ServiceAccount's access to a [`Cluster`](crate::Cluster), for testing RBAC.
///
/// Its default namespace is the account's.
#[derive(Clone, Debug)]
pub struct Identity {
    /// Keeps the servers running.
    pub(super) cluster: Arc<dyn Any + Send + Sync>,
    pub(super) credentials: Credentials,
    pub(super) user: String,
}

impl Identity {
    /// As [`Cluster::client`](crate::Cluster::client), with the account's permissions.
    ///
    /// # Panics
    ///
    /// Outside a Tokio runtime.
    pub fn client(&self) -> Client {
        self.credentials.client()
    }

    /// A new [`Tap`], whose clients have the account's permissions.
    pub fn tap(&self) -> Tap {
        Tap::new(self.cluster.clone(), self.credentials.clone())
    }

    /// The path of a kubeconfig with the account's token.
    pub fn kubeconfig(&self) -> &Path {
        &self.credentials.kubeconfig
    }

    /// The user name that the API server sees: `system:serviceaccount:<namespace>:<name>`.
    pub fn user(&self) -> &str {
        &self.user
    }
}

/// A token of the ServiceAccount, which is created if it is missing.
pub(super) async fn token(client: Client, namespace: &str, name: &str) -> Result<String> {
    let accounts = Api::<ServiceAccount>::namespaced(client, namespace);
    let params = PostParams::default();
    let mut account = ServiceAccount::default();
    account.metadata.name = Some(name.to_owned());
    match accounts.create(&params, &account).await {
        Err(kube::Error::Api(status)) if status.is_already_exists() => {}
        answer => {
            answer.action(format_args!("create the ServiceAccount {namespace}/{name}"))?;
        }
    }

    let request = json!({
        "apiVersion": "authentication.k8s.io/v1",
        "kind": "TokenRequest",
        "spec": {"expirationSeconds": 7 * 24 * 60 * 60},
    });
    let answer: Value = (accounts.create_subresource("token", name, &params, &request).await)
        .action(format_args!("get a token for the ServiceAccount {namespace}/{name}"))?;
    Ok(answer["status"]["token"].as_str().unwrap_or_default().to_owned())
}
