//! Makes one thing as desired: observe, record, create or update, and observe again.

use std::time::Duration;

use tokio::time::Instant;
use trimtab_controller::{Error, Result, internal::PassExt};
use trimtab_core::{Change, Plan, internal::changes};

use super::{
    records::{self, Moment},
    session::{Id, Live, Session, id_of, name_of, to_json},
};
use crate::{
    Context, External, FoundBy, Parent,
    decide::{
        external::{Claim, Last, Recent, change, look_again},
        outcome::Wanted,
        report::require_ready,
    },
    external::inventory::{Inventory, Record},
    pass::pacing,
};

/// How soon a thing that is not ready is looked at again.
const RECHECK: Duration = Duration::from_secs(5);

/// Returns the thing's readiness. A preview puts its change into `planned`, and writes nothing.
pub(super) async fn run<P: Parent, D: Send + 'static, E: External<P, D>>(
    hooks: &E,
    cx: &Context<P, D>,
    wanted: &mut Wanted,
    planned: &mut Plan,
) -> Result<Result<()>> {
    let Some(options) = cx.node().and_then(|node| node.external.as_ref()) else {
        return Ok(Ok(()));
    };
    cx.pass().poll_within(options.poll);
    let (key, desired) = hooks.desired(cx).await?;
    let (step, kind, kept) = (cx.step_name().to_owned(), E::KIND.to_owned(), cx.notes().is_kept);
    let record = Record { step, kind, key: to_json(&key)?, id: None, kept };
    wanted.desired.insert(record.identity());
    let inventory = records::load(cx).await?;

    let live = if options.only_observes {
        let session = Session::open(hooks, cx, &inventory, &record, key).await?;
        let missing =
            || Error::wait(format!("{} does not exist", session.name)).with_reason("InputMissing");
        (session.observe().await?.ok_or_else(missing)?, session.name.clone())
    } else {
        cx.claim(&record.identity())?;
        let id = match E::FOUND_BY {
            FoundBy::Id => Some(id_of(cx, &inventory, &record, &name_of::<P, D, E>(&key))?),
            _ => None,
        };
        let session = Session::open(hooks, cx, &inventory, &record, key).await?;
        let name = session.name.clone();
        let is_recorded = inventory.find(&record).is_some();
        let mut work =
            Work { session, desired, record, is_recorded, adopts: options.adopts, planned };
        let Some(live) = work.converge(id).await? else {
            wanted.is_complete = true;
            return Ok(Ok(()));
        };
        (live, name)
    };
    let (live, name) = live;
    wanted.is_complete = true;
    cx.published().set_outputs(cx.step(), Box::new(live.outputs));
    let readiness = require_ready(&[(&name, live.readiness)]);
    Ok(readiness.map_err(|it| if it.is_wait() { it.after(RECHECK.min(options.poll)) } else { it }))
}

struct Work<'a, P: Parent, D: Send + 'static, E: External<P, D>> {
    session: Session<'a, P, D, E>,
    desired: E::State,
    record: Record,
    is_recorded: bool,
    adopts: bool,
    planned: &'a mut Plan,
}

impl<P: Parent, D: Send + 'static, E: External<P, D>> Work<'_, P, D, E> {
    /// Returns the thing as it is now. In a preview there may be none yet.
    async fn converge(&mut self, id: Option<Id>) -> Result<Option<Live<P, D, E>>> {
        let (cx, found) = (self.session.cx, self.find(id).await?);
        let is_new = found.is_none();
        let live = match found {
            Some(live) => live,
            None if cx.pass().is_preview() => {
                self.report(self.creation()?);
                return Ok(None);
            }
            None => self.create().await?,
        };

        let claim = self.session.claim(&live, self.is_recorded);
        if claim == Claim::Other || (claim == Claim::Nobody && !self.adopts) {
            return Err(self.conflict(claim));
        }
        self.store(Moment::Routine, claim == Claim::Nobody && !E::STORES_MARK).await?;
        if self.is_settled(&live) {
            cx.memory().external.recent.lock().remove(&self.record.identity());
            return Ok(Some(live));
        }
        let (before, after) = (to_json(&live.state)?, to_json(&self.desired)?);
        let mut update = change(&self.session.name, Some(&before), Some(&after));
        match claim {
            Claim::Nobody => changes::adopt(&mut update),
            Claim::OursByAnotherKey => {
                changes::add_note(&mut update, "it is known by a new key".into())
            }
            _ => {}
        }
        cx.declare_impact(&mut update);
        if cx.pass().is_preview() {
            self.report(update);
            return Ok(Some(live));
        }
        if !is_new && pacing::holds_back(cx, &update) {
            return Ok(Some(live));
        }

        self.await_update(&after)?;
        self.session.pace().await?;
        cx.pass().confirm_parent(true).await?;
        let Session { hooks, client, thing, .. } = &self.session;
        self.session.write("update", hooks.update(client, thing, &live, &self.desired)).await?;
        self.session.recent(|it| it.last = Last::Updated(after.clone(), Instant::now()));
        // To its user, what a create left to an update is part of the create.
        if !is_new {
            self.report(update);
        }
        match self.session.observe().await? {
            Some(live) if self.is_settled(&live) => {
                cx.memory().external.recent.lock().remove(&self.record.identity());
                Ok(Some(live))
            }
            _ => {
                self.await_update(&after)?;
                let name = &self.session.name;
                Err(Error::retry(format!(
                    "{name} was updated, and is not observed as desired and marked"
                )))
            }
        }
    }

