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
};

#[derive(Clone, Default)]
pub(super) struct Variables {
    pub(super) values: Vars,
    /// The certificates that we generated, and that nobody has edited since.
    pub(super) replaceable: BTreeSet<String>,
    /// In a preview: the certificates that would be signed anew.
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
            self.values.insert(name, decode(name, declarations.kind_of(name), &secret)?);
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
