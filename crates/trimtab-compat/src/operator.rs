//! The released operators, and one of them as a running process.

use std::fs;

use anyhow::{Context, Result, ensure};
use serde_json::Value;
use tempfile::NamedTempFile;
use tokio::process::{Child, Command};
use trimtab_testkit::{eventually, probe};

use crate::{
    caddy::Caddy,
    objects::text,
    programs::{Programs, run},
    world::World,
};

pub(crate) struct Operator {
    /// Where its input is. Any further namespace of its input starts with this.
    pub(crate) namespace: &'static str,
    /// The words in front of `run` or `manifests`.
    program: &'static str,
    /// Flags for `run` that point it at its Caddy.
    caddy_flags: &'static str,
    pub(crate) input: &'static str,
    /// The kinds that it reconciles, in the order in which they are deleted.
    pub(crate) parents: &'static [&'static str],
    controllers: usize,
    pub(crate) has_caddy: bool,
}

pub(crate) const OPERATORS: [Operator; 5] = [
    Operator::new("webapp", "webapp", include_str!("../inputs/webapp.yaml"), &["webapps"]),
    Operator::new("database", "database", include_str!("../inputs/database.yaml"), &["databases"]),
    Operator::new("bosh", "trimtab bosh operator", include_str!("../inputs/bosh.yaml"), &["bdpl"]),
    Operator {
        caddy_flags: "--class edge --caddy http://$ADMIN --listen $PLAIN --listen-tls $TLS",
        has_caddy: true,
        ..Operator::new("ingress", "ingress", include_str!("../inputs/ingress.yaml"), &["ing"])
    },
    Operator {
        controllers: 3,
        has_caddy: true,
        ..Operator::new(
            "tenants",
            "tenants",
            include_str!("../inputs/tenants.yaml"),
            &["sites", "providerconfigs"],
        )
    },
];

pub(crate) struct Manifests {
    pub(crate) definitions: Vec<Value>,
    others: Vec<Value>,
}

impl Operator {
    const fn new(
        namespace: &'static str,
        program: &'static str,
        input: &'static str,
        parents: &'static [&'static str],
    ) -> Self {
        Self {
            namespace,
            program,
            caddy_flags: "",
            input,
            parents,
            controllers: 1,
            has_caddy: false,
        }
    }

    pub(crate) async fn manifests(&self, programs: &Programs) -> Result<Manifests> {
        let yaml = programs.print(&format!("{} manifests", self.program)).await?;
        let objects = serde_saphyr::from_multiple::<Value>(&yaml)?.into_iter();
        let (definitions, others) =
            objects.partition(|it| it["kind"] == "CustomResourceDefinition");
        Ok(Manifests { definitions, others })
    }

    /// Applies its manifests, and returns the name of its ServiceAccount.
    pub(crate) async fn install(&self, programs: &Programs, world: &World) -> Result<String> {
        let Manifests { definitions, others } = self.manifests(programs).await?;
        for definition in definitions {
            world.cluster.install_crd(serde_json::from_value(definition)?).await?;
        }
        let stream: String = others.iter().map(Value::to_string).collect();
        world.kubectl("apply --server-side -f -", &stream).await?;
        let account = others.iter().find(|it| it["kind"] == "ServiceAccount");
        Ok(text(&account.context("it has no ServiceAccount")?["metadata"]["name"]).to_owned())
    }

    /// Installs it, and runs it with no more permissions than its manifests give.
    pub(crate) async fn start(
        &'static self,
        programs: &Programs,
        world: &World,
        caddy: Option<&Caddy>,
    ) -> Result<Running> {
        let account = self.install(programs, world).await?;
        let account = world.cluster.service_account("default", &account).await?;
        let flags = caddy.map(|caddy| caddy.fill_in(self.caddy_flags)).unwrap_or_default();
        // A long Lease outlasts a busy machine. It is released on SIGTERM.
        let line = format!("{} {flags} run --listen 127.0.0.1:0 --lease-duration 2m", self.program);
        let (mut command, log) =
            (programs.command(&line, Some(account.kubeconfig()))?, NamedTempFile::new()?);
        // The release ignores it. The operators with a Caddy have no steps to pace.
        command.envs((!self.has_caddy).then_some(("TRIMTAB_MAX_RESTARTING", "1")));
        let process = command.args(["--log-format", "json"]).stderr(log.reopen()?).spawn()?;
        Ok(Running { operator: self, process, log })
    }
}

/// It is killed on drop.
pub(crate) struct Running {
    operator: &'static Operator,
    process: Child,
    log: NamedTempFile,
}

impl Running {
    /// Waits until each of its controllers has succeeded and is idle, and a syncer has collected.
    pub(crate) async fn until_idle(&self) {
        let Operator { program, controllers, has_caddy, .. } = self.operator;
        eventually(&format!("`{program}` to reconcile every parent"), || async {
            let log = fs::read_to_string(self.log.path())?;
            let metrics = metrics(&log).await.with_context(|| log.clone())?;
            let above_zero = |name: &str, label: &str| {
                let series =
                    metrics.lines().filter(|it| it.starts_with(name) && it.contains(label));
                series.filter(|it| !it.ends_with(" 0")).count()
            };
            let done = above_zero("controller_runtime_reconcile_total", r#"result="success""#);
            ensure!(done >= *controllers, "{done} of its controllers have succeeded:\n{log}");
            let busy = ["workqueue_depth", "controller_runtime_active_workers"];
            ensure!(busy.iter().all(|name| above_zero(name, "") == 0), "it is busy:\n{log}");
            let has_collected = above_zero("trimtab_gc_runs_total", "") > 0;
            ensure!(has_collected || !has_caddy, "its syncer has not collected:\n{log}");
            Ok(())
        })
        .await;
    }

    /// Ends it as a rollout of its Deployment would.
    pub(crate) async fn stop(mut self) -> Result<()> {
        let mut kill = Command::new("sh");
        kill.arg("-c").arg(format!("kill {}", self.process.id().context("it has ended")?));
        run(kill, "", &[0]).await?;
        let status = self.process.wait().await?;
        let log = fs::read_to_string(self.log.path())?;
        ensure!(status.success(), "`{}` ended with {status}:\n{log}", self.operator.program);
        Ok(())
    }
}

/// Reads the metrics at the address that the log gives.
async fn metrics(log: &str) -> Result<String> {
    let line = log.lines().find(|line| line.contains("serving probes"));
    let line: Value = serde_json::from_str(line.context("it does not listen yet")?)?;
    let address = text(&line["message"]).rsplit(' ').next().unwrap_or_default();
    Ok(probe(address, "/metrics").await?.1)
}
