//! Takes 50 WebApps through a bad build of their operator, and then through a fixed one.

use std::{collections::BTreeSet, future::pending, process::ExitCode, time::Duration};

use anyhow::{Error, Result, ensure};
use clap::Parser;
use k8s_openapi::api::apps::v1::Deployment;
use kube::{Api, CustomResourceExt, ResourceExt};
use tokio_util::task::AbortOnDropHandle;
use trimtab::{controller::OperatorArgs, prelude::*};
use trimtab_examples::webapp::{WebApp, WebAppSpec, config_map, deployment, service};
use trimtab_testkit::{Cluster, Tap, eventually_within, most_restarting};

const PARENTS: usize = 50;
const BUDGET: usize = 5;

/// What a build adds to each Pod's annotations. The node of the tests fails the Pods of the bad one.
type Build = Option<(&'static str, &'static str)>;
const FIRST: Build = None;
const BAD: Build = Some(("testkit.trimtab.dev/outcome", "fail"));
const FIXED: Build = Some(("example.com/scrape", "true"));

#[derive(Parser)]
struct CommandLine {
    #[command(flatten)]
    operator: OperatorArgs,
}

pub async fn run() -> Result<()> {
    println!("Starting a control plane on loopback.");
    let cluster = Cluster::start().await?;
    cluster.install_crd(WebApp::crd()).await?;
    let (apps, tap) = (Api::<WebApp>::default_namespaced(cluster.client()), cluster.tap());
    let start = |operator: Operator| AbortOnDropHandle::new(tokio::spawn(operator.run(pending())));

    println!("\n1. The first build runs {PARENTS} WebApps.");
    let running = start(operator(&tap, FIRST));
    for number in 0..PARENTS {
        let spec = WebAppSpec { image: "nginx:1.27".into(), replicas: Some(2), config: [].into() };
        apps.create(&Default::default(), &WebApp::new(&format!("app-{number:02}"), spec)).await?;
    }
    until_all(&apps, "", PARENTS).await;
    drop(running);

    println!("\n2. `plan --fail-on destroy` of the next build, which has a fault:\n");
    let args = CommandLine::try_parse_from(["webapp", "plan", "--fail-on=destroy"])?.operator;
    ensure!(
        tokio::spawn(operator(&tap, BAD).execute(args, &[])).await? == ExitCode::from(1),
        "plan did not exit with 1"
    );
    let previews = operator(&tap, BAD).plan(None).await.map_err(Error::msg)?;
    let pods: usize =
        previews.iter().flat_map(|it| it.plan.changed()).map(|it| it.restarted_pods()).sum();
    ensure!(pods == 2 * PARENTS, "plan predicts {pods} restarts");

    println!("\n3. That build runs with --max-restarting={BUDGET} --restart-deadline=5s.");
    tap.clear();
    let running =
        start(operator(&tap, BAD).max_restarting(BUDGET).restart_deadline(Duration::from_secs(5)));
    until_all(&apps, "Stopped", PARENTS - 1).await;
    let explained = operator(&tap, BAD).explain("app-01").await.map_err(Error::msg)?;
    explained.iter().for_each(|explanation| println!("\n{explanation}"));
    let writes = tap.writes().into_iter().filter(|it| !it.dry_run);
    let children = writes.filter(|it| !["webapps", "events"].contains(&it.resource.as_str()));
    let touched = BTreeSet::from_iter(children.filter_map(|it| it.name));
    println!(
        "   => children were written for {touched:?}, and {} parents are untouched",
        PARENTS - touched.len()
    );
    ensure!(touched.len() == 1, "the build went past its canary");
    drop(running);

    println!("\n4. A fixed build runs with --max-restarting={BUDGET}.");
    tap.clear();
    let _running = start(operator(&tap, FIXED).max_restarting(BUDGET));
    until_all(&apps, "", PARENTS).await;
    let workloads =
        Api::<Deployment>::default_namespaced(cluster.client()).list(&Default::default()).await?;
    let updated = workloads
        .iter()
        .filter(|it| format!("{:?}", it.spec).contains("example.com/scrape"))
        .count();
    let most = most_restarting(&tap.requests());
    println!("   => {updated} parents have restarted and are ready, at most {most} at a time");
    ensure!((updated, most) == (PARENTS, BUDGET), "that is not the fleet, or not the budget");
    Ok(())
}

fn operator(tap: &Tap, build: Build) -> Operator {
    let workload = move |app: &WebApp| {
        let mut workload = deployment(app);
        let pod = workload.spec.get_or_insert_default().template.metadata.get_or_insert_default();
        pod.annotations.get_or_insert_default().extend(build.map(|it| (it.0.into(), it.1.into())));
        workload
    };
    let mut steps = Reconciler::<WebApp>::new();
    let config = steps.add(step("config", config_map));
    steps.add(step("workload", workload).after(config));
    steps.add(step("service", service));
    Operator::new("webapp").with(steps).client(tap.client()).leader_election(false)
}

/// Waits until `count` parents are ready, and have this reason in the condition of the rollout.
async fn until_all(apps: &Api<WebApp>, reason: &str, count: usize) {
    let check = || async {
        let all = apps.list(&Default::default()).await?;
        let fits = |app: &&WebApp| {
            let status = app.status.clone().unwrap_or_default();
            let found = status.condition("trimtab.dev/Rollout").map_or("", |it| &it.reason);
            status.is_ready(app.metadata.generation) && found == reason
        };
        let others = Vec::from_iter(all.iter().filter(|app| !fits(app)).map(|app| app.name_any()));
        ensure!(all.items.len() - others.len() == count, "not yet: {others:?}");
        Ok(())
    };
    eventually_within(Duration::from_secs(300), "the WebApps", check).await;
}
