use std::{collections::HashSet, io::Write, process::Stdio};

use anyhow::{Result, ensure};
use kube::{
    Api,
    api::{DynamicObject, Patch, PatchParams},
};
use serde_json::{Value, json};
use trimtab_core::{Object, Owner, Plan, yaml};
use trimtab_runtime::{
    Convergence, DeleteOptions, Depth, Kind, Kubernetes, Policy, Runtime, Scope,
    internal::{SharedMemory, with_memory},
};
use trimtab_testkit::{Cluster, Tap};

/// A namespace, an owner, and two ways into the cluster: ours, which is tapped, and everyone else's.
pub(crate) struct Yard {
    pub(crate) cluster: Cluster,
    pub(crate) namespace: String,
    pub(crate) tap: Tap,
    pub(crate) ours: Kubernetes,
    pub(crate) theirs: Kubernetes,
    pub(crate) owner: Owner,
    /// Without it, each convergence is like the first after a restart.
    pub(crate) memory: Option<SharedMemory>,
}

impl Yard {
    pub(crate) async fn new() -> Result<Self> {
        Self::on(Cluster::shared().await?).await
    }

    pub(crate) async fn on(cluster: Cluster) -> Result<Self> {
        let (namespace, tap) = (cluster.namespace().await?, cluster.tap());
        let ours = Kubernetes::new(tap.client_in(&namespace));
        let theirs = Kubernetes::new(cluster.tap().client_in(&namespace));
        let owner = Owner::set("us", &namespace);
        Ok(Self { cluster, namespace, tap, ours, theirs, owner, memory: None })
    }

    pub(crate) fn scope(&self) -> Scope {
        Scope::namespaces([&self.namespace])
    }

    pub(crate) async fn convergence(&self, policy: &Policy, of: &[Object]) -> Result<Convergence> {
        let kinds = Vec::from_iter(of.iter().map(Kind::from).collect::<HashSet<_>>());
        let live = Convergence::list(&self.ours, &self.owner, &kinds, &Scope::default()).await?;
        let mut policy = policy.clone();
        policy.namespace = Some(self.namespace.clone());
        let convergence = Convergence::new(self.ours.clone(), self.owner.clone(), live, policy);
        Ok(with_memory(convergence, self.memory.clone().unwrap_or_default(), None))
    }

    pub(crate) async fn plan_with(&self, policy: &Policy, objects: &[Object]) -> Result<Plan> {
        let convergence = self.convergence(policy, objects).await?;
        Ok(convergence.plan(convergence.locate(objects.to_vec()).await?).await?)
    }

    pub(crate) async fn plan(&self, objects: &[Object]) -> Result<Plan> {
        self.plan_with(&policy(|it| it.depth = Depth::Preview), objects).await
    }

    /// Applies the objects, and prunes others of their kinds.
    pub(crate) async fn apply_with(&self, policy: &Policy, objects: &[Object]) -> Result<Plan> {
        let convergence = self.convergence(policy, objects).await?;
        let plan = convergence.plan(convergence.locate(objects.to_vec()).await?).await?;
        let desired: HashSet<_> = plan.entries().iter().map(|it| it.key().clone()).collect();
        let mut applied = convergence.apply(plan).await;
        applied.result?;
        let pruned =
            convergence.prune(convergence.unwanted(|it| desired.contains(it)).await?).await;
        pruned.result?;
        applied.done.extend(pruned.done);
        Ok(applied.done)
    }

    pub(crate) async fn apply(&self, objects: &[Object]) -> Result<Plan> {
        self.apply_with(&Policy::default(), objects).await
    }

    /// Asserts that converging again sends neither a write nor a dry-run.
    pub(crate) async fn assert_settled(&self, policy: &Policy, objects: &[Object]) -> Result<()> {
        self.tap.clear();
        assert_eq!(self.apply_with(policy, objects).await?.summary(), "");
        self.tap.assert_quiet();
        Ok(())
    }

    pub(crate) async fn find(&self, like: &Object) -> Result<Option<Object>> {
        let key = like.key();
        Ok(self.theirs.read(&like.into(), key.namespace.as_deref(), &key.name).await?)
    }

    pub(crate) async fn live(&self, like: &Object) -> Result<Object> {
        self.find(like).await?.ok_or_else(|| anyhow::anyhow!("{} is missing", like.key()))
    }

    pub(crate) async fn api(&self, like: &Object) -> Result<Api<DynamicObject>> {
        let served = self.theirs.require(&like.into()).await?;
        let (client, resource) = (self.theirs.client().clone(), served.kind.resource());
        let namespace = like.key().namespace.as_ref().unwrap_or(&self.namespace);
        Ok(match served.namespaced {
            true => Api::namespaced_with(client, namespace, resource),
            false => Api::all_with(client, resource),
        })
    }

    /// A merge patch by the manager `them`.
    pub(crate) async fn they_patch(&self, like: &Object, patch: Value) -> Result<Object> {
        let params = PatchParams::apply("them");
        let api = self.api(like).await?;
        Ok(Object::from_typed(&api.patch(&like.key().name, &params, &Patch::Merge(patch)).await?)?)
    }

    /// A forced apply by the manager `them`.
    pub(crate) async fn they_apply(&self, object: &Object) -> Result<Object> {
        let params = PatchParams::apply("them").force();
        let api = self.api(object).await?;
        Ok(Object::from_typed(
            &api.patch(&object.key().name, &params, &Patch::Apply(object)).await?,
        )?)
    }

