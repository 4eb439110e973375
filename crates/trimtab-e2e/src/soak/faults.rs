//! The faults that the replicas' requests and watches meet.

use std::sync::{
    Arc,
    atomic::{AtomicBool, Ordering::Relaxed},
};

use anyhow::Result;
use fastrand::Rng;
use trimtab_testkit::{Injected, Match, Seed, Tap};

use super::journal::Journal;

const FAILING: f64 = 0.08;
const WATCHED: [&str; 7] =
    ["shops", "kiosks", "providerconfigs", "configmaps", "secrets", "services", "deployments"];

pub(crate) struct Faults {
    tap: Tap,
    journal: Journal,
    rng: Rng,
    is_active: Arc<AtomicBool>,
    failures: Injected,
    pause: Option<Injected>,
    broken_watches: usize,
}

impl Faults {
    pub(crate) fn new(tap: Tap, journal: Journal, seed: Seed) -> Self {
        let is_active = Arc::new(AtomicBool::new(false));
        let now = is_active.clone();
        // Leases are spared, so that the leader changes only when the soak means it to.
        let requests = Match::any().when(move |it| now.load(Relaxed) && it.resource != "leases");
        let failures = tap.inject_random(requests, FAILING, seed);
        let rng = Rng::with_seed(seed.0).fork();
        Self { tap, journal, rng, is_active, failures, pause: None, broken_watches: 0 }
    }

    /// Lets requests fail, and now and then makes a watch lag, break or expire.
    pub(crate) fn inject(&mut self) -> Result<()> {
        self.is_active.store(true, Relaxed);
        let resource = WATCHED[self.rng.usize(..WATCHED.len())];
        let watches = Match::any().resource(resource);
        let what = match self.rng.u8(..100) {
            0..2 => {
                self.broken_watches += self.tap.expire_watches(watches);
                "expire"
            }
            2..5 => {
                self.broken_watches += self.tap.drop_watches(watches);
                "drop"
            }
            5..12 => {
                self.resume()?;
                self.pause = Some(self.tap.pause_watches(watches));
                "pause"
            }
            12..17 => return self.resume(),
            _ => return Ok(()),
        };
        Ok(self.journal.note(format_args!("{what} the watches of {resource}"))?)
    }

    pub(crate) fn clear(&mut self) -> Result<()> {
        self.is_active.store(false, Relaxed);
        self.resume()
    }

    pub(crate) fn summary(&self) -> String {
        format!(
            "{} requests met a fault, {} watches broken",
            self.failures.hits().len(),
            self.broken_watches
        )
    }

    fn resume(&mut self) -> Result<()> {
        if let Some(pause) = self.pause.take() {
            pause.remove();
            self.journal.note("resume the watches")?;
        }
        Ok(())
    }
}
