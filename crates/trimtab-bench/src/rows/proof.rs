//! Two ways to learn that the example's Deployment is unchanged.

use std::{hint::black_box, time::Instant};

use anyhow::{Result, ensure};
use http::header::CONTENT_TYPE;
use serde_json::json;
use trimtab::core::{Object, Preparation};
use trimtab_examples::webapp::{WebApp, WebAppSpec, deployment};

use crate::{
    report::Report,
    rig::ControlPlane,
    sample::{Side, Work},
};

const PROOFS: u32 = 10_000;
const DRY_RUNS: u32 = 200;
const URL: &str = "/apis/apps/v1/namespaces/default/deployments/web?fieldManager=bench&force=true";

pub(super) async fn run(runs: usize, report: &mut Report) -> Result<()> {
    let spec = WebAppSpec { image: "nginx:1.29".into(), replicas: Some(1), config: [].into() };
    let mut built = json!(deployment(&WebApp::new("web", spec)));
    built["metadata"]["namespace"] = "default".into();
    let how = Preparation::new("bench").status_is_subresource(true);
    let body = how.prepare(Object::new(built.clone())?, None)?.object().value().to_string();

    let plane = ControlPlane::start().await?;
    let apply = async |query: &str| {
        let request = http::Request::patch(format!("{URL}{query}"));
        let request = request.header(CONTENT_TYPE, "application/apply-patch+yaml");
        anyhow::Ok(plane.client.request_text(request.body(body.clone().into_bytes())?).await?)
    };
    let live = Object::new(serde_json::from_str(&apply("").await?)?)?;
    for _ in 0..runs {
        plane.until_idle().await?;
        let start = Instant::now();
        for _ in 0..PROOFS {
            let desired = how.prepare(Object::new(black_box(&built).clone())?, Some(&live))?;
            ensure!(desired.is_proved_by(black_box(&live)), "the Deployment is not proved");
        }
        report.add(Work::Proof, Side::Trimtab, (start.elapsed() / PROOFS).as_secs_f64(), None);

        let start = Instant::now();
        for _ in 0..DRY_RUNS {
            apply("&dryRun=All").await?;
        }
        report.add(Work::DryRun, Side::Floor, (start.elapsed() / DRY_RUNS).as_secs_f64(), None);
    }
    Ok(())
}