    pub(crate) async fn they_delete(&self, like: &Object) -> Result<()> {
        let (key, options) = (like.key(), DeleteOptions::default());
        Ok(self.theirs.delete(&like.into(), key.namespace.as_deref(), &key.name, &options).await?)
    }

    pub(crate) fn kubectl_apply(&self, flags: &[&str], objects: &[Object]) -> Result<()> {
        let mut command = self.cluster.kubectl();
        command.args(["apply", "--validate=false", "-n", &self.namespace, "-f", "-"]).args(flags);
        let mut child =
            command.stdin(Stdio::piped()).stdout(Stdio::null()).stderr(Stdio::piped()).spawn()?;
        let list = json!({"apiVersion": "v1", "kind": "List", "items": objects});
        child.stdin.take().expect("it is piped").write_all(list.to_string().as_bytes())?;
        let output = child.wait_with_output()?;
        ensure!(output.status.success(), "{}", String::from_utf8_lossy(&output.stderr));
        Ok(())
    }

    /// A definition of `Kiln` in a group of this yard's own, with this schema for `spec`.
    pub(crate) fn kiln_definition(&self, spec: Value) -> Object {
        let group = format!("{}.example.com", self.namespace);
        let status = json!({"type": "object", "x-kubernetes-preserve-unknown-fields": true});
        let schema = json!({"type": "object", "properties": {"spec": spec, "status": status}});
        let body = json!({"spec": {
            "group": group, "scope": "Namespaced", "names": {"kind": "Kiln", "plural": "kilns"},
            "versions": [{
                "name": "v1", "served": true, "storage": true,
                "schema": {"openAPIV3Schema": schema}, "subresources": {"status": {}},
            }],
        }});
        object("apiextensions.k8s.io/v1 CustomResourceDefinition", &format!("kilns.{group}"), body)
    }

    pub(crate) fn kiln(&self, name: &str, spec: Value) -> Object {
        object(&format!("{}.example.com/v1 Kiln", self.namespace), name, json!({"spec": spec}))
    }
}

pub(crate) fn policy(edit: impl FnOnce(&mut Policy)) -> Policy {
    let mut policy = Policy::default();
    edit(&mut policy);
    policy
}

/// The runtime's error in a result that must be one.
#[track_caller]
pub(crate) fn failure<T: std::fmt::Debug>(result: Result<T>) -> trimtab_runtime::Error {
    result.expect_err("it should fail").downcast().expect("it should fail in the runtime")
}

/// `kind` is like `apps/v1 Deployment`.
pub(crate) fn object(kind: &str, name: &str, mut body: Value) -> Object {
    let (api_version, kind) = kind.split_once(' ').expect("a version and a kind");
    body["apiVersion"] = api_version.into();
    body["kind"] = kind.into();
    body["metadata"]["name"] = name.into();
    Object::new(body).expect("it has an identity")
}

/// `object` with YAML `value` at a JSON pointer. Maps on the way are made.
pub(crate) fn with(object: &Object, pointer: &str, value: &str) -> Object {
    let mut whole = object.value().clone();
    let place =
        pointer.split('/').skip(1).fold(&mut whole, |at, part| match part.parse::<usize>() {
            Ok(index) => &mut at[index],
            Err(_) => &mut at[part.replace("~1", "/")],
        });
    let parsed = yaml::parse("test", value.as_bytes()).expect("it is YAML").pop();
    *place = parsed.map_or(Value::Null, |document| document.value);
    Object::new(whole).expect("it keeps its identity")
}

pub(crate) fn schemaless() -> Value {
    json!({"type": "object", "x-kubernetes-preserve-unknown-fields": true})
}

pub(crate) fn config_map(name: &str, data: Value) -> Object {
    object("v1 ConfigMap", name, json!({"data": data}))
}

pub(crate) fn secret(name: &str, text: Value) -> Object {
    object("v1 Secret", name, json!({"stringData": text}))
}

pub(crate) fn service(name: &str) -> Object {
    object(
        "v1 Service",
        name,
        json!({"spec": {"ports": [{"port": 80}], "selector": {"app": name}}}),
    )
}

/// A Deployment, StatefulSet or DaemonSet.
pub(crate) fn workload(kind: &str, name: &str) -> Object {
    let pod = json!({"containers": [{"name": "main", "image": "example.com/main:1"}]});
    let template = json!({"metadata": {"labels": {"app": name}}, "spec": pod});
    let spec = json!({"selector": {"matchLabels": {"app": name}}, "template": template});
    object(&format!("apps/v1 {kind}"), name, json!({"spec": spec}))
}

pub(crate) const CONTAINER: &str = "/spec/template/spec/containers/0";

/// The objects of kube-prometheus and online-boutique.
pub(crate) fn corpus() -> Result<Vec<Object>> {
    let root = std::path::PathBuf::from(std::env::var("TRIMTAB_CORPUS")?);
    let mut objects = Vec::new();
    for folder in
        ["kube-prometheus/manifests", "kube-prometheus/manifests/setup", "online-boutique/release"]
    {
        for entry in std::fs::read_dir(root.join(folder))? {
            let path = entry?.path();
            if path.extension().is_some_and(|it| it == "yaml") {
                let parsed = trimtab_core::manifest::parse("corpus", &std::fs::read(path)?)?;
                objects.extend(parsed.into_iter().map(|it| it.object));
            }
        }
    }
    objects.sort_by(|one, other| one.key().cmp(other.key()));
    Ok(objects)
}
