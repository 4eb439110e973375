//! Variables as Secrets hold them.

use std::collections::{BTreeMap, BTreeSet};

use k8s_openapi::api::core::v1::Secret;
use kube::ResourceExt;
use serde_json::Value;
use trimtab_controller::Result;
use trimtab_core::{Claim, Object};

use super::{
    BOSHDeployment,
    owner::{self, MANAGER},
};
use crate::{
    Template, Vars,
    error::{invalid, quoted},
    field,
    generate::fields_of,
};

#[derive(Clone, Default)]
pub(super) struct Variables {
    pub(super) values: Vars,
    /// The Secrets of the variables that we generated, and that nobody has edited since.
    pub(super) replaceable: BTreeMap<String, Object>,
    /// In a preview: the variables that would be generated anew.
    pub(super) to_renew: BTreeSet<String>,
}

impl Variables {
    /// Takes in the stored Secret of each named variable.
    pub(super) fn add_stored<'a>(
        &mut self,
        deployment: &BOSHDeployment,
        template: &Template,
        stored: impl IntoIterator<Item = (&'a String, Secret)>,
    ) -> Result<()> {
        let declarations = template.declarations().map_err(invalid)?;
        let owner = owner::of(deployment)?;
        for (name, secret) in stored {
            let kind = declarations.kind_of(name);
            self.values.insert(name, decode(name, kind, &secret)?);
            if kind.is_some_and(|kind| has_our_value(kind, &secret)) {
                let object = Object::from_typed(&secret)?;
                if owner.claim(&object) == Claim::Ours {
                    self.replaceable.insert(name.clone(), object);
                }
            }
        }
        Ok(())
    }
}

/// Whoever writes another value takes that field from us.
fn has_our_value(kind: &str, secret: &Secret) -> bool {
    let mut keys = secret.data.iter().flat_map(BTreeMap::keys);
    let is_overridden = keys.any(|key| key == "value" || key == "yaml");
    let ours = secret.managed_fields().iter().filter(|it| it.manager.as_deref() == Some(MANAGER));
    let mut fields = ours.filter_map(|entry| entry.fields_v1.as_ref());
    let has =
        |data: &Value| fields_of(kind).iter().all(|key| data.get(format!("f:{key}")).is_some());
    !is_overridden && fields.any(|fields| has(&fields.0["f:data"]))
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
