use std::{collections::BTreeSet, fmt, sync::Arc};

use serde_json::Value;

use crate::{
    Error, Object, ObjectKey,
    empty::{self, YieldTo},
    fields,
    hash::Digest,
    names,
    object::{BOOKKEEPING, as_map, map_at, pairs},
    proof, roll,
    tidy::tidy,
};

/// How an object is turned into a [`Desired`].
#[derive(Clone, Debug)]
pub struct Preparation {
    manager: Arc<str>,
    status_is_subresource: bool,
    left: Vec<String>,
    once: bool,
}

impl Preparation {
    /// For objects that the field manager `manager` applies.
    pub fn new(manager: &str) -> Self {
        Self { manager: manager.into(), status_is_subresource: true, left: Vec::new(), once: false }
    }

    /// Whether the kind's `status` is a subresource, and so no part of an apply. It is by default.
    #[must_use]
    pub fn status_is_subresource(mut self, yes: bool) -> Self {
        self.status_is_subresource = yes;
        self
    }

    /// Leaves the field at a JSON pointer, such as `/spec/replicas`, to another manager.
    ///
    /// The desired value is used on creation only. Until someone else sets the field, its live
    /// value is carried along, because dropping it would reset it to its default.
    #[must_use]
    pub fn leave(mut self, pointer: &str) -> Self {
        self.left.push(pointer.to_owned());
        self
    }

    /// Whether an existing object keeps its content, whatever is desired now. Only trimtab's own
    /// marks on it are kept up to date.
    #[must_use]
    pub fn create_once(mut self, yes: bool) -> Self {
        self.once = yes;
        self
    }

    /// Brings `object` into the form that is applied, and stamps it.
    ///
    /// # Errors
    ///
    /// If the object is malformed, or a left field is not a JSON pointer through maps.
    pub fn prepare(&self, object: Object, live: Option<&Object>) -> Result<Desired, Error> {
        self.prepare_yielding(object, live, YieldTo::ControlPlane)
    }

    fn prepare_yielding(
        &self,
        object: Object,
        live: Option<&Object>,
        yield_to: YieldTo,
    ) -> Result<Desired, Error> {
        let mut source = (self.once || !self.left.is_empty()).then(|| object.clone());
        let (object, is_final) = match live.filter(|live| self.once && !live.is_terminating()) {
            Some(live) => self.with_new_marks(&object, live)?,
            None => (object, false),
        };
        let mut object = tidy(object, self.status_is_subresource)?;

        let mut carried = Vec::new();
        for pointer in &self.left {
            let path = parse_pointer(pointer, &object)?;
            let initial = take(object.value_mut(), &path);
            let value = match live.filter(|live| !live.is_terminating()) {
                None => initial,
                Some(live) if fields::holds_alone(live, &self.manager, &path) => {
                    live.value().pointer(pointer).cloned()
                }
                Some(_) => None,
            };
            carried.extend(value.map(|value| (path, value)));
        }

        let current = live.filter(|live| !live.is_terminating());
        if let Some(live) = current
            && let Some(aliased) = roll::keep_fingerprints(&object, live, &self.manager)
        {
            source.get_or_insert(std::mem::replace(&mut object, aliased));
        }
        let stamp = stamp(&mut object);
        object.set_annotation(names::STAMP, &stamp.hex());
        if let Some(adjusted) = empty::adjust(&object, current, &self.manager, yield_to) {
            source.get_or_insert(std::mem::replace(&mut object, adjusted));
        }
        let pinned = live.is_some() && (self.once || !carried.is_empty());
        for (path, value) in carried {
            put(object.value_mut(), &path, value);
        }
        // The stamp alone would hide a rotated Secret.
        let digest = if object.key().is_secret() { Digest::of(object.value()) } else { stamp };
        Ok(Desired { object, source, how: self.clone(), digest, pinned, is_final })
    }

