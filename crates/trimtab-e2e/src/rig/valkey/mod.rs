//! The `valkey` example on a node that runs the real `valkey-server`.

mod group;
mod writer;

use anyhow::Result;
use k8s_openapi::api::storage::v1::StorageClass;
use kube::{Api, Client};
use serde_json::json;
use trimtab::{Operator, controller::Install};
use trimtab_examples::valkey::reconciler;
use trimtab_testkit::{Cluster, Identity, Image};

pub use self::{
    group::Group,
    writer::{Writer, Written},
};

pub const OLD: &str = "valkey/valkey:9.0";
pub const NEW: &str = "valkey/valkey:9.1";

/// A cluster with both images, a class that expands, and what `valkey manifests` prints.
pub struct Rig {
    pub cluster: Cluster,
    /// The operator's account.
    pub identity: Identity,
}

impl Rig {
    pub async fn start() -> Result<Self> {
        let cluster = Cluster::start().await?;
        for (name, package) in [(OLD, "valkey-server=9.0"), (NEW, "valkey-server=9.1")] {
            cluster.node().add_image(name, Image::conda(package).await?).await?;
        }
        let class = json!({
            "metadata": {"name": "roomy"}, "provisioner": "testkit.trimtab.dev", "allowVolumeExpansion": true,
        });
        let classes = Api::<StorageClass>::all(cluster.client());
        classes.create(&Default::default(), &serde_json::from_value(class)?).await?;

        let manifests =
            Operator::new("valkey").with(reconciler()).manifests(&Install::new("default"));
        cluster.install(&manifests.map_err(anyhow::Error::msg)?).await?;
        cluster.refresh_garbage_collector().await?;
        Ok(Self { identity: cluster.service_account("default", "valkey").await?, cluster })
    }
}

/// The operator, for the default namespace of `client`.
pub fn operator(client: Client) -> Operator {
    let operator = Operator::new("valkey").namespaces([client.default_namespace()]);
    operator.client(client).leader_election(false).with(reconciler())
}
