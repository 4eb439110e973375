//! Variables as Secrets hold them.

use std::collections::{BTreeMap, BTreeSet};

use futures::{StreamExt, TryStreamExt, stream};
use k8s_openapi::api::core::v1::Secret;
use kube::{Api, ResourceExt};
use serde_json::Value;
use trimtab_controller::Result;
use trimtab_core::{Claim, Object};

use super::{
    Context, MANAGER,
    inputs::{self, Sources},
    invalid, owner,
};
use crate::{Vars, error::quoted, field};

const CONCURRENCY: usize = 16;

#[derive(Clone, Default)]
pub(super) struct Variables {
    pub(super) values: Vars,
    /// The certificates that we generated, and that nobody has edited since.
    pub(super) replaceable: BTreeSet<String>,
    /// In a preview: the certificates that would be signed anew.
    pub(super) foreseen: BTreeSet<String>,
}

/// The variables that have a Secret, each watched from now on.
pub(super) async fn watched(cx: &Context, sources: &Sources) -> Result<Variables> {
    let reads = sources.secrets.iter().map(|(name, secret)| (name, inputs::read(cx, secret)));
    gather(cx, sources, reads.collect()).await
}

/// Those that are `wanted`, straight from the server: a watch may lag, which must never cost a
/// credential.
pub(super) async fn current(
    cx: &Context,
    sources: &Sources,
    wanted: impl Fn(&str) -> bool,
) -> Result<Variables> {
    let namespace = cx.parent().namespace().unwrap_or_default();
    let api = &Api::<Secret>::namespaced(cx.client().clone(), &namespace);
    let secrets = sources.secrets.iter().filter(|(name, _)| wanted(name));
    let reads = secrets.map(|(name, secret)| (name, async move { Ok(api.get_opt(secret).await?) }));
    gather(cx, sources, reads.collect()).await
}

async fn gather(
    cx: &Context,
    sources: &Sources,
    reads: Vec<(&String, impl Future<Output = Result<Option<Secret>>>)>,
) -> Result<Variables> {
    let (names, reads): (Vec<_>, Vec<_>) = reads.into_iter().unzip();
    let secrets: Vec<_> = stream::iter(reads).buffered(CONCURRENCY).try_collect().await?;
    let mut variables = Variables::default();
    let found = names.into_iter().zip(secrets);
    variables.learn(cx, sources, found.filter_map(|(name, secret)| Some((name, secret?))))?;
    Ok(variables)
}

impl Variables {
    /// Takes in the stored Secret of each named variable.
    pub(super) fn learn<'a>(
        &mut self,
        cx: &Context,
        sources: &Sources,
        stored: impl IntoIterator<Item = (&'a String, Secret)>,
    ) -> Result<()> {
        let declarations = sources.template.declarations().map_err(invalid)?;
        let kinds: BTreeMap<_, _> = declarations.into_iter().map(|it| (it.name, it.kind)).collect();
        let owner = owner::of(cx.parent())?;
        for (name, secret) in stored {
            let kind = kinds.get(name).and_then(Option::as_deref);
            self.values.insert(name, decode(name, kind, &secret)?);
            if has_our_certificate(&secret)
                && owner.claim(&Object::from_typed(&secret)?) == Claim::Ours
            {
                self.replaceable.insert(name.clone());
            }
        }
        Ok(())
    }
}

/// Whoever writes another value takes that field from us.
fn has_our_certificate(secret: &Secret) -> bool {
    let ours = secret.managed_fields().iter().filter(|it| it.manager.as_deref() == Some(MANAGER));
    let mut fields = ours.filter_map(|entry| entry.fields_v1.as_ref());
    let keys = ["f:ca", "f:certificate", "f:private_key"];
    fields.any(|fields| keys.iter().all(|key| fields.0["f:data"].get(key).is_some()))
}

/// The entries of a generated value's Secret.
pub(super) fn encode(value: &Value) -> Vec<(&str, &str)> {
    let fields = value.as_object().into_iter().flatten();
    let fields = fields.filter_map(|(field, text)| Some((field.as_str(), text.as_str()?)));
    fields.chain(value.as_str().map(|text| ("password", text))).collect()
}

fn decode(name: &str, kind: Option<&str>, secret: &Secret) -> Result<Value> {
    let place = format!("Secret {} of variable {name:?}", secret.name_any());
    let mut entries = BTreeMap::new();
    for (key, bytes) in secret.data.iter().flatten() {
        let binary = |_| invalid(format!("{place}: {key} is not UTF-8 text; encode it in base64"));
        entries.insert(key.as_str(), str::from_utf8(&bytes.0).map_err(binary)?);
    }
    let is_password = kind == Some("password");
    let text = entries.get("value").or(entries.get("password").filter(|_| is_password));
    let is_key = ["certificate", "private_key", "public_key"].map(|key| entries.contains_key(key));
    match (text, entries.get("yaml")) {
        (Some(text), None) => Ok((*text).into()),
        (None, Some(yaml)) => field::value(&place, yaml.as_bytes()).map_err(invalid),
        (None, None) if !is_password && is_key.contains(&true) => Ok(entries.into_iter().collect()),
        _ => {
            let expected = match kind {
                Some("password") => "the key password",
                Some("certificate") => "the keys ca, certificate and private_key",
                Some("rsa" | "ssh") => "the keys private_key and public_key",
                _ => "either the key value, for text, or the key yaml",
            };
            let keys = quoted(entries.keys());
            Err(invalid(format!("{place} has the keys {keys}; give it {expected}")))
        }
    }
}
