//! `apply`, `plan` and `delete`.

use std::{
    process::ExitCode,
    sync::{
        Mutex,
        atomic::{AtomicUsize, Ordering::Relaxed},
    },
    time::Duration,
};

use trimtab::{
    core::{
        Action, Change, Impact, Plan,
        internal::{impact::parse_impact, text::styled},
    },
    runtime::{Applied, Progress, Set},
};

use crate::{
    Access, Result, changes,
    output::{self, Format},
    progress,
    render::Files,
    watch::TreeView,
};

#[derive(clap::Args)]
pub(crate) struct Common {
    /// The name under which the cluster remembers these objects
    #[arg(long, value_name = "NAME")]
    set: String,
    /// How long to wait for readiness, and for each deleted object to go
    #[arg(long, value_name = "DURATION", default_value = "5m", value_parser = humantime::parse_duration)]
    timeout: Duration,
    /// Print every object and its action in this format, in place of text
    #[arg(short, long, value_name = "FORMAT")]
    output: Option<Format>,
}

#[derive(clap::Args)]
pub(crate) struct Converge {
    #[command(flatten)]
    files: Files,
    #[command(flatten)]
    common: Common,
    /// Delete the set's objects that are no longer in the manifests
    #[arg(long)]
    prune: bool,
    /// Prune even though a folder holds an empty file
    #[arg(long)]
    allow_empty: bool,
    /// Wait until every object is ready, and prune only then
    #[arg(long)]
    wait: bool,
    /// Take over existing objects that belong to nobody, such as those that kubectl applied
    #[arg(long)]
    adopt: bool,
    /// Delete an object and create it again when an immutable field changes
    #[arg(long)]
    replace: bool,
    /// Exit with 3, before any write, if a change would `restart` Pods or `destroy` data
    #[arg(long, value_name = "IMPACTS", value_delimiter = ',', value_parser = parse_impact)]
    fail_on: Vec<Impact>,
}

#[derive(clap::Args)]
pub(crate) struct Delete {
    #[command(flatten)]
    common: Common,
    /// Also delete objects that have the set's marks but that it did not apply, as after a restore
    #[arg(long)]
    adopt: bool,
}

impl Converge {
    pub(crate) async fn apply(self, access: &Access) -> Result {
        let manifests = self.files.read()?;
        let set = self.set(access).await?;
        let spinner = progress::start("planning");
        let applied = set.apply(manifests).await;
        drop(spinner);
        self.common.print_summary(&set, &applied)?;
        self.hint_at_pruning(&applied.done);
        leave(applied.done);
        Ok(applied.result?)
    }

    pub(crate) async fn plan(self, access: &Access) -> Result<ExitCode> {
        let manifests = self.files.read()?;
        let set = self.set(access).await?;
        let spinner = progress::start("planning");
        let planned = set.dry_run(manifests).await;
        drop(spinner);
        let plan = &planned.done;
        if let Some(format) = self.common.output {
            format.print(&changes::report(&planned))?;
        } else if !plan.entries().is_empty() {
            plan.changed().try_for_each(|change| output::styled(&(styled(change) + "\n")))?;
            output::styled(&changes::summary(&format!("Plan for {set}"), plan))?;
        }
        self.hint_at_pruning(plan);
        let has_changes = plan.has_changes();
        leave(planned.done);
        Ok(planned.result.map(|()| u8::from(has_changes).into())?)
    }

    async fn set(&self, access: &Access) -> Result<Set> {
        let set = self.common.set(access).await?.allow_empty(self.allow_empty);
        let set = set.fail_on(self.fail_on.clone());
        Ok(set.prune(self.prune).wait(self.wait).adopt(self.adopt).replace(self.replace))
    }

    fn hint_at_pruning(&self, plan: &Plan) {
        if !self.prune && plan.entries().iter().any(|change| change.desired().is_none()) {
            output::hint("--prune deletes the objects that are no longer desired");
        }
    }
}

/// The process is about to end, and freeing a large plan would take a tenth of its time.
fn leave(plan: Plan) {
    std::mem::forget(plan);
}

impl Delete {
    pub(crate) async fn run(self, access: &Access) -> Result {
        let set = self.common.set(access).await?.adopt(self.adopt);
        let spinner = progress::start("planning");
        let applied = set.delete().await;
        drop(spinner);
        self.common.print_summary(&set, &applied)?;
        if applied.result.is_ok() && applied.done.entries().is_empty() {
            output::warning(&format!("the {set} has no objects; check the name, -n and --context"));
        }
        Ok(applied.result?)
    }
}

impl Common {
    async fn set(&self, access: &Access) -> Result<Set> {
        let set = Set::new(access.connect().await?, access.namespace(), &self.set)?;
        let reporter = Reporter { is_text: self.output.is_none(), ..Reporter::default() };
        Ok(set.timeout(self.timeout).on_progress(move |progress| reporter.report(progress)))
    }

    fn print_summary(&self, set: &Set, applied: &Applied) -> Result {
        let done = &applied.done;
        match (self.output, &applied.result) {
            (Some(format), _) => format.print(&changes::report(applied))?,
            (None, Ok(())) => output::styled(&changes::summary(&format!("Done with {set}"), done))?,
            (None, Err(_)) if done.has_changes() => {
                output::styled(&changes::summary(&format!("Partly done with {set}"), done))?;
            }
            (None, Err(_)) => {}
        }
        Ok(())
    }
}

#[derive(Default)]
struct Reporter {
    is_text: bool,
    total: AtomicUsize,
    done: AtomicUsize,
    tree: Mutex<TreeView>,
}

impl Reporter {
    /// A failure to print must not stop a run halfway. It shows when the summary is printed.
    fn report(&self, progress: Progress<'_>) {
        match progress {
            Progress::Planned(plan) => self.total.store(plan.changed().count(), Relaxed),
            Progress::Done(change) => self.note(change),
            Progress::Waiting(tree) => {
                let Ok(mut view) = self.tree.lock() else { return };
                let changed = view.update(tree);
                if self.is_text && !progress::is_drawn() {
                    let _ = output::styled(&TreeView::lines(&changed));
                }
                return;
            }
            _ => return,
        }
        let (done, total) = (self.done.load(Relaxed), self.total.load(Relaxed));
        progress::show(&format!("{done} of {total} changes done"));
    }

    fn note(&self, change: &Change) {
        self.done.fetch_add(1, Relaxed);
        if self.is_text && change.action() != Action::Unchanged {
            let _ = progress::above(|| output::styled(&changes::line(change)));
        }
    }
}
