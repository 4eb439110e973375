use std::{collections::HashSet, path::PathBuf, sync::Mutex};

use trimtab::runtime::Kubernetes;

use crate::{Result, output, progress};

/// Which cluster, in kubectl's words.
#[derive(clap::Args)]
#[command(next_help_heading = "Cluster")]
pub(crate) struct Access {
    /// The namespace of a set's inventory, and of objects that name none [default: the context's]
    #[arg(short, long, global = true)]
    namespace: Option<String>,
    /// The kubeconfig's context to use [default: the current one]
    #[arg(long, global = true)]
    context: Option<String>,
    /// The kubeconfig [default: $KUBECONFIG, or ~/.kube/config]
    #[arg(long, global = true, value_name = "FILE")]
    kubeconfig: Option<PathBuf>,
}

impl Access {
    pub(crate) fn namespace(&self) -> Option<&str> {
        self.namespace.as_deref()
    }

    pub(crate) fn names_a_cluster(&self) -> bool {
        self.context.is_some() || self.kubeconfig.is_some()
    }

    pub(crate) async fn connect(&self) -> Result<Kubernetes> {
        let cluster =
            Kubernetes::from_kubeconfig(self.kubeconfig.as_deref(), self.context.as_deref())
                .await?;
        // The dry-run and the write get the same warning.
        let shown = Mutex::new(HashSet::new());
        Ok(cluster.on_warning(move |warning| {
            if shown.lock().is_ok_and(|mut shown| shown.insert(warning.to_owned())) {
                progress::above(|| output::warning(warning));
            }
        }))
    }
}
