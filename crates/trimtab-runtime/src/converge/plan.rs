use std::collections::HashSet;

use trimtab_core::{
    Action, Answer, Change, Claim, Desired, Mode, Object, Plan, Preparation,
    internal::{
        changes::{add_to, adopt, classification_for, drop_live_tree, record_stored},
        deletion::{contains, is_container},
        handover::{MANIFEST_MANAGERS, has_manager},
        ownership::{has_applied_unmarked, is_restored, with_former_reference},
        text::printable,
    },
    names::{STAMP, is_domain},
};

use super::{
    CONCURRENCY, Convergence, Depth, all, defer::defer, definitions::defined_by, dry_run, in_order,
};
use crate::{Error, Kind, Result, Served, Store, takeover};

/// How the kinds of some objects are served.
struct Kinds(Vec<Served>);

impl Kinds {
    fn of(&self, object: &Object) -> &Served {
        let served = self.0.iter().find(|served| served.kind.describes(object));
        served.expect("it is one of the objects whose kinds were gathered")
    }
}

impl Convergence {
    /// Gives each object its final identity: a namespace if its kind has them, and none otherwise.
    ///
    /// # Errors
    ///
    /// If a kind is neither served nor defined among the objects.
    pub async fn locate(&self, mut objects: Vec<Object>) -> Result<Vec<Object>> {
        let kinds = self.kinds(&objects).await?;
        for object in &mut objects {
            let given = object.key().namespace.clone().or_else(|| self.policy.namespace.clone());
            match (kinds.of(object).namespaced, given) {
                (false, _) => object.set_namespace(None),
                (true, Some(namespace)) if !is_domain(&namespace) => {
                    return Err(Error::Usage(format!(
                        "{}: {namespace:?} cannot name a namespace; use lower-case letters, digits and '-'",
                        object.key()
                    )));
                }
                (true, Some(namespace)) => object.set_namespace(Some(&namespace)),
                (true, None) => {
                    return Err(Error::Usage(format!(
                        "{} has no namespace; set metadata.namespace",
                        object.key()
                    )));
                }
            }
        }
        Ok(objects)
    }

    async fn kinds(&self, objects: &[Object]) -> Result<Kinds> {
        let mut kinds: Vec<_> = objects.iter().flat_map(defined_by).collect();
        let mut others = Vec::<Kind>::new();
        for object in objects {
            if !kinds.iter().map(|it| &it.kind).chain(&others).any(|kind| kind.describes(object)) {
                let listed = self.live.iter().map(Store::kind).find(|it| it.describes(object));
                others.push(listed.cloned().unwrap_or_else(|| object.into()));
            }
        }
        let mut unknown = Vec::new();
        for kind in &others {
            match self.cluster.discovery.known(kind) {
                Some(served) => kinds.push(served),
                None => unknown.push(self.cluster.require(kind)),
            }
        }
        kinds.extend(all(unknown).await?);
        Ok(Kinds(kinds))
    }

    /// Finds out what it takes for the [located](Self::locate) objects to exist as given. It
    /// writes nothing, and plans no deletes: see [`unwanted`](Self::unwanted).
    ///
    /// # Errors
    ///
    /// If any object is malformed, rejected or someone else's. There is no partial plan.
    pub async fn plan(&self, objects: Vec<Object>) -> Result<Plan> {
        self.plan_against(objects, &[]).await
    }

