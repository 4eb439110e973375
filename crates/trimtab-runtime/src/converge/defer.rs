//! Refusals that the same plan may resolve, as by raising a quota or repairing a webhook.
//!
//! A dry-run is judged by the cluster as it is. If every refusal were final, such a plan could
//! never be carried out.

use serde_json::Value;
use trimtab_core::{
    Action, Change, Object, ObjectKey, Plan,
    internal::{applying::rank, changes},
};

use super::{definitions::defined_by, dry_run::Refusals};
use crate::{Error, Kind, Kubernetes, Result, Runtime};

const ADMISSION: &str = "admissionregistration.k8s.io";

/// Postpones each refused change until after the changes that may resolve its refusal.
///
/// # Errors
///
/// The refusals that nothing in the plan can resolve.
pub(super) async fn defer(cluster: &Kubernetes, plan: &mut Plan, refusals: Refusals) -> Result<()> {
    let mut errors = Vec::new();
    let is_accepted = |change: &&Change| refusals.iter().all(|(key, _)| key != change.key());
    for (key, error) in &refusals {
        let Some(message) = reason(error) else {
            errors.push(error.clone());
            continue;
        };
        let parameters = Parameters::of_policy_in(cluster, message).await;
        let remedies = plan.changed().filter(is_accepted).filter(|change| {
            may_resolve(change, key, message)
                || parameters.as_ref().is_some_and(|it| it.include(change))
        });
        let last = remedies.map(Change::key).max_by_key(|key| rank(key)).cloned();
        match last.zip(plan.entries_mut().iter_mut().find(|it| it.key() == key)) {
            Some((last, refused)) => changes::defer(refused, &last, message),
            None => errors.push(error.clone()),
        }
    }
    Error::join(errors)
}

/// The parameter objects of a ValidatingAdmissionPolicy. `None` where that could not be read.
struct Parameters {
    kind: Option<String>,
    name: Option<String>,
}

impl Parameters {
    /// `None` if `message` does not come from such a policy.
    async fn of_policy_in(cluster: &Kubernetes, message: &str) -> Option<Self> {
        let quoted = |heading: &str| Some(message.split_once(heading)?.1.split_once('\'')?.0);
        let names = [quoted("ValidatingAdmissionPolicy '")?, quoted("with binding '")?];
        let read = async |kind: &str, name: &str| {
            let kind = Kind::new(&format!("{ADMISSION}/v1"), kind);
            let found = cluster.read(&kind, None, name).await.ok().flatten();
            found.map(|it| it.into_value()["spec"].take())
        };
        let policy = read("ValidatingAdmissionPolicy", names[0]).await;
        let binding = read("ValidatingAdmissionPolicyBinding", names[1]).await;
        let text = |value: &Value| value.as_str().map(str::to_owned);
        Some(Self {
            kind: policy.map(|spec| text(&spec["paramKind"]["kind"]).unwrap_or_default()),
            name: binding.and_then(|spec| text(&spec["paramRef"]["name"])),
        })
    }

    fn include(&self, change: &Change) -> bool {
        let key = change.key();
        let is_likely =
            change.action() != Action::Create && (key.kind == "ConfigMap" || !key.is_built_in());
        self.kind.as_ref().map_or(is_likely, |kind| *kind == key.kind)
            && self.name.as_ref().is_none_or(|name| *name == key.name)
    }
}

/// The server's message, if it refused the request.
fn reason(error: &Error) -> Option<&str> {
    match error {
        Error::Invalid { message, .. } | Error::Refused { message, .. } => Some(message),
        Error::NotServed(_) => Some("its version is not served"),
        _ => None,
    }
}

/// The change in `plan` that may make `kind` listable again, if there is one.
pub(crate) fn repair_of<'a>(kind: &Kind, error: &Error, plan: &'a Plan) -> Option<&'a ObjectKey> {
    let (key, message) = (kind.key(None, ""), error.to_string());
    // The server does not always say that conversion is what fails.
    let desired = plan.entries().iter().filter_map(Change::desired).map(|it| it.object());
    let backend = desired.filter(|object| serves(object, &key)).find_map(|object| {
        let spec = &object.value()["spec"];
        let webhook = &spec["conversion"]["webhook"]["clientConfig"]["service"];
        webhook["namespace"].as_str().or(spec["service"]["namespace"].as_str())
    });
    let repairs = |change: &&Change| {
        let object = change.desired().map(|it| it.object());
        object.is_some_and(|object| serves(object, &key))
            || is_backend(change, &message)
            || (object.is_some()
                && backend.is_some()
                && change.key().namespace.as_deref() == backend)
    };
    plan.changed().find(repairs).map(Change::key)
}

/// Whether `object` is the definition or the APIService of the kind of `key`.
fn serves(object: &Object, key: &ObjectKey) -> bool {
    defined_by(object).iter().any(|served| served.kind.includes(key))
        || (object.key().group_kind() == ("apiregistration.k8s.io", "APIService")
            && object.value()["spec"]["group"] == key.group)
}

/// Whether `change` is in the namespace of a webhook that `message` says cannot be reached.
fn is_backend(change: &Change, message: &str) -> bool {
    let namespace = change.key().namespace.as_ref().filter(|_| change.desired().is_some());
    change.key().is_built_in()
        && namespace.is_some_and(|it| message.contains(&format!(".{it}.svc")))
}

/// Whether `change` may make the server accept the object that it refused with `message`.
fn may_resolve(change: &Change, refused: &ObjectKey, message: &str) -> bool {
    let Some(object) = change.desired().map(|it| it.object()) else { return false };
    let (key, is_edit) = (change.key(), change.action() != Action::Create);
    let says = |words: &str| message.contains(words);
    let is_admission = says("is forbidden") || says("webhook");
    let names_it = |name: &str| says(&format!("\"{name}\"")) || says(&format!("'{name}'"));
    let by_kind = match key.group_kind() {
        ("", "ResourceQuota") => is_edit && key.namespace == refused.namespace && says("quota"),
        ("", "LimitRange") => key.namespace == refused.namespace && says("is forbidden"),
        // Its labels choose the policies and webhooks that apply in it.
        ("", "Namespace") => {
            is_admission
                && refused.namespace.as_ref() == Some(&key.name)
                && change.touches("/metadata/labels")
                && !change.adopts()
        }
        (ADMISSION, _) => {
            let webhooks = change.live().and_then(|live| live.value()["webhooks"].as_array());
            let mut webhooks = webhooks.into_iter().flatten().filter_map(|it| it["name"].as_str());
            is_edit && (names_it(&key.name) || webhooks.any(names_it))
        }
        // The other object may be releasing a unique value, such as a node port.
        kind if kind == refused.group_kind() => is_edit && says("already"),
        // A policy engine's rules are custom resources.
        _ => !key.is_built_in() && says("admission webhook") && says(&key.name),
    };
    let creates_missing = ["not found", "does not exist"].iter().any(|words| says(words))
        && !is_edit
        && names_it(&key.name);
    by_kind || creates_missing || serves(object, refused) || is_backend(change, message)
}
