//! Runs an exec plugin. No error quotes its output, its arguments or its variables.

use std::{
    io::{self, IsTerminal},
    process::Stdio,
    time::Duration,
};

use k8s_openapi::apimachinery::pkg::apis::meta::v1::Time;
use kube::config::{ExecConfig, ExecInteractiveMode};
use serde::Deserialize;
use serde_json::json;
use tokio::{io::AsyncReadExt, process::Command};

use crate::{
    credentials::{Credentials, bearer},
    tls,
};

/// Long enough for a person to log in.
const TIMEOUT: Duration = Duration::from_secs(300);
const MAX_OUTPUT: u64 = 1 << 20;

#[derive(Deserialize)]
#[serde(rename_all = "camelCase")]
struct ExecCredential {
    api_version: Option<String>,
    status: Status,
}

#[derive(Deserialize)]
#[serde(rename_all = "camelCase")]
struct Status {
    token: Option<String>,
    client_certificate_data: Option<String>,
    client_key_data: Option<String>,
    expiration_timestamp: Option<Time>,
}

pub(super) async fn run(plugin: &ExecConfig) -> Result<Credentials, String> {
    let name = plugin.command.as_deref().ok_or("exec has no command; add one")?;
    let output = tokio::time::timeout(TIMEOUT, output(name, plugin)).await.unwrap_or_else(|_| {
        Err(format!("did not end in {} s; run it yourself to see why", TIMEOUT.as_secs()))
    });
    output
        .and_then(|output| interpret(plugin, &output))
        .map_err(|fault| format!("the exec plugin {name:?} {fault}"))
}

async fn output(name: &str, plugin: &ExecConfig) -> Result<Vec<u8>, String> {
    let may_prompt = plugin.interactive_mode != Some(ExecInteractiveMode::Never);
    // Standard input that is not a terminal may hold the manifests.
    let is_interactive = may_prompt && io::stdin().is_terminal();
    if plugin.interactive_mode == Some(ExecInteractiveMode::Always) && !is_interactive {
        return Err("needs a terminal as standard input; give it one, or set interactiveMode to \
                    IfAvailable"
            .into());
    }
    let mut spec = json!({"interactive": is_interactive});
    if let Some(cluster) = plugin.cluster.as_ref().filter(|_| plugin.provide_cluster_info) {
        spec["cluster"] = json!(cluster);
    }
    let info = json!({"apiVersion": plugin.api_version, "kind": "ExecCredential", "spec": spec});

    let mut command = Command::new(name);
    let variables = plugin.env.iter().flatten();
    command.envs(variables.filter_map(|it| Some((it.get("name")?, it.get("value")?))));
    command.args(plugin.args.iter().flatten()).env("KUBERNETES_EXEC_INFO", info.to_string());
    for dropped in plugin.drop_env.iter().flatten() {
        command.env_remove(dropped);
    }
    let inherit_if = |condition| if condition { Stdio::inherit() } else { Stdio::null() };
    // A person must see its prompts. A log must not get what it prints when it fails.
    command.stderr(inherit_if(may_prompt && io::stderr().is_terminal()));
    command.stdin(inherit_if(is_interactive)).stdout(Stdio::piped()).kill_on_drop(true);

    let run = async {
        let (mut child, mut output) = (command.spawn()?, Vec::new());
        if let Some(stdout) = child.stdout.take() {
            stdout.take(MAX_OUTPUT).read_to_end(&mut output).await?;
        }
        io::Result::Ok((child.wait().await?, output))
    };
    match run.await {
        Ok((status, output)) if status.success() => Ok(output),
        Ok((status, _)) => Err(format!(
            "failed ({status}), and its output is withheld, as it may hold a token; \
             run it yourself to see why"
        )),
        Err(error) if error.kind() == io::ErrorKind::NotFound => {
            let hint = plugin.install_hint.as_deref().unwrap_or("install it, or correct its path");
            Err(format!("was not found; {}", hint.trim().replace(char::is_control, " ")))
        }
        Err(error) => Err(format!("cannot be started: {error}; check that you can run it")),
    }
}

fn interpret(plugin: &ExecConfig, output: &[u8]) -> Result<Credentials, String> {
    let ExecCredential { api_version, status } = serde_saphyr::from_slice(output)
        .map_err(|_| "printed no valid ExecCredential; run it yourself to see what it prints")?;
    if let (Some(asked), Some(given)) = (&plugin.api_version, &api_version)
        && asked != given
    {
        return Err(format!("did not answer in {asked}; update it, or correct exec.apiVersion"));
    }
    let [token, chain, key] =
        [status.token, status.client_certificate_data, status.client_key_data]
            .map(|field| field.filter(|it| !it.is_empty()));
    let unusable = |fault| format!("gave unusable credentials: {fault}");
    let certificate = match (chain, key) {
        (Some(chain), Some(key)) => {
            Some(tls::client_certificate(chain.as_bytes(), key.as_bytes()).map_err(unusable)?)
        }
        (None, None) if token.is_some() => None,
        _ => return Err("gave no token, nor a certificate with its key; log in again".into()),
    };
    let authorization = token.as_deref().map(bearer).transpose().map_err(unusable)?;
    Ok(Credentials {
        authorization,
        certificate,
        expiry: status.expiration_timestamp.map(|it| it.0),
    })
}
