//! An operator whose CRD has two versions. It stores and reconciles `v1`, and still serves `v1alpha1`.

pub mod v1;
pub mod v1alpha1;

use trimtab::{prelude::*, webhook::Webhooks};

pub fn reconciler() -> Reconciler<v1::Redirect> {
    let mut redirect = Reconciler::new();
    redirect.add(step("config", v1::config_map));
    redirect
}

// ANCHOR: register
pub fn webhooks() -> Webhooks {
    Webhooks::new().version(v1alpha1::to_stored, v1alpha1::from_stored)
}
// ANCHOR_END: register

#[cfg(test)]
mod tests {
    use super::v1alpha1;

    // ANCHOR: round_trip
    use trimtab_testkit::{RoundTrip, Seed};

    #[test]
    fn v1alpha1_loses_nothing() -> trimtab_testkit::Result<()> {
        RoundTrip::new(v1alpha1::to_stored, v1alpha1::from_stored).check(Seed::from_env())
    }
    // ANCHOR_END: round_trip
}
