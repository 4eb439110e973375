//! `apply --prune` and `delete`, cut off around each of their writes.

use anyhow::{Result, ensure};
use futures::{StreamExt, TryStreamExt, stream};
use serde_json::json;
use trimtab_core::{Object, Plan};
use trimtab_runtime::Set;
use trimtab_testkit::{Fault, eventually};

use super::real_writes;
use crate::{
    fixtures::*,
    sets::{apply, inventory, listed, set, within},
};

#[derive(Clone, Copy, Debug, PartialEq)]
enum Input {
    Nothing,
    Red,
    Blue,
}

#[tokio::test]
async fn a_creation_that_is_cut_off_at_any_write_leaks_nothing() -> Result<()> {
    // The inventory, and four creates.
    sweep(Input::Nothing, Input::Red, 5).await
}

#[tokio::test]
async fn an_edit_that_is_cut_off_at_any_write_leaks_nothing() -> Result<()> {
    // The inventory twice, two creates, an update, two deletes, and both halves of a replacement.
    sweep(Input::Red, Input::Blue, 9).await
}

#[tokio::test]
async fn a_deletion_that_is_cut_off_at_any_write_leaks_nothing() -> Result<()> {
    // The inventory twice, and four members.
    sweep(Input::Blue, Input::Nothing, 6).await
}

async fn sweep(from: Input, to: Input, writes: usize) -> Result<()> {
    assert_eq!(crash([from, to, to], usize::MAX, Fault::Hang).await?, writes);
    let cuts = (1..=writes).flat_map(|at| [(at, Fault::Hang), (at, Fault::HoldAnswer)]);
    // Boxed, because a debug build copies these large futures in every adapter's frame.
    let trials = cuts
        .flat_map(|(at, fault)| [to, from].map(|end| Box::pin(crash([from, to, end], at, fault))));
    let crashes: Vec<_> = stream::iter(trials).buffer_unordered(4).try_collect().await?;
    // As the testkit's sweep reports, for `cargo xtask sweep`.
    println!("sweep: recovered from {} crashes (0 missed, 0 untried)", crashes.len());
    Ok(())
}

/// Cuts the change `from` one input `to` another off at a write, and then goes to `end` in full.
/// Returns how many writes the run that was cut off had begun.
async fn crash([from, to, end]: [Input; 3], at: usize, fault: Fault) -> Result<usize> {
    let case = format!("{from:?} to {to:?}, {fault:?} at write {at}, and then to {end:?}");
    let yard = Yard::new().await?;
    let far = yard.cluster.namespace().await?;
    let shop = set(&yard, "shop").replace(true);
    go(&shop, &from.objects(&far)).await?;

    yard.tap.clear();
    let cut = yard.tap.inject(real_writes().nth(at), fault);
    let objects = to.objects(&far);
    tokio::select! {
        done = go(&shop, &objects) => assert_eq!((done?.has_changes(), at), (true, usize::MAX)),
        _ = cut.hit() => {}
    }
    let writes = yard.tap.writes().iter().filter(|write| !write.dry_run).count();

    let wanted = end.objects(&far);
    // The server may still be working on a write that left beside the one that was cut off.
    eventually(&case, || async {
        let done = go(&shop, &wanted).await?;
        ensure!(!done.has_changes(), "{}", done.summary());
        Ok(())
    })
    .await;
    let colour = |object: &Object| object.value()["data"]["colour"].clone();
    for object in [Input::Red, Input::Blue].iter().flat_map(|input| input.objects(&far)) {
        let expected = wanted.iter().find(|it| it.key() == object.key()).map(colour);
        let live = yard.find(&object).await?;
        assert_eq!(live.as_ref().map(colour), expected, "{}: {case}", object.key());
    }
    let kinds = match yard.find(&inventory("shop")).await? {
        Some(_) => Some(listed(&yard, "shop").await?),
        None => None,
    };
    assert_eq!(kinds, end.kinds(&far), "{case}");
    Ok(writes)
}

async fn go(set: &Set, objects: &[Object]) -> Result<Plan> {
    if objects.is_empty() {
        let deleted = set.delete().await;
        return Ok(deleted.result.map(|()| deleted.done)?);
    }
    apply(set, &Vec::from_iter(objects)).await
}

impl Input {
    fn objects(self, far: &str) -> Vec<Object> {
        let knobs = |colour: &str| config_map("knobs", json!({"colour": colour}));
        let fixed =
            |colour| with(&with(&knobs(colour), "/metadata/name", "fixed"), "/immutable", "true");
        match self {
            Self::Nothing => Vec::new(),
            Self::Red => vec![
                knobs("red"),
                fixed("red"),
                secret("old", json!({})),
                object("v1 ServiceAccount", "old", json!({})),
            ],
            Self::Blue => vec![
                knobs("blue"),
                fixed("blue"),
                within(&object("rbac.authorization.k8s.io/v1 Role", "new", json!({})), far),
                with(&service("new"), "/spec/clusterIP", "None"),
            ],
        }
    }

    /// What the inventory lists, if there is one.
    fn kinds(self, far: &str) -> Option<String> {
        match self {
            Self::Nothing => None,
            Self::Red => Some("ConfigMap,Secret,ServiceAccount;".to_owned()),
            Self::Blue => Some(format!("ConfigMap,Role.rbac.authorization.k8s.io,Service;{far}")),
        }
    }
}
