//! The webhooks as a component of an operator.

use std::{sync::Arc, time::Duration};

use async_trait::async_trait;
use futures::future::join_all;
use serde_json::Value;
use trimtab_controller::{
    Error, Preview, Result,
    internal::{Check, Declaration, Env, Installation, Run, Server, Tasks},
};
use trimtab_core::Object;
use trimtab_runtime::parse_selector;

use crate::{
    Webhooks,
    certificates::{self, Current},
    endpoint::Endpoint,
    manifests,
    routes::Routes,
    server::Https,
    versions::Migration,
};

/// How long requests may still arrive after a Pod was told to stop, while its endpoint is removed.
const LONGEST_LINGER: Duration = Duration::from_secs(5);

#[async_trait]
impl Run for Webhooks {
    fn declare(&self) -> Result<Declaration> {
        if !(1..=30).contains(&self.timeout.as_secs()) || self.timeout.subsec_nanos() != 0 {
            return Err(Error::permanent("the webhooks' timeout must be 1 to 30 whole seconds"));
        }
        certificates::check_lifetime(self.lifetime, self.delay)?;
        let mut declared = Declaration::default();
        for rules in self.rules.iter().cloned() {
            for selector in rules.namespaces.iter().chain([&rules.objects]) {
                parse_selector(&selector.to_string())?;
            }
            declared.checks.push(Check(Arc::new(move |parent| rules.check(parent))));
        }
        for (at, versions) in self.versions.iter().enumerate() {
            versions.check(&self.versions[..at])?;
            declared.needs.crds.push(versions.stored.crd.clone());
        }
        Ok(declared)
    }

    async fn run(&self, env: Env) -> Result<()> {
        let endpoint = Endpoint::new(self, &env.installation)?;
        if env.lead().await {
            let migrate = |versions| Migration::new(versions, &endpoint, &env, self.delay).keep();
            env.tasks.until_stopping(join_all(self.versions.iter().map(migrate))).await;
        }
        env.tasks.stopping().await;
        Ok(())
    }

    async fn preview(&self, env: Env, only: Option<&str>) -> Result<Vec<Preview>> {
        let endpoint = Endpoint::new(self, &env.installation)?;
        let versions = self.versions.iter().filter(|_| only.is_none());
        let preview = |versions| Migration::new(versions, &endpoint, &env, self.delay).preview();
        Ok(join_all(versions.map(preview)).await)
    }

    fn server(&self) -> Option<&dyn Server> {
        Some(self)
    }
}

#[async_trait]
impl Server for Webhooks {
    fn install(&self, installation: &Installation, objects: &mut Vec<Value>) -> Result<()> {
        manifests::add(self, &Endpoint::new(self, installation)?, objects)
    }

    fn to_stored_version(&self, object: Object) -> Result<Object> {
        match self.versions.iter().find(|it| it.stored.kind.includes(object.key())) {
            Some(versions) => versions.to_stored(object),
            None => Ok(object),
        }
    }

    async fn serve(&self, env: Env, operator: Tasks) -> Result<()> {
        let (endpoint, current) =
            (Endpoint::new(self, &env.installation)?, Arc::<Current>::default());
        let https = Https::new(endpoint.listen(self)?, current.clone(), Routes::new(self, &env))?;
        let lifetime = async {
            // A Pod on its way out writes no more, so that it cannot undo what its successor wrote.
            operator.until_stopping(certificates::keep(self, &endpoint, &env, &current)).await;
            env.mark_unready();
            https.stop_keeping_alive();
            tokio::join!(tokio::time::sleep(self.delay.min(LONGEST_LINGER)), env.tasks.stopping());
        };
        https.serve_until(lifetime).await;
        Ok(())
    }
}
