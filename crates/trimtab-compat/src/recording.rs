//! Objects as the release stored them, for a takeover that needs no build of the release.

use std::fs;

use anyhow::Result;
use serde_json::Value;

use crate::objects::{Objects, namespace_of, text};

const FILE: &str = concat!(env!("CARGO_MANIFEST_DIR"), "/recorded.jsonl");

/// Left out are the operators that need a Caddy, and the BOSH deployment that has private keys.
const NAMESPACES: [&str; 5] = ["webapp", "database", "bosh", "shop", "shop-extra"];

/// Writes one object to a line, each after those that it needs.
pub(crate) fn save(objects: &Objects) -> Result<()> {
    let is_recorded = |it: &&Value| NAMESPACES.contains(&namespace_of(it)) && it["kind"] != "Pod";
    let mut objects: Vec<_> = objects.values().filter(is_recorded).cloned().collect();
    objects.sort_by_key(|object| match text(&object["kind"]) {
        "Namespace" | "PersistentVolume" => 0,
        _ if text(&object["apiVersion"]).contains("trimtab.dev/") => 1,
        "Deployment" | "StatefulSet" => 3,
        _ => 2,
    });
    for object in &mut objects {
        let mut remove = |parent: &str, field: &str| {
            object.pointer_mut(parent).and_then(Value::as_object_mut).map(|it| it.remove(field));
        };
        remove("/metadata", "resourceVersion");
        // A volume that arrives without its claim is released, and the reverse is a lost claim.
        // Without these two marks, Kubernetes waits for both and binds them again.
        remove("/spec/claimRef", "uid");
        remove("/metadata/annotations", "pv.kubernetes.io/bind-completed");
        // Until that binding is made, and the Pods, the status would be false.
        if ["PersistentVolumeClaim", "Deployment", "StatefulSet"].contains(&text(&object["kind"])) {
            object["status"] = serde_json::json!({});
        }
    }
    Ok(fs::write(FILE, objects.iter().map(|it| format!("{it}\n")).collect::<String>())?)
}

#[cfg(test)]
mod tests {
    use trimtab_testkit::store_in_etcd;

    use super::*;
    use crate::{objects::key, operator::OPERATORS, programs::Programs, takeover, world::World};

    #[tokio::test(flavor = "multi_thread", worker_threads = 2)]
    async fn todays_programs_write_to_nothing_that_the_release_stored() -> Result<()> {
        // This test is in `target/debug/deps`.
        let today = Programs::new(std::env::current_exe()?.with_file_name(".."));
        let operators = OPERATORS.iter().filter(|it| NAMESPACES.contains(&it.namespace));
        let world = World::start(operators.clone().flat_map(|it| it.parents).copied()).await?;
        for operator in operators.clone() {
            operator.install(&today, &world).await?;
        }

        let recorded = fs::read_to_string(FILE)?;
        let recorded = recorded.lines().map(serde_json::from_str).collect::<Result<Vec<_>, _>>()?;
        for object in &recorded {
            store_in_etcd(&world.cluster, object).await?;
        }
        let loaded = world.settled().await;
        for object in &recorded {
            let uid = loaded.get(&key(object)).map(|it| &it["metadata"]["uid"]);
            assert_eq!(uid, Some(&object["metadata"]["uid"]), "{}", key(object));
        }

        let operators: Vec<_> = operators.map(|operator| (operator, None)).collect();
        println!("{}", takeover::check(&today, &world, &operators).await?.1);
        Ok(())
    }
}
