//! Takes one Pod from its volumes to its removal.

use std::{io, sync::Arc, time::Duration};

use futures::future::join_all;
use k8s_openapi::api::core::v1::{Pod, Volume};
use kube::{Api, Client, ResourceExt, api::Patch};
use serde_json::{Value, json};
use tokio::{sync::watch, time::sleep};

use super::{
    container::supervise,
    context::{Desired, NodeContext, PodContext},
    run::Slot,
    status::{State, waiting},
    support,
    volumes::Volumes,
};
use crate::node::{network::HostsFile, removal, rules::Outcome};

const FIRST_RETRY: Duration = Duration::from_millis(50);
const RETRY: Duration = Duration::from_millis(500);

pub(super) async fn work(node: Arc<NodeContext>, client: Client, desired: watch::Sender<Desired>) {
    let pod = desired.borrow().pod.clone();
    let (namespace, spec) =
        (pod.namespace().unwrap_or_default(), pod.spec.clone().unwrap_or_default());
    let dir = node.dir.join(&format!("pod-{:x}", fastrand::u64(..)));
    let volumes = Volumes::new(
        client.clone(),
        namespace.clone(),
        dir.join("volumes"),
        node.persistent_volumes(),
    );
    let (state, volumes) = (watch::Sender::new(State::new(&spec)), volumes.into());
    let name = pod.name_any();
    let cx = PodContext { node, client, namespace, name, spec, dir, desired, state, volumes };

    let life = async {
        tokio::select! {
            () = run(&cx) => {}
            () = follow_config(&cx) => {}
        }
        cx.state.send_modify(State::end);
        let _ = tokio::fs::remove_dir_all(&cx.dir).await;
    };
    tokio::join!(life, report(&cx));
}

async fn run(cx: &PodContext) {
    let mut hosts = tokio::select! {
        biased;
        () = cx.until(Desired::terminating) => return,
        hosts = prepare(cx) => hosts,
    };
    let mut records = cx.node.network.records();
    let names = async {
        loop {
            // The next change tries again.
            let _ = hosts.update(&records.borrow_and_update());
            let _ = records.changed().await;
        }
    };
    let containers = async {
        let slots = 0..support::all_containers(&cx.spec).count();
        let (init, main): (Vec<_>, _) =
            slots.map(|index| Slot { cx, index }).partition(|it| it.is_init());
        for slot in init {
            if !supervise(slot).await {
                return;
            }
        }
        join_all(main.into_iter().map(supervise)).await;
    };
    // The names come first, so that they are there when the first container starts.
    tokio::select! {
        biased;
        () = names => {}
        () = containers => {}
    }
}

/// Waits until the Pod has its volumes and its address.
async fn prepare(cx: &PodContext) -> HostsFile {
    cx.until(|desired| desired.outcome != Outcome::Hold).await;
    let (initial, mut pause) = (cx.state.borrow().containers.clone(), FIRST_RETRY);
    let hosts = loop {
        let (reason, why) = match support::check(&cx.spec) {
            Err(why) => ("CreateContainerConfigError", why),
            Ok(()) => match set_up(cx).await {
                Ok(hosts) => break hosts,
                Err(why) => ("ContainerCreating", why),
            },
        };
        cx.state.send_modify(|state| {
            for container in &mut state.containers {
                container.state = waiting(reason, Some(why.to_string()));
            }
        });
        sleep(pause).await;
        pause = (pause * 2).min(RETRY);
    };
    cx.state.send_modify(|state| state.containers = initial);
    // Names come from the Pods on the server, and a program may look up its own at once.
    cx.until(|desired| desired.pod.status.as_ref().is_some_and(|it| it.pod_ip.is_some())).await;
    hosts
}

async fn set_up(cx: &PodContext) -> io::Result<HostsFile> {
    cx.sync_volumes().await?;
    std::fs::create_dir_all(&cx.dir)?;
    let (ip, subdomain) = (cx.node.network.new_address()?, cx.spec.subdomain.as_deref());
    let hosts =
        HostsFile::create(&cx.dir.join("hosts"), &cx.namespace, &cx.hostname(), subdomain, ip)?;
    cx.state.send_modify(|state| state.ip = Some(ip));
    Ok(hosts)
}

/// Keeps mounted ConfigMaps and Secrets up to date. One that is deleted keeps its files.
async fn follow_config(cx: &PodContext) {
    let mut changes = cx.node.config_changes.subscribe();
    let mounts = |volume: &Volume, name: &String| {
        volume.config_map.as_ref().is_some_and(|map| map.name == *name)
            || volume.secret.as_ref().is_some_and(|it| it.secret_name.as_ref() == Some(name))
    };
    loop {
        // After an overflow, any of them may have changed.
        let concerned = changes.recv().await.ok().is_none_or(|(namespace, name)| {
            namespace == cx.namespace
                && cx.spec.volumes.iter().flatten().any(|it| mounts(it, &name))
        });
        if concerned {
            let _ = cx.sync_volumes().await;
        }
    }
}

/// Writes the status as it changes, and removes a deleted Pod once it has ended.
async fn report(cx: &PodContext) {
    let pods = Api::<Pod>::namespaced(cx.client.clone(), &cx.namespace);
    let (mut states, mut desires) = (cx.state.subscribe(), cx.desired.subscribe());
    let mut written = Value::Null;
    loop {
        let (state, desired) =
            (states.borrow_and_update().clone(), desires.borrow_and_update().clone());
        if desired.removed {
            return;
        }
        let status = state.patch(&desired.pod, &written);
        let write = async {
            if status != written {
                // The uid keeps it from a later Pod of this name.
                let patch = json!({"metadata": {"uid": desired.pod.uid()}, "status": status});
                pods.patch_status(&cx.name, &Default::default(), &Patch::Strategic(patch)).await?;
                written = status;
            }
            if state.ended { removal::finish(&pods, &desired.pod).await } else { Ok(()) }
        };
        let failed = write.await.is_err();
        tokio::select! {
            _ = states.changed() => {}
            _ = desires.changed() => {}
            () = sleep(RETRY), if failed => {}
        }
    }
}
