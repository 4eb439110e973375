//! A framework for Kubernetes operators. Say which objects should exist for a custom resource;
//! trimtab makes the cluster match, keeps it so, and reports what it did.
//!
//! ```no_run
//! # use k8s_openapi::api::{apps::v1::Deployment, core::v1::ConfigMap};
//! # #[derive(kube::CustomResource, Clone, Debug, serde::Deserialize, serde::Serialize, schemars::JsonSchema)]
//! # #[kube(group = "example.com", version = "v1", kind = "WebApp", namespaced, status = "trimtab::Status")]
//! # struct WebAppSpec {}
//! # fn config_map(_: &WebApp) -> ConfigMap { ConfigMap::default() }
//! # fn deployment(_: &WebApp) -> Deployment { Deployment::default() }
//! use trimtab::prelude::*;
//!
//! #[tokio::main]
//! async fn main() -> std::process::ExitCode {
//!     let mut app = Reconciler::<WebApp>::new();
//!     let config = app.add(step("config", config_map)); // fn(&WebApp) -> ConfigMap
//!     app.add(step("workload", deployment).after(config));
//!     Operator::new("webapp").with(app).main().await // run | plan | explain | manifests
//! }
//! ```
//!
//! The names that an operator needs are at the top level. Each layer is also there whole, as a
//! module, and is a crate that can be used alone.
//!
//! | Feature | Default | Adds |
//! |---|---|---|
//! | `controller` | yes | `Operator`, and `Controller` for a loop of one's own |
//! | `reconciler` | yes | `Reconciler` and its steps |
//! | `cli` | yes | `Operator::main` |
//! | `otlp` | no | Traces from `Operator::main`, by the `OTEL_*` variables |
//! | `syncer` | no | `syncer`: sync and collect things outside the cluster |
//! | `provider` | no | `provider`: one set of controllers for each tenant |
//! | `webhook` | no | `webhook`: validation, defaults and CRD versions |
//! | `bosh` | no | `bosh`: BOSH manifests, and the BOSHDeployment operator |

#[cfg(feature = "bosh")]
pub use trimtab_bosh as bosh;
#[cfg(feature = "controller")]
pub use trimtab_controller::{
    self as controller, Error, Metric, Operator, Result, Status, Trigger,
};
pub use trimtab_core::{
    self as core, Action, Change, Impact, Mode, Object, ObjectKey, Plan, Readiness,
};
#[cfg(feature = "provider")]
pub use trimtab_provider as provider;
#[cfg(feature = "reconciler")]
pub use trimtab_reconciler::{
    self as reconciler, Context, External, Fixture, FoundBy, Handle, Hidden, Hooks, Limits,
    Observed, Outputs, PodHooks, Reconciler, Step, Thing, action, external, restart_pods,
    roll_on_config, roll_on_secret, step,
};
pub use trimtab_runtime::{self as runtime, Kind};
#[cfg(feature = "syncer")]
pub use trimtab_syncer as syncer;
#[cfg(feature = "webhook")]
pub use trimtab_webhook as webhook;

/// What most operators use. `Error` and `Result` are left out, so that a glob import shadows
/// nothing.
pub mod prelude {
    #[cfg(feature = "controller")]
    pub use crate::Operator;
    #[cfg(feature = "reconciler")]
    pub use crate::{
        Context, External, Handle, Hooks, PodHooks, Reconciler, Step, action, external,
        restart_pods, roll_on_config, roll_on_secret, step,
    };
    pub use crate::{Kind, Object, Plan, Readiness};
}
