//! The result as Markdown.

use std::collections::BTreeSet;

use super::{Figure, Report, grouped};
use crate::sample::{Cost, Side, Work, median};

impl Report {
    pub(crate) fn tables(&self) -> String {
        let measured: BTreeSet<_> = self.samples.iter().map(|it| (it.work, it.side)).collect();
        let effort = measured.iter().map(|&(work, side)| {
            let runs = self.samples(work, side).count().to_string();
            let figures = [Figure::Time, Figure::Cpu, Figure::Memory, Figure::ServerCpu];
            let cells = figures.map(|figure| self.cell(work, side, figure));
            [self.title(work), side.to_string(), runs].into_iter().chain(cells).collect()
        });
        let traffic = measured.iter().filter_map(|&(work, side)| {
            let figures = [Figure::Connections, Figure::Sent, Figure::Received];
            let cells = figures.map(|figure| self.cell(work, side, figure));
            let first = [self.title(work), side.to_string(), self.requests(work, side)?];
            Some(first.into_iter().chain(cells).collect())
        });
        [
            format!(
                "On {}. Each figure is a median; ± is half the range of the runs.\n",
                self.machine
            ),
            table("Work | Figure | trimtab | Against | Ratio | Goal | Met", self.goals()),
            table("Work | Side | Runs | Time | CPU | Peak memory | Server's CPU", effort.collect()),
            table("Work | Side | Requests | Connections | Sent | Received", traffic.collect()),
        ]
        .concat()
    }

    fn cell(&self, work: Work, side: Side, figure: Figure) -> String {
        let values = self.values(work, side, figure);
        let Some(middle) = median(&values) else { return String::new() };
        let extreme = |pick: fn(f64, f64) -> f64| values.iter().copied().fold(middle, pick);
        let percent = (extreme(f64::max) - extreme(f64::min)) / 2.0 / middle * 100.0;
        if percent >= 1.0 && percent.is_finite() {
            format!("{} ±{percent:.0}%", figure.show(middle))
        } else {
            figure.show(middle)
        }
    }

    /// The median count for each verb.
    fn requests(&self, work: Work, side: Side) -> Option<String> {
        let verb = |name: &str| name.split(' ').next().unwrap_or_default().to_owned();
        let costs: Vec<_> = self.samples(work, side).filter_map(|it| it.cost.as_ref()).collect();
        let verbs: BTreeSet<_> =
            costs.iter().flat_map(|cost| cost.requests.keys()).map(|name| verb(name)).collect();
        let counts = verbs.iter().filter_map(|wanted| {
            let count = |cost: &&Cost| {
                let requests = cost.requests.iter().filter(|(name, _)| verb(name) == *wanted);
                requests.map(|(_, count)| *count as f64).sum()
            };
            let middle = median(&costs.iter().map(count).collect::<Vec<_>>())?;
            Some(format!("{} {wanted}", grouped(middle.round() as u64)))
        });
        (!costs.is_empty()).then(|| counts.collect::<Vec<_>>().join(", "))
    }
}

fn table(head: &str, rows: Vec<Vec<String>>) -> String {
    let Some(first) = rows.first() else { return String::new() };
    let body: String = rows.iter().map(|row| format!("| {} |\n", row.join(" | "))).collect();
    format!("\n| {head} |\n|{}\n{body}", "---|".repeat(first.len()))
}
