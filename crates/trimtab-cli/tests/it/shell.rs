use std::{
    io::{Seek, Write},
    path::{Path, PathBuf},
    process::Command,
};

use anyhow::{Result, ensure};
use serde_json::Value;
use trimtab_testkit::Cluster;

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
        let mut kubectl = self.cluster.kubectl();
        let output = kubectl.args(line.split(' ')).current_dir(corpus_or_here()).output()?;
        ensure!(output.status.success(), "{line}: {}", String::from_utf8_lossy(&output.stderr));
        Ok(String::from_utf8(output.stdout)?)
    }
}

pub(crate) fn run(kubeconfig: &Path, line: &str, input: impl AsRef<[u8]>) -> Result<Ran> {
    let mut stdin = tempfile::tempfile()?;
    stdin.write_all(input.as_ref())?;
    stdin.rewind()?;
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
    format!("---\napiVersion: v1\nkind: ConfigMap\nmetadata: {{name: {name}}}\ndata: {data}\n")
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
