//! A cluster, and what its user does there with kubectl.

use anyhow::{Result, ensure};
use serde_json::Value;
use trimtab_testkit::{Cluster, eventually};

use crate::{
    objects::{Objects, is_settled, key, namespace_of},
    programs::run,
};

/// The built-in kinds of the inputs, and of what is made from them.
const KINDS: &str = "namespaces,customresourcedefinitions,persistentvolumes,persistentvolumeclaims,\
                     configmaps,secrets,serviceaccounts,rolebindings,services,ingresses,\
                     poddisruptionbudgets,deployments,statefulsets,cronjobs,jobs,pods";

/// Each input has this text in it. The edit is to replace that with [`SECOND`].
pub(crate) const FIRST: &str = "edition-1";
pub(crate) const SECOND: &str = "edition-2";

pub(crate) struct World {
    pub(crate) cluster: Cluster,
    kinds: String,
}

impl World {
    /// `parents` are the custom kinds to look at, once they are installed.
    pub(crate) async fn start(parents: impl Iterator<Item = &str>) -> Result<Self> {
        let kinds = parents.fold(KINDS.to_owned(), |kinds, parent| format!("{kinds},{parent}"));
        Ok(Self { cluster: Cluster::builder().audit().start().await?, kinds })
    }

    pub(crate) async fn kubectl(&self, args: &str, input: &str) -> Result<String> {
        let mut command = self.cluster.kubectl();
        command.args(args.split_whitespace());
        run(command.into(), input, &[0]).await
    }

    /// Everything that came of the inputs, with its managedFields.
    pub(crate) async fn objects(&self) -> Result<Objects> {
        let get = format!("get {} --all-namespaces --show-managed-fields -o json", self.kinds);
        let mut list: Value = serde_json::from_str(&self.kubectl(&get, "").await?)?;
        let all: Vec<Value> = serde_json::from_value(list["items"].take())?;
        let is_ours = |object: &Value| {
            let namespace = namespace_of(object);
            !["", "default"].contains(&namespace)
                && !namespace.starts_with("kube-")
                // Kubernetes puts these into each namespace.
                && !["default", "kube-root-ca.crt"].iter().any(|it| object["metadata"]["name"] == *it)
        };
        Ok(all.into_iter().filter(is_ours).map(|object| (key(&object), object)).collect())
    }

    /// Waits until every parent is ready, and every workload has rolled out.
    pub(crate) async fn settled(&self) -> Objects {
        eventually("the cluster to settle", || async {
            let objects = self.objects().await?;
            let unsettled = objects.iter().filter(|(_, object)| !is_settled(object));
            let unsettled: Vec<_> =
                unsettled.map(|(key, object)| format!("{key}: {}", object["status"])).collect();
            ensure!(unsettled.is_empty(), "{}", unsettled.join("\n"));
            Ok(objects)
        })
        .await
    }
}
