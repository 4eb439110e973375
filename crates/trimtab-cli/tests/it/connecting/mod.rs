//! How the command reaches its cluster. Every server, proxy and plugin here is the test's own.

mod bounds;
mod credentials;
mod loading;
mod proxies;
mod retries;
mod servers;

use std::{fs, os::unix::fs::PermissionsExt, path::PathBuf, process::Stdio};

use anyhow::Result;
use serde_json::{Value, json};
use tempfile::TempDir;
use tokio::{io::AsyncWriteExt, process::Command};
use trimtab_testkit::Cluster;

use crate::shell::Ran;

/// What no output may hold.
const SECRET: &str = "hunter2";

const GET: &str = "get namespace/kube-system";
const FOUND: &str = "kind: Namespace";

/// A home folder, and a kubeconfig for the test to alter.
struct Home {
    cluster: Cluster,
    folder: TempDir,
    config: Value,
}

impl Home {
    async fn new() -> Result<Self> {
        Self::on(Cluster::shared().await?)
    }

    fn on(cluster: Cluster) -> Result<Self> {
        let config = serde_json::from_slice(&fs::read(cluster.kubeconfig())?)?;
        Ok(Self { cluster, folder: tempfile::tempdir()?, config })
    }

    fn server(&mut self) -> &mut Value {
        &mut self.config["clusters"][0]["cluster"]
    }

    fn user(&mut self) -> &mut Value {
        &mut self.config["users"][0]["user"]
    }

    /// Removes the administrator's token from the kubeconfig.
    fn take_token(&mut self) -> String {
        let user = std::mem::replace(self.user(), json!({}));
        user["token"].as_str().unwrap_or_default().to_owned()
    }

    fn path(&self, name: &str) -> PathBuf {
        self.folder.path().join(name)
    }

    fn write(&self, name: &str, contents: impl AsRef<[u8]>) -> Result<String> {
        fs::write(self.path(name), contents)?;
        fs::set_permissions(self.path(name), fs::Permissions::from_mode(0o600))?;
        Ok(self.path(name).display().to_string())
    }

    fn save(&self) -> Result<String> {
        self.write("config", self.config.to_string())
    }

    /// Makes the user an exec plugin with this script, which counts its runs.
    fn use_plugin(&mut self, script: &str) -> Result<()> {
        let runs = self.write("runs", "")?;
        let script =
            self.write("plugin", format!("echo >> {runs}; cd {:?}\n{script}", self.folder.path()))?;
        *self.user() = json!({"exec": {
            "apiVersion": "client.authentication.k8s.io/v1",
            "command": "/bin/sh",
            "args": [script, SECRET],
            "env": [{"name": "PASSWORD", "value": SECRET}],
            "interactiveMode": "IfAvailable",
        }});
        Ok(())
    }

    fn plugin_runs(&self) -> Result<usize> {
        Ok(fs::read(self.path("runs"))?.len())
    }

    /// Reads a Namespace with the kubeconfig as it is now.
    async fn get(&self, variables: &[(&str, &str)]) -> Result<Ran> {
        self.save()?;
        self.run(GET, variables, "").await
    }

    /// Runs with the last saved kubeconfig and 256 descriptors, and checks that no secret is shown.
    async fn run(&self, line: &str, variables: &[(&str, &str)], input: &str) -> Result<Ran> {
        self.run_within(256, line, variables, input).await
    }

    async fn run_within(
        &self,
        descriptors: u32,
        line: &str,
        variables: &[(&str, &str)],
        input: &str,
    ) -> Result<Ran> {
        let mut command = Command::new("/bin/sh");
        command.arg("-c").arg(format!("ulimit -n {descriptors} && exec \"$0\" {line}"));
        command.arg(env!("CARGO_BIN_EXE_trimtab")).env_clear().env("HOME", self.folder.path());
        command.env("KUBECONFIG", self.path("config")).envs(variables.iter().copied());
        command.stdin(Stdio::piped()).stdout(Stdio::piped()).stderr(Stdio::piped());
        let mut child = command.kill_on_drop(true).spawn()?;
        if let Some(mut stdin) = child.stdin.take() {
            stdin.write_all(input.as_bytes()).await?;
        }
        let output = child.wait_with_output().await?;
        let (out, err) = (String::from_utf8(output.stdout)?, String::from_utf8(output.stderr)?);
        assert!(!out.contains(SECRET) && !err.contains(SECRET), "a secret is shown: {out}{err}");
        Ok(Ran { code: output.status.code(), out, err })
    }
}

/// A shell command that prints an `ExecCredential`.
fn credential(status: Value) -> String {
    let answer = json!({
        "apiVersion": "client.authentication.k8s.io/v1", "kind": "ExecCredential", "status": status,
    });
    format!("printf %s '{answer}'")
}
