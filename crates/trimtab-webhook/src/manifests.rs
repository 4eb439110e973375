//! What the webhooks add to the objects that install an operator.

use k8s_openapi::apimachinery::pkg::apis::meta::v1::LabelSelector;
use kube::core::Expression;
use serde_json::{Value, json};
use trimtab_controller::{
    Error, Result,
    internal::{Installation, grant},
};
use trimtab_core::names::is_domain;

use crate::{
    Webhooks,
    admission::{Phase, Rules},
    endpoint::{Endpoint, LABEL, PORT, REGISTRATION},
    routes::CONVERT,
};

const MOUNT: &str = "/etc/trimtab/webhook";
const NAMESPACE_NAME: &str = "kubernetes.io/metadata.name";

/// A cluster cannot recover while writes to these wait for a webhook.
const SYSTEM_NAMESPACES: [&str; 2] = ["kube-node-lease", "kube-system"];

/// The API server does not call the webhooks where they would admit the update unread, so that
/// finalizers and owner references can be removed while the operator is away.
const NEEDS_REVIEW: &str = "request.operation != 'UPDATE' || (\
    !(has(oldObject.metadata.deletionTimestamp) && has(oldObject.metadata.finalizers) \
    && oldObject.metadata.finalizers.exists(f, \
    !has(object.metadata.finalizers) || !(f in object.metadata.finalizers))) \
    && (size(object) != size(oldObject) \
    || object.exists(k, k != 'metadata' && (!(k in oldObject) || object[k] != oldObject[k])) \
    || ['labels', 'annotations'].exists(k, (k in object.metadata ? object.metadata[k] : {}) \
    != (k in oldObject.metadata ? oldObject.metadata[k] : {}))))";

pub(crate) fn add(webhooks: &Webhooks, at: &Endpoint<'_>, objects: &mut Vec<Value>) -> Result<()> {
    let Installation { namespace, flags, .. } = at.installation;
    if let Some(name) = flags.certificate.as_ref().filter(|name| !is_domain(name)) {
        return Err(Error::permanent(format!(
            "{name:?} cannot name a Secret; use a-z, 0-9, '-' and '.'"
        )));
    }
    let with_injection = |mut object: Value| {
        if let Some(name) = &flags.certificate {
            let annotations = &mut object["metadata"]["annotations"];
            annotations["cert-manager.io/inject-ca-from"] = format!("{namespace}/{name}").into();
        }
        object
    };

    for versions in &webhooks.versions {
        let mut crd = serde_json::to_value(versions.crd()?)?;
        let webhook =
            json!({"clientConfig": at.client_config(CONVERT), "conversionReviewVersions": ["v1"]});
        crd["spec"]["conversion"] = json!({"strategy": "Webhook", "webhook": webhook});
        let crd = with_injection(crd);
        let is_it = |it: &&mut Value| {
            it["kind"] == crd["kind"] && it["metadata"]["name"] == crd["metadata"]["name"]
        };
        objects.iter_mut().filter(is_it).for_each(|single| single.clone_from(&crd));
    }
    let deployment = objects.pop_if(|last| last["kind"] == "Deployment");
    objects.extend(permissions(webhooks, at));
    if at.url.is_none() {
        objects.push(json!({
            "apiVersion": "v1", "kind": "Service",
            "metadata": {"name": at.service, "namespace": namespace, "labels": {LABEL: at.service}},
            "spec": {"selector": {LABEL: at.service}, "ports": [{"name": "webhook", "port": PORT}]},
        }));
    }
    objects.extend(deployment.map(|deployment| serving(deployment, at)));
    // Both are printed even if one is empty, so that applying them ends a rule that was dropped.
    for phase in Phase::ALL {
        let admitted = webhooks.rules.iter().filter(|rules| rules.has(phase));
        let entries = admitted.map(|rules| entry(webhooks, at, rules, phase));
        let warned = webhooks.rules.iter().filter(|_| phase == Phase::Validate);
        let entries = entries.chain(warned.filter_map(|rules| restarts_entry(webhooks, at, rules)));
        objects.push(with_injection(json!({
            "apiVersion": REGISTRATION, "kind": phase.configuration_kind(),
            "metadata": {"name": at.configuration},
            "webhooks": Vec::from_iter(entries),
        })));
    }
    Ok(())
}

fn permissions(webhooks: &Webhooks, at: &Endpoint<'_>) -> Vec<Value> {
    let Installation { name, namespace, flags, .. } = at.installation;
    let (mut home, mut cluster) = (Vec::new(), Vec::new());
    let named = |group: &str, resources: &[&str], name: &str, verbs: &[&str]| json!({"apiGroups": [group], "resources": resources, "resourceNames": [name], "verbs": verbs});
    let mut verbs = vec!["get", "list", "watch"];
    if at.cert_dir.is_none() && flags.certificate.is_none() {
        verbs.push("patch");
        home.push(named("", &["secrets"], &at.service, &[&verbs[..], &["create"]].concat()));
        let configurations = ["mutatingwebhookconfigurations", "validatingwebhookconfigurations"];
        cluster.push(named(
            "admissionregistration.k8s.io",
            &configurations,
            &at.configuration,
            &verbs,
        ));
    }
    for versions in &webhooks.versions {
        let (crd, resource) = (versions.crd_key().name, versions.stored.kind.resource());
        cluster.extend([
            named("apiextensions.k8s.io", &["customresourcedefinitions"], &crd, &verbs),
            named("apiextensions.k8s.io", &["customresourcedefinitions/status"], &crd, &["patch"]),
            // A migration has to reach every namespace, whatever the operator's scope.
            json!({"apiGroups": [resource.group], "resources": [resource.plural], "verbs": ["get", "list", "patch"]}),
        ]);
    }
    let mut all =
        grant(at.installation, &format!("{}:webhook", at.configuration), None, cluster.into());
    all.extend(grant(at.installation, &format!("{name}:webhook"), Some(namespace), home.into()));
    all
}

