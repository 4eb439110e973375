//! The `postgres` example with a real PostgreSQL, under the RBAC that its `manifests` prints.

mod lifecycle;
mod ownership;
mod sweep;

use std::future::pending;

use anyhow::Result;
use kube::Client;
use serde_json::Value;
use tokio::sync::OnceCell;
use tokio_util::task::AbortOnDropHandle;
use trimtab_e2e::rig::postgres::{POLL, Postgres, User, install, operator};
use trimtab_testkit::{Cluster, Identity, Tap, eventually};

async fn rig() -> &'static (Cluster, Identity) {
    static RIG: OnceCell<(Cluster, Identity)> = OnceCell::const_new();
    RIG.get_or_init(async || {
        let cluster = Cluster::shared().await.unwrap();
        let identity = install(&cluster).await.unwrap();
        (cluster, identity)
    })
    .await
}

/// A namespace with an operator.
struct World {
    user: User,
    tap: Tap,
    running: Option<AbortOnDropHandle<trimtab::Result<()>>>,
}

impl World {
    async fn new(server: &Postgres, spec: Value) -> Result<Self> {
        let (cluster, identity) = rig().await;
        let user = User::new(cluster.tap().client_in(&cluster.namespace().await?), server).await?;
        user.create(spec).await?;
        let mut world = Self { user, tap: identity.tap(), running: None };
        world.restart();
        Ok(world)
    }

    fn client(&self) -> Client {
        self.tap.client_in(&self.user.0.namespace)
    }

    fn restart(&mut self) {
        self.running = Some(AbortOnDropHandle::new(tokio::spawn(
            operator(self.client(), POLL).run(pending()),
        )));
    }

    /// Waits until the role has been observed this many times more.
    async fn polls(&self, more: usize) {
        let count = || self.tap.outside_calls().iter().filter(|it| it.resource == "role").count();
        let goal = count() + more;
        eventually("more polls", || async { if count() >= goal { Ok(()) } else { Err(count()) } })
            .await;
    }
}
