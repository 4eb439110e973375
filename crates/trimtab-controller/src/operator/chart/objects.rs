//! The templates of the objects that `manifests` prints: which go where, and what values reach them.

use serde_json::Value;
use trimtab_core::Object;

use super::template::{EACH_WATCHED, Template, WATCHED};

const CRDS: &str = "templates/crds.yaml";
const RBAC: &str = "templates/rbac.yaml";
const DEPLOYMENT: &str = "templates/deployment.yaml";
const WEBHOOKS: &str = "templates/webhooks.yaml";

const IF_WATCHING: &str = "{{- if $.Values.watchNamespaces }}";
const END: &str = "{{- end }}";

/// Each file is there even if it is empty, so that none is left behind when its objects go.
pub(super) fn templates(
    chart: &str,
    everywhere: &[Object],
    watching: &[Object],
) -> [(&'static str, String); 4] {
    let twin = |among: &'_ [Object], object: &Object| {
        among.iter().find(|it| it.key() == object.key()).cloned()
    };
    let only_watching = watching.iter().filter(|it| twin(everywhere, it).is_none());
    let pairs = everywhere.iter().map(|it| (it, Some(it.clone()), twin(watching, it)));
    let pairs = Vec::from_iter(pairs.chain(only_watching.map(|it| (it, None, Some(it.clone())))));
    [CRDS, RBAC, DEPLOYMENT, WEBHOOKS].map(|path| {
        let own = pairs.iter().filter(|(object, ..)| file_of(object) == path);
        let text = own.map(|(_, one, other)| by_scope(chart, one.as_ref(), other.as_ref()));
        match String::from_iter(text) {
            text if path == CRDS => {
                (path, format!("{{{{- if .Values.crds.install }}}}\n{text}{END}\n"))
            }
            text => (path, text),
        }
    })
}

fn file_of(object: &Object) -> &'static str {
    match object.key().group_kind() {
        (_, "CustomResourceDefinition") => CRDS,
        (_, "Deployment") => DEPLOYMENT,
        (_, "ServiceAccount") | ("rbac.authorization.k8s.io", _) => RBAC,
        _ => WEBHOOKS,
    }
}

/// One object, as it is without `watchNamespaces` and with them.
fn by_scope(chart: &str, everywhere: Option<&Object>, watching: Option<&Object>) -> String {
    let document = |object| format!("---\n{}", document(chart, object));
    match (everywhere, watching) {
        (Some(one), Some(other)) if *one.value() == without_watched(other.value()) => {
            document(other)
        }
        (Some(one), Some(other)) => {
            format!("{IF_WATCHING}\n{}{{{{- else }}}}\n{}{END}\n", document(other), document(one))
        }
        (Some(one), None) => {
            format!("{{{{- if not $.Values.watchNamespaces }}}}\n{}{END}\n", document(one))
        }
        (None, Some(other)) => {
            let open = match other.key().namespace.as_deref() {
                Some(WATCHED) => EACH_WATCHED,
                // Where that namespace is watched, its Role has this name and covers the events.
                Some("default") => {
                    "{{- if and $.Values.watchNamespaces (not (has \"default\" $.Values.watchNamespaces)) }}"
                }
                _ => IF_WATCHING,
            };
            format!("{open}\n{}{END}\n", document(other))
        }
        (None, None) => String::new(),
    }
}

/// What is left when the loops over `watchNamespaces` give no items.
fn without_watched(value: &Value) -> Value {
    match value {
        Value::Array(items) => {
            let is_watched = |item: &&Value| item.as_str().is_some_and(|it| it.contains(WATCHED));
            items.iter().filter(|item| !is_watched(item)).map(without_watched).collect()
        }
        Value::Object(map) => map.iter().map(|(key, it)| (key, without_watched(it))).collect(),
        other => other.clone(),
    }
}

fn document(chart: &str, object: &Object) -> String {
    let (mut template, mut value) = (Template::new(chart), object.value().clone());
    let mut annotations = "$.Values.commonAnnotations";
    match object.key().kind.as_str() {
        // Deleting a CRD would delete all its objects.
        "CustomResourceDefinition" => {
            value["metadata"]["annotations"]["helm.sh/resource-policy"] = "keep".into();
        }
        "ServiceAccount" => {
            annotations =
                "merge (dict) $.Values.serviceAccount.annotations $.Values.commonAnnotations";
        }
        "Deployment" => configure(&mut template, &mut value["spec"]),
        _ => {}
    }
    let labels = format!("{} | fromYaml", template.helper("labels"));
    template.extend(&mut value["metadata"], "labels", &labels);
    template.extend(&mut value["metadata"], "annotations", annotations);
    template.render(value)
}

/// Has a Deployment's spec take the values.
fn configure(template: &mut Template<'_>, spec: &mut Value) {
    spec["replicas"] = template.value("int $.Values.replicas");
    let metadata = &mut spec["template"]["metadata"];
    template.extend(metadata, "labels", "merge (dict) $.Values.podLabels $.Values.commonLabels");
    let annotations = "merge (dict) $.Values.podAnnotations $.Values.commonAnnotations";
    template.extend(metadata, "annotations", annotations);

    let pod = &mut spec["template"]["spec"];
    let container = &mut pod["containers"][0];
    container["image"] = template.value(&format!("{} | quote", template.helper("image")));
    container["imagePullPolicy"] = template.value("$.Values.image.pullPolicy");
    for key in ["resources", "securityContext"] {
        container.as_object_mut().map(|fields| fields.remove(key));
    }
    for key in ["env", "envFrom", "resources", "securityContext", "volumeMounts"] {
        template.extend(container, key, &format!("$.Values.{key}"));
    }
    pod.as_object_mut().map(|fields| fields.remove("securityContext"));
    template.extend(pod, "securityContext", "$.Values.podSecurityContext");
    for key in [
        "affinity",
        "imagePullSecrets",
        "nodeSelector",
        "priorityClassName",
        "tolerations",
        "topologySpreadConstraints",
        "volumes",
    ] {
        template.extend(pod, key, &format!("$.Values.{key}"));
    }
}
