//! The release fills a cluster. Today's programs take it over, edit everything, and delete it.

use anyhow::{Result, ensure};
use serde_json::Value;
use trimtab_testkit::eventually;

use crate::{
    caddy::Caddy,
    objects::{Objects, is_stamped, namespace_of, text},
    operator::{OPERATORS, Operator},
    programs::Programs,
    recording,
    sets::{self, Sets},
    takeover,
    world::{FIRST, SECOND, World},
};

/// What outlives its parent or its set. An inventory stays as long as a member does.
const KEPT: [&str; 6] = [
    "ConfigMap shop/protected",
    "ConfigMap shop/trimtab-set-shop",
    "Secret bosh-certificates/vault.var-ca",
    "Secret bosh-certificates/vault.var-tls",
    "Secret bosh/store.var-password",
    "Secret database/orders",
];

pub(crate) async fn check(released: &Programs, today: &Programs, record: bool) -> Result<String> {
    let upgrade = Upgrade::start().await?;
    let filled = upgrade.fill(released).await?;
    if record {
        recording::save(&filled)?;
    }

    let outside = upgrade.outside().await?;
    let (_running, summary) = takeover::check(today, &upgrade.world, &upgrade.operators).await?;
    let now = upgrade.outside().await?;
    ensure!(now == outside, "the Leases or Caddy changed from\n{outside}\nto\n{now}");

    let sets = Sets::new(today, &upgrade.world).await?;
    upgrade.edit(&sets).await?;
    upgrade.delete(&sets, &filled).await?;
    Ok(format!("{summary}; all were then edited and deleted"))
}

struct Upgrade {
    world: World,
    operators: Vec<(&'static Operator, Option<Caddy>)>,
}

impl Upgrade {
    async fn start() -> Result<Self> {
        let world = World::start(OPERATORS.iter().flat_map(|it| it.parents).copied()).await?;
        let mut operators = Vec::new();
        for operator in &OPERATORS {
            let caddy = if operator.has_caddy { Some(Caddy::start().await?) } else { None };
            operators.push((operator, caddy));
        }
        Ok(Self { world, operators })
    }

    async fn fill(&self, released: &Programs) -> Result<Objects> {
        let mut running = Vec::new();
        for (operator, caddy) in &self.operators {
            running.push(operator.start(released, &self.world, caddy.as_ref()).await?);
        }
        self.world.cluster.refresh_garbage_collector().await?;
        self.apply_inputs(FIRST).await?;
        self.world.kubectl(&format!("create namespace {}", sets::NAMESPACE), "").await?;
        Sets::new(released, &self.world).await?.create().await?;
        eventually("the release to fill the cluster", || self.has_only(FIRST, SECOND)).await;
        let filled = self.world.settled().await;
        for operator in running {
            operator.stop().await?;
        }
        Ok(filled)
    }

    async fn edit(&self, sets: &Sets<'_>) -> Result<()> {
        self.apply_inputs(SECOND).await?;
        sets.apply(SECOND).await?;
        let update = eventually("the database to ask for approval", || async {
            let objects = self.world.objects().await?;
            let status = &objects["Database database/orders"]["status"];
            ensure!(status["pendingUpdate"].is_string(), "{status}");
            Ok(text(&status["pendingUpdate"]).to_owned())
        });
        let approval = format!("example.trimtab.dev/approve={}", update.await);
        self.world.kubectl(&format!("annotate -n database database/orders {approval}"), "").await?;
        eventually("the edit to arrive everywhere", || self.has_only(SECOND, FIRST)).await;
        self.world.settled().await;
        Ok(())
    }

    async fn delete(&self, sets: &Sets<'_>, filled: &Objects) -> Result<()> {
        // Backwards, so that a Site goes before its Ingress.
        for kind in OPERATORS.iter().rev().flat_map(|operator| operator.parents) {
            self.world.kubectl(&format!("delete {kind} --all -A --timeout 1m"), "").await?;
        }
        sets.delete().await?;
        let identity =
            |(key, object): (&String, &Value)| (key.clone(), object["metadata"]["uid"].clone());
        let kept: Objects =
            filled.iter().filter(|it| KEPT.contains(&&**it.0)).map(identity).collect();
        ensure!(kept.len() == KEPT.len(), "of what is to be kept, the release made only {kept:?}");
        eventually("all to go but what is kept", || async {
            let objects = self.world.objects().await?;
            let left: Objects =
                objects.iter().filter(|it| is_stamped(it.1)).map(identity).collect();
            ensure!(left == kept, "expected {kept:#?}, but there are {left:#?}");
            let outside = self.outside().await?;
            ensure!(!outside.contains(SECOND), "Caddy still has routes: {outside}");
            Ok(())
        })
        .await;
        Ok(())
    }

    async fn apply_inputs(&self, edition: &str) -> Result<()> {
        for (operator, caddy) in &self.operators {
            let input = operator.input.replace(FIRST, edition);
            let input = caddy.iter().fold(input, |input, caddy| caddy.fill_in(&input));
            self.world.kubectl("apply --server-side -f -", &input).await?;
        }
        Ok(())
    }

    /// Fails unless each program has put one edition into what it makes, and left none of the other.
    async fn has_only(&self, edition: &str, other: &str) -> Result<()> {
        let objects = self.world.objects().await?;
        let operators = self.operators.iter().map(|(it, caddy)| (it.namespace, caddy.as_ref()));
        for (namespace, caddy) in operators.chain([(sets::NAMESPACE, None)]) {
            let made = objects.values().filter(|it| namespace_of(it).starts_with(namespace));
            let mut made: Vec<_> = made.filter(|it| is_stamped(it)).map(Value::to_string).collect();
            if let Some(caddy) = caddy {
                let config = caddy.config().await;
                ensure!(config.contains(edition), "the Caddy of {namespace} has no {edition}");
                made.push(config);
            }
            ensure!(made.iter().any(|it| it.contains(edition)), "{namespace} has no {edition}");
            let stale = made.iter().find(|it| it.contains(other));
            ensure!(stale.is_none(), "{namespace} has {other}: {stale:?}");
        }
        Ok(())
    }

    /// What else the operators store: the names of their Leases, and each Caddy's configuration.
    async fn outside(&self) -> Result<String> {
        let mut stored = self.world.kubectl("get leases -n default -o name", "").await?;
        for caddy in self.operators.iter().filter_map(|(_, caddy)| caddy.as_ref()) {
            stored += &caddy.config().await;
        }
        Ok(stored)
    }
}