    /// The thing, or `None` once it is known to be absent.
    async fn find(&mut self, id: Option<Id>) -> Result<Option<Live<P, D, E>>> {
        let given = match id {
            Some(Id::None) => return Ok(None),
            Some(Id::Given(id)) => Some(self.set_id(id)),
            Some(Id::Known(id)) => {
                self.set_id(id);
                self.store(Moment::Routine, false).await?;
                None
            }
            None => None,
        };
        match (self.session.observe().await?, given) {
            (None, Some(id)) => Err(self.session.unknown_id(&id)),
            (None, None) if self.is_recorded => self.require_absence().map(|()| None),
            (found, _) => Ok(found),
        }
    }

    fn set_id(&mut self, id: String) -> String {
        (self.session.thing.id, self.record.id) = (Some(id.clone()), Some(id.clone()));
        id
    }

    fn require_absence(&self) -> Result<()> {
        self.session.believe_absence()?;
        if self.session.recent(|it| it.last != Last::Created) {
            return Ok(());
        }
        // An `observe` that never finds it must not lead to a create in every pass.
        self.session.recent(|it| it.last = Last::NothingMade);
        let name = &self.session.name;
        Err(Error::permanent(format!(
            "{name} was created, and is not found; it will be created again"
        ))
        .with_reason("NotFound"))
    }

    fn creation(&self) -> Result<Change> {
        let mut creation = change(&self.session.name, None, Some(&to_json(&self.desired)?));
        if self.is_recorded && self.session.recent(|it| it.last != Last::NothingMade) {
            changes::add_note(&mut creation, "it is recorded, but missing".into());
        }
        Ok(creation)
    }

    async fn create(&mut self) -> Result<Live<P, D, E>> {
        let (cx, created) = (self.session.cx, self.creation()?);
        // Nothing may come between the record and the call that would keep the call from being made.
        self.session.pace().await?;
        cx.pass().confirm_parent(true).await?;
        (self.session.thing.id, self.record.id) = (None, None);
        self.session.recent(|it| (it.last, it.id) = (Last::NothingMade, None));
        self.store(Moment::BeforeCreate, false).await?;
        self.session.recent(|it| *it = Recent::default());

        let Session { hooks, client, thing, .. } = &self.session;
        let id =
            match self.session.write("create", hooks.create(client, thing, &self.desired)).await {
                Err(refusal) if refusal.is_wait() || refusal.is_permanent() => {
                    self.session.recent(|it| it.last = Last::NothingMade);
                    // Here the record says more than where to look: that the thing is, or may be, ours.
                    if E::FOUND_BY == FoundBy::Id || !E::STORES_MARK {
                        records::edit(cx, Moment::AfterCreate, |all| all.forget(&self.record))
                            .await?;
                    }
                    return Err(refusal);
                }
                created => created?.filter(|_| E::FOUND_BY == FoundBy::Id),
            };
        self.session.recent(|it| (it.last, it.id) = (Last::Created, id.clone()));
        self.report(created);
        if E::FOUND_BY == FoundBy::Id {
            let Some(id) = id else {
                return Err(Error::permanent(
                    "`create` returned no id, and the thing is found by one",
                ));
            };
            self.set_id(id);
            records::edit(cx, Moment::AfterCreate, |all| all.record(&self.record)).await?;
        }
        match self.session.observe().await? {
            Some(live) => Ok(live),
            None => {
                Err(self.require_absence().err().unwrap_or_else(|| Error::retry("it is not found")))
            }
        }
    }

    /// Stores the finalizer and then the record, unless they are there.
    async fn store(&mut self, moment: Moment, may_be_known_by_old_key: bool) -> Result<()> {
        let (cx, record) = (self.session.cx, &self.record);
        if !record.kept {
            cx.add_finalizer().await?;
        }
        let edit = |all: &mut Inventory| {
            // Without marks, nothing tells whether the step's earlier things are this very one.
            if may_be_known_by_old_key {
                all.things.retain(|old| old.step != record.step);
            }
            all.record(record);
        };
        records::edit(cx, moment, edit).await?;
        self.is_recorded = true;
        Ok(())
    }

    fn is_settled(&self, live: &Live<P, D, E>) -> bool {
        live.state == self.desired && self.session.claim(live, true) == Claim::Ours
    }

    /// Waits while an update to this very state may only be late to show.
    fn await_update(&self, desired: &serde_json::Value) -> Result<()> {
        let delay = self.session.recent(|recent| match &recent.last {
            Last::Updated(asked, at) if asked == desired => {
                look_again(*at, E::VISIBLE_WITHIN, Instant::now())
            }
            _ => None,
        });
        delay.map_or(Ok(()), |delay| {
            Err(Error::wait(format!("{} does not show its update yet", self.session.name))
                .after(delay))
        })
    }

    fn conflict(&self, claim: Claim) -> Error {
        let (name, mark) = (&self.session.name, &self.session.thing.mark);
        let remedy = match E::STORES_MARK {
            true if self.is_recorded && claim == Claim::Nobody => {
                format!("if it is the one that this parent made, give it back its mark {mark}")
            }
            true => format!("choose another name, or give it the mark {mark} to hand it over"),
            false => "choose another name, or allow its adoption".to_owned(),
        };
        let whose = match claim {
            Claim::Other => {
                "belongs to another parent, perhaps in another cluster or a deleted namespace"
            }
            _ => "already exists and is not managed here",
        };
        Error::retry(format!("{name} {whose}; {remedy}")).with_reason("Conflict")
    }

    fn report(&mut self, change: Change) {
        let cx = self.session.cx;
        if cx.pass().is_preview() {
            return self.planned.extend([change]);
        }
        cx.pass().changed(cx.step_name(), &change);
        cx.notes().has_changed = true;
    }
}
