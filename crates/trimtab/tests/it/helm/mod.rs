//! Charts, with the real Helm.

mod monitoring;
mod release;
mod rendering;

use std::{net::SocketAddr, path::Path};

use k8s_openapi::api::apps::v1::Deployment;
use kube::Api;
use tempfile::TempDir;
use tokio::process::Command;
use trimtab::{Object, core::yaml};
use trimtab_testkit::{Cluster, Image};

use crate::{
    program::{Program, example, text},
    world::World,
};

const IMAGE: &str = "--image=registry.example/valkey-operator:1.2.0";

/// What it prints if it succeeds, or else what it prints.
async fn run(mut command: Command, line: &str) -> Result<String, String> {
    let output = command.args(line.split_whitespace()).output().await.unwrap();
    match output.status.success() {
        true => Ok(String::from_utf8(output.stdout).unwrap()),
        false => Err(text(&output).1),
    }
}

/// A folder to work in, with the chart in `chart`.
struct Desk {
    world: World,
    folder: TempDir,
}

impl Desk {
    fn new(world: World) -> Self {
        Self { world, folder: tempfile::tempdir().unwrap() }
    }

    async fn helm(&self, line: &str) -> Result<String, String> {
        let mut helm = Command::from(self.world.cluster.helm().await.unwrap());
        helm.current_dir(&self.folder).args(["--namespace", &self.world.namespace]);
        run(helm, line).await
    }

    async fn valkey(&self, line: &str) -> Result<String, String> {
        let mut valkey = example("valkey", Path::new("/nonexistent"));
        valkey.current_dir(&self.folder);
        run(valkey, line).await
    }

    async fn rendered(&self, options: &str) -> Vec<Object> {
        objects(&self.helm(&format!("template release chart {options}")).await.unwrap())
    }

    fn write(&self, path: &str, text: impl AsRef<[u8]>) {
        let path = self.folder.path().join(path);
        std::fs::create_dir_all(path.parent().unwrap()).unwrap();
        std::fs::write(path, text).unwrap();
    }

    fn read(&self, path: &str) -> String {
        std::fs::read_to_string(self.folder.path().join(path)).unwrap()
    }

    /// On a cluster that runs Valkey, with a chart whose webhooks are on loopback.
    async fn for_valkey() -> (Self, SocketAddr) {
        let plugin = "--enable-admission-plugins=OwnerReferencesPermissionEnforcement";
        let cluster = Cluster::builder().apiserver_flag(plugin).start().await.unwrap();
        let image = Image::conda("valkey-server=9.1").await.unwrap();
        cluster.node().add_image("valkey/valkey:9.1", image).await.unwrap();
        let (desk, webhooks) = (Self::new(World::on(cluster).await), free_address());
        let line = format!("manifests --helm chart {IMAGE} --webhook-url https://{webhooks}");
        desk.valkey(&line).await.unwrap();
        (desk, webhooks)
    }

    /// Runs the operator with the account, the arguments and the variables of its Deployment.
    async fn run_operator(&self, webhooks: SocketAddr) -> Program {
        let World { cluster, namespace, .. } = &self.world;
        let deployment: Deployment =
            Api::namespaced(cluster.client(), namespace).get("valkey").await.unwrap();
        let pod = deployment.spec.unwrap().template.spec.unwrap();
        let account =
            cluster.service_account(namespace, &pod.service_account_name.unwrap()).await.unwrap();
        let (mut command, container) =
            (example("valkey", account.kubeconfig()), &pod.containers[0]);
        command.args(container.args.iter().flatten().map(|arg| {
            arg.replace("0.0.0.0:8080", "127.0.0.1:0")
                .replace("0.0.0.0:9443", &webhooks.to_string())
        }));
        command
            .envs(container.env.iter().flatten().map(|it| (&it.name, it.value.as_ref().unwrap())));
        let program = Program::start(command);
        program.probes().await.answers("/readyz", 200).await;
        let installed = objects(&self.helm("get manifest valkey").await.unwrap());
        cluster.until_webhooks_ready(&installed).await.unwrap();
        program
    }
}

fn objects(text: &str) -> Vec<Object> {
    let documents = yaml::parse("output", text.as_bytes()).unwrap();
    let mut objects =
        Vec::from_iter(documents.into_iter().map(|it| Object::new(it.value).unwrap()));
    objects.sort_by_key(|object| object.key().clone());
    objects
}

fn free_address() -> SocketAddr {
    std::net::TcpListener::bind("127.0.0.1:0").unwrap().local_addr().unwrap()
}
