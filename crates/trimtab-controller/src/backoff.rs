use std::time::Duration;

use backon::{BackoffBuilder, ExponentialBuilder};

/// The jitter adds up to as much again, so that objects that failed together do not return together.
const BACKOFF: ExponentialBuilder = ExponentialBuilder::new()
    .with_min_delay(Duration::from_micros(62_500))
    .with_max_delay(Duration::from_secs(150))
    .with_jitter()
    .without_max_times();

/// The delay after `failures` failures in a row: about 100 ms, doubling up to five minutes.
pub fn backoff(failures: u32) -> Duration {
    BACKOFF.build().take(failures.clamp(1, 20) as usize).last().unwrap_or_default()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn it_doubles_up_to_a_bound_and_varies() {
        for (failures, full) in [(1, 125), (2, 250), (5, 2000), (13, 300_000), (u32::MAX, 300_000)]
        {
            let pauses: Vec<_> = (0..50).map(|_| backoff(failures)).collect();
            assert!(
                pauses.iter().all(|it| (full / 2..=full).contains(&it.as_millis())),
                "{pauses:?}"
            );
            assert!(pauses.iter().any(|it| *it != pauses[0]));
        }
    }
}
