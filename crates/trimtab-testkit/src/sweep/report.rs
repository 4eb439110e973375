use std::fmt;

use crate::Request;

/// What a [`Sweep`](crate::Sweep) that passed has covered.
///
/// It displays like `recovered from 8 crashes (0 missed, 40 untried)`.
#[derive(Clone, Debug)]
#[non_exhaustive]
pub struct SweepReport {
    /// The writes of the clean run.
    pub writes: Vec<Request>,
    /// The crashes that the operator recovered from.
    pub crashes: Vec<String>,
    /// The crashes that did not happen, because the operator did without that write in that run.
    pub missed: Vec<String>,
    /// How many crashes a [sample](crate::Sweep::sample) left out.
    pub untried: usize,
    /// The values that were taken to be generated, each as an object's key and a JSON pointer.
    pub generated: Vec<(String, String)>,
}

impl fmt::Display for SweepReport {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let (crashes, missed) = (self.crashes.len(), self.missed.len());
        write!(f, "recovered from {crashes} crashes ({missed} missed, {} untried)", self.untried)
    }
}
