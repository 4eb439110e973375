//! Removing from one object what differs between runs.

use std::cmp::Reverse;

use k8s_openapi::jiff::Timestamp;
use serde_json::Value;

const BOOKKEEPING: [&str; 9] = [
    "name",
    "namespace",
    "uid",
    "resourceVersion",
    "generation",
    "creationTimestamp",
    "deletionGracePeriodSeconds",
    "managedFields",
    "selfLink",
];

const ANNOTATIONS: [&str; 4] = [
    "deployment.kubernetes.io/revision",
    "kubectl.kubernetes.io/last-applied-configuration",
    "pv.kubernetes.io/bind-completed",
    "pv.kubernetes.io/bound-by-controller",
];

#[derive(Debug)]
pub(crate) struct Scrubber {
    /// Each text and its stand-in, longest first, since one may contain another.
    replacements: Vec<(String, String)>,
}

impl Scrubber {
    pub(crate) fn new(namespace: &str, objects: &[Value]) -> Self {
        let mut replacements = vec![(namespace.to_owned(), "<namespace>".to_owned())];
        for metadata in objects.iter().map(|object| &object["metadata"]) {
            let identities = items(&metadata["ownerReferences"]).iter().chain([metadata]);
            replacements.extend(identities.map(|of| (text(&of["uid"]).into(), "<uid>".into())));
            let (name, prefix) = (text(&metadata["name"]), text(&metadata["generateName"]));
            // A StatefulSet's Pods have a `generateName` too, but names of their own.
            if !prefix.is_empty() && name.len() == prefix.len().min(58) + 5 {
                let prefix = prefix.replace(namespace, "<namespace>");
                replacements.push((name.to_owned(), format!("{prefix}<generated>")));
            }
        }
        replacements.retain(|(from, _)| !from.is_empty());
        replacements.sort_by_key(|(from, _)| Reverse(from.len()));
        Self { replacements }
    }

    /// Returns the object's key, and what remains of it.
    pub(crate) fn scrub(&self, mut object: Value) -> (String, Value) {
        let kind = match (text(&object["kind"]), group(&object)) {
            (kind, "") => kind.to_owned(),
            (kind, group) => format!("{kind}.{group}"),
        };
        let key = format!("{kind}/{}", self.replace(text(&object["metadata"]["name"])));

        let generation = object["metadata"]["generation"].clone();
        if let Some(status) = object.get_mut("status") {
            scrub_status(status, &generation);
        }
        match kind.as_str() {
            "Service" => mask_allocations(&mut object),
            "PersistentVolumeClaim" => remove(&mut object, "/spec", &["volumeName"]),
            _ => {}
        }
        remove(&mut object, "/metadata/annotations", &ANNOTATIONS);
        remove(&mut object, "/metadata", &BOOKKEEPING);
        remove(&mut object, "", &["apiVersion", "kind"]);
        if let Some(Value::Array(finalizers)) = object.pointer_mut("/metadata/finalizers") {
            finalizers.sort_by_key(Value::to_string);
        }
        for (parent, field) in [("/metadata", "annotations"), ("", "metadata")] {
            let fields = object.pointer(&format!("{parent}/{field}")).and_then(Value::as_object);
            if fields.is_some_and(|fields| fields.is_empty()) {
                remove(&mut object, parent, &[field]);
            }
        }
        (key, self.mask(object))
    }

    /// Masks times and the known volatile texts, wherever they are.
    pub(crate) fn mask(&self, value: Value) -> Value {
        match value {
            Value::String(text) if text.parse::<Timestamp>().is_ok() => "<time>".into(),
            Value::String(text) => self.replace(&text).into(),
            Value::Array(items) => items.into_iter().map(|item| self.mask(item)).collect(),
            Value::Object(fields) => {
                fields.into_iter().map(|(key, v)| (self.replace(&key), self.mask(v))).collect()
            }
            other => other,
        }
    }

    fn replace(&self, text: &str) -> String {
        self.replacements.iter().fold(text.to_owned(), |text, (from, to)| text.replace(from, to))
    }
}

fn scrub_status(status: &mut Value, generation: &Value) {
    let mask = |holder: &mut Value| {
        if let Some(observed) = holder.get_mut("observedGeneration") {
            *observed = if observed == generation { "<current>" } else { "<stale>" }.into();
        }
    };
    mask(status);
    if let Some(Value::Array(conditions)) = status.get_mut("conditions") {
        conditions.iter_mut().for_each(mask);
        conditions.sort_by_key(|condition| condition["type"].to_string());
    }
}

fn mask_allocations(service: &mut Value) {
    let ports = items(&service["spec"]["ports"]).len();
    let node_ports = (0..ports).map(|port| format!("ports/{port}/nodePort"));
    let others = ["clusterIP", "clusterIPs/0", "clusterIPs/1", "healthCheckNodePort"];
    for field in node_ports.chain(others.map(String::from)) {
        // `None` makes a Service headless, and is the user's choice.
        if let Some(value) = service.pointer_mut(&format!("/spec/{field}"))
            && value != "None"
        {
            *value = "<allocated>".into();
        }
    }
}

fn remove(object: &mut Value, parent: &str, names: &[&str]) {
    if let Some(Value::Object(fields)) = object.pointer_mut(parent) {
        fields.retain(|name, _| !names.contains(&name.as_str()));
    }
}

/// The API group of an object or an owner reference.
pub(super) fn group(object: &Value) -> &str {
    text(&object["apiVersion"]).split_once('/').map_or("", |(group, _)| group)
}

pub(crate) fn text(value: &Value) -> &str {
    value.as_str().unwrap_or_default()
}

pub(crate) fn items(value: &Value) -> &[Value] {
    value.as_array().map_or(&[], Vec::as_slice)
}