    /// As [`plan`](Self::plan), with `given` in place of the stores' objects of the same identity.
    ///
    /// # Errors
    ///
    /// As [`plan`](Self::plan).
    pub async fn plan_against(&self, objects: Vec<Object>, given: &[Object]) -> Result<Plan> {
        let kinds = self.kinds(&objects).await?;
        let served = |object: &Object| kinds.of(object);
        let found =
            all(objects.iter().map(|object| self.find(served(object), object, given)).collect())
                .await?;

        // A Namespace or a definition that is made again comes back empty.
        let going =
            found.iter().flatten().filter(|it| it.is_terminating() && is_container(it.key()));
        let going: Vec<_> = going.cloned().collect();

        // Whoever reviews the plan must see a replacement as one, and only the server can tell.
        let is_forced = self.policy.mode == Mode::Always && self.policy.depth != Depth::Quick;
        let mode = if is_forced { Mode::DryRun } else { self.policy.mode };
        let (mut classified, mut conflicts) = (classification_for(&objects)?, Vec::new());
        let (mut adopted, mut taken_over) = (HashSet::new(), HashSet::new());
        for (object, live) in objects.into_iter().zip(found) {
            let adopts = match live.as_ref().map_or(Ok(false), |live| self.admit(live)) {
                Ok(adopts) => adopts,
                Err(conflict) => {
                    conflicts.push(conflict);
                    continue;
                }
            };
            let live = live.filter(|_| !going.iter().any(|it| contains(it, object.key())));
            if let Some(live) = &live {
                adopted.extend(adopts.then(|| live.key().clone()));
                taken_over.extend(self.is_takeover_due(live, adopts).then(|| live.key().clone()));
            }
            let desired = self.prepare(served(&object), object, live.as_ref())?;
            let change = add_to(&mut classified, mode, desired, live, &self.memory.0.lock());
            if change.action() == Action::Unchanged && self.is_for_set() {
                drop_live_tree(change);
            }
        }
        Error::join(conflicts)?;

        let asks = match self.policy.depth {
            Depth::Quick => self.policy.mode == Mode::DryRun,
            Depth::Review | Depth::Preview => true,
            Depth::Local => false,
        };
        let questions = classified.questions().filter(|_| asks).map(|(desired, live)| {
            let former = self.former_managers(live, adopted.contains(live.key()));
            let served = served(desired.object());
            async move {
                (
                    desired.key().clone(),
                    dry_run::update(&self.cluster, served, desired, live, &former).await,
                )
            }
        });
        let (mut answers, mut refusals) = (Vec::new(), Vec::new());
        for (key, answer) in in_order(CONCURRENCY, questions.collect()).await {
            match answer {
                Ok(answer) => answers.push((key, answer)),
                Err(error) => refusals.push((key, error)),
            }
        }
        let is_new_replacement = answers.iter().any(|(_, it)| matches!(it, Answer::Immutable(_)));
        let mut plan = classified.answer(answers, &mut self.memory.0.lock());
        if is_new_replacement {
            refusals.extend(Box::pin(dry_run::replacements(&self.cluster, &plan)).await?);
            // So that the next plan finds a refusal too.
            self.memory.retain(|key| refusals.iter().all(|(refused, _)| refused != key));
        }

        for change in plan.entries_mut() {
            if adopted.contains(change.key()) {
                adopt(change);
            }
            if (is_forced && !self.policy.create_once) || taken_over.contains(change.key()) {
                change.force();
            }
        }
        // Only the server can say whether such a forced update restarts a workload.
        let is_unanswered = |change: &&mut Change| {
            asks && change.action() == Action::Update
                && change.key().group == "apps"
                && change.outcome().is_none()
                && refusals.iter().all(|(refused, _)| refused != change.key())
        };
        let forced = plan.entries_mut().iter_mut().filter(is_unanswered);
        all(forced.map(|change| self.find_outcome(change)).collect()).await?;
        if self.policy.depth == Depth::Preview {
            refusals.extend(dry_run::creates(&self.cluster, &plan).await?);
        }
        if !refusals.is_empty() {
            Box::pin(defer(&self.cluster, &mut plan, refusals)).await?;
        }
        // A create-once object keeps all that it has, so none of its fields is left over.
        let names_fields = asks && !self.policy.create_once;
        let is_restored = |change: &&mut Change| {
            names_fields
                && change.adopts()
                && change.live().is_some_and(|it| is_restored(&self.owner, it))
        };
        let restored = plan.entries_mut().iter_mut().filter(is_restored);
        all(restored.map(|change| dry_run::note_restored_fields(&self.cluster, change)).collect())
            .await?;
        Ok(plan)
    }

    async fn find_outcome(&self, change: &mut Change) -> Result<()> {
        let Some((desired, live)) = change.desired().zip(change.live()) else { return Ok(()) };
        let served = self.cluster.require(&desired.object().into()).await?;
        let former = self.former_managers(live, change.adopts());
        let answer = Box::pin(dry_run::update(&self.cluster, &served, desired, live, &former));
        if let Answer::Stored(stored) = answer.await? {
            record_stored(change, stored);
            change.force();
        }
        Ok(())
    }

