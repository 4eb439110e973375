//! Fills in a child's content when the child is missing, or its rotation is asked for.

use std::marker::PhantomData;

use trimtab_controller::{Error, Result};
use trimtab_core::{
    Action, Change, Object,
    internal::{applying::source_of, changes::add_note},
    names,
};
use trimtab_runtime::{Error as RuntimeError, Kind, Runtime};

use crate::{
    Child, Context, Parent,
    callbacks::{Call, Revise},
};

pub(crate) struct Generator<K, F>(pub(crate) F, pub(crate) PhantomData<fn(K)>);

/// The annotation is stored in the write that stores the content, so each value rotates once.
pub(super) fn is_rotation(change: &Change) -> bool {
    let asked = change.desired().and_then(|it| it.object().annotation(names::ROTATION));
    let done = change.live().and_then(|live| live.annotation(names::ROTATION));
    change.action() == Action::Update && asked.is_some() && asked != done
}

impl<P: Parent, D: Send + 'static, K: Child, F, Fut> Revise<P, D> for Generator<K, F>
where
    F: Fn(Context<P, D>, K) -> Fut + Send + Sync,
    Fut: Future<Output = Result<K>> + Send,
{
    fn revise<'a>(
        &'a self,
        cx: &'a Context<P, D>,
        change: &'a mut Change,
    ) -> Call<'a, Option<Error>> {
        Box::pin(async move {
            let (key, rotates) = (change.key().clone(), is_rotation(change));
            let is_due = rotates || change.action() == Action::Create;
            let Some(blank) = change.desired().filter(|_| is_due).map(source_of) else {
                return Ok(None);
            };
            if cx.pass().is_preview() {
                add_note(
                    change,
                    format!("its content is generated{}", if rotates { " anew" } else { "" }),
                );
                return Ok(None);
            }
            match change.live() {
                Some(live) if rotates => confirm(cx, live).await?,
                Some(_) => return Err(RuntimeError::Lingering(key).into()),
                None => {}
            }

            let generated = (self.0)(cx.clone(), blank.parse()?).await;
            let generated = Object::from_typed(&generated.map_err(|it| it.context(&key))?)?;
            let rotation = |it: &Object| it.annotation(names::ROTATION).map(str::to_owned);
            if *generated.key() != key || rotation(&generated) != rotation(blank) {
                return Err(Error::permanent(format!(
                    "the generator of {key} has dropped its metadata; edit the object that it is given"
                )));
            }
            let mut policy = cx.policy();
            policy.create_once = !rotates;
            cx.replan(change, generated, policy).await.map(|()| None)
        })
    }
}

/// A cache that lags may not show that the child has been rotated already.
async fn confirm<P: Parent, D: Send + 'static>(cx: &Context<P, D>, live: &Object) -> Result<()> {
    let (cluster, key) = (cx.pass().cluster(), live.key());
    let now = cluster.read(&Kind::from(live), key.namespace.as_deref(), &key.name).await?;
    match now.is_some_and(|now| now.resource_version() == live.resource_version()) {
        true => Ok(()),
        false => Err(RuntimeError::Stale(format!("rotate {key}")).into()),
    }
}
