//! What a change destroys besides its object.

use std::ops::Range;

use serde_json::Value;

use crate::{
    Desired, Facts, Object, ObjectKey, Readiness, fields,
    object::{is_container, items, pairs, replicas},
    readiness,
    selector::selects,
    text::some_of,
};

/// Something that a change destroys besides the object itself.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
#[non_exhaustive]
pub enum Loss {
    /// A workload's Pods.
    Pods,
    /// The claims that a StatefulSet made, and with them their data.
    Claims,
    /// The data of a claim or a volume, unless its reclaim policy retains that; or the keys that
    /// others have added to a Secret or a ConfigMap.
    Data,
    /// Everything in a Namespace, or every object of a definition's kind.
    Contents,
}

impl Loss {
    /// The word, in lower case.
    pub fn as_str(self) -> &'static str {
        match self {
            Self::Pods => "pods",
            Self::Claims => "claims",
            Self::Data => "data",
            Self::Contents => "contents",
        }
    }
}

/// How an object is deleted.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Deletion {
    /// The garbage collector deletes what it owns.
    Cascade,
    /// What it owns stays, for its successor to adopt.
    Orphan,
    /// A StatefulSet whose successor cannot use its Pods is scaled to zero, and then orphans the
    /// claims that would otherwise go with it.
    ScaleDownAndOrphan,
}

impl Deletion {
    /// The way that destroys least, where `successor` is to take the place of `live`.
    pub(crate) fn of(live: &Object, successor: Option<&Object>) -> Self {
        match successor {
            Some(successor) if adopts_pods(successor, live) => Self::Orphan,
            Some(_) if deletes_claims(live, "whenDeleted") => Self::ScaleDownAndOrphan,
            _ => Self::Cascade,
        }
    }
}

/// What a change destroys, and a note that says what is destroyed and what is kept.
pub(crate) type Losses = (Vec<Loss>, String);

/// What the deletion of `live` destroys. A replacement has `desired`, and creates `successor`.
pub(crate) fn of_deletion(
    live: &Object,
    desired: Option<&Desired>,
    successor: Option<&Object>,
) -> Option<Losses> {
    use Loss::{Claims, Contents, Data, Pods};
    let say = |losses: &[Loss], text: &str| Some((losses.to_vec(), text.to_owned()));
    match (Deletion::of(live, desired.map(Desired::object)), live.key().group_kind()) {
        (Deletion::Orphan, _) => {
            let (now, next) = (replicas(live), replicas(successor?));
            let kept = if live.key().kind == "StatefulSet" { "Pods and claims" } else { "Pods" };
            match next < now {
                true => say(
                    &[Pods],
                    &format!("scales from {now} replicas to {next}, and keeps its other {kept}"),
                ),
                false => say(&[], &format!("keeps its {kept}")),
            }
        }
        (Deletion::ScaleDownAndOrphan, _) => {
            say(&[Pods], "destroys its Pods, and keeps its claims")
        }
        _ if deletes_claims(live, "whenDeleted") => {
            say(&[Pods, Claims], "destroys its Pods, and its claims with their data")
        }
        (_, ("apps", "Deployment" | "StatefulSet" | "DaemonSet" | "ReplicaSet"))
        | (_, ("batch", "Job" | "CronJob") | ("", "ReplicationController")) => {
            say(&[Pods], "destroys its Pods")
        }
        (_, ("", "PersistentVolumeClaim" | "PersistentVolume")) => {
            say(&[Data], "may destroy the volume's data")
        }
        (_, ("", "Secret" | "ConfigMap")) => {
            let desired = desired?;
            let ours = fields::owned_part(live, desired.manager());
            let keys = ["data", "binaryData"].into_iter().flat_map(|map| {
                let keys = pairs(&live.value()[map]).map(|(key, _)| key);
                let known = [&ours[map], &desired.object().value()[map]];
                keys.filter(move |key| known.iter().all(|it| it.get(key).is_none()))
            });
            let keys: Vec<_> = keys.cloned().collect();
            let names = some_of(keys.iter().cloned(), keys.len());
            say(&[Data], &format!("destroys the keys that others added: {names}"))
                .filter(|_| !keys.is_empty())
        }
        (_, ("", "Namespace")) => say(&[Contents], "destroys everything in it"),
        _ => say(&[Contents], "destroys every object of its kind")
            .filter(|_| is_container(live.key())),
    }
}

