//! The examples as the programs that users run.

use std::{
    path::Path,
    process::{Output, Stdio},
};

use k8s_openapi::api::{
    core::v1::{ConfigMap, Service},
    rbac::v1::ClusterRole,
};
use kube::{Api, CustomResourceExt};
use serde_json::{Value, json};
use tokio::{
    io::{AsyncBufReadExt, AsyncWriteExt, BufReader},
    process::{Child, Command},
};
use trimtab_examples::webapp::WebApp;
use trimtab_testkit::{Cluster, eventually};

use crate::{
    webapp::webapp,
    world::{Diary, Probes, World},
};

pub(crate) fn example(name: &str, kubeconfig: &Path) -> Command {
    let path =
        std::env::current_exe().unwrap().parent().unwrap().with_file_name("examples").join(name);
    assert!(path.exists(), "{} is not built; run `cargo xtask test`", path.display());
    let mut command = Command::new(path);
    command.env_clear().env("KUBECONFIG", kubeconfig).kill_on_drop(true);
    command
}

pub(crate) struct Program {
    process: Child,
    pub(crate) log: Diary,
}

impl Program {
    fn run(name: &str, kubeconfig: &Path) -> Self {
        let mut command = example(name, kubeconfig);
        command
            .args(["run", "--listen=127.0.0.1:0", "--lease-duration=2m"])
            .env("TRIMTAB_LOG_FORMAT", "json");
        Self::start(command)
    }

    /// Its log must be JSON.
    pub(crate) fn start(mut command: Command) -> Self {
        let (mut process, log) =
            (command.stderr(Stdio::piped()).spawn().unwrap(), Diary::default());
        let (mut lines, writer) =
            (BufReader::new(process.stderr.take().unwrap()).lines(), log.clone());
        tokio::spawn(async move {
            while let Ok(Some(line)) = lines.next_line().await {
                writer.add(line);
            }
        });
        Self { process, log }
    }

    pub(crate) async fn logs(&self, text: &str) -> Value {
        let find = || async {
            self.log
                .read()
                .into_iter()
                .find(|line| line.contains(text))
                .ok_or(self.log.read().join("\n"))
        };
        serde_json::from_str(&eventually(&format!("{text:?} in the log"), find).await).unwrap()
    }

    pub(crate) async fn probes(&self) -> Probes {
        let line = self.logs("serving probes").await;
        Probes(line["message"].as_str().unwrap().rsplit(' ').next().unwrap().parse().unwrap())
    }

    pub(crate) async fn terminate(mut self) {
        let id = self.process.id().unwrap().to_string();
        assert!(
            Command::new("sh").args(["-c", "kill -TERM $0", &id]).status().await.unwrap().success()
        );
        assert_eq!(self.process.wait().await.unwrap().code(), Some(0));
    }
}

/// `NAME manifests | kubectl apply -f -`
async fn install(world: &World, name: &str, more: &[&str]) {
    let mut manifests = example(name, Path::new("/nonexistent"));
    let manifests = manifests
        .args(["manifests", "--image=example.invalid/op", "-n", &world.namespace])
        .args(more);
    let manifests = manifests.output().await.unwrap().stdout;
    let mut kubectl = Command::from(world.cluster.kubectl());
    let kubectl = kubectl
        .args(["apply", "--server-side", "--warnings-as-errors", "-f-"])
        .stdin(Stdio::piped())
        .stdout(Stdio::null());
    let mut kubectl = kubectl.spawn().unwrap();
    kubectl.stdin.take().unwrap().write_all(&manifests).await.unwrap();
    assert!(kubectl.wait().await.unwrap().success());
}

pub(crate) fn text(output: &Output) -> (Option<i32>, String) {
    (
        output.status.code(),
        String::from_utf8_lossy(&[&output.stdout[..], &output.stderr].concat()).into_owned(),
    )
}

