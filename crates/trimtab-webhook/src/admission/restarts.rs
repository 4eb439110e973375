//! Warns of the restarts that an edit would cause.

use std::time::Duration;

use tokio::sync::Semaphore;
use trimtab_controller::{Preview, internal::Env};
use trimtab_core::{Change, Impact, Object, internal::text::counted};

use super::{Request, request::Verdict};

/// A warning is not worth a longer wait.
const PATIENCE: Duration = Duration::from_millis(250);
/// In a burst of edits, the others get no warning.
const MOST_PREVIEWS: usize = 4;

pub(crate) struct Restarts {
    env: Env,
    previews: Semaphore,
}

impl Restarts {
    pub(crate) fn new(env: &Env) -> Self {
        Self { env: env.clone(), previews: Semaphore::new(MOST_PREVIEWS) }
    }

    /// Always allows the request.
    pub(crate) async fn answer(&self, request: &Request) -> Vec<u8> {
        let previews = self.preview(request).await.unwrap_or_default();
        let has = |impact| previews.iter().any(|preview| preview.has_impact(impact));
        let mut verdict = Verdict::default();
        if has(Impact::Restart) {
            match previews.iter().flat_map(|it| it.plan.changed()).map(Change::restarted_pods).sum()
            {
                0 => verdict.review.warn("this change restarts Pods"),
                pods => verdict
                    .review
                    .warn(format_args!("this change restarts {}", counted(pods, "Pod"))),
            }
        }
        if has(Impact::Destroy) {
            verdict.review.warn("this change may destroy data");
        }
        request.answer(&verdict)
    }

    async fn preview(&self, request: &Request) -> Option<Vec<Preview>> {
        let _permit = self.previews.try_acquire().ok().filter(|_| !request.keeps_spec())?;
        let parent = Object::new(request.object.clone()).ok().filter(|it| !it.is_terminating())?;
        tokio::time::timeout(PATIENCE, self.env.preview(parent)).await.ok()?.ok()
    }
}
