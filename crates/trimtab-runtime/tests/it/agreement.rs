//! A dry-run of a set is its apply without the writes, whatever the cluster, input and flags.

use std::collections::BTreeSet;

use anyhow::{Context, Result, ensure};
use fastrand::Rng;
use futures::{StreamExt, TryStreamExt, stream};
use serde_json::{Value, json};
use trimtab_core::{Action, Object, Plan};
use trimtab_runtime::{Manifests, Set};
use trimtab_testkit::Seed;

use crate::{fixtures::*, sets::apply};

const NAMES: [&str; 5] = ["knobs", "fixed", "till", "front", "wren"];
const ROUNDS: usize = 6;

#[tokio::test]
async fn a_dry_run_fails_and_changes_exactly_as_the_apply_does() -> Result<()> {
    let Seed(seed) = Seed::from_env();
    println!("agreement: replay with TRIMTAB_SEED={seed}");
    let count = std::env::var("TRIMTAB_HISTORIES").map_or(Ok(24), |it| it.parse())?;
    let mut rng = Rng::with_seed(seed);
    let histories = Vec::from_iter((0..count).map(|_| Box::pin(history(rng.fork()))));
    let seen: Vec<_> = stream::iter(histories).buffer_unordered(4).try_collect().await?;
    let seen: Vec<_> = seen.into_iter().flatten().collect();
    for outcome in ["refused", "create", "update", "replace", "delete", "unchanged"] {
        let times = seen.iter().filter(|it| **it == outcome).count();
        println!("agreement: {times} {outcome}");
        ensure!(times > 0, "no run came to `{outcome}`");
    }
    Ok(())
}

/// Some runs of one set, with others' edits between them. Returns what the runs came to.
async fn history(mut rng: Rng) -> Result<Vec<&'static str>> {
    let (yard, mut story, mut seen) = (Yard::new().await?, Vec::new(), Vec::new());
    for _ in 0..ROUNDS {
        for _ in 0..rng.usize(..3) {
            story.push(meddle(&yard, &mut rng).await?);
        }
        let names = Vec::from_iter(NAMES.into_iter().filter(|_| rng.u8(..4) > 0));
        let input = Vec::from_iter(names.into_iter().map(|name| draw(name, &mut rng, true)));
        let [prune, adopt, replace] = [(); 3].map(|()| rng.u8(..4) > 0);
        let home = if rng.u8(..25) == 0 { "nowhere" } else { &yard.namespace };
        let set = Set::new(yard.ours.clone(), Some(home), "shop")?;
        let set = set.prune(prune).adopt(adopt).replace(replace);
        story.push(format!(
            "{set}, prune {prune}, adopt {adopt}, replace {replace}: {}",
            json!(input)
        ));
        seen.extend(round(&yard, &set, &input).await.with_context(|| story.join("\n"))?);
    }
    Ok(seen)
}

async fn round(yard: &Yard, set: &Set, input: &[Object]) -> Result<Vec<&'static str>> {
    let manifests = Manifests::from_iter(input.iter().cloned());
    let has_written = || yard.tap.writes().iter().any(|write| !write.dry_run);
    yard.tap.clear();
    let planned = set.dry_run(&manifests).await;
    ensure!(!has_written(), "the dry-run wrote");
    let applied = set.apply(&manifests).await;
    match (planned.result, applied.result) {
        (Ok(()), Ok(())) => {}
        (Err(planned), Err(applied))
            if planned.to_string() == applied.to_string() && !has_written() =>
        {
            return Ok(vec!["refused"]);
        }
        (planned, applied) => anyhow::bail!("planned {planned:?}, but applied {applied:?}"),
    }
    let (foreseen, done) = (actions(&planned.done), actions(&applied.done));
    ensure!(foreseen == done, "planned {foreseen:#?}, but did {done:#?}");

    for change in applied.done.entries() {
        let like = change.desired().map(|it| it.object()).or(change.live()).context("no object")?;
        let (key, live) = (change.key(), yard.find(like).await?);
        ensure!(
            live.is_none() == (change.action() == Action::Delete),
            "{change}, but found {live:?}"
        );
        if let Some((wanted, live)) = input.iter().find(|it| it.key().name == key.name).zip(live) {
            let (wanted, live) = (content(wanted), content(&live));
            ensure!(wanted == live, "{key} is {live}, and not {wanted}");
        }
    }
    let again = set.dry_run(&manifests).await;
    again.result?;
    ensure!(!again.done.has_changes(), "the next plan is\n{}", again.done);
    Ok(applied.done.entries().iter().map(|it| it.action().as_str()).collect())
}

