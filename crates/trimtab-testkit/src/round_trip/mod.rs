//! Converting generated objects to another version and back.

mod generate;

use std::fmt;

use kube::CustomResourceExt;
use serde::{Serialize, de::DeserializeOwned};
use serde_json::{Value, json};

use self::generate::generate;
use crate::{Error, Result, Seed};

/// For each direction.
const OBJECTS: u32 = 500;

/// Checks that converting between the version `V` of a CRD and its stored version `K` loses nothing.
/// It needs no cluster.
///
/// The objects follow each version's schema, apart from its patterns and CEL rules, and have
/// labels, annotations and a status. A `V` may come back with more annotations, since that is where
/// it keeps what only `K` can say.
///
/// ```
/// # use trimtab_testkit::{RoundTrip, Seed};
/// # fn test<V, K>(to_stored: fn(V) -> K, from_stored: fn(K) -> V) -> trimtab_testkit::Result<()>
/// # where V: kube::CustomResourceExt + serde::Serialize + serde::de::DeserializeOwned + 'static,
/// #       K: kube::CustomResourceExt + serde::Serialize + serde::de::DeserializeOwned + 'static {
/// RoundTrip::new(to_stored, from_stored).check(Seed::from_env())
/// # }
/// ```
#[must_use]
pub struct RoundTrip<V, K> {
    to_stored: Box<dyn Fn(V) -> K>,
    from_stored: Box<dyn Fn(K) -> V>,
    adjust: Box<dyn Fn(&mut V)>,
    adjust_stored: Box<dyn Fn(&mut K)>,
}

impl<V, K> RoundTrip<V, K>
where
    V: CustomResourceExt + Serialize + DeserializeOwned + 'static,
    K: CustomResourceExt + Serialize + DeserializeOwned + 'static,
{
    /// For these two conversions.
    pub fn new(
        to_stored: impl Fn(V) -> K + 'static,
        from_stored: impl Fn(K) -> V + 'static,
    ) -> Self {
        let (to_stored, from_stored) = (Box::new(to_stored), Box::new(from_stored));
        Self { to_stored, from_stored, adjust: Box::new(|_| {}), adjust_stored: Box::new(|_| {}) }
    }

    /// Edits each generated `V`, to make it one that the cluster would accept.
    pub fn adjust(self, edit: impl Fn(&mut V) + 'static) -> Self {
        Self { adjust: Box::new(edit), ..self }
    }

    /// The same for each generated `K`.
    pub fn adjust_stored(self, edit: impl Fn(&mut K) + 'static) -> Self {
        Self { adjust_stored: Box::new(edit), ..self }
    }

    /// Tries 500 objects of each version, the emptiest first.
    ///
    /// # Errors
    ///
    /// At the first object that comes back changed, naming the field. Also if fewer than a tenth of
    /// the generated objects fit their Rust type.
    pub fn check(&self, seed: Seed) -> Result<()> {
        let (up, down) = (&self.to_stored, &self.from_stored);
        check::<V, K>(seed, &self.adjust, |it| down(up(it)), true)?;
        check::<K, V>(seed, &self.adjust_stored, |it| up(down(it)), false)
    }
}

fn check<A: CustomResourceExt + Serialize + DeserializeOwned, Via: CustomResourceExt>(
    seed: Seed,
    adjust: &dyn Fn(&mut A),
    there_and_back: impl Fn(A) -> A,
    may_gain_annotations: bool,
) -> Result<()> {
    let (resource, via) = (A::api_resource(), Via::api_resource().version);
    let (kind, version) = (&resource.kind, &resource.version);
    let schema = json!(A::crd().spec.versions)[0]["schema"]["openAPIV3Schema"].take();
    let (mut rng, mut tried, mut misfit) = (seed.rng(version), 0, String::new());
    for nth in 0..OBJECTS {
        let mut object = generate(&schema, f64::from(nth) / f64::from(OBJECTS), &mut rng);
        (object["apiVersion"], object["kind"]) = (json!(resource.api_version), json!(kind));
        object["metadata"] = json!({"name": "a", "namespace": "b", "uid": "c"});
        for field in ["labels", "annotations"].into_iter().filter(|_| nth % 2 == 1) {
            object["metadata"][field] = json!({"example.com/owner": "d"});
        }
        let Ok(mut typed) = A::deserialize(&object).inspect_err(|it| misfit = it.to_string())
        else {
            continue;
        };
        adjust(&mut typed);
        let (before, mut after) = (json!(typed), json!(there_and_back(typed)));
        if let Some(Value::Object(all)) = after.pointer_mut("/metadata/annotations") {
            all.retain(|name, _| {
                !(may_gain_annotations && before["metadata"]["annotations"][name].is_null())
            });
        }
        if let Some((field, was, is)) = difference(&before, &after) {
            return Err(Error::RoundTrip(format!(
                "{kind} {version} does not come back from {via}: {} was {was}, and is {is}\n\
                 the object: {before}\nreplay with TRIMTAB_SEED={}",
                field.trim_start_matches('.'),
                seed.0
            )));
        }
        tried += 1;
    }
    if tried < OBJECTS / 10 {
        return Err(Error::RoundTrip(format!(
            "only {tried} of {OBJECTS} generated objects are a {kind} {version} ({misfit}); \
             make its schema say what its type accepts"
        )));
    }
    Ok(())
}

/// The first field that differs, with both values. Metadata is the same empty as missing.
fn difference<'a>(before: &'a Value, after: &'a Value) -> Option<(String, &'a Value, &'a Value)> {
    let below = |step: String, before, after| {
        difference(before, after).map(|(rest, was, is)| (step + &rest, was, is))
    };
    let is_unset = |value: &Value| value.is_null() || *value == json!({});
    match (before, after) {
        _ if before == after => None,
        (Value::Object(old), Value::Object(new)) => old.keys().chain(new.keys()).find_map(|name| {
            let (old, new) = (&before[name], &after[name]);
            let is_empty = ["labels", "annotations"].contains(&name.as_str())
                && is_unset(old)
                && is_unset(new);
            below(format!(".{name}"), old, new).filter(|_| !is_empty)
        }),
        (Value::Array(old), Value::Array(new)) if old.len() == new.len() => old
            .iter()
            .zip(new)
            .enumerate()
            .find_map(|(at, (old, new))| below(format!("[{at}]"), old, new)),
        _ => Some((String::new(), before, after)),
    }
}

impl<V, K> fmt::Debug for RoundTrip<V, K> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "RoundTrip<{}, {}>", std::any::type_name::<V>(), std::any::type_name::<K>())
    }
}
