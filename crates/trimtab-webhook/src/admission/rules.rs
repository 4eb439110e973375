//! The rules for one kind, and how they judge a request or a stored object.

use std::sync::Arc;

use kube::core::Selector;
use serde::{Serialize, de::DeserializeOwned};
use serde_json::Value;
use trimtab_controller::{Error, Result};
use trimtab_core::Object;
use trimtab_runtime::{Kind, internal::selects};

use super::{Request, Review, patch::carry_over, request::Verdict, review::FieldError};

type Validator = dyn Fn(&Value, Option<&Value>, &mut Review) + Send + Sync;
type Defaulter = dyn Fn(&mut Value, Option<&Value>, &mut Review) + Send + Sync;

#[derive(Clone, Copy, PartialEq)]
pub(crate) enum Phase {
    Mutate,
    Validate,
}

impl Phase {
    pub(crate) const ALL: [Self; 2] = [Self::Mutate, Self::Validate];

    pub(crate) fn configuration_kind(self) -> &'static str {
        match self {
            Self::Mutate => "MutatingWebhookConfiguration",
            Self::Validate => "ValidatingWebhookConfiguration",
        }
    }
}

#[derive(Clone)]
pub(crate) struct Rules {
    pub(crate) kind: Kind,
    pub(crate) objects: Selector,
    pub(crate) namespaces: Option<Selector>,
    pub(crate) ignores_failures: bool,
    pub(crate) warns_of_restarts: bool,
    validators: Vec<Arc<Validator>>,
    defaulters: Vec<Arc<Defaulter>>,
}

impl Rules {
    pub(crate) fn new(kind: Kind) -> Self {
        let (objects, namespaces, ignores_failures, validators, defaulters) = Default::default();
        Self {
            kind,
            objects,
            namespaces,
            ignores_failures,
            warns_of_restarts: false,
            validators,
            defaulters,
        }
    }

    pub(crate) fn add_validator<K: DeserializeOwned>(
        &mut self,
        rule: impl Fn(&K, Option<&K>, &mut Review) + Send + Sync + 'static,
    ) {
        self.validators.push(Arc::new(
            move |new, old, review| match serde_path_to_error::deserialize(new) {
                Ok(typed) => rule(&typed, decode_old(old, new).as_ref(), review),
                Err(error) => review.invalid(&error.path().to_string(), error.inner()),
            },
        ));
    }

    pub(crate) fn add_defaulter<K: Serialize + DeserializeOwned>(
        &mut self,
        fill: impl Fn(&mut K, Option<&K>, &mut Review) + Send + Sync + 'static,
    ) {
        self.defaulters.push(Arc::new(move |new, old, review| {
            // The schema has not been checked yet, and will say better what is wrong.
            let Ok(mut typed) = K::deserialize(&*new) else { return };
            let before = serde_json::to_value(&typed);
            fill(&mut typed, decode_old(old, new).as_ref(), review);
            match before.and_then(|before| Ok((before, serde_json::to_value(&typed)?))) {
                Ok((before, after)) => carry_over(new, &before, &after),
                Err(error) => {
                    review.invalid(".", format_args!("cannot encode the defaults: {error}"))
                }
            }
        }));
    }

    pub(crate) fn has(&self, phase: Phase) -> bool {
        match phase {
            Phase::Mutate => !self.defaulters.is_empty(),
            Phase::Validate => !self.validators.is_empty(),
        }
    }

    /// `PLURAL.VERSION.GROUP`, as kubectl names a resource.
    pub(crate) fn name(&self) -> String {
        let resource = self.kind.resource();
        format!("{}.{}.{}", resource.plural, resource.version, resource.group)
            .trim_end_matches('.')
            .into()
    }

    pub(crate) fn path(&self, phase: Phase) -> String {
        format!("/{}/{}", if phase == Phase::Mutate { "mutate" } else { "validate" }, self.name())
    }

    pub(crate) fn restarts_path(&self) -> Option<String> {
        self.warns_of_restarts.then(|| format!("/restarts/{}", self.name()))
    }

    pub(crate) fn admit(&self, phase: Phase, request: &Request) -> Verdict {
        match phase {
            _ if request.releases() => Verdict::default(),
            Phase::Mutate => self.mutate(request),
            Phase::Validate => Verdict { review: self.validate(request), ..Verdict::default() },
        }
    }

    fn mutate(&self, request: &Request) -> Verdict {
        let (mut new, mut review) = (request.object.clone(), request.review());
        self.defaulters
            .iter()
            .for_each(|fill| fill(&mut new, request.old_object.as_ref(), &mut review));
        let mut patch = json_patch::diff(&request.object, &new);
        // A new label must not roll a workload, nor make a change of an invalid spec out of none.
        if request.keeps_spec() {
            patch.0.retain(|it| it.path().as_str().starts_with("/metadata/"));
            review.errors.retain(is_in_metadata);
        }
        Verdict { review, patch }
    }