fn actions(plan: &Plan) -> BTreeSet<String> {
    let entries = plan.entries().iter();
    entries.map(|it| format!("{} {} {:?}", it.action(), it.key(), it.destroys())).collect()
}

/// Everything that [`draw`] varies in the content of an object.
fn content(object: &Object) -> Value {
    let (value, spec) = (object.value(), &object.value()["spec"]);
    let ports = spec["ports"].as_array().into_iter().flatten().map(|it| it["port"].clone());
    json!([
        value["data"],
        spec["clusterIP"] == "None",
        Vec::from_iter(ports),
        spec["selector"],
        spec["strategy"]["type"] == "Recreate",
        spec["template"]["spec"]["serviceAccountName"],
    ])
}

/// One of the forms of the object called `name`.
fn draw(name: &str, rng: &mut Rng, may_be_invalid: bool) -> Object {
    let mut rarely = |odds: u8| rng.u8(..odds) == 0;
    let mut data = json!({"a": if rarely(3) { "YQ==" } else { "Yg==" }});
    if rarely(3) {
        data["b"] = "Yg==".into();
    }
    let mut drawn = match name {
        "knobs" => config_map(name, data),
        "fixed" => with(&config_map(name, data), "/immutable", "true"),
        "till" => object("v1 Secret", name, json!({"data": data})),
        "front" => with(&service(name), "/spec/ports/0/port", if rarely(3) { "81" } else { "80" }),
        _ => with(&workload("Deployment", name), "/spec/replicas", "0"),
    };
    #[rustfmt::skip]
    let variations = [
        ("front", 4, "/spec/clusterIP", "None"),
        ("wren", 3, "/spec/template/spec/serviceAccountName", "robot"),
        ("wren", 3, "/spec/strategy/type", "Recreate"),
        (name, 20, "/metadata/annotations/trimtab.dev~1prune", "'false'"),
        (name, 20, "/metadata/annotations/helm.sh~1resource-policy", "keep"),
        (if may_be_invalid { name } else { "" }, 60, "/metadata/labels/a", "not valid"),
        (if may_be_invalid { name } else { "" }, 60, "/typo", "1"),
    ];
    for (of, odds, pointer, value) in variations {
        if of == name && rarely(odds) {
            drawn = with(&drawn, pointer, value);
        }
    }
    drawn
}

/// Someone else deletes an object, edits it, or makes it anew. Returns what they did.
async fn meddle(yard: &Yard, rng: &mut Rng) -> Result<String> {
    let theirs = draw(NAMES[rng.usize(..NAMES.len())], rng, false);
    let deed = ["delete", "edit", "edit", "kubectl", "helm", "other set"][rng.usize(..6)];
    if deed != "edit" {
        yard.they_delete(&theirs).await?;
    }
    match deed {
        "edit" => {
            let patch = match theirs.key().name.as_str() {
                "front" => json!({"spec": {"ports": [{"port": 82}]}}),
                "wren" => json!({"spec": {"replicas": 1}}),
                _ => json!({"data": {"a": "eA=="}}),
            };
            // The object may be missing or immutable.
            let _ = yard.they_patch(&theirs, patch).await;
        }
        "kubectl" => yard.kubectl_apply(&[], std::slice::from_ref(&theirs))?,
        "helm" => yard.kubectl_apply(
            &["--server-side", "--field-manager=helm"],
            std::slice::from_ref(&theirs),
        )?,
        "other set" if rng.u8(..3) == 0 => {
            drop(apply(&Set::new(yard.theirs.clone(), None, "other")?, &[&theirs]).await?)
        }
        _ => {}
    }
    Ok(format!("{deed}: {}", theirs.value()))
}