    /// The change for an object whose live form cannot be read, which is taken for a create.
    pub(crate) async fn plan_unread(&self, object: Object) -> Result<Change> {
        let served = self.cluster.require(&Kind::from(&object)).await?;
        Ok(Change::apply(self.prepare(&served, object, None)?, None))
    }

    /// The live object.
    async fn find(
        &self,
        served: &Served,
        object: &Object,
        given: &[Object],
    ) -> Result<Option<Object>> {
        let store = self.store(object)?;
        store.synced().await?;
        if let Some(given) = given.iter().find(|live| live.key() == object.key()) {
            return Ok(Some(given.clone()));
        }
        if !(self.confirms && store.doubts(object.key())) {
            let cached = store.get(object.key()).map(|cached| cached.object());
            if cached.is_some()
                || self.policy.depth == Depth::Quick
                || store.found_kind_unserved().await
            {
                return Ok(cached);
            }
        }
        Box::pin(self.refresh(served, object)).await
    }

    /// Decides whether we may write to `live`, and says whether that would adopt it.
    pub(super) fn admit(&self, live: &Object) -> Result<bool> {
        let key = || live.key().clone();
        let former: Vec<_> = self.policy.former_managers.iter().map(String::as_str).collect();
        match self.owner.claim(live) {
            Claim::Ours => Ok(false),
            // Nothing is written to it; its successor is made once it has gone.
            _ if live.is_terminating() => Ok(false),
            Claim::Predecessor => Err(Error::Uncollected(key())),
            _ if is_restored(&self.owner, live) => Ok(true),
            Claim::Manager(manager) if former.contains(&manager.as_str()) => Ok(true),
            Claim::Manager(manager) => Err(Error::Foreign {
                key: key().into(),
                owner: format!("the field manager {}", printable(&manager)),
            }),
            Claim::Other(owner) => Err(Error::Foreign { key: key().into(), owner }),
            Claim::Nobody
                if self.policy.adopt || has_manager(live, self.owner.manager(), &former) =>
            {
                Ok(true)
            }
            // A takeover that got the former manager's fields, and was cut off before its apply.
            Claim::Nobody if !former.is_empty() && has_applied_unmarked(&self.owner, live) => {
                Ok(true)
            }
            _ => Err(Error::Unowned(key())),
        }
    }

    fn prepare(
        &self,
        served: &Served,
        mut object: Object,
        live: Option<&Object>,
    ) -> Result<Desired> {
        self.owner.mark(&mut object, self.policy.lifetime);
        self.policy.labels.iter().for_each(|(name, value)| object.set_label(name, value));
        let how = Preparation::new(self.owner.manager())
            .status_is_subresource(served.has_status)
            .create_once(self.policy.create_once);
        let how = self.policy.left.iter().fold(how, |how, pointer| how.leave(pointer));
        // A new version of the parent's CRD is no reason to write to a child, so its owner reference
        // waits for the next edit. That takes a controller, whose finalizer deletes the child.
        if let Some(live) = live.filter(|_| self.writer.is_some())
            && let Some(former) = with_former_reference(&self.owner, &object, live)
            && let desired = how.prepare(former, Some(live))?
            && (desired.object().annotation(STAMP) == live.annotation(STAMP)
                || desired.is_proved_by(live))
        {
            return Ok(desired);
        }
        Ok(how.prepare(object, live)?)
    }

    /// The managers whose fields of `live` become ours, besides client-side apply.
    pub(super) fn former_managers(&self, live: &Object, adopts: bool) -> Vec<&str> {
        let named = self.policy.former_managers.iter().map(String::as_str);
        // Whatever restored an object also holds what controllers had set in it.
        let adopts = adopts && !is_restored(&self.owner, live);
        named.chain(MANIFEST_MANAGERS.iter().copied().filter(|_| adopts)).collect()
    }

    /// An object that still has a former manager is an update, whatever its content.
    pub(super) fn is_takeover_due(&self, live: &Object, adopts: bool) -> bool {
        takeover::is_due(live, self.owner.manager(), &self.former_managers(live, adopts))
    }
}