    /// For a create-once object: the fields that we applied to `live`, with trimtab's labels,
    /// annotations and owner references from `object`; and whether `live` has those already.
    fn with_new_marks(&self, object: &Object, live: &Object) -> Result<(Object, bool), Error> {
        let mut kept = Object::new(fields::owned_part(live, &self.manager))?;
        let (wanted, before) = (object.metadata(), kept.metadata().clone());
        let metadata = kept.metadata_mut();
        let is_mark = |name: &str| {
            (name.starts_with("trimtab.dev/") && name != names::STAMP) || name == names::SET_MEMBER
        };
        for field in ["labels", "annotations"] {
            for (name, value) in pairs(&wanted[field]).filter(|(name, _)| is_mark(name)) {
                map_at(metadata, field).insert(name.clone(), value.clone());
            }
        }
        match wanted.get("ownerReferences") {
            Some(owners) => metadata.insert("ownerReferences".into(), owners.clone()),
            None => metadata.remove("ownerReferences"),
        };
        let is_final = *kept.metadata() == before;
        Ok((kept, is_final))
    }
}

/// Hashes the object without a Secret's values. Anyone who sees the stamp could otherwise test a
/// guess at them.
fn stamp(object: &mut Object) -> Digest {
    let is_secret = object.key().is_secret();
    let value = object.value_mut();
    let data = is_secret.then(|| as_map(value).remove("data")).flatten();
    let stamp = Digest::of(value);
    as_map(value).extend(data.map(|data| ("data".to_owned(), data)));
    stamp
}

fn parse_pointer(pointer: &str, object: &Object) -> Result<Vec<String>, Error> {
    let unescape = |part: &str| part.replace("~1", "/").replace("~0", "~");
    let path: Vec<_> = pointer.split('/').skip(1).map(unescape).collect();
    let mut at = object.value();
    let through_maps = path.iter().all(|field| {
        let is_map = at.is_object() || at.is_null();
        at = &at[field];
        is_map && !field.is_empty()
    });
    let is_ours = match path.as_slice() {
        [field] => matches!(field.as_str(), "apiVersion" | "kind" | "metadata"),
        [top, _] => top == "metadata",
        _ => false,
    };
    if pointer.starts_with('/') && through_maps && !is_ours {
        return Ok(path);
    }
    Err(Error::Malformed {
        key: object.key().clone().into(),
        problem: format!(
            "cannot leave {pointer:?} to another manager; name a field outside lists, like /spec/replicas"
        ),
    })
}

fn take(value: &mut Value, path: &[String]) -> Option<Value> {
    let (last, parents) = path.split_last()?;
    parents.iter().try_fold(value, |at, field| at.get_mut(field))?.as_object_mut()?.remove(last)
}

fn put(value: &mut Value, path: &[String], new: Value) {
    *path.iter().fold(value, |at, field| as_map(at).entry(field).or_insert(Value::Null)) = new;
}

/// An object in the form that is applied: tidied, and stamped with a hash of itself.
#[derive(Clone)]
pub struct Desired {
    object: Object,
    /// What it was prepared from, where preparing `object` again would not give the same.
    source: Option<Object>,
    how: Preparation,
    pub(crate) digest: Digest,
    pinned: bool,
    /// Whether it is a create-once object that exists and needs no write.
    pub(crate) is_final: bool,
}

impl Desired {
    /// The body of the apply.
    pub fn object(&self) -> &Object {
        &self.object
    }

    /// The identity.
    pub fn key(&self) -> &ObjectKey {
        self.object.key()
    }

    /// The field manager that applies it.
    pub fn manager(&self) -> &str {
        &self.how.manager
    }

    /// Whether it is known, without asking the server, that applying this leaves `live` as it is.
    ///
    /// `false` means doubt, not change. The proof assumes that admission has not changed since
    /// the last apply, is idempotent, and treats create and update alike.
    pub fn is_proved_by(&self, live: &Object) -> bool {
        !live.is_terminating()
            && (self.is_final || proof::prove(&self.object, self.manager(), live))
    }

    /// Whether two stored forms of this object differ in more than status and bookkeeping.
    pub(crate) fn differs(&self, before: &Object, after: &Object) -> bool {
        self.content(before) != self.content(after)
    }

