//! One step's connection to an outside system, for one thing in one pass.

use std::collections::HashMap;

use parking_lot::Mutex;
use serde_json::Value;
use tokio::sync::OnceCell;
use trimtab_controller::{
    Error, Result,
    internal::{Parked, PassExt},
};
use trimtab_core::ObjectKey;

use crate::{
    Context, External, Observed, Parent, Thing,
    decide::external::{Claim, Last, Recent, claim},
    external::{
        inventory::{GIVEN_ID, GROUP, Inventory, NO_ID, Record},
        limits::{Refusal, Turn},
    },
};

/// What is kept about one parent's things between passes.
#[derive(Default)]
pub(crate) struct Memory {
    pub(super) origin: OnceCell<String>,
    pub(super) recent: Mutex<HashMap<ObjectKey, Recent>>,
}

pub(super) type Live<P, D, E> =
    Observed<<E as External<P, D>>::State, <E as External<P, D>>::Outputs>;

pub(super) struct Session<'a, P: Parent, D: Send + 'static, E: External<P, D>> {
    pub(super) cx: &'a Context<P, D>,
    pub(super) hooks: &'a E,
    pub(super) client: E::Client,
    pub(super) thing: Thing<E::Key>,
    /// As plans and messages show it.
    pub(super) name: ObjectKey,
    identity: ObjectKey,
    owner: String,
    turn: Turn,
    _parked: Parked,
}

/// The thing as plans and messages show it.
pub(super) fn name_of<P: Parent, D: Send + 'static, E: External<P, D>>(key: &E::Key) -> ObjectKey {
    ObjectKey::new(GROUP, E::KIND, None, &key.to_string())
}

/// What is known of the id of a thing that is found by it.
pub(super) enum Id {
    Known(String),
    /// A user has given it, and it is yet to be checked.
    Given(String),
    /// No create has been sent, or a user has found that it made nothing.
    None,
}

/// Stalls if a create was sent and its answer lost.
pub(super) fn id_of<P: Parent, D: Send + 'static>(
    cx: &Context<P, D>,
    inventory: &Inventory,
    thing: &Record,
    name: &ObjectKey,
) -> Result<Id> {
    let (recorded, mark) = (inventory.find(thing), inventory.mark(thing));
    let annotation = format!("{GIVEN_ID}{}", cx.step_name());
    let recent =
        recorded.and_then(|it| cx.memory().external.recent.lock().get(&it.identity()).cloned());
    let recent = recent.unwrap_or_default();
    if let Some(id) = recent.id.or(recorded.and_then(|it| it.id.clone())) {
        return Ok(Id::Known(id));
    }
    match cx.pass().current().annotation(&annotation) {
        Some(NO_ID) => Ok(Id::None),
        Some(id) => Ok(Id::Given(id.to_owned())),
        None if recorded.is_none() || recent.last == Last::NothingMade => Ok(Id::None),
        None => Err(Error::permanent(format!(
            "{name} may have been created, but the answer with its id was lost; look for it in the \
             outside system, where its mark would be {mark}, and annotate this object with \
             {annotation}=ID, or {annotation}={NO_ID} if there is none"
        ))
        .with_reason("IdLost")),
    }
}

impl<'a, P: Parent, D: Send + 'static, E: External<P, D>> Session<'a, P, D, E> {
    pub(super) async fn open(
        hooks: &'a E,
        cx: &'a Context<P, D>,
        inventory: &Inventory,
        record: &Record,
        key: E::Key,
    ) -> Result<Self> {
        let system = hooks.system(cx, &key).await?;
        let _parked = cx.pass().park();
        let turn = cx
            .graph()
            .limits
            .turn(system.clone(), cx.pass().is_preview())
            .await
            .map_err(|it| refused(cx, it))?;
        let client = turn.call(hooks.connect(cx, &key)).await;
        Ok(Self {
            client: client.map_err(|error| explain(error, format_args!("connect to {system}")))?,
            name: name_of::<P, D, E>(&key),
            thing: Thing { key, mark: inventory.mark(record), id: None },
            identity: record.identity(),
            owner: inventory.owner.clone(),
            cx,
            hooks,
            turn,
            _parked,
        })
    }

    /// Waits until the next call may start.
    pub(super) async fn pace(&self) -> Result<()> {
        self.turn.pace().await.map_err(|it| refused(self.cx, it))
    }

    pub(super) async fn observe(&self) -> Result<Option<Live<P, D, E>>> {
        self.pace().await?;
        let (outside, call) =
            (self.cx.pass().outside(), self.hooks.observe(&self.client, &self.thing));
        let live = self.turn.call(outside.read(self.cx.step_name(), "observe", call)).await;
        let live = live.map_err(|error| explain(error, format_args!("read {}", self.name)))?;
        if live.is_some() {
            self.recent(Recent::saw_it);
        }
        Ok(live)
    }

    /// Makes a call that changes the thing. [`pace`](Self::pace) comes first.
    pub(super) async fn write<T: Send>(
        &self,
        verb: &str,
        call: impl Future<Output = Result<T>> + Send,
    ) -> Result<T> {
        let outside = self.cx.pass().outside();
        let result = self.turn.call(outside.write(self.cx.step_name(), verb, call)).await;
        result.map_err(|error| explain(error, format_args!("{verb} {}", self.name)))
    }

    pub(super) fn claim(&self, live: &Live<P, D, E>, is_recorded: bool) -> Claim {
        match E::STORES_MARK {
            true => claim(live.mark.as_deref(), &self.thing.mark, &self.owner),
            false if is_recorded => Claim::Ours,
            false => Claim::Nobody,
        }
    }

    pub(super) fn recent<T>(&self, visit: impl FnOnce(&mut Recent) -> T) -> T {
        visit(self.cx.memory().external.recent.lock().entry(self.identity.clone()).or_default())
    }

    /// Waits while a recorded thing that is not found may only be late to show.
    pub(super) fn believe_absence(&self) -> Result<()> {
        let doubt =
            self.recent(|it| it.doubt_absence(E::VISIBLE_WITHIN, tokio::time::Instant::now()));
        doubt.filter(|_| !self.cx.pass().is_preview()).map_or(Ok(()), |delay| {
            let within = humantime::format_duration(E::VISIBLE_WITHIN);
            Err(Error::wait(format!("{} is not found, and has up to {within} to show", self.name))
                .after(delay))
        })
    }

    pub(super) fn unknown_id(&self, id: &str) -> Error {
        let annotation = format!("{GIVEN_ID}{}", self.cx.step_name());
        Error::retry(format!(
            "no {} has the id {id:?}; correct the annotation {annotation}",
            E::KIND
        ))
        .with_reason("NotFound")
    }
}

pub(super) fn to_json(value: &impl serde::Serialize) -> Result<Value> {
    serde_json::to_value(value)
        .map_err(|error| Error::permanent(error).context("cannot encode a key or a state"))
}

fn explain(error: Error, attempt: std::fmt::Arguments<'_>) -> Error {
    error.context(format_args!("cannot {attempt}"))
}

fn refused<P: Parent, D: Send + 'static>(cx: &Context<P, D>, refusal: Refusal) -> Error {
    match refusal {
        Refusal::Hangs(error) => error,
        Refusal::Deferred(wait) => {
            cx.pass().defer();
            wait
        }
    }
}
