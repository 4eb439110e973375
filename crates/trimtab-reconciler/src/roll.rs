//! Rolls a workload when the inputs that its Pods read change.

use k8s_openapi::api::core::v1::{ConfigMap, PodTemplateSpec, Secret};
use serde_json::{Value, json};
use trimtab_controller::{Error, Result};
use trimtab_core::{internal::applying::fingerprint, names};

/// Annotates `template` so that it changes, and its workload rolls, when `config`'s data does.
/// Call it once for each input, always in the same order.
///
/// ```
/// # use k8s_openapi::api::core::v1::{ConfigMap, PodTemplateSpec};
/// let template = |colour: &str| {
///     let config = ConfigMap { data: Some([("colour".into(), colour.into())].into()), ..Default::default() };
///     let mut template = PodTemplateSpec::default();
///     trimtab_reconciler::roll_on_config(&mut template, &config);
///     template
/// };
/// assert_eq!(template("red"), template("red"));
/// assert_ne!(template("red"), template("blue"));
/// ```
pub fn roll_on_config(template: &mut PodTemplateSpec, config: &ConfigMap) {
    let (text, binary) = (config.data.clone(), config.binary_data.clone());
    fold(template, "", &json!([text.unwrap_or_default(), binary.unwrap_or_default()]));
}

/// As [`roll_on_config`], for a stored Secret. The annotation is an HMAC keyed by the Secret's
/// uid, so it gives nothing away to those who can read only the workload.
///
/// # Errors
///
/// If the Secret has no uid, because it was built and not read.
pub fn roll_on_secret(template: &mut PodTemplateSpec, secret: &Secret) -> Result<()> {
    let unstored = || {
        Error::permanent(
            "`roll_on_secret` needs a stored Secret; read it with `cx.get` or `cx.child`",
        )
    };
    let uid = secret.metadata.uid.as_deref().filter(|uid| !uid.is_empty()).ok_or_else(unstored)?;
    fold(template, uid, &json!(secret.data.clone().unwrap_or_default()));
    Ok(())
}

fn fold(template: &mut PodTemplateSpec, key: &str, content: &Value) {
    let annotations = template.metadata.get_or_insert_default().annotations.get_or_insert_default();
    let folded = fingerprint(annotations.get(names::INPUTS).map(String::as_str), key, content);
    annotations.insert(names::INPUTS.to_owned(), folded);
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_annotation_is_pinned_and_depends_on_a_secrets_uid() {
        let annotation = |uid: &str| {
            let config = serde_json::from_value(json!({"data": {"a": "1"}})).unwrap();
            let secret =
                serde_json::from_value(json!({"metadata": {"uid": uid}, "data": {"pin": "MQ=="}}))
                    .unwrap();
            let mut template = PodTemplateSpec::default();
            roll_on_config(&mut template, &config);
            roll_on_secret(&mut template, &secret)
                .map(|()| json!(template.metadata.unwrap().annotations))
        };
        assert_eq!(
            annotation("1").unwrap(),
            json!({"trimtab.dev/inputs": "71d3154fca3528a3addad3198348a7a2"})
        );
        assert_ne!(annotation("1").unwrap(), annotation("2").unwrap());
        assert!(annotation("").is_err());
    }
}
