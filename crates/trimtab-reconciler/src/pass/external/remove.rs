//! Deletes one recorded thing, if it is provably the parent's.

use std::time::Duration;

use serde::Deserialize;
use tokio::time::Instant;
use trimtab_controller::{Error, Result};
use trimtab_core::Change;

use super::{
    records,
    session::{Id, Session, id_of, name_of, to_json},
};
use crate::{
    Context, External, FoundBy, Parent,
    decide::external::{Claim, Last, change, look_again},
    external::inventory::Record,
};

/// How soon a thing that is being deleted is looked at again.
const RECHECK: Duration = Duration::from_secs(2);

/// Succeeds once the record can go. A preview returns the delete, and does not make it.
pub(super) async fn run<P: Parent, D: Send + 'static, E: External<P, D>>(
    hooks: &E,
    cx: &Context<P, D>,
    record: &Record,
) -> Result<Option<Change>> {
    let key = E::Key::deserialize(&record.key).map_err(|error| {
        Error::permanent(error)
            .context(format_args!("cannot decode the key of {}", record.identity()))
    })?;
    let inventory = records::load(cx).await?;
    let id = match E::FOUND_BY {
        FoundBy::Id => Some(id_of(cx, &inventory, record, &name_of::<P, D, E>(&key))?),
        _ => None,
    };
    if matches!(id, Some(Id::None)) {
        return Ok(None);
    }
    let mut session = Session::open(hooks, cx, &inventory, record, key).await?;
    if let Some(Id::Known(id) | Id::Given(id)) = &id {
        session.thing.id = Some(id.clone());
    }
    let Session { client, thing, name, .. } = &session;
    let deleted_at =
        session.recent(|it| if let Last::Deleted(at) = it.last { Some(at) } else { None });
    let Some(live) = session.observe().await? else {
        return match id {
            Some(Id::Given(id)) if deleted_at.is_none() => Err(session.unknown_id(&id)),
            _ => session.believe_absence().map(|()| None),
        };
    };
    match session.claim(&live, true) {
        Claim::Ours => {}
        Claim::OursByAnotherKey => return Ok(None),
        _ => {
            records::leave(cx, name, "it does not have this parent's mark");
            return Ok(None);
        }
    }
    let delete = change(name, Some(&to_json(&live.state)?), None);
    if cx.pass().is_preview() {
        return Ok(Some(delete));
    }

    if deleted_at.is_none_or(|at| look_again(at, E::VISIBLE_WITHIN, Instant::now()).is_none()) {
        session.pace().await?;
        session.write("delete", hooks.delete(client, thing, &live)).await?;
        session.recent(|it| it.last = Last::Deleted(Instant::now()));
        if deleted_at.is_none() {
            cx.pass().changed(cx.step_name(), &delete);
        }
        if session.observe().await?.is_none() {
            return Ok(None);
        }
    }
    Err(Error::wait(format!("{name} is still being deleted")).after(RECHECK))
}
