//! Runs the `webapp` example on a private control plane, and shows what it asks of the API server.

use std::{collections::BTreeMap, process::Stdio};

use anyhow::{Context, Result, ensure};
use k8s_openapi::api::core::v1::ConfigMap;
use kube::{Api, CustomResourceExt, api::Patch};
use serde_json::json;
use tokio::{
    io::{AsyncBufReadExt, AsyncWriteExt, BufReader},
    process::{Child, Command},
};
use trimtab_examples::webapp::{WebApp, WebAppSpec};
use trimtab_testkit::{Cluster, Identity, eventually, probe, until};

pub(super) async fn run(keep: bool) -> Result<()> {
    println!("Starting etcd, kube-apiserver and kube-controller-manager on loopback.");
    let cluster = Cluster::builder().audit().start().await?;
    cluster.install_crd(WebApp::crd()).await?;
    let identity = cluster.service_account("default", "webapp").await?;
    install(&cluster).await?;
    let (apps, maps) = (
        Api::<WebApp>::default_namespaced(cluster.client()),
        Api::<ConfigMap>::default_namespaced(cluster.client()),
    );
    let is_ready = |app: &WebApp| {
        let ready = app.status.as_ref().and_then(|status| status.condition("Ready"));
        ready.is_some_and(|it| {
            it.status == "True" && it.observed_generation == app.metadata.generation
        })
    };
    let mut operator = Running::start(&identity).await?;
    let mut meter = Meter { cluster: &cluster, identity: &identity, seen: 0 };
    meter.take()?;

    println!("\n1. A WebApp is created.");
    let spec = WebAppSpec {
        image: "nginx:1.27".into(),
        replicas: Some(2),
        config: [("COLOUR".into(), "red".into())].into(),
    };
    apps.create(&Default::default(), &WebApp::new("shop", spec)).await?;
    until(&apps, "shop", is_ready).await;
    operator.idle().await;
    println!("{}", meter.take()?);

    println!("\n2. Its config is edited.");
    apps.patch(
        "shop",
        &Default::default(),
        &Patch::Merge(json!({"spec": {"config": {"COLOUR": "blue"}}})),
    )
    .await?;
    until(&apps, "shop", is_ready).await;
    operator.idle().await;
    println!("{}", meter.take()?);

    println!("\n3. Someone edits its ConfigMap by hand.");
    let drift = Patch::Merge(json!({"data": {"COLOUR": "pink"}}));
    maps.patch("shop", &Default::default(), &drift).await?;
    until(&maps, "shop", |map| map.data.as_ref().is_some_and(|data| data["COLOUR"] == "blue"))
        .await;
    operator.idle().await;
    println!("{}", meter.take()?);

    println!("\n4. The operator is killed and started again.");
    operator.process.kill().await?;
    operator = Running::start(&identity).await?;
    operator.idle().await;
    println!("{}", meter.take()?);

    if keep {
        println!(
            "\nIt keeps running until Ctrl-C. Try:\n  export KUBECONFIG={}\n  kubectl get webapps",
            cluster.kubeconfig().display()
        );
        tokio::signal::ctrl_c().await?;
    }
    Ok(())
}

fn webapp() -> Result<Command> {
    let mut command = Command::new(std::env::current_exe()?.with_file_name("examples/webapp"));
    command.kill_on_drop(true).env_remove("RUST_LOG");
    Ok(command)
}

/// `webapp manifests | kubectl apply -f -`, so that the operator runs under its own RBAC.
async fn install(cluster: &Cluster) -> Result<()> {
    let manifests = webapp()?
        .arg("manifests")
        .output()
        .await
        .context("cannot run webapp; use `cargo xtask demo`")?;
    let mut kubectl = Command::from(cluster.kubectl());
    let mut kubectl = kubectl
        .args(["apply", "--server-side", "--force-conflicts", "-f-"])
        .stdin(Stdio::piped())
        .stdout(Stdio::null())
        .spawn()?;
    kubectl.stdin.take().context("kubectl has no input")?.write_all(&manifests.stdout).await?;
    ensure!(kubectl.wait().await?.success(), "kubectl could not install the operator");
    Ok(())
}

struct Running {
    process: Child,
    address: String,
}

impl Running {
    /// Starts the operator, and shows what it logs about its passes.
    async fn start(identity: &Identity) -> Result<Self> {
        let args = ["run", "--listen=127.0.0.1:0", "--leader-elect=false", "--log-format=json"];
        let mut process = webapp()?
            .args(args)
            .env("KUBECONFIG", identity.kubeconfig())
            .stderr(Stdio::piped())
            .spawn()?;
        let mut lines = BufReader::new(process.stderr.take().context("webapp has no log")?).lines();
        let message = |line: &str| {
            Some(
                serde_json::from_str::<serde_json::Value>(line).ok()?["message"]
                    .as_str()?
                    .to_owned(),
            )
        };
        let first = lines.next_line().await?.unwrap_or_default();
        let address = message(&first)
            .and_then(|it| Some(it.strip_prefix("serving probes and metrics on ")?.to_owned()));
        tokio::spawn(async move {
            while let Ok(Some(line)) = lines.next_line().await {
                message(&line).unwrap_or(line).lines().for_each(|line| println!("   {line}"));
            }
        });
        let running = Self {
            process,
            address: address.with_context(|| format!("webapp did not start: {first}"))?,
        };
        eventually("the operator to be ready", || running.expect("/readyz", &[])).await;
        Ok(running)
    }

    async fn idle(&self) {
        let signs =
            ["result=\"success\"", "controller_runtime_active_workers{controller=\"webapp\"} 0"];
        eventually("the operator to be idle", || self.expect("/metrics", &signs)).await;
    }

    async fn expect(&self, path: &str, signs: &[&str]) -> Result<()> {
        let (status, answer) = probe(&self.address, path).await?;
        ensure!(status == 200 && signs.iter().all(|sign| answer.contains(sign)), "{answer}");
        Ok(())
    }
}

/// Counts the operator's requests in the API server's audit log.
struct Meter<'a> {
    cluster: &'a Cluster,
    identity: &'a Identity,
    seen: usize,
}

impl Meter<'_> {
    fn take(&mut self) -> Result<String> {
        let log = self.cluster.audit_log()?;
        let new = log[self.seen..].iter().filter(|entry| entry.user == self.identity.user());
        let (mut reads, mut writes) = (0, BTreeMap::<_, usize>::new());
        for request in new.map(|entry| &entry.request) {
            match (request.is_write(), request.subresource.as_deref(), request.resource.as_str()) {
                (false, ..) => reads += 1,
                (_, Some("status"), _) => *writes.entry("status").or_default() += 1,
                (_, _, "events") => *writes.entry("event").or_default() += 1,
                _ => *writes.entry("child").or_default() += 1,
            }
        }
        self.seen = log.len();
        let kinds: Vec<_> = writes.iter().map(|(kind, count)| format!("{count} {kind}")).collect();
        let detail =
            if kinds.is_empty() { String::new() } else { format!(" ({})", kinds.join(", ")) };
        Ok(format!(
            "   => requests: {reads} reads, {} writes{detail}",
            writes.values().sum::<usize>()
        ))
    }
}
