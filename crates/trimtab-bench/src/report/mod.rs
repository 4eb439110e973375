//! The samples, and what is made of them.

mod chart;
mod figure;
mod goals;
mod tables;

use std::{fs, path::PathBuf};

use anyhow::{Context, Result, ensure};
use serde::{Deserialize, Serialize};

use self::figure::{Figure, grouped};
use crate::{
    options::SCALE,
    rows::{
        shards::{SHARD_SCALE, SHARDS},
        variants::CHILDREN,
    },
    sample::{Cost, Sample, Side, Work, median},
};

#[derive(Serialize, Deserialize)]
pub(crate) struct Report {
    parents: usize,
    machine: String,
    samples: Vec<Sample>,
}

impl Report {
    pub(crate) fn new(parents: usize) -> Result<Self> {
        let field = |file: &str, name: &str| {
            let text = fs::read_to_string(file).ok()?;
            Some(
                text.lines().find_map(|it| it.strip_prefix(name))?.split_once(':')?.1.trim().into(),
            )
        };
        let model: String = field("/proc/cpuinfo", "model name").unwrap_or("a CPU".into());
        let memory = field("/proc/meminfo", "MemTotal").context("the benchmark needs Linux")?;
        let gibibytes = memory.trim_end_matches(" kB").parse::<f64>()? / f64::from(1 << 20);
        let cores = std::thread::available_parallelism()?;
        let machine = format!("{cores} cores of {model}, {gibibytes:.0} GiB");
        Ok(Self { parents, machine, samples: Vec::new() })
    }

    pub(crate) fn load(paths: &[PathBuf]) -> Result<Self> {
        let mut reports = paths.iter().map(|path| {
            let read = || anyhow::Ok(serde_json::from_slice::<Self>(&fs::read(path)?)?);
            read().with_context(|| format!("cannot read {}", path.display()))
        });
        let mut all = reports.next().context("there is no file to read")??;
        for report in reports {
            let Self { parents, machine, samples } = report?;
            let is_alike = parents == all.parents && machine == all.machine;
            ensure!(is_alike, "the files differ in their machine or their number of parents");
            all.samples.extend(samples);
        }
        Ok(all)
    }

    /// Also shows the sample as progress.
    pub(crate) fn add(&mut self, work: Work, side: Side, seconds: f64, cost: Option<Cost>) {
        let sample = Sample { work, side, seconds, cost };
        let figures =
            [Figure::Time, Figure::Writes, Figure::Cpu, Figure::Memory, Figure::ServerCpu];
        let show = |it: &Figure| Some(format!("{} {}", it.name(), it.show(it.of(&sample)?)));
        let figures: Vec<_> = figures.iter().filter_map(show).collect();
        eprintln!("{}, {side}: {}", self.title(work), figures.join(", "));
        self.samples.push(sample);
    }

    fn samples(&self, work: Work, side: Side) -> impl Iterator<Item = &Sample> {
        self.samples.iter().filter(move |it| (it.work, it.side) == (work, side))
    }

    fn values(&self, work: Work, side: Side, figure: Figure) -> Vec<f64> {
        self.samples(work, side).filter_map(|sample| figure.of(sample)).collect()
    }

    fn median(&self, work: Work, side: Side, figure: Figure) -> Option<f64> {
        median(&self.values(work, side, figure))
    }

    fn title(&self, work: Work) -> String {
        let (few, many) = (grouped(self.parents as u64), grouped((self.parents * SCALE) as u64));
        let [some, more, sharded] =
            [CHILDREN, CHILDREN * SCALE, self.parents * SHARDS * SHARD_SCALE]
                .map(|count| grouped(count as u64));
        match work {
            Work::Create => format!("Create {few} parents"),
            Work::Restart => format!("Restart on {few} parents"),
            Work::IdleEditP99 => "Edit while idle, p99".into(),
            Work::IdleEditMedian => "Edit while idle, median".into(),
            Work::BusyEditP99 => "Edit during a restart, p99".into(),
            Work::BusyEditMedian => "Edit during a restart, median".into(),
            Work::CrowdedRestart => format!("Restart among {many} unrelated objects"),
            Work::LargeCreate => format!("Create {many} parents"),
            Work::LargeRestart => format!("Restart on {many} parents"),
            Work::Delete => format!("Delete {few} parents"),
            Work::LargeDelete => format!("Delete {many} parents"),
            Work::CreateChildren => format!("Create a parent of {some}"),
            Work::RestartChildren => format!("Restart on a parent of {some}"),
            Work::DeleteChildren => format!("Delete a parent of {some}"),
            Work::LargeCreateChildren => format!("Create a parent of {more}"),
            Work::LargeRestartChildren => format!("Restart on a parent of {more}"),
            Work::LargeDeleteChildren => format!("Delete a parent of {more}"),
            Work::ExternalCreate => format!("Create {few} with external steps and webhooks"),
            Work::ExternalRestart => format!("Restart on {few} with external steps and webhooks"),
            Work::ShardQueueP99 => format!("{sharded} parents in shards: in the queue, p99"),
            Work::ShardTakeover => format!("{sharded} parents in shards: takeover"),
            Work::ShardSlowestEdit => format!("{sharded} parents in shards: slowest edit"),
            Work::FirstApply => "First apply of kube-prometheus".into(),
            Work::NoopApply => "No-op apply of kube-prometheus".into(),
            Work::NoopPlan => "No-op plan of kube-prometheus".into(),
            Work::Proof => "Proof of one Deployment".into(),
            Work::Update => "Update without a webhook, median".into(),
            Work::ValidatedUpdate => "Update with validation, median".into(),
            Work::AdmittedUpdate => "Update with validation and a default, median".into(),
            Work::DryRun => "Dry-run of one Deployment".into(),
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_what_was_measured_is_judged_and_drawn() {
        let mut report = Report { parents: 1000, machine: "an abacus".into(), samples: Vec::new() };
        for (side, seconds) in
            [(Side::Trimtab, 0.4), (Side::Trimtab, 0.6), (Side::Careful, 6.0), (Side::Floor, 0.2)]
        {
            report.add(Work::Restart, side, seconds, None);
        }
        let (tables, chart) = (report.tables(), report.chart());
        for line in [
            "| Restart on 1,000 parents | time | 500 ms | careful kube-rs: 6.00 s | 0.083 | < 1 | yes |",
            "| Restart on 1,000 parents | time | 500 ms | floor: 200 ms | 2.50 | ≤ 2 | **no** |",
            "| trimtab | 2 | 500 ms ±20% |",
        ] {
            assert!(tables.contains(line), "{line} is not in\n{tables}");
        }
        assert!(
            chart.contains("6.00 s") && !chart.contains("Create") && !tables.contains("Create")
        );
    }
}
