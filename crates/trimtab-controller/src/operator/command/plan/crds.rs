//! What this build's CRDs would do to the objects that are stored.

use std::collections::{BTreeMap, BTreeSet};

use k8s_openapi::apiextensions_apiserver::pkg::apis::apiextensions::v1::CustomResourceDefinition;
use kube::core::Selector;
use serde_json::Value;
use trimtab_core::{
    Impact, Object,
    internal::{text::some_of, workloads::items},
};
use trimtab_runtime::{Kind, Runtime, Scope, Store};

use super::{Finding, schema::harms};
use crate::{Install, Operator, Result, env::Env};

impl Operator {
    pub(super) async fn check_crds(&self, env: &Env) -> Result<Vec<Finding>> {
        let (kind, mut findings) = (Kind::of::<CustomResourceDefinition>(), Vec::new());
        let manifests = self.manifests(&Install::new(&env.installation.namespace))?;
        for new in manifests.iter().filter(|it| kind.describes(it)) {
            let finding = |message, impact| Finding { object: new.key().clone(), message, impact };
            let harms = match harmed(env, &kind, new).await {
                Ok(harms) => harms,
                Err(error) => {
                    findings.push(finding(format!("not checked: {error}"), None));
                    continue;
                }
            };
            for (harm, objects) in harms {
                let named = some_of(objects.iter().cloned(), objects.len());
                findings.push(finding(format!("{harm}: {named}"), Some(Impact::Destroy)));
            }
        }
        Ok(findings)
    }
}

/// Each harm, with the objects that it comes to. A CRD holds in all namespaces, whatever the scope.
async fn harmed(
    env: &Env,
    crds: &Kind,
    new: &Object,
) -> trimtab_runtime::Result<BTreeMap<String, BTreeSet<String>>> {
    let mut all = BTreeMap::<_, BTreeSet<_>>::new();
    let Some(old) = env.cluster.read(crds, None, &new.key().name).await? else { return Ok(all) };
    let (spec, stored_in) = (&old.value()["spec"], items(&old.value()["status"]["storedVersions"]));
    for version in items(&spec["versions"]).iter().filter(|it| it["served"] == true) {
        let (name, before) = (text(&version["name"]), &version["schema"]["openAPIV3Schema"]);
        let next = items(&new.value()["spec"]["versions"]).iter().find(|it| it["name"] == name);
        let is_stranded = next.is_none() && stored_in.contains(&version["name"]);
        let after =
            next.filter(|it| it["served"] == true).map(|it| &it["schema"]["openAPIV3Schema"]);
        if after.is_some_and(|after| {
            after["properties"]["spec"] == before["properties"]["spec"]
                && after["required"] == before["required"]
        }) {
            continue;
        }
        let api_version = format!("{}/{name}", text(&spec["group"]));
        let kind = Kind::new(&api_version, text(&spec["names"]["kind"]));
        let objects =
            Store::list(&env.cluster, &kind, &Scope::default(), &Selector::default()).await?;
        for object in objects.all().iter().map(|it| it.object()) {
            let found = match after {
                Some(after) => harms(before, after, object.value()),
                None if is_stranded => {
                    vec![format!(
                        "drops the version {name} before a migration; it may be the stored one of"
                    )]
                }
                None if is_written_as(&object, &api_version) => {
                    vec![format!("stops serving the version {name}, in which a client writes")]
                }
                None => Vec::new(),
            };
            for harm in found {
                all.entry(harm).or_default().insert(object.key().to_string());
            }
        }
    }
    Ok(all)
}

fn is_written_as(object: &Object, api_version: &str) -> bool {
    let mut entries = items(&object.value()["metadata"]["managedFields"]).iter();
    entries.any(|it| it["apiVersion"] == api_version && it["fieldsV1"].get("f:spec").is_some())
}

fn text(value: &Value) -> &str {
    value.as_str().unwrap_or_default()
}
