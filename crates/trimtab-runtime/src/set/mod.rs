//! Named sets of objects, remembered in the cluster so that pruning is safe across runs.

mod check;
mod inventory;
mod plan;
mod run;

use std::{fmt, sync::Arc, time::Duration};

use kube::core::Expression;
use trimtab_core::{
    Change, Claim, Impact, Plan,
    internal::ownership::Inventory,
    names::{self, is_domain},
};

use self::inventory::StoredInventory;
use crate::{
    Applied, Error, Kubernetes, Manifests, Result, Scope, Served, Tree, Watch, follow::Target,
    watch,
};

/// How far a run of a [`Set`] has come.
#[derive(Clone, Copy, Debug)]
#[non_exhaustive]
pub enum Progress<'a> {
    /// This is what it is about to do.
    Planned(&'a Plan),
    /// This change is done.
    Done(&'a Change),
    /// It waits for these objects to become ready.
    Waiting(&'a Tree),
}

type Report = dyn Fn(Progress<'_>) + Send + Sync;

/// A named set of objects: an ApplySet, whose inventory is the ConfigMap `trimtab-set-NAME`.
///
/// # Guarantees
///
/// - The inventory lists an object's kind and namespace before it is made, and until it is gone.
/// - Only what this set applied or was told to adopt is pruned, and only after everything else has
///   succeeded.
/// - A Namespace or a definition is not pruned while that would destroy a member that stays, or
///   the inventory of a set.
/// - Where nothing changed, nothing is written.
///
/// # Caveats
///
/// There is no lock, so a run that was killed holds up no other. Runs that overlap notice each
/// other before and after they prune, and fail with [`Error::Overlap`].
///
/// # Cancel safety
///
/// Some objects may be written or deleted already; the next run does the rest.
///
/// ```no_run
/// # use trimtab_runtime::{Kubernetes, Manifests, Set};
/// # async fn run() -> trimtab_runtime::Result<()> {
/// let shop = Set::new(Kubernetes::infer().await?, Some("yard"), "shop")?.prune(true);
/// let manifests = Manifests::read(["deploy"])?;
/// print!("{}", shop.plan(&manifests).await?);
/// shop.apply(manifests).await.result?;
/// # Ok(()) }
/// ```
#[derive(Clone)]
pub struct Set {
    cluster: Kubernetes,
    /// The empty inventory, which identifies the set.
    inventory: Inventory,
    prune: bool,
    allow_empty: bool,
    adopt: bool,
    replace: bool,
    wait: bool,
    fail_on: Vec<Impact>,
    timeout: Duration,
    report: Arc<Report>,
}

impl Set {
    /// The set `name` in `namespace`, which holds its inventory and the members that name no other.
    /// The default is the client's namespace.
    ///
    /// # Errors
    ///
    /// If either is not a legal name.
    pub fn new(cluster: Kubernetes, namespace: Option<&str>, name: &str) -> Result<Self> {
        let namespace = namespace.unwrap_or(cluster.client().default_namespace()).to_owned();
        for (what, name) in [("namespace", namespace.as_str()), ("set", name)] {
            if !is_domain(name) || name.len() > 63 {
                return Err(Error::Usage(format!(
                    "{name:?} cannot name a {what}; use at most 63 lower-case letters, digits and '-'"
                )));
            }
        }
        Ok(Self {
            cluster,
            inventory: Inventory::new(&namespace, name),
            prune: false,
            allow_empty: false,
            adopt: false,
            replace: false,
            wait: false,
            fail_on: Vec::new(),
            timeout: Duration::from_secs(300),
            report: Arc::new(|_| {}),
        })
    }

    /// Whether members that are no longer desired are deleted. Otherwise they stay members.
    #[must_use]
    pub fn prune(self, prune: bool) -> Self {
        Self { prune, ..self }
    }

    /// Whether pruning goes ahead although a folder of the input holds an empty file, as a
    /// generator that failed leaves it. A path that is given and holds no object still stops it.
    #[must_use]
    pub fn allow_empty(self, allow_empty: bool) -> Self {
        Self { allow_empty, ..self }
    }

    /// Whether existing objects that belong to nobody are taken over. With it, pruning and
    /// [`delete`](Self::delete) also remove those that have the set's marks, as after a restore.
    #[must_use]
    pub fn adopt(self, adopt: bool) -> Self {
        Self { adopt, ..self }
    }

    /// Whether an object is deleted and created again when an immutable field changes.
    #[must_use]
    pub fn replace(self, replace: bool) -> Self {
        Self { replace, ..self }
    }

    /// Has an apply or a dry-run fail with [`Error::Impact`], before the first write, for each
    /// change that has one of these impacts.
    #[must_use]
    pub fn fail_on(self, impacts: impl IntoIterator<Item = Impact>) -> Self {
        Self { fail_on: impacts.into_iter().collect(), ..self }
    }

    /// Whether an apply waits for every object to be ready, and prunes only then.
    #[must_use]
    pub fn wait(self, wait: bool) -> Self {
        Self { wait, ..self }
    }

    /// How long to wait for readiness, and for each deleted object to go. It is 5 minutes by default.
    #[must_use]
    pub fn timeout(self, timeout: Duration) -> Self {
        Self { timeout, ..self }
    }

    /// Calls `report` as an apply or a delete goes on.
    #[must_use]
    pub fn on_progress(self, report: impl Fn(Progress<'_>) + Send + Sync + 'static) -> Self {
        Self { report: Arc::new(report), ..self }
    }

    /// [`apply`](Self::apply) without the writes: it sends dry-runs, and stores nothing. `done` is
    /// what `apply` would do, and `result` is an error exactly when that would fail before its
    /// first write. A plan that is refused as a whole is still there to be shown.
    pub async fn dry_run(&self, manifests: impl Into<Manifests>) -> Applied {
        match self.plan_and_check(manifests.into()).await {
            Ok((planned, result)) => Applied { done: planned.plan, result },
            Err(error) => Applied { done: Plan::default(), result: Err(error) },
        }
    }

    /// The plan of a [`dry_run`](Self::dry_run) in which [`replace`](Self::replace) is on, so that
    /// a replacement is shown whether or not this set allows it.
    ///
    /// # Errors
    ///
    /// If there are no objects, or one is malformed, rejected, someone else's, or needs a
    /// replacement that cannot be allowed.
    pub async fn plan(&self, manifests: impl Into<Manifests>) -> Result<Plan> {
        let Applied { done, result } = self.clone().replace(true).dry_run(manifests).await;
        result.map(|()| done)
    }

    /// Makes the set hold these objects. Conflicts, and objects that the server would refuse, are
    /// found before anything is written, as far as a dry-run can tell.
    pub async fn apply(&self, manifests: impl Into<Manifests>) -> Applied {
        let mut done = Plan::default();
        let result = self.run_apply(manifests.into(), &mut done).await;
        Applied { done, result }
    }

    /// Deletes the members in reverse order, and then the inventory unless members were kept.
    /// A set that does not exist is no error.
    pub async fn delete(&self) -> Applied {
        let mut done = Plan::default();
        let result = self.run_delete(&mut done).await;
        Applied { done, result }
    }

    /// Watches the members and their built-in relations, in the kinds and namespaces that the
    /// inventory lists now.
    ///
    /// # Errors
    ///
    /// If the set does not exist.
    pub async fn watch(&self) -> Result<Watch> {
        let inventory = StoredInventory::read(&self.cluster, &self.inventory).await?;
        if !inventory.is_stored() {
            return Err(Error::Usage(format!(
                "there is no {self}; check the name and the namespace"
            )));
        }
        let (owner, scope) =
            (self.inventory.owner(), Scope::namespaces(inventory.listed.namespaces()));
        let members = Expression::Equal(names::SET_MEMBER.into(), self.inventory.id());
        let mut targets = Vec::new();
        for (group, kind) in inventory.listed.kinds() {
            let target = |served: Served| Target {
                selector: members.clone().into(),
                ..Target::all(served.kind, scope.clone())
            };
            targets.extend(self.cluster.any_version(group, kind).await?.map(target));
        }
        Ok(watch::matching(&self.cluster, targets, move |live| owner.claim(live) == Claim::Ours))
    }

    /// Whether `change` is about the Namespace that holds the inventory.
    fn is_own_namespace(&self, change: &Change) -> bool {
        change.key().group_kind() == ("", "Namespace")
            && change.key().name == self.inventory.namespace()
    }
}

/// Prints as `set NAMESPACE/NAME`.
impl fmt::Display for Set {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "set {}", self.inventory)
    }
}

impl fmt::Debug for Set {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "Set({})", self.inventory)
    }
}
