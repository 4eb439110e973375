//! The predicted restarts beside those that the real controllers make.

use std::collections::BTreeSet;

use anyhow::{Result, ensure};
use futures::{StreamExt, TryStreamExt, stream};
use serde_json::{Value, json};
use trimtab_core::{Impact, Object};
use trimtab_runtime::{Depth, Kind, Kubernetes, parse_selector};
use trimtab_testkit::{Seed, eventually};

use crate::fixtures::{Yard, object, policy, with};

const CASES: u64 = 45;

/// A pointer, and the YAML to put there.
type Edit = (&'static str, &'static str);

const TEMPLATE_EDITS: [Edit; 5] = [
    ("/spec/template/spec/containers/0/image", "web:2"),
    ("/spec/template/metadata/labels/tier", "gold"),
    ("/spec/template/spec/containers/0/env", "null"),
    ("/spec/template/spec/containers/0/resources/requests/cpu", "600m"),
    ("/spec/template/spec/terminationGracePeriodSeconds", "1"),
];

/// The server stores these as what was there, or they are outside the template.
const HARMLESS_EDITS: [Edit; 5] = [
    ("/spec/template/spec/containers/0/resources/requests/cpu", "\"0.5\""),
    ("/spec/template/spec/dnsPolicy", "ClusterFirst"),
    ("/spec/template/spec/restartPolicy", "null"),
    ("/metadata/labels/team", "web"),
    ("/spec/minReadySeconds", "1"),
];

/// The settings that say which Pods follow the template. With the first, all do.
fn strategies(kind: &str) -> &'static [Edit] {
    match kind {
        "Deployment" => &[("/spec/paused", "false"), ("/spec/paused", "true")],
        "DaemonSet" => &[
            ("/spec/updateStrategy", "{type: RollingUpdate}"),
            ("/spec/updateStrategy", "{type: OnDelete}"),
        ],
        _ => &[
            ("/spec/updateStrategy", "{type: RollingUpdate, rollingUpdate: {partition: 0}}"),
            ("/spec/updateStrategy", "{type: RollingUpdate, rollingUpdate: {partition: 1}}"),
            ("/spec/updateStrategy", "{type: RollingUpdate, rollingUpdate: {partition: 2}}"),
            ("/spec/updateStrategy", "{type: OnDelete}"),
        ],
    }
}

fn workload(kind: &str, name: &str) -> Object {
    let container = json!({"name": "web", "image": "web:1", "env": [{"name": "A", "value": "1"}], "resources": {"requests": {"cpu": "500m"}}});
    let labels = json!({"app": name});
    let template = json!({"metadata": {"labels": labels}, "spec": {"restartPolicy": "Always", "containers": [container]}});
    let mut spec = json!({"selector": {"matchLabels": labels}, "template": template});
    if kind != "DaemonSet" {
        spec["replicas"] = 2.into();
    }
    edited(&object(&format!("apps/v1 {kind}"), name, json!({"spec": spec})), &strategies(kind)[..1])
}

fn edited(object: &Object, edits: &[Edit]) -> Object {
    edits.iter().fold(object.clone(), |object, (pointer, value)| with(&object, pointer, value))
}

/// Applies the workload, and returns the uids of its Pods once its controller has no more to do.
async fn settle(yard: &Yard, workload: &Object) -> Result<BTreeSet<String>> {
    yard.apply(std::slice::from_ref(workload)).await?;
    let check = || async {
        let (live, number) = (yard.live(workload).await?, |it: &Value| it.as_u64().unwrap_or(0));
        let (spec, status) = (&live.value()["spec"], &live.value()["status"]);
        let wanted = spec["replicas"].as_u64().unwrap_or(1);
        let spared = match spec["paused"] == true || spec["updateStrategy"]["type"] == "OnDelete" {
            true => wanted,
            false => number(&spec["updateStrategy"]["rollingUpdate"]["partition"]),
        };
        let updated =
            number(&status["updatedReplicas"]) + number(&status["updatedNumberScheduled"]);
        let ready = number(&status["readyReplicas"]) + number(&status["numberReady"]);
        let pods = pods(&yard.theirs, &yard.namespace, &live.key().name).await?;
        let is_settled = status["observedGeneration"].as_i64() == live.generation()
            && updated + spared >= wanted
            && [ready, pods.len() as u64] == [wanted; 2]
            && status["replicas"].as_u64().is_none_or(|all| all == wanted)
            && !pods.iter().any(Object::is_terminating);
        ensure!(is_settled, "{}", live.value());
        Ok(pods.iter().filter_map(|pod| Some(pod.uid()?.to_owned())).collect())
    };
    Ok(eventually("the controller to finish", check).await)
}

async fn pods(cluster: &Kubernetes, namespace: &str, app: &str) -> Result<Vec<Object>> {
    let selector = parse_selector(&format!("app={app}"))?;
    Ok(cluster.list(&Kind::new("v1", "Pod"), Some(namespace), &selector).await?)
}

/// Returns whether Pods were replaced.
async fn check(seed: Seed, case: u64) -> Result<bool> {
    let (yard, mut rng) =
        (Yard::new().await?, fastrand::Rng::with_seed(seed.0.wrapping_mul(1000) ^ case));
    let kind = ["Deployment", "StatefulSet", "DaemonSet"][case as usize % 3];
    let mut old = workload(kind, "web");
    let mut before = settle(&yard, &old).await?;
    // Some start with a template that not all of their Pods have.
    if rng.u8(..3) == 0 {
        let strategy = strategies(kind)[rng.usize(1..strategies(kind).len())];
        old = edited(&old, &[strategy, ("/spec/template/metadata/annotations/pending", "'yes'")]);
        before = settle(&yard, &old).await?;
    }
    let scalings = ["0", "1", "3"].map(|count| ("/spec/replicas", count));
    let scalings = if kind == "DaemonSet" { &[][..] } else { &scalings };
    let mut edits = Vec::new();
    for choices in [&HARMLESS_EDITS[..], &TEMPLATE_EDITS, strategies(kind), scalings] {
        let is_edited = rng.bool();
        edits.extend(rng.choice(choices).filter(|_| is_edited).copied());
    }
    let new = edited(&old, &edits);

    let predict = async |depth| {
        let plan =
            yard.plan_with(&policy(|it| it.depth = depth), std::slice::from_ref(&new)).await?;
        anyhow::Ok((plan.entries()[0].impact(), plan.entries()[0].restarted_pods()))
    };
    let (predicted, local) = (predict(Depth::Preview).await?, predict(Depth::Local).await?);
    let after = settle(&yard, &new).await?;
    let replaced = before.len().min(after.len()) - before.intersection(&after).count();
    let expected = (if replaced > 0 { Impact::Restart } else { Impact::InPlace }, replaced);
    let case = format!("seed {}, case {case}: {edits:?} of {}", seed.0, old.value());
    ensure!(predicted == expected, "{predicted:?} is not {expected:?}; {case}");
    ensure!(local >= expected, "without a dry-run, {local:?} misses {expected:?}; {case}");
    Ok(replaced > 0)
}

#[tokio::test(flavor = "multi_thread")]
async fn the_pods_that_a_random_edit_replaces_are_those_predicted() -> Result<()> {
    let seed = Seed::from_env();
    let cases = stream::iter(0..CASES).map(|case| check(seed, case));
    let replaced: Vec<_> = cases.buffer_unordered(8).try_collect().await?;
    ensure!(replaced.contains(&true) && replaced.contains(&false), "the cases are all alike");
    Ok(())
}
