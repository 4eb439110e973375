use std::time::Duration;

const FIRST: Duration = Duration::from_millis(100);
const LONGEST: Duration = Duration::from_secs(300);

/// The pause after `failures` failures in a row: doubling up to five minutes, less up to a quarter
/// so that objects that failed together do not return together.
pub fn backoff(failures: u32) -> Duration {
    let full = FIRST.saturating_mul(1 << failures.saturating_sub(1).min(20)).min(LONGEST);
    full.mul_f64(1.0 - fastrand::f64() / 4.0)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn it_doubles_up_to_a_bound_and_varies() {
        for (failures, full) in [(1, 100), (2, 200), (5, 1600), (13, 300_000), (u32::MAX, 300_000)]
        {
            let pauses: Vec<_> = (0..50).map(|_| backoff(failures)).collect();
            assert!(
                pauses.iter().all(|it| (full * 3 / 4..=full).contains(&it.as_millis())),
                "{pauses:?}"
            );
            assert!(pauses.iter().any(|it| *it != pauses[0]));
        }
    }
}