/// The Pods that a StatefulSet with `whenScaled: Delete` drops, and whose claims go with them.
pub(crate) struct ScaleDown<'a> {
    after: &'a Object,
    /// The ordinals below and above those that stay.
    ranges: [Range<i64>; 2],
}

impl<'a> ScaleDown<'a> {
    /// The Pods that are dropped when `live` becomes `after`, if there are any.
    pub(crate) fn between(live: &Object, after: &'a Object) -> Option<Self> {
        let ordinals = |set: &Object, count: i64| {
            let start = set.value()["spec"]["ordinals"]["start"].as_i64().unwrap_or(0);
            start..start.saturating_add(count)
        };
        // If this change sets the policy, Pods that are still stopping lose their claims too.
        let stopping = live.value()["status"]["replicas"]
            .as_i64()
            .filter(|_| !deletes_claims(live, "whenScaled"));
        let old = ordinals(live, replicas(live).max(stopping.unwrap_or(0)));
        let new = ordinals(after, replicas(after));
        let ranges = [old.start..old.end.min(new.start), old.start.max(new.end)..old.end];
        Some(Self { after, ranges })
            .filter(|it| it.count() > 0 && deletes_claims(it.after, "whenScaled"))
    }

    pub(crate) fn losses(&self) -> Losses {
        let ordinals = self.ranges.clone().into_iter().flatten();
        let names = ordinals.map(|ordinal| format!("{}-{ordinal}", self.after.key().name));
        let names = some_of(names, self.count());
        let note = format!("destroys the Pods {names}, and their claims and data");
        (vec![Loss::Pods, Loss::Claims], note)
    }

    fn count(&self) -> usize {
        self.ranges.iter().map(|range| range.size_hint().0).sum()
    }

    pub(crate) fn includes(&self, claim: &ObjectKey) -> bool {
        let is_dropped = |ordinal| self.ranges.iter().any(|range| range.contains(&ordinal));
        claim_ordinal(self.after, claim).is_some_and(is_dropped)
    }
}

/// The ordinal of the Pod that `claim` is for, if it has the name that a StatefulSet gives it.
pub fn claim_ordinal(set: &Object, claim: &ObjectKey) -> Option<i64> {
    let is_claim = claim.group_kind() == ("", "PersistentVolumeClaim")
        && claim.namespace == set.key().namespace;
    let (prefix, ordinal) = claim.name.rsplit_once('-').filter(|_| is_claim)?;
    let template = prefix.strip_suffix(&set.key().name)?.strip_suffix('-')?;
    let mut templates = items(&set.value()["spec"]["volumeClaimTemplates"]).iter();
    templates.find(|it| it["metadata"]["name"] == template).and(ordinal.parse().ok())
}

fn deletes_claims(live: &Object, when: &str) -> bool {
    let spec = &live.value()["spec"];
    live.key().group_kind() == ("apps", "StatefulSet")
        && spec["persistentVolumeClaimRetentionPolicy"][when] == "Delete"
        && !items(&spec["volumeClaimTemplates"]).is_empty()
}

