use std::time::Duration;

/// Milliseconds before each new attempt. A controller writes status in bursts, which back-to-back
/// attempts would all fall into.
const PAUSES: [u64; 8] = [0, 10, 25, 50, 100, 200, 400, 800];

/// Paces the retries of a write that keeps getting conflicts. Callers read the object again
/// between attempts and carry that state along, so they loop by themselves.
#[derive(Default)]
pub(crate) struct Contention(usize);

impl Contention {
    /// Waits for the next attempt, if there is one. Read the object again after this, not before.
    pub(crate) async fn again(&mut self) -> bool {
        let Some(&pause) = PAUSES.get(self.0) else { return false };
        self.0 += 1;
        if pause > 0 {
            tokio::time::sleep(Duration::from_millis(pause)).await;
        }
        true
    }
}
