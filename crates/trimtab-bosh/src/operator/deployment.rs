//! The custom resource. Its doc comments end up in the CRD.

use std::fmt;

use kube::CustomResource;
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

/// A BOSH manifest and its ops files.
#[derive(CustomResource, Clone, Debug, PartialEq, Deserialize, Serialize, JsonSchema)]
#[kube(
    group = "bosh.trimtab.dev",
    version = "v1",
    kind = "BOSHDeployment",
    doc = "A BOSH deployment, run as StatefulSets and CronJobs.",
    shortname = "bdpl",
    namespaced,
    status = "BOSHDeploymentStatus",
    printcolumn = r#"{"name": "State", "type": "string", "jsonPath": ".status.state"}"#,
    printcolumn = r#"{"name": "Ready", "type": "string", "jsonPath": ".status.conditions[?(@.type==\"Ready\")].status"}"#,
    printcolumn = r#"{"name": "Age", "type": "date", "jsonPath": ".metadata.creationTimestamp"}"#,
    printcolumn = r#"{"name": "Message", "type": "string", "priority": 1, "jsonPath": ".status.conditions[?(@.type==\"Ready\")].message"}"#
)]
#[serde(rename_all = "camelCase")]
#[non_exhaustive]
pub struct BOSHDeploymentSpec {
    /// The manifest, under the key `manifest`.
    pub manifest: Reference,
    /// The ops files, each under the key `ops`, in the order in which they are applied.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub ops: Vec<Reference>,
    /// The job specs that declare implicit links. The runtime `Builtin` reads them from the images.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub job_specs: Vec<JobSpecSource>,
    /// The pattern of image names, over `{release}`, `{version}`, `{stemcell_os}` and
    /// `{stemcell_version}`. By default `localhost/bosh/{release}:{version}`.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub image_template: Option<String>,
    /// What renders the templates and runs the jobs: `Builtin` for images that hold only job sources,
    /// packages and Ruby, or `Image`, the default, for their own entry points.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub runtime: Option<JobRuntime>,
}

/// What renders a job's templates and runs its processes.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Deserialize, Serialize, JsonSchema)]
#[non_exhaustive]
pub enum JobRuntime {
    /// The entry point of its image.
    Image,
    /// A program that the operator supplies.
    Builtin,
}

impl BOSHDeployment {
    pub(super) fn has_builtin_runtime(&self) -> bool {
        self.spec.runtime == Some(JobRuntime::Builtin)
    }
}

impl BOSHDeploymentSpec {
    /// This manifest, with no ops files yet.
    ///
    /// ```
    /// use trimtab_bosh::operator::{BOSHDeployment, BOSHDeploymentSpec, Reference};
    ///
    /// let mut spec = BOSHDeploymentSpec::new(Reference::new("configmap", "cf"));
    /// spec.ops.push(Reference::new("secret", "one-az"));
    /// let cf = BOSHDeployment::new("cf", spec);
    /// assert_eq!(serde_json::json!(cf)["spec"]["ops"][0]["ref"], "one-az");
    /// ```
    pub fn new(manifest: Reference) -> Self {
        Self {
            manifest,
            ops: Vec::new(),
            job_specs: Vec::new(),
            image_template: None,
            runtime: None,
        }
    }
}

/// Where a manifest or an ops file is.
#[derive(Clone, Debug, PartialEq, Eq, Deserialize, Serialize, JsonSchema)]
#[non_exhaustive]
pub struct Reference {
    /// `configmap`, `secret`, `url`, or a type that the operator's resolver knows.
    #[serde(rename = "type")]
    pub type_: String,
    /// The name of the object, in the deployment's namespace, or the URL.
    #[serde(rename = "ref")]
    pub ref_: String,
}

impl Reference {
    /// A reference of any type.
    pub fn new(type_: &str, ref_: &str) -> Self {
        Self { type_: type_.to_owned(), ref_: ref_.to_owned() }
    }

    /// The kind that it names, if it is one that needs no resolver.
    pub(super) fn kind(&self) -> Option<&'static str> {
        ["ConfigMap", "Secret"].into_iter().find(|kind| kind.eq_ignore_ascii_case(&self.type_))
    }
}

/// Job specs of one release.
#[derive(Clone, Debug, PartialEq, Eq, Deserialize, Serialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
#[non_exhaustive]
pub struct JobSpecSource {
    /// The release's name.
    pub release: String,
    /// A ConfigMap in which each key holds one file `jobs/NAME/spec`.
    pub config_map: String,
}

impl JobSpecSource {
    /// The specs of `release` in this ConfigMap.
    pub fn new(release: &str, config_map: &str) -> Self {
        Self { release: release.to_owned(), config_map: config_map.to_owned() }
    }
}

/// What the operator reports on a deployment.
#[derive(Clone, Debug, Default, PartialEq, Deserialize, Serialize, JsonSchema)]
#[non_exhaustive]
pub struct BOSHDeploymentStatus {
    /// The generation and the conditions.
    #[serde(flatten)]
    pub common: trimtab_controller::Status,
    /// The furthest state that the last pass reached.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub state: Option<State>,
}

/// How far a deployment has come.
#[derive(
    Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Deserialize, Serialize, JsonSchema,
)]
#[non_exhaustive]
pub enum State {
    /// It is new, and its inputs are not resolved yet.
    Created,
    /// Its inputs have changed, and are not resolved yet.
    Updated,
    /// The manifest and the ops files are resolved and applied.
    OpsApplied,
    /// Each declared variable has its Secret.
    VariableGenerated,
    /// The full manifest is stored in a Secret.
    VariableInterpolated,
    /// Each instance group has a Secret with its jobs, instances and links.
    DataGathered,
    /// The workloads are being applied, or are not ready.
    Deploying,
    /// The workloads are ready.
    Deployed,
}

impl fmt::Display for State {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        fmt::Debug::fmt(self, f)
    }
}