/// Whether `successor` would adopt every Pod of `live`, and could keep those Pods running.
fn adopts_pods(successor: &Object, live: &Object) -> bool {
    let (new, old) = (&successor.value()["spec"], &live.value()["spec"]);
    // During a rollout some Pods have the labels of an earlier template.
    let selects_all = new["selector"] == old["selector"]
        || (selects(&new["selector"], &old["template"]["metadata"]["labels"])
            && readiness(live, Facts::default()) == Readiness::Ready);
    // A StatefulSet stops at a Pod that lacks one of its claims, which it cannot add.
    let is_mounted = |claim: &Value| {
        let name = &claim["metadata"]["name"];
        items(&old["volumeClaimTemplates"]).iter().any(|it| it["metadata"]["name"] == *name)
    };
    matches!(
        live.key().group_kind(),
        ("apps", "Deployment" | "StatefulSet" | "DaemonSet" | "ReplicaSet")
    ) && selects_all
        && items(&new["volumeClaimTemplates"]).iter().all(is_mounted)
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;
    use crate::{Action, Change, Preparation, change::require_replacement};

    /// A StatefulSet that deletes its claims whenever it can, with these fields of `spec` changed.
    fn ledger(changes: &Value) -> Object {
        let mut spec = json!({
            "replicas": 3, "selector": {"matchLabels": {"app": "a"}},
            "template": {"metadata": {"labels": {"app": "a"}}},
            "volumeClaimTemplates": [{"metadata": {"name": "x"}}],
            "persistentVolumeClaimRetentionPolicy": {"whenDeleted": "Delete", "whenScaled": "Delete"},
        });
        for (field, value) in changes.as_object().unwrap() {
            spec[field] = value.clone();
        }
        let metadata = json!({"name": "ledger"});
        Object::new(json!({"apiVersion": "apps/v1", "kind": "StatefulSet", "metadata": metadata, "spec": spec})).unwrap()
    }

    #[test]
    fn each_change_of_a_stateful_set_says_what_it_destroys() {
        use Action::{Delete, Replace, Update};
        use Loss::{Claims, Pods};
        let (same, retaining) = (json!({}), json!({"persistentVolumeClaimRetentionPolicy": {}}));
        let two_claims = json!({"volumeClaimTemplates": [{"metadata": {"name": "x"}}, {"metadata": {"name": "y"}}]});
        #[rustfmt::skip]
        let cases = [
            (Delete, &same, json!({}), &[Pods, Claims][..], "its claims with their data"),
            (Delete, &retaining, json!({}), &[Pods], "destroys its Pods"),
            (Replace, &same, json!({"serviceName": "b"}), &[], "keeps its Pods and claims"),
            (Replace, &same, json!({"selector": {"matchLabels": {"app": "b"}}}), &[Pods], "keeps its claims"),
            (Replace, &same, two_claims, &[Pods], "keeps its claims"),
            (Replace, &same, json!({"replicas": null}), &[Pods, Claims], "ledger-1, ledger-2, and their claims"),
            (Replace, &same, json!({"replicas": 2, "persistentVolumeClaimRetentionPolicy": {}}), &[Pods], "from 3 replicas to 2"),
            (Update, &same, json!({"replicas": 2}), &[Pods, Claims], "Pods ledger-2, and"),
            (Update, &same, json!({"ordinals": {"start": 1}}), &[Pods, Claims], "Pods ledger-0, and"),
            (Update, &json!({"replicas": 2_000_000_000}), json!({}), &[Pods, Claims], "ledger-10 and 1999999989 more"),
            (Update, &same, json!({"replicas": 4}), &[], ""),
            (Update, &same, json!({"replicas": null}), &[], ""),
        ];
        for (action, live, desired, losses, note) in cases {
            let prepared = Preparation::new("us").prepare(ledger(&desired), None).unwrap();
            let mut change = Change::apply(prepared, Some(ledger(live)));
            match action {
                Delete => change = Change::delete(ledger(live)),
                Replace => require_replacement(&mut change, Vec::new()),
                _ => {}
            }
            assert_eq!(change.destroys(), losses, "{action} with {desired}");
            assert!(change.note().unwrap_or_default().contains(note), "{change}");
        }
    }
}