#[tokio::test]
async fn the_examples_live_under_exactly_the_rbac_that_they_print() {
    let plugin = "--enable-admission-plugins=OwnerReferencesPermissionEnforcement";
    let world = World::on(Cluster::builder().apiserver_flag(plugin).start().await.unwrap()).await;
    let hardened =
        json!({"metadata": {"labels": {"pod-security.kubernetes.io/warn": "restricted"}}});
    let namespaces = Api::<k8s_openapi::api::core::v1::Namespace>::all(world.cluster.client());
    namespaces
        .patch(&world.namespace, &Default::default(), &kube::api::Patch::Merge(hardened))
        .await
        .unwrap();
    let mut programs = Vec::new();
    for name in ["webapp", "database"] {
        install(&world, name, &[]).await;
        let identity = world.cluster.service_account(&world.namespace, name).await.unwrap();
        let program = Program::run(name, identity.kubeconfig());
        program.probes().await.answers("/readyz", 200).await;
        programs.push((program, identity));
    }
    world.cluster.refresh_garbage_collector().await.unwrap();

    let web = async {
        world.create(&webapp("shop")).await;
        world.ready::<WebApp>("shop").await;
        world.edit::<WebApp>("shop", json!({"spec": {"config": {"COLOUR": "blue"}}})).await;
        world.edit::<Service>("shop", json!({"metadata": {"ownerReferences": null}})).await;
        world.until::<Service>("shop", |service| service.metadata.owner_references.is_some()).await;
        world.ready::<WebApp>("shop").await;
        world.delete::<WebApp>("shop").await;
        world.gone::<ConfigMap>("shop").await;
    };
    tokio::join!(web, crate::database::live(&world, async |_| ()));
    let change = programs[0].0.logs("update ConfigMap").await;
    assert_eq!(change["spans"][0]["parent"], format!("WebApp {}/shop", world.namespace));
    assert_eq!(change["spans"][1]["step"], "config");
    for (program, _) in &programs {
        assert_eq!(
            program.probes().await.sum(r#"rest_client_requests_total{code="403""#).await,
            0,
            "{:?}",
            program.log.read()
        );
    }

    let roles = Api::<ClusterRole>::all(world.cluster.client());
    let mut role = roles.get(&format!("webapp-{}", world.namespace)).await.unwrap();
    role.rules
        .iter_mut()
        .flatten()
        .filter(|it| it.api_groups.as_ref().unwrap() == &["apps"])
        .for_each(|it| it.verbs.retain(|verb| verb != "create"));
    roles.replace(&role.metadata.name.clone().unwrap(), &Default::default(), &role).await.unwrap();
    world.create(&webapp("denied")).await;
    let rule =
        r#"add the RBAC rule {apiGroups: ["apps"], resources: ["deployments"], verbs: ["create"]}"#;
    world.reports::<WebApp>("denied", "Ready", rule).await;
    for (program, _) in programs {
        program.terminate().await;
    }
}

#[tokio::test]
async fn a_missing_crd_gives_the_remedy_and_plan_exits_by_what_it_finds() {
    let world = World::on(Cluster::start().await.unwrap()).await;
    let plan = async || {
        text(&example("webapp", world.cluster.kubeconfig()).arg("plan").output().await.unwrap())
    };
    let missing = "error: the cluster does not serve WebApp (example.trimtab.dev/v1); install its CustomResourceDefinition";
    // Its watches are still starting when it ends, and some of the time they meet the shutdown.
    for (code, text) in futures::future::join_all((0..24).map(|_| plan())).await {
        assert!(
            code == Some(2) && text.starts_with(missing) && text.lines().count() == 1,
            "{text}"
        );
    }
    let program = Program::run("webapp", world.cluster.kubeconfig());
    program.logs("install the CRD that the `manifests` command prints").await;

    world.cluster.install_crd(WebApp::crd()).await.unwrap();
    world.create(&webapp("shop")).await;
    world.ready::<WebApp>("shop").await;
    program.terminate().await;
    assert_eq!(plan().await, (Some(0), "Plan: 3 unchanged\n".into()));
    world.edit::<WebApp>("shop", json!({"spec": {"image": "nginx:1.28"}})).await;
    let (code, text) = plan().await;
    assert!(
        code == Some(1) && text.contains("+        image: nginx:1.28") && !text.contains('\x1b'),
        "{text}"
    );
}

#[tokio::test]
async fn a_namespaced_install_needs_no_cluster_role() {
    let world = World::on(Cluster::start().await.unwrap()).await;
    install(&world, "webapp", &["--watch", &world.namespace]).await;
    let roles = Api::<ClusterRole>::all(world.cluster.client());
    assert!(
        roles
            .list(&kube::api::ListParams::default().labels("app.kubernetes.io/name=webapp"))
            .await
            .unwrap()
            .items
            .is_empty()
    );

    let deployment = world
        .api::<k8s_openapi::api::apps::v1::Deployment>()
        .list(&Default::default())
        .await
        .unwrap()
        .items
        .remove(0);
    let pod = deployment.spec.unwrap().template.spec.unwrap();
    let identity = world
        .cluster
        .service_account(&world.namespace, &pod.service_account_name.unwrap())
        .await
        .unwrap();
    let args = pod.containers[0].args.iter().flatten().filter(|arg| !arg.starts_with("--listen"));
    let _program =
        example("webapp", identity.kubeconfig()).args(args).stderr(Stdio::null()).spawn().unwrap();
    world.cluster.install_crd(WebApp::crd()).await.unwrap();
    world.create(&webapp("shop")).await;
    world.ready::<WebApp>("shop").await;
}

#[tokio::test]
async fn no_cluster_gives_one_line_with_the_remedy() {
    // Bound and not listening, so connections are refused and nobody else can have the port.
    let socket = tokio::net::TcpSocket::new_v4().unwrap();
    socket.bind("127.0.0.1:0".parse().unwrap()).unwrap();
    let server = format!("http://{}", socket.local_addr().unwrap());
    let config = json!({
        "current-context": "c", "contexts": [{"name": "c", "context": {"cluster": "c", "user": "u"}}],
        "clusters": [{"name": "c", "cluster": {"server": server}}], "users": [{"name": "u", "user": {}}],
    });
    let directory = tempfile::tempdir().unwrap();
    std::fs::write(directory.path().join("down"), config.to_string()).unwrap();
    for (file, expected) in [
        ("down", format!("error: cannot reach the API server at {server}")),
        ("missing", "error: no cluster is configured".into()),
    ] {
        let (code, text) = text(
            &example("webapp", &directory.path().join(file)).arg("run").output().await.unwrap(),
        );
        assert!(
            code == Some(2) && text.starts_with(&expected) && text.lines().count() == 1,
            "{text}"
        );
    }
}
