//! The no-change proof against the server, over manifests and random edits to them.

use std::{
    collections::BTreeMap,
    hash::{DefaultHasher, Hash, Hasher},
};

use anyhow::{Result, ensure};
use fastrand::Rng;
use futures::{StreamExt, TryStreamExt, stream};
use kube::api::{DynamicObject, Patch, PatchParams, PostParams};
use serde_json::{Value, json};
use trimtab_core::{Change, Desired, Object, Preparation, manifest};
use trimtab_runtime::Policy;
use trimtab_testkit::{Cluster, Seed};

use crate::fixtures::*;

#[tokio::test(flavor = "multi_thread", worker_threads = 2)]
async fn whenever_the_proof_says_unchanged_a_dry_run_agrees() -> Result<()> {
    let seeds = manifest::parse("proof.yaml", include_bytes!("proof.yaml"))?;
    compare_with_dry_runs(seeds.into_iter().map(|it| it.object).collect(), 24).await
}

#[tokio::test(flavor = "multi_thread", worker_threads = 2)]
#[ignore = "needs TRIMTAB_CORPUS"]
async fn a_dry_run_agrees_with_the_proof_on_the_corpus_too() -> Result<()> {
    let objects = corpus()?;
    assert_eq!(objects.len(), 166);
    compare_with_dry_runs(objects, 8).await
}

