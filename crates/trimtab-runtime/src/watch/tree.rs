//! Follows a watch until its objects are ready.

use std::{collections::BTreeMap, time::Duration};

use futures::StreamExt;
use trimtab_core::{Change, ObjectKey, Plan, Readiness, names};

use super::{
    jobs::{ExpiringJobs, outcome_of_gone_job},
    sighting::{Sighting, Watch},
};
use crate::{Error, Kubernetes, Result};

/// How many objects a timeout names.
const NAMED: usize = 8;

/// Some objects, those related to them, and how far each has come.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Tree(Vec<Row>);

/// One object of a [`Tree`].
#[derive(Clone, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct Row {
    /// How many relations lead to it; 0 for an object that was asked for.
    pub depth: usize,
    /// Its identity.
    pub key: ObjectKey,
    /// How far it has come.
    pub readiness: Readiness,
}

type Seen = BTreeMap<ObjectKey, (Option<ObjectKey>, Readiness)>;

impl Tree {
    /// Each object, followed by those below it.
    pub fn rows(&self) -> &[Row] {
        &self.0
    }

    fn new(seen: &Seen, missing: Vec<ObjectKey>) -> Self {
        let mut children = BTreeMap::<_, Vec<_>>::new();
        for (key, (parent, readiness)) in seen {
            children.entry(parent.as_ref()).or_default().push((key, readiness));
        }
        let mut below = |parent, depth| {
            children.remove(&parent).into_iter().flatten().rev().map(move |child| (depth, child))
        };
        let (mut rows, mut stack) = (Vec::new(), Vec::from_iter(below(None, 0)));
        while let Some((depth, (key, readiness))) = stack.pop() {
            rows.push(Row { depth, key: key.clone(), readiness: readiness.clone() });
            stack.extend(below(Some(key), depth + 1));
        }
        rows.extend(missing.into_iter().filter(|key| !seen.contains_key(key)).map(|key| Row {
            depth: 0,
            key,
            readiness: Readiness::Missing,
        }));
        Self(rows)
    }

    /// Each root that is still waited for, and its state in words, with a failure below it.
    fn unready_roots(&self) -> impl Iterator<Item = (&Row, String)> {
        let is_failed = |row: &&Row| matches!(row.readiness, Readiness::Failed(_));
        self.0.chunk_by(|_, next| next.depth > 0).filter_map(move |family| {
            let (root, below) = family.split_first()?;
            let cause =
                below.iter().find(is_failed).map(|it| format!("; {} {}", it.key, it.readiness));
            let state = format!("{}{}", root.readiness, cause.unwrap_or_default());
            (!matches!(root.readiness, Readiness::Ready | Readiness::Suspended(_)))
                .then_some((root, state))
        })
    }

    /// Only roots decide: the Pod that crashes may be the one that a rollout is replacing.
    fn verdict(&self) -> Option<Result<()>> {
        let failed =
            self.unready_roots().filter(|(root, _)| matches!(root.readiness, Readiness::Failed(_)));
        let failed =
            failed.map(|(root, state)| Error::Failed { key: root.key.clone().into(), state });
        match Error::join(failed.collect()) {
            Ok(()) => self.unready_roots().next().is_none().then_some(Ok(())),
            failed => Some(failed),
        }
    }

    fn timeout(&self) -> Error {
        let mut named: Vec<_> =
            self.unready_roots().map(|(root, state)| format!("{} ({state})", root.key)).collect();
        if named.len() > NAMED {
            let more = named.drain(NAMED..).count();
            named.push(format!("{more} more"));
        }
        let mut text = named.join(", ");
        if text.is_empty() {
            text = "the watch to start".into();
        } else if !text.contains(names::READY_WHEN) {
            text += &format!("; to skip an object, annotate it with {}=exists", names::READY_WHEN);
        }
        Error::Timeout(text)
    }

    fn suspended(&self) -> impl Iterator<Item = &Row> {
        self.0.iter().filter(|it| it.depth == 0 && matches!(it.readiness, Readiness::Suspended(_)))
    }
}

impl Kubernetes {
    /// Waits until each object that `watch` was asked for is ready, calling `show` whenever the
    /// tree changes.
    ///
    /// A [suspended](Readiness::Suspended) object is not waited for, and is named in a
    /// [warning](Self::on_warning). A Job that its TTL removes counts as it ended.
    ///
    /// # Errors
    ///
    /// [`Error::Failed`] as soon as one of them fails, and [`Error::Timeout`] naming those that
    /// are not ready in time.
    ///
    /// ```no_run
    /// # use std::time::Duration;
    /// # use trimtab_runtime::{Kind, Kubernetes, Runtime};
    /// # async fn run(cluster: Kubernetes) -> trimtab_runtime::Result<()> {
    /// let watch = cluster.watch(&Kind::new("apps/v1", "Deployment"), Some("shop"), "web").await?;
    /// cluster.until_ready(watch, Duration::from_secs(300), |tree| println!("{tree:?}")).await?;
    /// # Ok(()) }
    /// ```
    pub async fn until_ready(
        &self,
        watch: Watch,
        timeout: Duration,
        show: impl FnMut(&Tree) + Send,
    ) -> Result<()> {
        until_ready(self, &Plan::default(), watch, timeout, show).await
    }
}

/// As [`Kubernetes::until_ready`], for objects that were `applied` before the watch
/// began, and of which a Job may be gone already.
pub(crate) async fn until_ready(
    cluster: &Kubernetes,
    applied: &Plan,
    mut watch: Watch,
    timeout: Duration,
    mut show: impl FnMut(&Tree) + Send,
) -> Result<()> {
    let (mut seen, mut shown) = (Seen::new(), Tree::default());
    let mut jobs = ExpiringJobs::default();
    let desired = applied.entries().iter().filter(|change| change.desired().is_some());
    desired.filter_map(Change::outcome).for_each(|object| jobs.note(object));
    let follow = async {
        while let Some(sighting) = watch.next().await {
            match sighting? {
                Sighting::Present { object, parent } => {
                    if parent.is_none() {
                        jobs.note(&object);
                    }
                    seen.insert(object.key().clone(), (parent, cluster.readiness(&object).await?));
                }
                Sighting::Gone(key) => drop(seen.remove(&key)),
                Sighting::Interrupted(error) => cluster.warn(&error.to_string()),
                Sighting::CaughtUp { missing } => {
                    for job in jobs.take_gone(|key| seen.contains_key(key)) {
                        let outcome = outcome_of_gone_job(cluster, &job).await;
                        seen.extend(outcome.map(|it| (job.key().clone(), (None, it))));
                    }
                    let tree = Tree::new(&seen, missing);
                    if tree != shown {
                        show(&tree);
                        shown = tree;
                    }
                    if let Some(verdict) = shown.verdict() {
                        for Row { key, readiness, .. } in shown.suspended() {
                            cluster.warn(&format!("not waiting for {key}, which is {readiness}"));
                        }
                        return verdict;
                    }
                }
            }
        }
        Ok(())
    };
    tokio::time::timeout(timeout, follow).await.unwrap_or_else(|_| Err(shown.timeout()))
}
