//! The controller between a real API server and a real Caddy.

mod lifecycle;
mod routing;
mod sweep;

use std::time::Duration;

use anyhow::Result;
use k8s_openapi::api::networking::v1::Ingress;
use serde_json::json;
use tokio_util::task::AbortOnDropHandle;
use trimtab::Operator;
use trimtab_e2e::rig::{CaddyServer, Objects, to_loopback};
use trimtab_examples::ingress::{self, Caddy, IngressDriver, Settings};
use trimtab_testkit::{Cluster, Tap, eventually};

const OFTEN: Duration = Duration::from_millis(200);

type Running = AbortOnDropHandle<trimtab::Result<()>>;

struct Test {
    objects: Objects,
    caddy: CaddyServer,
    tap: Tap,
}

impl Test {
    async fn new() -> Result<Self> {
        let cluster = Cluster::shared().await?;
        Ok(Self {
            objects: Objects::new(&cluster).await?,
            caddy: CaddyServer::start().await?,
            tap: cluster.tap(),
        })
    }

    fn settings(&self) -> Settings {
        let endpoints = Some(self.caddy.endpoints().to_owned());
        Settings {
            dial: to_loopback,
            endpoints,
            ..Settings::new("caddy", self.caddy.http, self.caddy.https)
        }
    }

    fn driver(&self, instance: &str, settings: Settings) -> IngressDriver {
        ingress::driver(instance, Caddy::new(&self.caddy.url(), None).unwrap(), settings).unwrap()
    }

    fn operator(&self) -> Operator {
        let operator = Operator::new("ingress").client(self.tap.client());
        operator.namespaces([&self.objects.namespace]).leader_election(false)
    }

    fn run(&self, driver: IngressDriver) -> Running {
        AbortOnDropHandle::new(tokio::spawn(
            self.operator().with(driver).run(std::future::pending()),
        ))
    }

    fn start(&self) -> Running {
        self.run(self.driver("edge", self.settings()).gc_delay(OFTEN, OFTEN))
    }

    /// Waits until Caddy's configuration has been read this many times more.
    async fn until_reads(&self, more: usize) {
        let goal = self.caddy.requests("GET") + more;
        eventually("resyncs", || async {
            if self.caddy.requests("GET") >= goal { Ok(()) } else { Err("too few") }
        })
        .await;
    }
}

fn has_address(ingress: &Ingress) -> bool {
    json!(ingress.status)["loadBalancer"]["ingress"].is_array()
}