    fn validate(&self, request: &Request) -> Review {
        let (old, mut review) = (request.old_object.as_ref(), request.review());
        self.validators.iter().for_each(|rule| rule(&request.object, old, &mut review));
        if let Some(old) = old.filter(|_| !review.errors.is_empty() && request.keeps_spec()) {
            let known = self.review_stored(old).errors;
            let is_known = |error: &mut FieldError| {
                known
                    .iter()
                    .any(|it| it == error || (it.field == error.field && !is_in_metadata(it)))
            };
            let excused: Vec<_> = review.errors.extract_if(.., is_known).collect();
            excused.into_iter().for_each(|error| review.warn(error));
        }
        review
    }

    /// Judges the object as an update that changes nothing. As a create, it would fail the rules
    /// that only new objects must follow.
    fn review_stored(&self, stored: &Value) -> Review {
        let mut review = Review::default();
        self.validators.iter().for_each(|rule| rule(stored, Some(stored), &mut review));
        review
    }

    /// Passes an object that these rules are not for.
    pub(crate) fn check(&self, stored: &Object) -> Result<()> {
        if !self.kind.describes(stored)
            || self.namespaces.is_some()
            || !selects(&self.objects, stored)
        {
            return Ok(());
        }
        let (review, key) = (self.review_stored(stored.value()), stored.key());
        if review.errors.is_empty() {
            return Ok(());
        }
        Err(Error::permanent(review.message(&key.group, &key.kind, &key.name))
            .with_reason("Invalid"))
    }
}

fn is_in_metadata(error: &FieldError) -> bool {
    error.field.starts_with("metadata")
}

/// An old object that does not fit `K` must not block its own repair, so the new one stands in.
fn decode_old<K: DeserializeOwned>(old: Option<&Value>, new: &Value) -> Option<K> {
    K::deserialize(old?).or_else(|_| K::deserialize(new)).ok()
}

#[cfg(test)]
mod tests {
    use k8s_openapi::api::core::v1::ConfigMap;
    use serde_json::json;

    use super::*;

    fn rules() -> Rules {
        let mut rules = Rules::new(Kind::of::<ConfigMap>());
        rules.add_validator(|new: &ConfigMap, _, review| {
            for key in new.data.iter().flat_map(|it| it.keys()).filter(|key| key.starts_with("bad"))
            {
                review.forbid("data", key);
            }
            for value in
                new.metadata.labels.iter().flat_map(|it| it.get("team")).filter(|it| it.len() > 1)
            {
                review.invalid("metadata.labels[team]", value);
            }
        });
        rules.add_defaulter(|new: &mut ConfigMap, _, _| {
            new.data.get_or_insert_default().insert("filled".into(), "in".into());
            new.metadata.annotations.get_or_insert_default().insert("seen".into(), "yes".into());
        });
        rules
    }

    fn request(old: &Value, new: &Value) -> Request {
        let kind = json!({"group": "", "version": "v1", "kind": "ConfigMap"});
        let request =
            json!({"uid": "1", "kind": kind, "userInfo": {}, "object": new, "oldObject": old});
        Request::parse(json!({"request": request}).to_string().as_bytes()).unwrap()
    }

    #[test]
    fn what_was_wrong_already_blocks_only_a_change_of_the_spec() {
        let map = |metadata: Value, data: Value| json!({"metadata": metadata, "data": data});
        let (none, bad, worse) =
            (|| json!({}), || json!({"bad": ""}), || json!({"bad": "", "a": ""}));
        let team = |name: &str| json!({"labels": {"team": name}});
        let held =
            |by: &[&str]| json!({"deletionTimestamp": "2026-01-01T00:00:00Z", "finalizers": by});
        for (case, old, new, is_allowed) in [
            ("create", Value::Null, map(none(), bad()), false),
            ("label on an invalid spec", map(none(), bad()), map(team("a"), bad()), true),
            ("invalid label on an invalid spec", map(none(), bad()), map(team("aa"), bad()), false),
            ("another invalid label", map(team("aa"), none()), map(team("bb"), none()), false),
            ("edit that leaves it invalid", map(none(), bad()), map(none(), worse()), false),
            (
                "label on what does not decode",
                map(none(), json!(1)),
                map(team("a"), json!(1)),
                true,
            ),
            ("repair of what does not decode", map(none(), json!(1)), map(none(), none()), true),
            ("edit that does not decode", map(none(), none()), map(none(), json!(1)), false),
            ("release with an edit", map(held(&["a/b"]), none()), map(held(&[]), bad()), true),
            (
                "edit while terminating",
                map(held(&["a/b"]), none()),
                map(held(&["a/b"]), bad()),
                false,
            ),
        ] {
            let errors = rules().admit(Phase::Validate, &request(&old, &new)).review.errors();
            assert_eq!(errors.is_empty(), is_allowed, "{case}: {errors:?}");
        }
    }

    #[test]
    fn an_update_of_metadata_gets_defaults_only_there() {
        let paths = |old: Value| {
            let new = json!({"metadata": {"labels": {"a": "b"}}, "data": {}});
            let patch = rules().admit(Phase::Mutate, &request(&old, &new)).patch;
            Vec::from_iter(patch.iter().map(|it| it.path().to_string()))
        };
        assert_eq!(paths(json!({"metadata": {}, "data": {}})), ["/metadata/annotations"]);
        assert_eq!(paths(Value::Null).len(), 2);
    }
}
