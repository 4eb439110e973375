//! Why one object is not ready: workloads, claims and finalizers.

use k8s_openapi::{
    api::{
        core::v1::{PersistentVolume, Pod},
        storage::v1::StorageClass,
    },
    apimachinery::pkg::apis::meta::v1::LabelSelector,
};
use kube::core::Selector;
use trimtab_core::{Object, ObjectKey, Readiness, internal::workloads::items, names::is_domain};
use trimtab_runtime::{Kind, Result, Runtime};

use super::{Inquiry, explanation::Cause, text_of};

/// How many of the unready objects at one level are looked into.
const NAMED: usize = 3;

impl Inquiry<'_> {
    /// The first few of `objects` that are not ready, each with what lies below it.
    pub(super) async fn unready<'a>(
        &self,
        objects: impl IntoIterator<Item = &'a Object>,
    ) -> Vec<Cause> {
        let (mut causes, mut late) = (Vec::new(), Vec::new());
        for object in Vec::from_iter(objects) {
            match self.cluster.readiness(object).await {
                Ok(Readiness::Ready) => {}
                Ok(readiness) => late.push((object, readiness)),
                Err(error) => causes.push(Cause::unreadable(&error).about(object.key())),
            }
        }
        late.sort_by_key(|(_, it)| {
            (!matches!(it, Readiness::Failed(_)), *it == Readiness::Terminating)
        });
        for (object, readiness) in late.iter().take(NAMED) {
            causes.push(Box::pin(self.object(object, readiness)).await);
        }
        if late.len() > NAMED {
            causes.push(Cause::new("More", format!("and {} more", late.len() - NAMED)));
        }
        causes
    }

    pub(super) async fn object(&self, object: &Object, readiness: &Readiness) -> Cause {
        let below = match object.key().group_kind() {
            _ if object.is_terminating() => self.deletion(object).await,
            ("apps", "Deployment" | "StatefulSet" | "DaemonSet" | "ReplicaSet")
            | ("batch", "Job") => self.workload(object).await,
            ("", "Pod") => self.pod(object).await,
            ("", "PersistentVolumeClaim") => self.claim(object).await,
            _ => Ok(Vec::new()),
        };
        let mut below = below.unwrap_or_else(|error| vec![Cause::unreadable(&error)]);
        if below.is_empty() {
            below.extend(self.last_warning(object).await);
        }
        let (reason, message) = match readiness {
            Readiness::Terminating => ("Terminating", "being deleted".to_owned()),
            Readiness::Failed(_) => ("Failed", readiness.to_string()),
            Readiness::Suspended(_) => ("Suspended", readiness.to_string()),
            _ => ("NotReady", readiness.to_string()),
        };
        // What lies below a Pod says more, and in Kubernetes' own words.
        let is_repeated = object.key().group_kind() == ("", "Pod") && !object.is_terminating();
        let message = if is_repeated && !below.is_empty() { "not ready".into() } else { message };
        Cause::new(reason, message).about(object.key()).below(below)
    }

    async fn workload(&self, workload: &Object) -> Result<Vec<Cause>> {
        let refused = workload.condition("ReplicaFailure").filter(|it| it["status"] == "True");
        let refused = refused.map(|it| Cause::new(text_of(&it["reason"]), text_of(&it["message"])));
        let pods = self.pods_of(workload).await?;
        let unready = self.unready(&pods).await;
        let stuck = pods.iter().filter_map(|pod| never_replaced(workload, pod)).take(NAMED);
        Ok(refused.into_iter().chain(unready).chain(stuck).collect())
    }

    async fn pods_of(&self, workload: &Object) -> Result<Vec<Object>> {
        let selector = serde_json::from_value(workload.value()["spec"]["selector"].clone());
        let selector = selector.ok().and_then(|it: LabelSelector| Selector::try_from(it).ok());
        let (Some(selector), Some(uid)) = (selector, workload.uid()) else { return Ok(Vec::new()) };
        let namespace = workload.key().namespace.as_deref();
        let mut pods = self.cluster.list(&Kind::of::<Pod>(), namespace, &selector).await?;
        // A Deployment's Pods belong to its ReplicaSets, which put this label on them.
        let is_deployment = workload.key().kind == "Deployment";
        pods.retain(|pod| {
            pod.is_owned_by(uid) || (is_deployment && pod.label("pod-template-hash").is_some())
        });
        Ok(pods)
    }

    async fn claim(&self, claim: &Object) -> Result<Vec<Cause>> {
        let spec = &claim.value()["spec"];
        let (kind, name) = match (text_of(&spec["volumeName"]), text_of(&spec["storageClassName"]))
        {
            ("", "") => {
                let message = "it has no StorageClass, and no PersistentVolume fits it";
                let remedy = "name a class, or mark one as the cluster's default";
                return Ok(vec![Cause::new("NoStorageClass", message).remedy(remedy)]);
            }
            ("", class) => (Kind::of::<StorageClass>(), class),
            (volume, _) => (Kind::of::<PersistentVolume>(), volume),
        };
        let Some(source) = self.cluster.read(&kind, None, name).await? else {
            return Ok(vec![missing(&kind.key(None, name))]);
        };
        let Some(provisioner) = source.value()["provisioner"].as_str() else {
            return Ok(Vec::new());
        };
        let message = format!("its provisioner {provisioner} has made no volume");
        let cause = Cause::new("NotProvisioned", message).about(source.key());
        Ok(vec![cause.below(self.last_warning(claim).await)])
    }

    /// What an object that is being deleted waits for.
    async fn deletion(&self, object: &Object) -> Result<Vec<Cause>> {
        let mut causes = Vec::from_iter(finalizers(object));
        match object.key().group_kind() {
            ("", "PersistentVolumeClaim") => {
                let (key, kind, all) = (object.key(), Kind::of::<Pod>(), Selector::default());
                let pods = self.cluster.list(&kind, key.namespace.as_deref(), &all).await?;
                let users = pods.iter().filter(|pod| super::pods::claims(pod).contains(&key.name));
                let in_use = |pod: &Object| Cause::new("InUse", "uses the claim").about(pod.key());
                causes.extend(users.take(NAMED).map(in_use));
            }
            ("", "Pod") if causes.is_empty() => {
                let node = text_of(&object.value()["spec"]["nodeName"]);
                causes.push(Cause::new(
                    "Stopping",
                    format!("the node {node} has not stopped it yet"),
                ));
            }
            _ => causes.extend(self.workload(object).await?),
        }
        Ok(causes)
    }
}

