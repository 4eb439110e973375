//! Whether the leader's memory stays flat.

use anyhow::{Context, Result, ensure};

use super::replicas::Replica;

/// The fewest rounds of one leader from which a trend can be told.
pub(crate) const ROUNDS: usize = 4;

/// The leader and its memory in KiB, after each round.
#[derive(Default)]
pub(crate) struct Memory(Vec<(String, usize)>);

impl Memory {
    pub(crate) fn record(&mut self, leader: &Replica) -> Result<()> {
        self.0.push((leader.name.clone(), resident(leader)?));
        Ok(())
    }

    pub(crate) fn rounds(&self) -> usize {
        self.0.len()
    }

    /// Compares the second quarter of the longest reign with its last. The first is for warming up.
    pub(crate) fn judge(&self) -> Result<String> {
        let reigns = self.0.chunk_by(|one, next| one.0 == next.0);
        let reign = reigns.max_by_key(|it| it.len()).unwrap_or_default();
        ensure!(reign.len() >= ROUNDS, "no process led for {ROUNDS} rounds: {:?}", self.0);
        let quarter = reign.len() / 4;
        let mean = |part: &[(_, usize)]| part.iter().map(|it| it.1).sum::<usize>() / part.len();
        let (early, late) =
            (mean(&reign[quarter..][..quarter]), mean(&reign[reign.len() - quarter..]));
        let figures = format!(
            "{:.1} MiB in the second quarter of {} rounds under {}, {:.1} MiB in the last",
            mebibytes(early),
            reign.len(),
            reign[0].0,
            mebibytes(late),
        );
        // Each re-list moves it by a few MiB, so a level that it has had before is no growth.
        let is_old_level = reign[..reign.len() / 2].iter().any(|it| late <= it.1);
        ensure!(is_old_level || late <= early + early / 10 + 1024, "the memory grows: {figures}");
        Ok(figures)
    }
}

/// In KiB. The pages of the program itself do not count.
pub(crate) fn resident(replica: &Replica) -> Result<usize> {
    let status = std::fs::read_to_string(format!("/proc/{}/status", replica.id))?;
    let line = status.lines().find_map(|line| line.strip_prefix("RssAnon:"));
    Ok(line.context("the process has no memory")?.trim_end_matches("kB").trim().parse()?)
}

pub(crate) fn mebibytes(kibibytes: usize) -> f64 {
    kibibytes as f64 / 1024.0
}
