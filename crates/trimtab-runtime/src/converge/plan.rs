use std::collections::HashSet;

use trimtab_core::{
    Action, Answer, Change, Claim, Desired, Mode, Object, ObjectKey, Plan, Preparation, classify,
    merge_managers, printable,
};

use super::{Convergence, Depth, all, definitions::defined_by};
use crate::{
    Error, Kind, Result, Served, Store,
    apply::Expect,
    takeover::{self, CLIENT_SIDE, MANIFEST_MANAGERS},
};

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
                (true, Some(namespace)) if !trimtab_core::names::is_domain(&namespace) => {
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
        kinds.extend(all(others.iter().map(|kind| self.cluster.require(kind)).collect()).await?);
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

        let (mut desired, mut live, mut adopted) = (Vec::new(), Vec::new(), HashSet::new());
        for (object, found) in objects.into_iter().zip(found) {
            if let Some((_, true)) = &found {
                adopted.insert(object.key().clone());
            }
            let found = found.map(|(live, _)| live);
            desired.push(self.prepare(served(&object), object, found.as_ref())?);
            live.extend(found);
        }
        // Whoever reviews the plan must see a replacement as one, and only the server can tell.
        let is_forced = self.policy.mode == Mode::Always && self.policy.depth != Depth::Quick;
        let mode = if is_forced { Mode::DryRun } else { self.policy.mode };
        let classified = classify(mode, desired, live, &self.memory.0.lock())?;

        let asks = match self.policy.depth {
            Depth::Quick => self.policy.mode == Mode::DryRun,
            Depth::Review | Depth::Preview => true,
            Depth::Local => false,
        };
        // The server would judge these by a definition that is about to be replaced.
        let redefined =
            classified.questions().flat_map(|(desired, _)| defined_by(desired.object()));
        let redefined: Vec<_> = redefined.map(|served| served.kind).collect();
        let questions = classified.questions().filter(|_| asks).map(|(desired, live)| {
            let (served, adopts) = (served(live), adopted.contains(live.key()));
            let is_redefined = redefined.contains(&served.kind);
            async move {
                match self.ask(served, desired, live, adopts).await {
                    Err(Error::Invalid { .. }) if is_redefined => Ok(None),
                    answer => Ok(Some((desired.key().clone(), answer?))),
                }
            }
        });
        let answers = all(questions.collect()).await?;
        let mut plan = classified.answer(answers.into_iter().flatten(), &mut self.memory.0.lock());

        for change in plan.entries_mut() {
            if adopted.contains(change.key()) {
                change.adopt();
            }
            if is_forced && !self.policy.create_once {
                change.force();
            }
            self.note_takeover(change);
        }
        if self.policy.depth == Depth::Preview {
            self.try_creates(&plan).await?;
        }
        Ok(plan)
    }

    /// The live object, and whether it would be adopted.
    async fn find(
        &self,
        served: &Served,
        object: &Object,
        given: &[Object],
    ) -> Result<Option<(Object, bool)>> {
        let store = self.store(object)?;
        store.synced().await?;
        let given = given.iter().find(|live| live.key() == object.key()).cloned();
        let live = match given.or_else(|| store.get(object.key()).map(|cached| cached.object())) {
            Some(live) => Some(live),
            None if self.policy.depth == Depth::Quick => None,
            None => self.refresh(served, object).await?,
        };
        live.map(|live| Ok((live.clone(), self.admit(&live)?))).transpose()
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
            Claim::Manager(manager) if former.contains(&manager.as_str()) => Ok(true),
            Claim::Manager(manager) => Err(Error::Foreign {
                key: key().into(),
                owner: format!("the field manager {}", printable(&manager)),
            }),
            Claim::Other(owner) => Err(Error::Foreign { key: key().into(), owner }),
            Claim::Nobody
                if self.policy.adopt
                    || merge_managers(live, self.owner.manager(), &former).is_some() =>
            {
                Ok(true)
            }
            // A takeover that got the former manager's fields, and was cut off before its apply.
            Claim::Nobody if !former.is_empty() && self.owner.has_applied_unmarked(live) => {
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
        Ok(self
            .policy
            .left
            .iter()
            .fold(how, |how, pointer| how.leave(pointer))
            .prepare(object, live)?)
    }

    /// The managers whose fields become ours.
    pub(super) fn former_managers(&self, adopts: bool) -> Vec<&str> {
        let named = self.policy.former_managers.iter().map(String::as_str);
        let manifests = MANIFEST_MANAGERS.iter().copied().filter(|_| adopts);
        named.chain(manifests).chain([CLIENT_SIDE]).collect()
    }

    /// An object that still has a former manager is an update, whatever its content.
    pub(super) fn note_takeover(&self, change: &mut Change) {
        let former = self.former_managers(change.adopts());
        if change.live().is_some_and(|live| {
            !takeover::operations(live, self.owner.manager(), &former).is_empty()
        }) {
            change.force();
        }
    }

    async fn ask(
        &self,
        served: &Served,
        desired: &Desired,
        live: &Object,
        adopts: bool,
    ) -> Result<Answer> {
        let (manager, former) = (self.owner.manager(), self.former_managers(adopts));
        // As the apply will see it, so that left fields and create-once content are carried.
        let taken = takeover::locally(live, manager, &former)?;
        let desired =
            &taken.as_ref().map_or(Ok(desired.clone()), |taken| desired.rebase(Some(taken)))?;
        let stored = async {
            let stored = self.cluster.write(served, desired, Expect::This(live), true).await?;
            match taken {
                Some(_) => self.cluster.predict_takeover(&stored, manager, &former).await,
                None => Ok(stored),
            }
        };
        match stored.await {
            Err(Error::Immutable { fields, .. }) => {
                self.cluster.check_successor(served, desired).await?;
                Ok(Answer::Immutable(fields))
            }
            stored => Ok(Answer::Stored(stored?)),
        }
    }

    /// Dry-runs the creates that depend on nothing else in the plan.
    async fn try_creates(&self, plan: &Plan) -> Result<()> {
        let creates = || {
            plan.with(Action::Create).filter(|it| it.live().is_none()).filter_map(Change::desired)
        };
        let defined: Vec<_> =
            plan.to_apply().flat_map(|it| defined_by(it.object())).map(|it| it.kind).collect();
        let is_namespace = |key: &&ObjectKey| key.group_kind() == ("", "Namespace");
        let namespaces: HashSet<_> =
            creates().map(Desired::key).filter(is_namespace).map(|key| &key.name).collect();
        let independent = creates().filter(|desired| {
            !defined.iter().any(|kind| kind.includes(desired.key()))
                && desired
                    .key()
                    .namespace
                    .as_ref()
                    .is_none_or(|namespace| !namespaces.contains(namespace))
        });
        let attempts = independent.map(|desired| async move {
            let served = self.cluster.require(&desired.object().into()).await?;
            match self.cluster.write(&served, desired, Expect::Nothing, true).await {
                // Admission looks up accounts, roles and classes, which this plan may be creating.
                Err(Error::Refused { code: 403 | 404, message, .. })
                    if message.contains("not found") =>
                {
                    Ok(())
                }
                stored => stored.map(drop),
            }
        });
        all(attempts.collect()).await.map(drop)
    }
}