/// A StatefulSet waits for its Pods to be ready before it replaces one, even that very one.
fn never_replaced(set: &Object, pod: &Object) -> Option<Cause> {
    let latest = set.value()["status"]["updateRevision"].as_str()?;
    let is_stuck = set.value()["spec"]["updateStrategy"]["type"] == "RollingUpdate"
        && pod.label("controller-revision-hash") != Some(latest)
        && pod.condition("Ready").is_none_or(|ready| ready["status"] != "True")
        && !pod.is_terminating();
    let message = "it has an earlier template, and is not replaced while it is not ready";
    let remedy = format!("if the latest template mends it: {}", kubectl("delete", pod.key()));
    is_stuck.then(|| Cause::new("Outdated", message).about(pod.key()).remedy(remedy))
}

pub(super) fn missing(key: &ObjectKey) -> Cause {
    Cause::new("Missing", "does not exist").about(key)
}

/// Each finalizer, with the field manager that has added it.
pub(super) fn finalizers(object: &Object) -> impl Iterator<Item = Cause> {
    object.finalizers().map(|finalizer| {
        let field = format!("v:{}", serde_json::json!(finalizer));
        let entries = items(&object.value()["metadata"]["managedFields"]).iter();
        let mut adders =
            entries.filter(|it| it["fieldsV1"]["f:metadata"]["f:finalizers"].get(&field).is_some());
        let by = adders.next().map(|it| format!(", which {} added", text_of(&it["manager"])));
        Cause::new(
            "Finalizer",
            format!("it waits for the finalizer {finalizer}{}", by.unwrap_or_default()),
        )
    })
}

/// The start of a command about one object, which is safe to paste into a shell.
pub(super) fn kubectl(verb: &str, key: &ObjectKey) -> String {
    let namespace = key.namespace.as_ref().map(|it| format!(" -n {it}")).unwrap_or_default();
    let kind = format!("{}.{}", key.kind.to_lowercase(), key.group);
    let name = if is_domain(&key.name) { &key.name } else { "NAME" };
    format!("kubectl {verb}{namespace} {}/{name}", kind.trim_end_matches('.'))
}