/// Tries so many `edits` on each object, unless `TRIMTAB_EDITS` says otherwise.
async fn compare_with_dry_runs(objects: Vec<Object>, edits: usize) -> Result<()> {
    let yard = Yard::on(Cluster::builder().without_node().start().await?).await?;
    let done = yard.apply(&objects).await?;
    assert_eq!(done.tally(), format!("{} create, 0 unchanged", objects.len()));
    yard.assert_settled(&Policy::default(), &objects).await?;

    let Seed(seed) = Seed::from_env();
    println!("replay with TRIMTAB_SEED={seed}");
    let edits = std::env::var("TRIMTAB_EDITS").map_or(Ok(edits), |edits| edits.parse())?;
    // An edited APIService would be dialled, and each edit of a large definition takes seconds.
    let subjects = done.entries().iter().filter_map(Change::desired).filter(|it| {
        let is_large = it.object().value().to_string().len() > 20_000;
        it.key().kind != "APIService" && !(is_large && it.key().kind == "CustomResourceDefinition")
    });
    // The proof assumes that a schema stays as it is, so the definitions are edited last.
    let (definitions, others): (Vec<_>, Vec<_>) =
        subjects.partition(|it| it.key().kind == "CustomResourceDefinition");
    let mut verdicts = Vec::new();
    for subjects in [others, definitions] {
        let runs = stream::iter(subjects).map(|it| torment(&yard, it.clone(), seed, edits));
        verdicts.extend(runs.buffer_unordered(4).try_concat().await?);
    }

    let mut counts = BTreeMap::<_, usize>::new();
    verdicts.iter().for_each(|(verdict, _)| *counts.entry(*verdict).or_default() += 1);
    println!("{} edits: {counts:?}", verdicts.len());
    let wrong = verdicts.iter().filter(|(verdict, _)| *verdict == Verdict::WronglyProved);
    let wrong: Vec<_> = wrong.map(|(_, story)| story.as_str()).collect();
    assert!(wrong.is_empty(), "{} wrongly unchanged:\n{}", wrong.len(), wrong.join("\n"));
    for verdict in [Verdict::Proved, Verdict::Changed] {
        assert!(counts[&verdict] > verdicts.len() / 10, "too few are {verdict:?}");
    }
    Ok(())
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
enum Verdict {
    Proved,
    WronglyProved,
    /// In doubt, and an apply would change it or fail.
    Changed,
    /// In doubt, at the cost of a request.
    Doubted,
}

/// Lets us and others edit one object, and judges the proof after each edit that is accepted.
async fn torment(
    yard: &Yard,
    mut desired: Desired,
    seed: u64,
    edits: usize,
) -> Result<Vec<(Verdict, String)>> {
    let key = desired.key().clone();
    let mut hasher = DefaultHasher::new();
    (seed, &key.kind, &key.name).hash(&mut hasher);
    let mut rng = Rng::with_seed(hasher.finish());
    let api = yard.api(desired.object()).await?;
    let apply = async |manager: &str, body: &Value, dry_run: bool| {
        let params = PatchParams { dry_run, ..PatchParams::apply(manager).force() };
        api.patch(&key.name, &params, &Patch::Apply(body)).await
    };

    let (mut verdicts, mut story) = (Vec::new(), key.to_string());
    for _ in 0..edits {
        let applied = desired.clone();
        let mut body = desired.object().value().clone();
        let (who, edit, is_accepted) = match rng.u8(..10) {
            0..3 => {
                let edit = mutate(&mut body, &mut rng);
                let edited = Preparation::new("us").prepare(Object::new(body)?, None);
                ("we", edit, edited.map(|edited| desired = edited).is_ok())
            }
            3..7 => {
                let mut live = yard.live(desired.object()).await?.into_value();
                let edit = mutate(&mut live, &mut rng);
                let params = PostParams { field_manager: Some("editor".into()), dry_run: false };
                let live: DynamicObject = serde_json::from_value(live)?;
                ("an update", edit, api.replace(&key.name, &params, &live).await.is_ok())
            }
            7..9 => {
                let edit = mutate(&mut body, &mut rng);
                ("an apply", edit, apply("them", &body, false).await.is_ok())
            }
            _ => {
                let bare = json!({"apiVersion": body["apiVersion"], "kind": body["kind"]});
                ("an apply", "of nothing".into(), apply("them", &bare, false).await.is_ok())
            }
        };
        if !is_accepted {
            continue;
        }
        story += &format!("; {who}: {edit}");

        let mut looks = 0..20;
        let (live, outcome) = loop {
            let live = yard.live(desired.object()).await?;
            let outcome = apply("us", desired.object().value(), true).await.ok();
            let outcome = outcome.as_ref().map(Object::from_typed).transpose()?;
            if outcome.as_ref().is_none_or(|it| it.resource_version() == live.resource_version()) {
                break (live, outcome);
            }
            ensure!(looks.next().is_some(), "its controller never leaves {key} alone");
        };
        let is_same = outcome.is_some_and(|it| content(&it) == content(&live));
        let verdict = match (desired.is_proved_by(&live), is_same) {
            (true, true) => Verdict::Proved,
            (true, false) => Verdict::WronglyProved,
            (false, false) => Verdict::Changed,
            (false, true) => Verdict::Doubted,
        };
        verdicts.push((verdict, story.clone()));

        // Sometimes an edit is left standing, so that the next one falls on top of it.
        if verdict != Verdict::Proved && (who == "we" || rng.u8(..4) > 0) {
            match apply("us", desired.object().value(), false).await {
                Ok(_) => story += "; repaired",
                Err(_) => desired = applied,
            }
        }
    }
    Ok(verdicts)
}

fn content(stored: &Object) -> Value {
    let mut content = stored.clone().without_bookkeeping().into_value();
    content["status"].take();
    content
}

/// Makes one random edit outside the object's identity and status, and describes it.
fn mutate(object: &mut Value, rng: &mut Rng) -> String {
    let mut places = Vec::new();
    collect(object, String::new(), &mut places);
    // Lists are few among the places, and have the subtlest rules.
    let is_list = |at: &&String| object.pointer(at).is_some_and(|it| it.get(1).is_some());
    let lists: Vec<_> = places.iter().filter(is_list).cloned().collect();
    let pool = if !lists.is_empty() && rng.u8(..4) == 0 { lists } else { places };
    let Some(place) = rng.choice(pool) else { return "nothing".into() };
    let Some(value) = object.pointer_mut(&place) else { return "nothing".into() };
    let verb = match (rng.u8(..5), value) {
        (0, _) => {
            let (parent, last) = place.rsplit_once('/').unwrap_or_default();
            match (object.pointer_mut(parent), last.parse()) {
                (Some(Value::Array(list)), Ok(index)) => drop(list.remove(index)),
                (Some(Value::Object(map)), _) => drop(map.remove(&last.replace("~1", "/"))),
                _ => {}
            }
            "remove"
        }
        (1, value) => {
            *value = match value {
                Value::Array(_) => json!([]),
                Value::Object(_) => json!({}),
                Value::Number(_) => json!(0),
                Value::Bool(_) => json!(false),
                _ => json!(""),
            };
            "empty"
        }
        (2 | 3, Value::Array(list)) if list.len() > 1 => {
            list.rotate_left(1);
            "reorder"
        }
        (_, value) => {
            alter(value, rng);
            "alter"
        }
    };
    format!("{verb} {place}")
}

fn alter(value: &mut Value, rng: &mut Rng) {
    match value {
        Value::Bool(flag) => *flag = !*flag,
        Value::Number(number) => *number = (number.as_i64().unwrap_or(0) + 1).into(),
        Value::String(text) if text.starts_with(|c: char| c.is_ascii_digit()) => {
            text.insert(0, '1')
        }
        Value::String(text) => text.push(rng.lowercase()),
        Value::Object(map) => drop(map.insert(format!("extra-{}", rng.lowercase()), "eA==".into())),
        Value::Array(list) => {
            let mut item = list.first().cloned().unwrap_or("extra".into());
            match item.get_mut("name") {
                Some(name) => alter(name, rng),
                None => alter(&mut item, rng),
            }
            list.insert(rng.usize(..=list.len()), item);
        }
        Value::Null => {}
    }
}

fn collect(value: &Value, at: String, places: &mut Vec<String>) {
    let is_fixed = matches!(at.as_str(), "/apiVersion" | "/kind" | "/status")
        || at
            .strip_prefix("/metadata/")
            .is_some_and(|field| !field.starts_with("labels") && !field.starts_with("annotations"));
    if is_fixed {
        return;
    }
    for (field, below) in value.as_object().into_iter().flatten() {
        collect(below, format!("{at}/{}", field.replace('/', "~1")), places);
    }
    for (index, item) in value.as_array().into_iter().flatten().enumerate() {
        collect(item, format!("{at}/{index}"), places);
    }
    if !matches!(at.as_str(), "" | "/metadata") {
        places.push(at);
    }
}
