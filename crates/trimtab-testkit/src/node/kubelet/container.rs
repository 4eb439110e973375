//! Starts a container, and starts it again as the Pod's restart policy says.

use std::time::Duration;

use k8s_openapi::api::core::v1::{ContainerState, ContainerStateTerminated};
use tokio::time::{Instant, sleep};

use super::{
    context::Desired,
    launch,
    run::{Exit, Slot, run},
    status::{now, waiting},
};
use crate::node::rules::Outcome;

/// The kubelet's backoff goes from 10 seconds to 5 minutes, which no test would wait for.
const FIRST_BACKOFF: Duration = Duration::from_secs(1);
const LAST_BACKOFF: Duration = Duration::from_secs(10);
const RETRY: Duration = Duration::from_millis(500);

/// Returns once the container will not run again: whether it has succeeded.
pub(super) async fn supervise(slot: Slot<'_>) -> bool {
    let Slot { cx, .. } = slot;
    let policy = cx.spec.restart_policy.as_deref().unwrap_or("Always");
    let mut backoff = FIRST_BACKOFF;
    loop {
        let since = Instant::now();
        let Some(Exit { mut state, exposed }) = next_exit(slot).await else { return false };
        let exposed = exposed.map(|address| {
            format!(
                "the stand-in node stopped the container, which listened on {address}; Pods \
                 share this machine's network, so bind to status.podIP"
            )
        });
        state.message = exposed.clone().or(state.message);
        let (succeeded, desired) = (state.exit_code == 0, cx.desired());
        let failing = desired.outcome == Outcome::Fail;
        let restarts = !desired.terminating()
            && match policy {
                "Always" => !(succeeded && slot.is_init()),
                "OnFailure" => !succeeded && !failing,
                _ => false,
            };

        let ended = Some(ContainerState { terminated: Some(state), ..Default::default() });
        slot.report(|status| {
            (status.started, status.ready) = (Some(false), succeeded && slot.is_init());
            match (restarts, &exposed) {
                (false, _) => return status.state = ended,
                (true, None) => status.state = waiting("CrashLoopBackOff", None),
                (true, Some(_)) => status.state = waiting("RunContainerError", exposed.clone()),
            }
            status.last_state = ended;
        });
        if !restarts {
            return succeeded;
        } else if exposed.is_some() {
            // Each further run would open the port again.
            cx.until(Desired::terminating).await;
        } else if failing {
            cx.until(|desired| desired.terminating() || desired.outcome == Outcome::Run).await;
        } else {
            if since.elapsed() > LAST_BACKOFF * 2 {
                backoff = FIRST_BACKOFF;
            }
            pause(slot, backoff).await;
            backoff = (backoff * 2).min(LAST_BACKOFF);
        }
    }
}

/// Runs the container as soon as it can be run. `None` if the Pod is deleted before that.
async fn next_exit(slot: Slot<'_>) -> Option<Exit> {
    let Slot { cx, .. } = slot;
    loop {
        cx.until(|desired| desired.terminating() || desired.outcome != Outcome::Hold).await;
        let desired = cx.desired();
        let container = slot.container(&desired).filter(|_| !desired.terminating())?;
        if desired.outcome == Outcome::Fail {
            let state = ContainerStateTerminated {
                exit_code: 1,
                reason: Some("Error".into()),
                finished_at: Some(now()),
                ..Default::default()
            };
            return Some(Exit { state, exposed: None });
        }

        let (reason, message) = match cx.node.image(container) {
            None => {
                let image = container.image.as_deref().unwrap_or_default();
                ("ErrImagePull", format!("no image {image:?}; add it with `Node::add_image`"))
            }
            Some(image) => match launch::spec(cx, container, image).await {
                Err(why) => ("CreateContainerConfigError", why.to_string()),
                Ok(spec) => match run(slot, container, spec).await {
                    Ok(exit) => return Some(exit),
                    Err(why) => ("CreateContainerError", why.to_string()),
                },
            },
        };
        slot.report(|status| status.state = waiting(reason, Some(message)));
        pause(slot, RETRY).await;
    }
}

async fn pause(slot: Slot<'_>, duration: Duration) {
    tokio::select! {
        () = sleep(duration) => {}
        () = slot.cx.until(Desired::terminating) => {}
    }
}
