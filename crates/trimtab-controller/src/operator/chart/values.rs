//! The chart's values. One table gives both `values.yaml` and its schema.

use serde_json::{Value, json};
use trimtab_core::yaml;
use trimtab_runtime::Scope;

use super::LONGEST_NAME;

/// The parts of `REPOSITORY[:TAG][@DIGEST]`.
pub(super) struct Image<'a> {
    repository: &'a str,
    pub(super) tag: &'a str,
    digest: &'a str,
}

impl<'a> Image<'a> {
    pub(super) fn parse(text: &'a str) -> Option<Self> {
        let (name, digest) = text.split_once('@').unwrap_or((text, ""));
        // A colon before the last slash is that of the registry's port.
        let tagged = name.rsplit_once(':').filter(|(_, tag)| !tag.contains('/'));
        let (repository, tag) = tagged.unwrap_or((name, ""));
        let is_valid = !repository.is_empty() && text.chars().all(|c| c.is_ascii_graphic());
        is_valid.then_some(Self { repository, tag, digest })
    }

    /// The tag, if it is a semantic version.
    pub(super) fn version(&self) -> Option<&'a str> {
        let version = self.tag.strip_prefix('v').unwrap_or(self.tag);
        semver::Version::parse(version).is_ok().then_some(version)
    }
}

pub(super) struct Setting {
    key: &'static str,
    comment: &'static str,
    default: Value,
    schema: Value,
}

/// `deployment` has the defaults that `manifests` prints.
pub(super) fn all(
    image: &Image<'_>,
    deployment: &Value,
    scope: &Scope,
    elects: bool,
) -> Vec<Setting> {
    let [string, boolean, object] = ["string", "boolean", "object"].map(|it| json!({"type": it}));
    let objects = json!({"type": "array", "items": object});
    let strings = json!({"type": "object", "additionalProperties": string});
    let strings_but = |reserved: &[&str]| json!({"type": "object", "additionalProperties": string, "propertyNames": {"not": {"enum": reserved}}});
    let labels = strings_but(&[
        "app.kubernetes.io/name",
        "app.kubernetes.io/instance",
        "trimtab.dev/webhook",
    ]);
    let only = |properties: Value| json!({"type": "object", "additionalProperties": false, "properties": properties});
    let pod = &deployment["spec"]["template"]["spec"];
    let container = &pod["containers"][0];
    let mut replicas = json!({"type": "integer", "minimum": 0});
    if !elects {
        replicas["maximum"] = 1.into();
    }
    let namespace = json!({"type": "string", "pattern": "^[a-z0-9]([-a-z0-9]{0,61}[a-z0-9])?$"});
    let (none, empty) = (json!([]), json!({}));

    let table = [
        (
            "image",
            "The image whose entry point is the operator. A digest takes the place of the tag.",
            json!({"repository": image.repository, "tag": image.tag, "digest": image.digest, "pullPolicy": "IfNotPresent"}),
            only(json!({
                "repository": {"type": "string", "minLength": 1}, "tag": {"type": ["string", "integer"]}, "digest": string,
                "pullPolicy": {"enum": ["Always", "IfNotPresent", "Never"]},
            })),
        ),
        ("imagePullSecrets", "Such as [{name: registry}].", none.clone(), objects.clone()),
        (
            "replicas",
            "One leads, and the others stand by. All serve the webhooks.",
            deployment["spec"]["replicas"].as_u64().unwrap_or(1).into(),
            replicas,
        ),
        (
            "watchNamespaces",
            "Work only in these namespaces, which must exist, with Roles in place of a ClusterRole.",
            scope.names().collect(),
            json!({"type": "array", "uniqueItems": true, "items": namespace}),
        ),
        (
            "fullnameOverride",
            "Names the objects and the Lease. Two releases in one namespace each need their own.",
            "".into(),
            json!({"type": "string", "maxLength": LONGEST_NAME, "pattern": "^([a-z]([-a-z0-9]*[a-z0-9])?)?$"}),
        ),
        (
            "crds",
            "The CRDs are upgraded with the release, and stay when it goes. Only one release can have them.",
            json!({"install": true}),
            only(json!({"install": boolean})),
        ),
        (
            "resources",
            "Of the operator's container.",
            container["resources"].clone(),
            object.clone(),
        ),
        (
            "env",
            "Such as [{name: RUST_LOG, value: debug}]. Each flag has a TRIMTAB_ variable.",
            none.clone(),
            json!({"type": "array", "items": {"type": "object", "properties": {"value": string}}}),
        ),
        ("envFrom", "", none.clone(), objects.clone()),
        ("volumes", "", none.clone(), objects.clone()),
        ("volumeMounts", "", none.clone(), objects.clone()),
        ("nodeSelector", "Where the Pods run.", empty.clone(), strings.clone()),
        ("tolerations", "", none.clone(), objects.clone()),
        ("affinity", "", empty.clone(), object.clone()),
        ("topologySpreadConstraints", "", none.clone(), objects.clone()),
        ("priorityClassName", "", "".into(), string.clone()),
        (
            "podSecurityContext",
            "They meet the restricted Pod Security Standard.",
            pod["securityContext"].clone(),
            object.clone(),
        ),
        ("securityContext", "", container["securityContext"].clone(), object.clone()),
        (
            "commonLabels",
            "On every object of the release, and on the Pods.",
            empty.clone(),
            labels.clone(),
        ),
        ("commonAnnotations", "", empty.clone(), strings_but(&["helm.sh/resource-policy"])),
        ("podLabels", "On the Pods alone.", empty.clone(), labels.clone()),
        ("podAnnotations", "", empty.clone(), strings.clone()),
        ("serviceAccount", "", json!({"annotations": {}}), only(json!({"annotations": strings}))),
        (
            "podDisruptionBudget",
            "It is of use with two replicas or more.",
            json!({"enabled": false, "maxUnavailable": 1}),
            only(json!({"enabled": boolean, "maxUnavailable": {"type": ["integer", "string"]}})),
        ),
        (
            "metrics",
            "serviceMonitor and prometheusRule need the Prometheus operator. dashboard is a ConfigMap for Grafana's sidecar.",
            json!({
                "service": {"enabled": true},
                "serviceMonitor": {"enabled": false, "interval": "30s", "labels": {}},
                "prometheusRule": {"enabled": false, "labels": {}},
                "dashboard": {"enabled": false, "labels": {"grafana_dashboard": "1"}},
            }),
            only(json!({
                "service": only(json!({"enabled": boolean})),
                "serviceMonitor": only(json!({"enabled": boolean, "interval": string, "labels": labels})),
                "prometheusRule": only(json!({"enabled": boolean, "labels": labels})),
                "dashboard": only(json!({"enabled": boolean, "labels": labels})),
            })),
        ),
    ];
    table.map(|(key, comment, default, schema)| Setting { key, comment, default, schema }).into()
}

