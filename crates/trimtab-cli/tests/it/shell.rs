use std::{
    io::{Seek, Write},
    path::{Path, PathBuf},
    process::Command,
};

use anyhow::{Result, ensure};
use serde_json::Value;
use trimtab_testkit::{Cluster, eventually};

/// Runs `trimtab` with no environment but a kubeconfig of the test's own.
pub(crate) struct Shell {
    pub(crate) cluster: Cluster,
    pub(crate) namespace: String,
    pub(crate) kubeconfig: PathBuf,
}

#[derive(Debug)]
pub(crate) struct Ran {
    pub(crate) code: Option<i32>,
    pub(crate) out: String,
    pub(crate) err: String,
}

impl Shell {
    pub(crate) async fn new() -> Result<Self> {
        Self::on(Cluster::shared().await?).await
    }

    pub(crate) async fn on(cluster: Cluster) -> Result<Self> {
        let (namespace, kubeconfig) = (cluster.namespace().await?, cluster.kubeconfig().into());
        Ok(Self { cluster, namespace, kubeconfig })
    }

    pub(crate) fn run(&self, line: &str, input: impl AsRef<[u8]>) -> Result<Ran> {
        run(&self.kubeconfig, &format!("{line} -n {}", self.namespace), input)
    }

    pub(crate) fn kubectl(&self, line: &str) -> Result<String> {
        self.kubectl_reading(line, "")
    }

    /// kubectl, in the test's namespace.
    pub(crate) fn here(&self, line: &str) -> Result<String> {
        self.here_reading(line, "")
    }

    pub(crate) fn here_reading(&self, line: &str, input: &str) -> Result<String> {
        self.kubectl_reading(&format!("-n {} {line}", self.namespace), input)
    }

    fn kubectl_reading(&self, line: &str, input: &str) -> Result<String> {
        let mut kubectl = self.cluster.kubectl();
        kubectl.args(line.split(' ')).stdin(file_with(input)?);
        let output = kubectl.current_dir(corpus_or_here()).output()?;
        ensure!(output.status.success(), "{line}: {}", String::from_utf8_lossy(&output.stderr));
        Ok(String::from_utf8(output.stdout)?)
    }

    /// The live object, such as `deploy/web`, or null.
    pub(crate) fn live(&self, object: &str) -> Result<Value> {
        let json =
            self.here(&format!("get {object} --ignore-not-found --show-managed-fields -o json"))?;
        Ok(if json.is_empty() { Value::Null } else { serde_json::from_str(&json)? })
    }

    pub(crate) fn uid(&self, object: &str) -> Result<String> {
        let uid = self.live(object)?["metadata"]["uid"].as_str().map(str::to_owned);
        uid.ok_or_else(|| anyhow::anyhow!("{object} is missing"))
    }

    /// Waits until the live object satisfies `holds`.
    pub(crate) async fn until(&self, object: &str, holds: impl Fn(&Value) -> bool) {
        eventually(object, || async {
            let live = self.live(object)?;
            ensure!(holds(&live), "{live}");
            Ok(())
        })
        .await;
    }

    /// A YAML document: a definition of `Oven` in a group of this shell's own. Each version is its
    /// name, whether it is served, and whether it is stored.
    pub(crate) fn ovens(&self, versions: &[(&str, bool, bool)], more: &str) -> String {
        let schema =
            "{openAPIV3Schema: {type: object, x-kubernetes-preserve-unknown-fields: true}}";
        let version = |(name, served, storage): &(&str, bool, bool)| {
            format!("{{name: {name}, served: {served}, storage: {storage}, schema: {schema}}}")
        };
        let (group, versions) =
            (&self.namespace, Vec::from_iter(versions.iter().map(version)).join(", "));
        let names = "{kind: Oven, plural: ovens}";
        document(
            "apiextensions.k8s.io/v1 CustomResourceDefinition",
            &format!("ovens.{group}.example.com"),
            &format!(
                "spec: {{group: {group}.example.com, scope: Namespaced, names: {names}, versions: [{versions}], {more}}}"
            ),
        )
    }

    pub(crate) fn oven(&self, version: &str, name: &str) -> String {
        document(&format!("{}.example.com/{version} Oven", self.namespace), name, "")
    }
}

fn file_with(content: impl AsRef<[u8]>) -> Result<std::fs::File> {
    let mut file = tempfile::tempfile()?;
    file.write_all(content.as_ref())?;
    file.rewind()?;
    Ok(file)
}

/// A YAML document. `kind` is like `apps/v1 Deployment`, and `name` may go on with more metadata.
pub(crate) fn document(kind: &str, name: &str, body: &str) -> String {
    let (api_version, kind) = kind.split_once(' ').expect("a version and a kind");
    format!("---\napiVersion: {api_version}\nkind: {kind}\nmetadata: {{name: {name}}}\n{body}\n")
}

pub(crate) fn run(kubeconfig: &Path, line: &str, input: impl AsRef<[u8]>) -> Result<Ran> {
    let stdin = file_with(input)?;
    let mut command = Command::new(env!("CARGO_BIN_EXE_trimtab"));
    command.env_clear().env("KUBECONFIG", kubeconfig).current_dir(corpus_or_here());
    let output = command.args(line.split(' ')).stdin(stdin).output()?;
    let (out, err) = (String::from_utf8(output.stdout)?, String::from_utf8(output.stderr)?);
    Ok(Ran { code: output.status.code(), out, err })
}

fn corpus_or_here() -> PathBuf {
    std::env::var_os("TRIMTAB_CORPUS").map_or(".".into(), PathBuf::from)
}

impl Ran {
    /// Asserts the exit code, and that `text` was printed on either stream.
    #[track_caller]
    pub(crate) fn expect(self, code: i32, text: &str) -> Self {
        let is_printed = self.out.contains(text) || self.err.contains(text);
        assert!(self.code == Some(code) && is_printed, "expected {code} and {text:?}: {self:#?}");
        self
    }

    pub(crate) fn json(&self) -> Result<Value> {
        serde_json::from_str(&self.out).map_err(|error| anyhow::anyhow!("{error}: {self:#?}"))
    }
}

/// A YAML document: a ConfigMap with this flow map as its data.
pub(crate) fn config_map(name: &str, data: &str) -> String {
    document("v1 ConfigMap", name, &format!("data: {data}"))
}

/// A YAML document: a Deployment with these lines in its Pod's spec.
pub(crate) fn deployment(name: &str, pod: &str) -> String {
    format!(
        "---
apiVersion: apps/v1
kind: Deployment
metadata: {{name: {name}}}
spec:
  selector: {{matchLabels: {{app: {name}}}}}
  template:
    metadata: {{labels: {{app: {name}}}}}
    spec:
      containers: [{{name: main, image: example.com/main}}]
      {pod}
"
    )
}
