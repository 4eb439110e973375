//! Whether the leader's memory levels off, while parents and tenants come and go.

use anyhow::{Context, Result, ensure};

/// The fewest rounds of one leader from which a trend can be told.
pub(crate) const ROUNDS: usize = 4;

/// The state after one round.
#[derive(Debug)]
pub(crate) struct Sample {
    pub(crate) leader: String,
    /// In KiB.
    pub(crate) resident: usize,
    /// Since the soak began.
    pub(crate) tenants_deleted: usize,
}

/// Compares the second quarter of the longest leader's term with its last, and returns the figures.
/// The first quarter is for warming up.
pub(crate) fn check(samples: &[Sample]) -> Result<String> {
    let terms = samples.chunk_by(|one, next| one.leader == next.leader);
    let term = terms.max_by_key(|term| term.len()).unwrap_or_default();
    ensure!(term.len() >= ROUNDS, "no process led for {ROUNDS} rounds: {samples:?}");
    let quarter = term.len() / 4;
    let (second, last) = (&term[quarter..][..quarter], &term[term.len() - quarter..]);
    let tenants = last[0].tenants_deleted - second[0].tenants_deleted;
    ensure!(tenants > 0, "no tenant was deleted while the memory was measured; soak for longer");

    let mean = |part: &[Sample]| part.iter().map(|it| it.resident).sum::<usize>() / part.len();
    let (early, late) = (mean(second), mean(last));
    let figures = format!(
        "{:.1} MiB in the second quarter of {} rounds under {}, and {:.1} MiB in the last, \
         {tenants} tenants later",
        mebibytes(early),
        term.len(),
        term[0].leader,
        mebibytes(late),
    );
    // Each re-list moves the memory by a few MiB, so a level that it has had before is no growth.
    let is_old_level = term[..term.len() / 2].iter().any(|it| late <= it.resident);
    ensure!(is_old_level || late <= early + early / 10 + 1024, "the memory grows: {figures}");
    Ok(figures)
}

/// In KiB. The pages of the program itself do not count.
pub(crate) fn resident(process: u32) -> Result<usize> {
    let status = std::fs::read_to_string(format!("/proc/{process}/status"))?;
    let line = status.lines().find_map(|line| line.strip_prefix("RssAnon:"));
    Ok(line.context("the process has no memory")?.trim_end_matches("kB").trim().parse()?)
}

pub(crate) fn mebibytes(kibibytes: usize) -> f64 {
    kibibytes as f64 / 1024.0
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_memory_that_levels_off_while_tenants_come_and_go_passes() {
        for (case, leaders, mebibytes, tenants_each_round, failure) in [
            ("flat", "aaaaaaaa", [30, 30, 30, 30, 30, 30, 30, 30], 15, None),
            ("warms up", "aaaaaaaa", [10, 20, 30, 30, 31, 31, 32, 32], 15, None),
            ("back at its peak", "aaaaaaaa", [30, 40, 30, 30, 30, 30, 40, 40], 15, None),
            ("leaks", "aaaaaaaa", [30, 32, 34, 36, 38, 40, 42, 44], 15, Some("grows")),
            (
                "leaks, and is replaced",
                "aaaaaabb",
                [30, 33, 36, 39, 42, 45, 9, 9],
                15,
                Some("grows"),
            ),
            ("no tenant goes", "aaaaaaaa", [30; 8], 0, Some("no tenant")),
            ("no leader lasts", "aaabbbcc", [30; 8], 15, Some("no process led")),
        ] {
            let sample = |(round, leader): (usize, char)| Sample {
                leader: leader.into(),
                resident: mebibytes[round] * 1024,
                tenants_deleted: round * tenants_each_round,
            };
            let samples: Vec<_> = leaders.chars().enumerate().map(sample).collect();
            match (check(&samples), failure) {
                (Ok(_), None) => {}
                (Err(error), Some(text)) if error.to_string().contains(text) => {}
                (result, _) => panic!("{case}: {result:?}"),
            }
        }
    }
}