    fn source(&self) -> &Object {
        self.source.as_ref().unwrap_or(&self.object)
    }

    /// `stored` without status and bookkeeping.
    pub(crate) fn content(&self, stored: &Object) -> Value {
        let keep = |map: &Value, skip: &[&str]| -> Value {
            let entries = pairs(map).filter(|(field, _)| !skip.contains(&field.as_str()));
            entries.map(|(field, value)| (field.clone(), value.clone())).collect()
        };
        let skip: &[&str] =
            if self.how.status_is_subresource { &["metadata", "status"] } else { &["metadata"] };
        let mut content = keep(stored.value(), skip);
        content["metadata"] = keep(stored.metadata(), BOOKKEEPING);
        content
    }
}

impl fmt::Debug for Desired {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "Desired({})", self.key())
    }
}

/// Whether `desired` carries values from the live object, so that its apply must fail if the
/// object has changed since it was read.
pub fn is_pinned(desired: &Desired) -> bool {
    desired.pinned
}

/// The object that `desired` was prepared from, to edit and prepare again.
pub fn source_of(desired: &Desired) -> &Object {
    desired.source()
}

/// Prepares `desired` again, for a live object that was created, changed or deleted since.
pub fn rebase(desired: &Desired, live: Option<&Object>) -> Result<Desired, Error> {
    desired.how.prepare(desired.source().clone(), live)
}

/// Whether [`yield_to`] can change `desired`, so that the live object is worth reading again.
pub fn may_yield(desired: &Desired) -> bool {
    desired.key().is_built_in()
        && (desired.source.is_some() || empty::may_be_filled(&desired.object))
}

/// As [`rebase`], but leaves out the empty values that any other manager has filled in. Use it
/// after the server has refused an apply as a change of an immutable field.
pub fn yield_to(desired: &Desired, live: &Object) -> Result<Desired, Error> {
    desired.how.prepare_yielding(desired.source().clone(), Some(live), YieldTo::Anyone)
}

/// The immutable field that `desired` drops from `live`, where the server would keep the field
/// without an error: a headless Service stays headless.
pub fn drops_immutable(desired: &Desired, live: &Object) -> Option<&'static str> {
    let (wanted, stored) = (&desired.object.value()["spec"], &live.value()["spec"]);
    let is_dropped = desired.key().group_kind() == ("", "Service")
        && stored["clusterIP"] == "None"
        && wanted["type"] != "ExternalName"
        && wanted["clusterIP"].is_null()
        && wanted["clusterIPs"].is_null()
        && !desired.how.left.iter().any(|pointer| pointer == "/spec/clusterIP")
        && fields::holds_alone(live, desired.manager(), &["spec".into(), "clusterIP".into()]);
    is_dropped.then_some("spec.clusterIP")
}

/// Whether an apply of `desired` that turned `before` into `stored` must be repeated. The server
/// drops a map whose last fields an apply removes, even if the apply asks for `{}`.
pub fn needs_second_apply(desired: &Desired, before: &Object, stored: &Object) -> bool {
    proof::lacks_empty_map(desired.object.value(), stored.value(), desired.key().is_built_in())
        && desired.differs(before, stored)
}

