//! The latency that webhooks add to an update.

use std::{future::pending, time::Instant};

use anyhow::{Context, Error, Result, bail, ensure};
use kube::{
    Api, CustomResourceExt,
    api::{Patch, PatchParams},
    core::Expression,
};
use serde_json::json;
use trimtab::{
    Operator,
    controller::Install,
    webhook::{Review, Webhooks},
};
use trimtab_examples::webapp::WebApp;

use crate::{
    report::Report,
    rig::ControlPlane,
    sample::{Side, Work, median},
};

const UPDATES: usize = 300;

fn has_tag(app: &WebApp, _: Option<&WebApp>, review: &mut Review) {
    if !app.spec.image.contains(':') {
        review.invalid("spec.image", "name a tag");
    }
}

fn one_replica(app: &mut WebApp, _: Option<&WebApp>, _: &mut Review) {
    app.spec.replicas.get_or_insert(1);
}

pub(super) async fn run(runs: usize, report: &mut Report) -> Result<()> {
    let plane = ControlPlane::start().await?;
    plane.cluster.install_crd(WebApp::crd()).await?;
    // Each set of webhooks admits the parent that is labelled with its name.
    let start = async |name: &str, webhooks: Webhooks| {
        let webhooks = webhooks.object_selector::<WebApp>(Expression::Exists(name.into()).into());
        let operator = Operator::new(name).client(plane.client.clone()).leader_election(false);
        let operator = operator.with(webhooks.on_loopback()?);
        let manifests = operator.manifests(&Install::new("default")).map_err(Error::msg)?;
        plane.cluster.install(&manifests).await?;
        anyhow::Ok((operator.run(pending()), manifests))
    };
    let (validating, mut manifests) = start("validated", Webhooks::new().validate(has_tag)).await?;
    let (both, more) =
        start("admitted", Webhooks::new().validate(has_tag).defaults(one_replica)).await?;
    manifests.extend(more);
    let measure = async {
        plane.cluster.until_webhooks_ready(&manifests).await?;
        for run in 0..runs {
            plane.until_idle().await?;
            measure(&Api::default_namespaced(plane.client.clone()), run, report).await?;
        }
        Ok(())
    };
    tokio::select! {
        measured = measure => measured,
        ended = validating => bail!("the webhooks stopped: {ended:?}"),
        ended = both => bail!("the webhooks stopped: {ended:?}"),
    }
}

/// The three parents take turns, so that they meet the same server.
async fn measure(apps: &Api<WebApp>, run: usize, report: &mut Report) -> Result<()> {
    let mut sides = [
        ("plain", Work::Update, Side::Floor, Vec::new()),
        ("validated", Work::ValidatedUpdate, Side::Trimtab, Vec::new()),
        ("admitted", Work::AdmittedUpdate, Side::Trimtab, Vec::new()),
    ];
    for nth in 0..UPDATES {
        for (name, work, _, seconds) in &mut sides {
            let app = json!({
                "apiVersion": "example.trimtab.dev/v1", "kind": "WebApp",
                "metadata": {"name": name, "labels": {*name: ""}},
                "spec": {"image": format!("nginx:{run}.{nth}"), "replicas": null},
            });
            let start = Instant::now();
            let stored =
                apps.patch(name, &PatchParams::apply("bench").force(), &Patch::Apply(app)).await?;
            seconds.push(start.elapsed().as_secs_f64());
            ensure!(
                stored.spec.replicas.is_some() == (*work == Work::AdmittedUpdate),
                "{name} has the wrong default"
            );
        }
    }
    for (_, work, side, seconds) in sides {
        report.add(work, side, median(&seconds).context("nothing was measured")?, None);
    }
    Ok(())
}