/// The operator's Deployment, with what it takes to serve.
fn serving(mut deployment: Value, at: &Endpoint<'_>) -> Value {
    let push = |list: &mut Value, item: Value| match list {
        Value::Array(items) => items.push(item),
        _ => *list = json!([item]),
    };
    deployment["metadata"]["labels"][LABEL] = at.service.as_str().into();
    let spec = &mut deployment["spec"];
    // Writes fail while no replica answers. Without a Lease, only one may run.
    if spec["strategy"]["type"] == "RollingUpdate" {
        spec["replicas"] = 2.into();
    }
    spec["template"]["metadata"]["labels"][LABEL] = at.service.as_str().into();
    let pod = &mut spec["template"]["spec"];
    let mut args = vec![format!("--webhook-listen=0.0.0.0:{PORT}")];
    args.extend(at.url.iter().map(|url| format!("--webhook-url={}", url.text)));
    if let Some(secret) = &at.installation.flags.certificate {
        args.push(format!("--webhook-cert-dir={MOUNT}"));
        push(&mut pod["volumes"], json!({"name": "webhook", "secret": {"secretName": secret}}));
        let mount = json!({"name": "webhook", "mountPath": MOUNT, "readOnly": true});
        push(&mut pod["containers"][0]["volumeMounts"], mount);
    }
    let container = &mut pod["containers"][0];
    args.into_iter().for_each(|arg| push(&mut container["args"], arg.into()));
    push(&mut container["ports"], json!({"name": "webhook", "containerPort": PORT}));
    container["readinessProbe"]["periodSeconds"] = 2.into();
    deployment
}

/// The warning has a webhook of its own, whose failure refuses nothing.
fn restarts_entry(webhooks: &Webhooks, at: &Endpoint<'_>, rules: &Rules) -> Option<Value> {
    let (path, mut entry) = (rules.restarts_path()?, entry(webhooks, at, rules, Phase::Validate));
    entry["name"] = format!("restarts.{}.{}", at.installation.operator, rules.name()).into();
    entry["clientConfig"] = json!(at.client_config(&path));
    entry["rules"][0]["operations"] = json!(["UPDATE"]);
    entry["failurePolicy"] = "Ignore".into();
    entry["timeoutSeconds"] = 1.into();
    Some(entry)
}

/// One webhook of a configuration.
fn entry(webhooks: &Webhooks, at: &Endpoint<'_>, rules: &Rules, phase: Phase) -> Value {
    let Installation { operator, namespace, scope, selector, parents, .. } = at.installation;
    let (resource, is_built_in) = (rules.kind.resource(), rules.kind.key(None, "").is_built_in());
    let mut namespaces = rules.namespaces.clone().unwrap_or_default();
    if scope.names().next().is_some() {
        namespaces
            .extend(Expression::In(NAMESPACE_NAME.into(), scope.names().map(Into::into).collect()));
    } else if is_built_in && rules.namespaces.is_none() {
        namespaces.extend(Expression::NotIn(
            NAMESPACE_NAME.into(),
            SYSTEM_NAMESPACES.map(Into::into).into(),
        ));
    }
    let mut objects = rules.objects.clone();
    if parents.contains(&rules.kind) {
        objects.extend(selector.clone());
    }

    let mut conditions = vec![json!({"name": "needs-review", "expression": NEEDS_REVIEW})];
    if is_built_in {
        // In the operator's namespace only, or anyone could opt out with a label.
        let (namespace, label, service) = (json!(namespace), json!(LABEL), json!(at.service));
        let expression = format!(
            "!(has(object.metadata.namespace) && object.metadata.namespace == {namespace} \
             && has(object.metadata.labels) && {label} in object.metadata.labels \
             && object.metadata.labels[{label}] == {service})"
        );
        conditions.push(json!({"name": "not-the-operator", "expression": expression}));
    }
    json!({
        "name": format!("{operator}.{}", rules.name()),
        "clientConfig": at.client_config(&rules.path(phase)),
        "rules": [{
            "apiGroups": [resource.group], "apiVersions": [resource.version], "resources": [resource.plural],
            "operations": ["CREATE", "UPDATE"], "scope": "*",
        }],
        "namespaceSelector": LabelSelector::from(namespaces),
        "objectSelector": LabelSelector::from(objects),
        "matchConditions": conditions,
        "matchPolicy": "Equivalent",
        "failurePolicy": if rules.ignores_failures { "Ignore" } else { "Fail" },
        "timeoutSeconds": webhooks.timeout.as_secs(),
        "sideEffects": "None",
        "admissionReviewVersions": ["v1"],
    })
}
