//! The command line's rows, on kube-prometheus.

use std::{ffi::OsString, path::Path};

use anyhow::Result;

use super::REPEATS;
use crate::{
    options::{Options, Row},
    report::Report,
    rig::{ControlPlane, Meter, Usage, program, timed},
    sample::{Side, Work},
};

pub(super) async fn run(
    options: &Options,
    side: Side,
    manifests: &Path,
    report: &mut Report,
) -> Result<()> {
    let (plane, setup) = (ControlPlane::start().await?, manifests.join("setup"));
    let program = match side {
        Side::Trimtab => program("trimtab")?.into(),
        _ => plane.cluster.kubectl().get_program().to_owned(),
    };
    let words = |text: &str| -> Vec<OsString> {
        [program.clone()].into_iter().chain(text.split(' ').map(OsString::from)).collect()
    };
    let line = |text: &str, path: &Path| [words(text), vec!["-f".into(), path.into()]].concat();
    let (first, apply, plan) = match side {
        Side::Trimtab => {
            let apply = line("apply --set monitoring", manifests);
            (vec![apply.clone()], apply, line("plan --set monitoring", manifests))
        }
        _ => (
            vec![line("apply --server-side", &setup), line("apply --server-side", manifests)],
            line("apply --server-side --recursive", manifests),
            line("diff --server-side --recursive", manifests),
        ),
    };

    let mut measure = async |work, passes: Vec<Vec<OsString>>| {
        let (meter, mut seconds, mut total) = (Meter::start(&plane).await?, 0.0, Usage::default());
        for (nth, pass) in passes.into_iter().enumerate() {
            if nth > 0 {
                // Not timed, since it takes longer than the definitions do.
                timed::run(&plane, words("wait --for=condition=Established crd --all")).await?;
            }
            let (taken, usage) = timed::run(&plane, pass).await?;
            seconds += taken;
            total.cpu_seconds += usage.cpu_seconds;
            total.peak_bytes = total.peak_bytes.max(usage.peak_bytes);
        }
        report.add(work, side, seconds, Some(meter.stop(total)?));
        anyhow::Ok(())
    };
    measure(Work::FirstApply, first).await?;
    if options.has(&[Row::Noop]) {
        for (work, line) in [(Work::NoopApply, apply), (Work::NoopPlan, plan)] {
            for _ in 0..REPEATS {
                measure(work, vec![line.clone()]).await?;
            }
        }
    }
    Ok(())
}
