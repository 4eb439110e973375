//! A real Kubernetes control plane for the tests of any kube-rs operator.
//!
//! - [`Cluster`] runs etcd, kube-apiserver and kube-controller-manager on loopback, with a stand-in
//!   [`Node`] so that workloads roll out. Given an [`Image`], the node runs real programs.
//! - [`Tap`] counts the requests of a client, and injects [`Fault`]s into them.
//! - [`eventually`], [`until`] and [`until_gone`] wait without sleeping.
//! - [`Snapshot`] is the contents of a namespace, without what differs from run to run.
//! - [`Sweep`] crashes an operator at each of its writes, and checks that it recovers.
//! - [`Upgrade`] checks that a build restarts and deletes nothing that an earlier one made.
//! - [`RoundTrip`] checks that the conversions between two versions of a CRD lose nothing.
//!
//! ```no_run
//! use k8s_openapi::api::core::v1::ConfigMap;
//! use kube::Api;
//! use trimtab_testkit::{Cluster, until};
//!
//! # async fn my_operator(_: kube::Client) {}
//! # async fn test() -> trimtab_testkit::Result<()> {
//! let cluster = Cluster::shared().await?;
//! let namespace = cluster.namespace().await?;
//! let tap = cluster.tap();
//! tokio::spawn(my_operator(tap.client()));
//!
//! let maps = Api::<ConfigMap>::namespaced(cluster.client(), &namespace);
//! until(&maps, "settings", |map| map.data.is_some()).await;
//! assert_eq!(tap.writes().len(), 1);
//! # Ok(())
//! # }
//! ```
//!
//! The control plane needs a Unix system with `sh`.

mod background;
mod binaries;
mod cluster;
mod error;
mod node;
mod probe;
mod process;
mod round_trip;
mod seed;
mod snapshot;
mod sweep;
mod tap;
mod upgrade;
mod wait;

pub use cluster::{AuditEntry, Cluster, ClusterBuilder, Identity};
pub use error::{BoxError, Error, Result};
pub use node::{Image, Node};
pub use round_trip::RoundTrip;
pub use seed::Seed;
pub use snapshot::Snapshot;
pub use sweep::{Run, Sweep, SweepReport};
pub use tap::{Fault, Injected, Match, Request, Tap, Verb};
pub use upgrade::Upgrade;
pub use wait::{eventually, eventually_within, until, until_gone};
// For trimtab's own tests. They are not in a module, as the released examples import them from here.
#[doc(hidden)]
pub use {
    cluster::{
        Daemon,
        etcd::store_in_etcd,
        restore::{back_up_etcd, restore_etcd},
    },
    probe::probe,
    tap::overlap::most_restarting,
};