/// Narrows the server's complaint that all of `spec` is immutable to the fields that `desired`
/// changes. Other `fields` are returned as they are.
pub fn narrow(desired: &Desired, live: &Object, fields: Vec<String>) -> Vec<String> {
    if fields != ["spec"] {
        return fields;
    }
    let can_change = |field: &str| match desired.key().group_kind() {
        ("apps", "StatefulSet") => !matches!(
            field,
            "selector" | "serviceName" | "volumeClaimTemplates" | "podManagementPolicy"
        ),
        ("", "PersistentVolumeClaim") => field == "resources",
        _ => false,
    };
    let (wanted, owned) =
        (&desired.object.value()["spec"], fields::owned_part(live, desired.manager()));
    let names: BTreeSet<_> = pairs(wanted).chain(pairs(&owned["spec"])).map(|it| it.0).collect();
    let changed = names.into_iter().filter(|field| {
        !can_change(field)
            && !proof::has_field(("spec", field), &wanted[field], &live.value()["spec"][field])
    });
    let narrowed: Vec<_> = changed.map(|field| format!("spec.{field}")).collect();
    if narrowed.is_empty() { fields } else { narrowed }
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    fn prepare(api_version: &str, kind: &str, mut body: Value) -> Result<Value, Error> {
        body["apiVersion"] = api_version.into();
        body["kind"] = kind.into();
        body["metadata"]["name"] = "x".into();
        let desired = Preparation::new("us").prepare(Object::new(body)?, None)?;
        Ok(desired.object.into_value())
    }

    fn stamp_of(kind: &str, body: Value) -> Value {
        prepare("v1", kind, body).unwrap()["metadata"]["annotations"][names::STAMP].take()
    }

    #[test]
    fn the_stamp_is_pinned_because_a_change_rewrites_every_object() {
        let body = json!({"data": {"b": "ö"}, "n": [1, -2, 0.5, true, false, null]});
        assert_eq!(stamp_of("ConfigMap", body), "ea418f32b6931956ed42d5729d1fcc3c");
    }

    #[test]
    fn the_stamp_says_nothing_about_a_secrets_values() {
        let with = |value: &str| {
            let annotations = json!({names::LAST_APPLIED: value});
            stamp_of(
                "Secret",
                json!({"stringData": {"pin": value}, "metadata": {"annotations": annotations}}),
            )
        };
        assert_eq!(with("plum"), with("pear"));
    }

    #[test]
    fn what_others_fill_in_is_left_out() {
        let rbac = "rbac.authorization.k8s.io/v1";
        let token = "kubernetes.io/service-account-token";
        #[rustfmt::skip]
        let cases = [
            ("v1", "Service", json!({"spec": {"clusterIP": "", "ports": [{"port": 1, "targetPort": 0}]}}), "spec", json!({"ports": [{"port": 1}]})),
            ("v1", "Service", json!({"spec": {"clusterIP": "None", "selector": null}}), "spec", json!({"clusterIP": "None"})),
            (rbac, "ClusterRole", json!({"aggregationRule": {}, "rules": []}), "rules", Value::Null),
            (rbac, "ClusterRole", json!({"rules": []}), "rules", json!([])),
            ("v1", "Secret", json!({"type": token, "data": {"token": ""}}), "data", Value::Null),
            ("v1", "Secret", json!({"data": {"token": "", "a": "YQ\n=="}, "stringData": {"b": "b"}}), "data", json!({"token": "", "a": "YQ==", "b": "Yg=="})),
            ("v1", "Pod", json!({"status": {"phase": "Running"}}), "status", Value::Null),
            ("gateway.networking.k8s.io/v1", "Service", json!({"spec": {"clusterIP": "", "a": null}}), "spec", json!({"clusterIP": "", "a": null})),
        ];
        for (api_version, kind, body, field, expected) in cases {
            assert_eq!(prepare(api_version, kind, body).unwrap()[field], expected, "{kind}");
        }
    }

    #[test]
    fn a_bad_secret_value_is_refused_without_being_shown() {
        for body in [json!({"stringData": {"pin": 4471}}), json!({"data": {"pin": "!4471"}})] {
            let error = prepare("v1", "Secret", body).unwrap_err().to_string();
            assert!(error.contains(".pin") && !error.contains("4471"), "{error}");
        }
    }

    #[test]
    fn only_fields_outside_lists_can_be_left() {
        let pod = json!({"apiVersion": "v1", "kind": "Pod", "metadata": {"name": "x"}, "spec": {"containers": [{}]}});
        let pod = Object::new(pod).unwrap();
        for pointer in ["spec.replicas", "", "/", "/spec/containers/0/image", "/metadata/name"] {
            let result = Preparation::new("us").leave(pointer).prepare(pod.clone(), None);
            assert!(result.unwrap_err().to_string().contains("cannot leave"), "{pointer}");
        }
    }
}
