//! Which claims of a StatefulSet have to grow.

use std::ops::Range;

use serde_json::Value;
use trimtab_controller::{Error, Result};
use trimtab_core::{
    Desired, Object,
    internal::{
        applying::source_of,
        workloads::{claim_ordinal, is_at_most, items, replicas, selects},
    },
    names,
};

pub(crate) const REQUEST: &str = "/spec/resources/requests/storage";

/// The reason of a stall that concerns the size of claims.
pub(crate) const CANNOT_RESIZE: &str = "CannotResize";

/// The ordinals of the Pods that `set` asks for.
pub(crate) fn ordinals(set: &Object) -> Range<i64> {
    let start = set.value()["spec"]["ordinals"]["start"].as_i64().unwrap_or(0);
    start..start.saturating_add(replicas(set))
}

fn templates(set: &Object) -> impl Iterator<Item = (&str, Option<&str>)> {
    let templates = items(&set.value()["spec"]["volumeClaimTemplates"]).iter();
    templates.map(|it| (it["metadata"]["name"].as_str().unwrap_or_default(), size(it, REQUEST)))
}

fn size<'a>(object: &'a Value, pointer: &str) -> Option<&'a str> {
    object.pointer(pointer)?.as_str()
}

/// For each claim template that `desired` enlarges: a JSON pointer to its size, and its live size.
///
/// # Errors
///
/// If one shrinks.
pub(crate) fn enlarged(desired: &Object, live: &Object) -> Result<Vec<(String, String)>> {
    let mut enlarged = Vec::new();
    for (index, (name, new)) in templates(desired).enumerate() {
        let old = templates(live).find(|(other, _)| *other == name).and_then(|(_, size)| size);
        let Some((old, new)) = old.zip(new) else { continue };
        match (is_at_most(old, new), is_at_most(new, old)) {
            (true, false) => enlarged
                .push((format!("/spec/volumeClaimTemplates/{index}{REQUEST}"), old.to_owned())),
            (false, true) => {
                let problem = format!(
                    "{}: the claims of {name} cannot shrink from {old} to {new}; ask for {old} or more",
                    live.key()
                );
                return Err(Error::permanent(problem).with_reason(CANNOT_RESIZE));
            }
            _ => {}
        }
    }
    Ok(enlarged)
}

/// Whether a successor of `live` may get another Pod template than an update would leave: another
/// manager has written to it, or it has kept its fingerprint through a restore.
pub(crate) fn loses_template(desired: &Desired, live: &Object) -> bool {
    let is_foreign = |entry: &Value| {
        entry["manager"] != desired.manager()
            && entry["fieldsV1"]["f:spec"]["f:template"].is_object()
    };
    let fingerprint = |set: &Object| {
        set.value()["spec"]["template"]["metadata"]["annotations"][names::INPUTS].clone()
    };
    items(&live.value()["metadata"]["managedFields"]).iter().any(is_foreign)
        || fingerprint(source_of(desired)) != fingerprint(desired.object())
}

/// A bound claim that is smaller than its template.
pub(crate) struct SmallClaim {
    pub(crate) live: Object,
    pub(crate) size: String,
    /// Whether it asks for `size` already, and waits for its volume.
    pub(crate) is_requested: bool,
    /// Whether a Pod is to mount it. A file system grows only then.
    pub(crate) is_used: bool,
}

/// The claims of `desired` among `claims` that have yet to grow. Those that a scale-down has left
/// are included, or a later scale-up would get small volumes.
pub(crate) fn small_claims(
    desired: &Object,
    live: &Object,
    claims: Vec<Object>,
) -> Vec<SmallClaim> {
    let small = |claim: Object| {
        let (ordinal, value) = (claim_ordinal(desired, claim.key())?, claim.value());
        let is_used = ordinals(live).contains(&ordinal);
        let is_labelled = selects(&live.value()["spec"]["selector"], &value["metadata"]["labels"]);
        let is_of = |name| claim.key().name == format!("{name}-{}-{ordinal}", live.key().name);
        let wanted = templates(desired).find(|(name, _)| is_of(*name))?.1?;
        let is_less = |it: &str| is_at_most(it, wanted) && !is_at_most(wanted, it);
        let is_requested = !is_less(size(value, REQUEST)?);
        let is_small = (is_used || is_labelled)
            && value["status"]["phase"] == "Bound"
            && !claim.is_terminating()
            && size(value, "/status/capacity/storage").is_some_and(is_less);
        let size = wanted.to_owned();
        is_small.then_some(SmallClaim { live: claim, size, is_requested, is_used })
    };
    claims.into_iter().filter_map(small).collect()
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    fn set(size: &str) -> Object {
        let template = |name, size| json!({"metadata": {"name": name}, "spec": {"resources": {"requests": {"storage": size}}}});
        let spec = json!({
            "replicas": 2, "selector": {"matchLabels": {"app": "db"}},
            "volumeClaimTemplates": [template("log", "1Gi"), template("data", size)],
        });
        let metadata = json!({"name": "db"});
        Object::new(json!({"apiVersion": "apps/v1", "kind": "StatefulSet", "metadata": metadata, "spec": spec})).unwrap()
    }

    #[test]
    fn sizes_compare_by_amount_and_a_shrink_is_refused() {
        let enlarged = |size| enlarged(&set(size), &set("2Gi"));
        let pointer = format!("/spec/volumeClaimTemplates/1{REQUEST}");
        assert_eq!(enlarged("3G").unwrap(), [(pointer, "2Gi".into())]);
        assert_eq!(enlarged("2048Mi").unwrap(), []);
        assert_eq!(enlarged("much").unwrap(), []);
        let shrink = enlarged("2G").unwrap_err();
        assert!(shrink.is_permanent() && shrink.to_string().contains("from 2Gi to 2G"), "{shrink}");
    }

    #[test]
    fn only_the_sets_own_small_claims_grow() {
        #[rustfmt::skip]
        let cases = [
            ("small", "data-db-0", "db", "Bound", "1Gi", "1Gi", Some((false, true))),
            ("expanding", "data-db-0", "db", "Bound", "2Gi", "1Gi", Some((true, true))),
            ("asking for more", "data-db-0", "db", "Bound", "3Gi", "1Gi", Some((true, true))),
            ("grown", "data-db-0", "db", "Bound", "2Gi", "2Gi", None),
            ("on a larger volume", "data-db-0", "db", "Bound", "1Gi", "8Gi", None),
            ("of another template", "log-db-0", "db", "Bound", "1Gi", "1Gi", None),
            ("not bound", "data-db-0", "db", "Pending", "1Gi", "1Gi", None),
            ("made beforehand", "data-db-1", "none", "Bound", "1Gi", "1Gi", Some((false, true))),
            ("left by a scale-down", "data-db-2", "db", "Bound", "1Gi", "1Gi", Some((false, false))),
            ("someone else's", "data-db-2", "other", "Bound", "1Gi", "1Gi", None),
            ("of another set", "data-db-b-0", "db", "Bound", "1Gi", "1Gi", None),
        ];
        for (case, name, app, phase, request, capacity, expected) in cases {
            let claim = json!({
                "apiVersion": "v1", "kind": "PersistentVolumeClaim",
                "metadata": {"name": name, "labels": {"app": app}},
                "spec": {"resources": {"requests": {"storage": request}}},
                "status": {"phase": phase, "capacity": {"storage": capacity}},
            });
            let small = small_claims(&set("2Gi"), &set("1Gi"), vec![Object::new(claim).unwrap()]);
            assert_eq!(small.first().map(|it| (it.is_requested, it.is_used)), expected, "{case}");
        }
    }
}
