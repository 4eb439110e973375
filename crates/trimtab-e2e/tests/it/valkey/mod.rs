//! The `valkey` example with real servers, under the RBAC that its `manifests` prints.

mod changes;
mod failover;
mod sweep;
mod webhooks;

use std::future::pending;

use anyhow::Result;
use tokio::sync::OnceCell;
use tokio_util::task::AbortOnDropHandle;
use trimtab_e2e::rig::valkey::{Group, Rig, operator};
use trimtab_testkit::Tap;

async fn rig() -> &'static Rig {
    static RIG: OnceCell<Rig> = OnceCell::const_new();
    RIG.get_or_init(async || Rig::start().await.unwrap()).await
}

/// A namespace with an operator and a Valkey that is ready.
struct World {
    group: Group,
    tap: Tap,
    running: Option<AbortOnDropHandle<trimtab::Result<()>>>,
}

impl World {
    async fn new(replicas: i32) -> Result<Self> {
        let Rig { cluster, identity } = rig().await;
        let (namespace, tap) = (cluster.namespace().await?, identity.tap());
        let running = Some(start(&tap, &namespace));
        let client = cluster.tap().client_in(&namespace);
        Ok(Self { group: Group::create(cluster, client, replicas).await?, tap, running })
    }

    fn restart(&mut self) {
        self.running = Some(start(&self.tap, self.group.namespace()));
    }

    /// What `plan` would perform.
    async fn plan(&self) -> Vec<String> {
        let namespace = self.group.namespace();
        let previews = operator(self.tap.client_in(namespace)).plan(None).await.unwrap();
        assert!(previews.iter().all(|it| it.stop.is_none()), "{previews:?}");
        let operations = previews.into_iter().flat_map(|it| it.operations);
        operations.map(|it| it.replace(&format!("{namespace}/"), "")).collect()
    }
}

fn start(tap: &Tap, namespace: &str) -> AbortOnDropHandle<trimtab::Result<()>> {
    AbortOnDropHandle::new(tokio::spawn(operator(tap.client_in(namespace)).run(pending())))
}

/// Waits until `primary` is the only one, and all the others replicate it.
async fn until_replicated(group: &Group, primary: &str) {
    let check = || async {
        for (name, info) in group.info().await? {
            let text = |field| info.get::<String>(field).unwrap_or_default();
            let found = [text("role"), text("master_host"), text("master_link_status")].join(" ");
            let wanted = if name == primary {
                "master  ".into()
            } else {
                format!("slave {primary}.kv-peers up")
            };
            anyhow::ensure!(found == wanted, "{name} is {found}");
        }
        Ok(())
    };
    trimtab_testkit::eventually(&format!("all to replicate {primary}"), check).await;
}
