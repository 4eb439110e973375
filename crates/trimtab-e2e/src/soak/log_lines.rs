//! The lines that a replica logs for the soak to count.

use trimtab::{Result, prelude::*, reconciler::Parent};

pub(crate) const PASSED: &str = "the pass found its parent ready";
pub(crate) const TENANT_BUILT: &str = "the tenant's reconciler was built";
pub(crate) const TENANT_DROPPED: &str = "the tenant's reconciler was dropped";

pub(crate) struct LogPasses;

impl<P: Parent> Hooks<P> for LogPasses {
    async fn on_success(&self, _: &Context<P>) -> Result<()> {
        tracing::info!("{PASSED}");
        Ok(())
    }
}
