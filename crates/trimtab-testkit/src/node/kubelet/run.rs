//! One run of a container: its hooks, its probes and its end.

use std::{fs, io, net::SocketAddr, process::Stdio, time::Duration};

use k8s_openapi::api::core::v1::{
    Container, ContainerState, ContainerStateRunning, ContainerStateTerminated, ContainerStatus,
    LifecycleHandler,
};
use tempfile::NamedTempFile;
use tokio::time::{Instant, sleep, sleep_until};

use super::{
    context::{Desired, PodContext},
    logs::Log,
    probe::{Prober, seconds},
    status::now,
};
use crate::node::{
    rules::Outcome,
    sandbox::{Exec, Mount, Process, Spec},
};

/// The kubelet leaves this much between `SIGTERM` and `SIGKILL`, whatever the grace period.
const MINIMUM_GRACE: Duration = Duration::from_secs(2);

/// The kubelet keeps this much of the end of a termination message.
const MESSAGE_BYTES: usize = 4096;

/// A container of a Pod, at `index` among all of them.
#[derive(Clone, Copy)]
pub(super) struct Slot<'a> {
    pub(super) cx: &'a PodContext,
    pub(super) index: usize,
}

impl Slot<'_> {
    pub(super) fn report(self, change: impl FnOnce(&mut ContainerStatus)) {
        self.cx.state.send_modify(|state| state.containers.get_mut(self.index).map_or((), change));
    }

    pub(super) fn is_init(self) -> bool {
        self.index < self.cx.spec.init_containers.as_ref().map_or(0, Vec::len)
    }

    /// The container in the latest version of the Pod.
    pub(super) fn container(self, desired: &Desired) -> Option<&Container> {
        desired.pod.spec.iter().flat_map(super::support::all_containers).nth(self.index)
    }
}

pub(super) struct Exit {
    pub(super) state: ContainerStateTerminated,
    /// The address outside loopback for which it was killed.
    pub(super) exposed: Option<SocketAddr>,
}

struct Run<'a> {
    slot: Slot<'a>,
    container: &'a Container,
    exec: Exec,
    log: Log,
}

/// Runs the container until no process of it is left.
pub(super) async fn run(slot: Slot<'_>, container: &Container, mut spec: Spec) -> io::Result<Exit> {
    let Slot { cx, .. } = slot;
    let (kills, started_at) = (cx.desired().kills, Some(now()));
    let message_file = NamedTempFile::new_in(&cx.dir)?;
    spec.mounts.extend(container.termination_message_path.as_ref().map(|path| Mount {
        path: path.into(),
        source: message_file.path().into(),
        read_only: false,
    }));
    let (mut process, output) = Process::start(spec, &cx.node.tools, &cx.node.dir).await?;
    let log = cx.node.logs.open([&cx.namespace, &cx.name, &container.name]);
    let output = log.follow(output);
    let run = Run { slot, container, exec: process.exec(), log };
    slot.report(|status| {
        status.restart_count += i32::from(status.last_state.is_some());
        status.image = container.image.clone().unwrap_or_default();
    });

    let (mut message, mut exposed, proc) = (None, None, process.proc());
    let running = ContainerStateRunning { started_at: started_at.clone() };
    let supervised = async {
        let replaced =
            |it: &Desired| slot.container(it).is_some_and(|it| it.image != container.image);
        tokio::select! {
            biased;
            _ = process.wait() => return,
            () = cx.until(|desired| desired.terminating() || replaced(desired)) => {}
            reason = run.until_unhealthy(running) => message = Some(reason),
        }
        run.stop(&mut process).await;
    };
    tokio::select! {
        () = supervised => {}
        () = cx.until(|desired| desired.kills != kills || desired.outcome == Outcome::Fail) => {}
        address = cx.node.listeners.wait_for_one_of(proc) => exposed = Some(address),
    }
    process.kill();
    let code = process.wait().await;
    let _ = output.await;

    let written = fs::read(&message_file)?;
    let written = String::from_utf8_lossy(&written[written.len().saturating_sub(MESSAGE_BYTES)..]);
    message = message.or_else(|| (!written.is_empty()).then(|| written.into()));
    let (exit_code, reason) = match code {
        Some(0) => (0, "Completed"),
        Some(code) => (code, "Error"),
        None => {
            message = run.log.text().lines().next_back().map(Into::into);
            (128, "StartError")
        }
    };
    let state = ContainerStateTerminated {
        exit_code,
        reason: Some(reason.into()),
        message,
        started_at,
        finished_at: Some(now()),
        ..Default::default()
    };
    Ok(Exit { state, exposed })
}

impl Run<'_> {
    /// Returns why the container has to be restarted.
    async fn until_unhealthy(&self, running: ContainerStateRunning) -> String {
        let Self { slot, container, exec, .. } = self;
        let prober = Prober { container, ip: slot.cx.ip(), exec, started_at: Instant::now() };
        let post_start = container.lifecycle.as_ref().and_then(|it| it.post_start.as_ref());
        if let Err(why) = self.hook(post_start).await {
            return format!("the postStart hook failed: {why}");
        }
        let state = ContainerState { running: Some(running), ..Default::default() };
        slot.report(|status| status.state = Some(state));
        let report = |ready| {
            slot.report(|it| (it.started, it.ready) = (Some(true), ready && !slot.is_init()));
        };
        prober.run(report).await.into()
    }

    /// Runs the preStop hook and sends `SIGTERM`. Returns at the exit, or when `SIGKILL` is due.
    async fn stop(&self, process: &mut Process) {
        let since = Instant::now();
        let pre_stop = self.container.lifecycle.as_ref().and_then(|it| it.pre_stop.as_ref());
        tokio::select! {
            biased;
            () = self.grace_period(since) => {}
            _ = process.wait() => {}
            _ = self.hook(pre_stop) => {}
        }
        tokio::select! {
            () = process.terminate() => {}
            _ = async { tokio::join!(self.grace_period(since), sleep(MINIMUM_GRACE)) } => {}
        }
    }

    /// Waits out the grace period, which another deletion can shorten.
    async fn grace_period(&self, since: Instant) {
        loop {
            let grace = self.slot.cx.desired().grace_period();
            if since.elapsed() >= grace {
                return;
            }
            tokio::select! {
                () = sleep_until(since + grace) => {}
                () = self.slot.cx.until(|desired| desired.grace_period() != grace) => {}
            }
        }
    }

    async fn hook(&self, hook: Option<&LifecycleHandler>) -> io::Result<()> {
        if let Some(action) = hook.and_then(|hook| hook.sleep.as_ref()) {
            sleep(seconds(action.seconds)).await;
        }
        let Some(command) = hook.and_then(|hook| hook.exec.as_ref()?.command.as_ref()) else {
            return Ok(());
        };
        let mut command = self.exec.command(command, Duration::ZERO)?;
        let mut hook = command.stdout(Stdio::piped()).stderr(Stdio::piped()).spawn()?;
        self.log.follow(hook.stdout.take());
        self.log.follow(hook.stderr.take());
        let status = hook.wait().await?;
        if status.success() { Ok(()) } else { Err(io::Error::other(status.to_string())) }
    }
}
