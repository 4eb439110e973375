//! Takes the example `versions` through three builds: `v1alpha1` alone, both versions, and `v1` alone.

use std::{future::pending, time::Duration};

use anyhow::{Context, Error, Result, ensure};
use k8s_openapi::{
    api::core::v1::ConfigMap,
    apiextensions_apiserver::pkg::apis::apiextensions::v1::CustomResourceDefinition,
};
use kube::{
    Api, CustomResourceExt, ResourceExt,
    api::{ApiResource, DynamicObject, Patch, PatchParams},
};
use serde_json::{Value, json};
use tokio_util::task::AbortOnDropHandle;
use trimtab::{controller::Install, prelude::*};
use trimtab_examples::versions::{reconciler, v1, v1alpha1, webhooks};
use trimtab_testkit::{Cluster, Tap, eventually, probe, until, until_gone};

const NAMES: [&str; 2] = ["blog", "shop"];

struct Demo {
    cluster: Cluster,
    /// Sees the requests of every build after the first.
    tap: Tap,
    old: Api<DynamicObject>,
    new: Api<DynamicObject>,
}

/// One build, under the RBAC that it prints.
struct Running {
    _task: AbortOnDropHandle<trimtab::Result<()>>,
    address: std::net::SocketAddr,
}

pub async fn run() -> Result<()> {
    println!("Starting a control plane on loopback.");
    let cluster = Cluster::builder().without_node().start().await?;
    let api = |resource: ApiResource| Api::default_namespaced_with(cluster.client(), &resource);
    let (old, new) = (api(v1alpha1::Redirect::api_resource()), api(v1::Redirect::api_resource()));
    let tap = cluster.service_account("default", "redirects").await?.tap();
    let demo = Demo { cluster, tap, old, new };

    println!("\n1. The first build knows only v1alpha1. Two field managers fill in two Redirects.");
    let mut first = Reconciler::<v1alpha1::Redirect>::new();
    first.add(step("config", |old: &v1alpha1::Redirect| {
        v1::config_map(&v1alpha1::to_stored(old.clone()))
    }));
    let running = demo.start(Operator::new("redirects").with(first), |_| {}).await?;
    for name in NAMES {
        let spec = json!({"host": format!("{name}.test"), "target": "https://new.test/"});
        demo.apply("v1alpha1", name, "gitops", json!({"spec": spec})).await?;
        demo.apply("v1alpha1", name, "seo", json!({"spec": {"permanent": true}})).await?;
    }
    demo.until_ready(&demo.old).await;
    println!("   stored as {:?}", demo.stored_versions().await?);
    show(&demo.old.get("shop").await?);
    drop(running);
    demo.tap.clear();

    println!("\n2. The second build stores v1, serves both, and migrates.");
    let both = webhooks().on_loopback()?.propagation_delay(Duration::from_secs(1));
    let second = || Operator::new("redirects").with(reconciler()).with(both.clone());
    let running = demo.start(second(), |_| {}).await?;
    let is_migrated = || async {
        let stored = demo.stored_versions().await?;
        ensure!(stored == ["v1"], "they are stored as {stored:?}");
        Ok(())
    };
    eventually("the migration", is_migrated).await;
    println!("   stored as {:?}", demo.stored_versions().await?);
    demo.check_owners().await?;

    println!("\n3. Both versions are read and written.");
    let label = |name: &str| json!({"metadata": {"labels": {name: "yes"}}});
    demo.apply("v1", "shop", "new-tool", label("new")).await?;
    demo.apply("v1alpha1", "shop", "old-tool", label("old")).await?;
    let spec = json!({"host": "shop.test", "target": "https://new.test/"});
    demo.apply("v1alpha1", "shop", "gitops", json!({"spec": spec})).await?;
    show(&demo.old.get("shop").await?);
    ensure!(demo.new.get("shop").await?.labels().len() == 2, "a label is lost");
    drop(running);

    println!("\n4. v1alpha1 is no longer served, and the operator says when it can be dropped.");
    let running =
        demo.start(second(), |crd| crd["spec"]["versions"][1]["served"] = false.into()).await?;
    let can_be_dropped = || async {
        let (_, metrics) = probe(running.address, "/metrics").await?;
        let line = metrics
            .lines()
            .find(|it| it.starts_with("trimtab_crd_version_needed") && it.ends_with(" 0"));
        line.map(str::to_owned).context("it is still needed")
    };
    println!("   {}", eventually("v1alpha1 to be free", can_be_dropped).await);
    drop(running);

    println!("\n5. The third build knows only v1, and has no webhook.");
    let running = demo.start(Operator::new("redirects").with(reconciler()), |_| {}).await?;
    let has_passed = || async {
        let (_, metrics) = probe(running.address, "/metrics").await?;
        ensure!(
            metrics.lines().any(|it| it.contains(r#"result="success""#) && it.ends_with(" 2")),
            "not yet"
        );
        Ok(())
    };
    eventually("a pass over each Redirect", has_passed).await;
    demo.check_owners().await?;
    let child_writes = demo.tap.writes().iter().filter(|it| it.resource == "configmaps").count();
    println!(
        "   => every field and owner is there, and children were written {child_writes} times"
    );
    ensure!(child_writes == 0, "a child was written");

    println!("\n6. `shop` gets a second host, and `blog` is deleted. Their ConfigMaps follow.");
    let spec = json!({"hosts": ["shop.test", "store.test"], "to": {"url": "https://new.test/"}});
    demo.apply("v1", "shop", "gitops", json!({"spec": spec})).await?;
    demo.new.delete("blog", &Default::default()).await?;
    let maps = Api::<ConfigMap>::default_namespaced(demo.cluster.client());
    let shop = until(&maps, "shop", |it| format!("{:?}", it.data).contains("store.test")).await;
    ensure!(
        shop.owner_references()[0].api_version.ends_with("/v1"),
        "the edit left the old owner reference"
    );
    until_gone(&maps, "blog").await;
    println!("   {}", shop.data.unwrap_or_default()["rule.json"]);
    Ok(())
}

impl Demo {
    async fn start(&self, operator: Operator, edit_crd: impl Fn(&mut Value)) -> Result<Running> {
        let listener = tokio::net::TcpListener::bind("127.0.0.1:0").await?;
        let address = listener.local_addr()?;
        let operator = operator.client(self.tap.client()).leader_election(false).serve(listener);
        let manifests = operator.manifests(&Install::new("default")).map_err(Error::msg)?;
        let mut manifests = Vec::from_iter(manifests.into_iter().map(Object::into_value));
        edit_crd(&mut manifests[0]);
        self.cluster.install(&manifests).await?;
        let _task = AbortOnDropHandle::new(tokio::spawn(operator.run(pending())));
        self.cluster.until_webhooks_ready(&manifests).await?;
        Ok(Running { _task, address })
    }

    /// Without force, so that it fails if another manager has come to hold one of the fields.
    async fn apply(
        &self,
        version: &str,
        name: &str,
        manager: &str,
        mut object: Value,
    ) -> Result<()> {
        object["metadata"]["name"] = name.into();
        (object["apiVersion"], object["kind"]) =
            (json!(format!("example.trimtab.dev/{version}")), json!("Redirect"));
        let api = if version == "v1" { &self.new } else { &self.old };
        api.patch(name, &PatchParams::apply(manager), &Patch::Apply(object)).await?;
        Ok(())
    }

    async fn until_ready(&self, api: &Api<DynamicObject>) {
        for name in NAMES {
            until(api, name, |it| {
                it.data["status"]["observedGeneration"] == json!(it.metadata.generation)
            })
            .await;
        }
    }

    async fn stored_versions(&self) -> Result<Vec<String>> {
        let crd = Api::<CustomResourceDefinition>::all(self.cluster.client())
            .get(v1::Redirect::crd_name())
            .await?;
        crd.status.and_then(|status| status.stored_versions).context("the CRD has no status")
    }

    async fn check_owners(&self) -> Result<()> {
        let owned = [
            ("gitops", json!({"f:hosts": {}, "f:to": {"f:url": {}}})),
            ("seo", json!({"f:to": {"f:permanent": {}}})),
        ];
        for name in NAMES {
            let redirect = self.new.get(name).await?;
            let spec = json!({"hosts": [format!("{name}.test")], "to": {"url": "https://new.test/", "permanent": true}});
            ensure!(redirect.data["spec"] == spec, "{name} has changed: {}", redirect.data["spec"]);
            let found = owners(&redirect);
            for (manager, fields) in &owned {
                let expected =
                    (manager.to_string(), "example.trimtab.dev/v1".to_owned(), fields.clone());
                ensure!(
                    found.contains(&expected),
                    "{manager} has lost fields of {name}: {found:?}"
                );
            }
        }
        show(&self.new.get("shop").await?);
        Ok(())
    }
}

/// The manager, the version and the fields of each entry that holds part of the spec.
fn owners(object: &DynamicObject) -> Vec<(String, String, Value)> {
    let entries = object.managed_fields().iter().cloned();
    let entries = entries.filter_map(|it| {
        Some((it.manager?, it.api_version?, it.fields_v1?.0.get("f:spec")?.clone()))
    });
    entries.collect()
}

fn show(object: &DynamicObject) {
    let version = object.types.as_ref().map_or("", |types| &types.api_version);
    println!("   {} as {version}: {}", object.name_any(), object.data["spec"]);
    for (manager, version, fields) in owners(object) {
        println!("     {manager} holds {fields} of {version}");
    }
}