pub(super) fn to_yaml(settings: &[Setting]) -> String {
    let entry = |Setting { key, comment, default, .. }: &Setting| {
        let comment = if comment.is_empty() { String::new() } else { format!("\n# {comment}\n") };
        comment + &yaml::to_string(&json!({*key: default}))
    };
    settings.iter().map(entry).collect()
}

pub(super) fn schema(settings: &[Setting], notice: &str) -> Value {
    let mut properties = Value::from_iter(settings.iter().map(|it| (it.key, it.schema.clone())));
    // A chart that depends on this one passes the first, and usually has the second as its condition.
    properties["global"] = json!({"type": "object"});
    properties["enabled"] = json!({"type": "boolean"});
    json!({
        "$schema": "http://json-schema.org/draft-07/schema#", "$comment": notice,
        "type": "object", "additionalProperties": false, "properties": properties,
    })
}

#[cfg(test)]
mod tests {
    use super::Image;

    #[test]
    fn an_image_is_split_at_its_tag_and_its_digest() {
        for (text, expected) in [
            ("kilns", Some(["kilns", "", "", ""])),
            ("host:5000/kilns", Some(["host:5000/kilns", "", "", ""])),
            (
                "host:5000/kilns:v1.2.0-rc.1",
                Some(["host:5000/kilns", "v1.2.0-rc.1", "", "1.2.0-rc.1"]),
            ),
            ("kilns:1@sha256:ab", Some(["kilns", "1", "sha256:ab", ""])),
            (":1", None),
            ("kilns 1", None),
        ] {
            let parts = Image::parse(text)
                .map(|it| [it.repository, it.tag, it.digest, it.version().unwrap_or("")]);
            assert_eq!(parts, expected, "{text}");
        }
    }
}
