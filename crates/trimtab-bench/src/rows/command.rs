//! The command line's rows, on kube-prometheus.

use std::{ffi::OsString, path::Path};

use anyhow::Result;

use super::Row;
use crate::{
    Options, Report,
    rig::{Meter, Plane, Usage, program, timed},
    sample::{Side, Work},
};

/// How often each no-op is measured on one control plane.
const REPEATS: usize = 2;

pub(super) async fn run(
    options: &Options,
    side: Side,
    manifests: &Path,
    report: &mut Report,
) -> Result<()> {
    let (plane, setup) = (Plane::start().await?, manifests.join("setup"));
    let program = match side {
        Side::Trimtab => program("trimtab")?.into(),
        _ => plane.cluster.kubectl().get_program().to_owned(),
    };
    let line = |words: &str, path: &Path| -> Vec<OsString> {
        let words = words.split(' ').map(OsString::from);
        [program.clone()].into_iter().chain(words).chain(["-f".into(), path.into()]).collect()
    };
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

    let mut measure = async |work, lines: Vec<Vec<OsString>>| {
        let (meter, mut seconds, mut total) = (Meter::start(&plane).await?, 0.0, Usage::default());
        for line in lines {
            let (taken, usage) = timed::run(&plane, line).await?;
            seconds += taken;
            total.cpu_seconds += usage.cpu_seconds;
            total.peak_bytes = total.peak_bytes.max(usage.peak_bytes);
        }
        report.add(work, side, seconds, Some(meter.stop(total)?));
        anyhow::Ok(())
    };
    measure(Work::FirstApply, first).await?;
    if options.has(&[Row::Noop]) {
        for _ in 0..REPEATS {
            measure(Work::NoopApply, vec![apply.clone()]).await?;
            measure(Work::NoopPlan, vec![plan.clone()]).await?;
        }
    }
    Ok(())
}
