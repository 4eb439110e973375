//! Keeps the Secret and the bundles. Every replica does, and each write holds only if its object
//! is still as it was read.

use std::{
    convert::Infallible,
    time::{Duration, SystemTime},
};

use futures::future::join_all;
use k8s_openapi::{
    api::core::v1::Secret,
    apiextensions_apiserver::pkg::apis::apiextensions::v1::CustomResourceDefinition,
};
use serde_json::json;
use tokio::time::{Instant, sleep};
use trimtab_controller::{Error, Result, internal::Env};
use trimtab_core::{Object, ObjectKey, names};
use trimtab_runtime::{
    Kind, Runtime,
    internal::{create, patch},
};

use super::{
    Current,
    bundle::{inject, leads_elsewhere},
    rotation::{Certificates, Facts, Step},
};
use crate::{
    Webhooks,
    admission::Phase,
    endpoint::{Endpoint, LABEL, REGISTRATION},
    keep::{Problems, Round, keep},
};

/// Whoever keeps undoing a write gets it back once a second, after this many in a minute.
const QUICK_WRITES: u32 = 30;

pub(super) struct Keeper<'a> {
    webhooks: &'a Webhooks,
    endpoint: &'a Endpoint<'a>,
    env: &'a Env,
    current: &'a Current,
    manager: String,
    /// The objects with a `caBundle`.
    targets: Vec<(Kind, ObjectKey)>,
    /// What the Secret last held.
    last: Option<Certificates>,
    /// Since when every target is known to have had the bundle of `last`.
    trusted_since: Option<Instant>,
    /// When the count of writes began, and the count.
    writes: (Instant, u32),
    problems: Problems,
}

impl<'a> Keeper<'a> {
    pub(super) fn new(
        webhooks: &'a Webhooks,
        endpoint: &'a Endpoint<'a>,
        env: &'a Env,
        current: &'a Current,
    ) -> Self {
        let configurations = Phase::ALL.map(|phase| {
            let kind = Kind::new(REGISTRATION, phase.configuration_kind());
            (kind.clone(), kind.key(None, &endpoint.configuration))
        });
        let crds = webhooks
            .versions
            .iter()
            .map(|it| (Kind::of::<CustomResourceDefinition>(), it.crd_key()));
        Self {
            webhooks,
            endpoint,
            env,
            current,
            manager: format!("{}-webhook", env.operator),
            targets: crds.chain(configurations).collect(),
            last: None,
            trusted_since: None,
            writes: (Instant::now(), 0),
            problems: Problems::default(),
        }
    }

    pub(super) async fn keep(self) -> Infallible {
        let watched = [&self.targets[..], &[(Kind::of::<Secret>(), self.secret_key())]].concat();
        keep(&self.env.cluster, &watched, self).await
    }

    fn secret_key(&self) -> ObjectKey {
        Kind::of::<Secret>()
            .key(Some(&self.endpoint.installation.namespace), &self.endpoint.service)
    }

    async fn read(&self, kind: &Kind, key: &ObjectKey) -> Result<Option<Object>> {
        Ok(self.env.cluster.read(kind, key.namespace.as_deref(), &key.name).await?)
    }

    async fn store(
        &mut self,
        secret: Option<&Object>,
        new: &Certificates,
        what: &str,
    ) -> Result<Duration> {
        let (cluster, key) = (&self.env.cluster, self.secret_key());
        if let Some(secret) = secret {
            let operation = json!({"op": "add", "path": "/data", "value": new.encode()});
            patch(cluster, secret, &self.manager, vec![operation], false).await?;
        } else {
            let secret = json!({
                "apiVersion": "v1", "kind": "Secret", "type": "kubernetes.io/tls",
                "metadata": {"name": key.name, "namespace": key.namespace, "labels": {LABEL: key.name}},
                "data": new.encode(),
            });
            create(cluster, Object::new(secret)?, &self.manager).await?;
        }
        tracing::info!("{key}: {what}");
        self.count_write().await;
        Ok(Duration::ZERO)
    }

    async fn count_write(&mut self) {
        if self.writes.0.elapsed() > Duration::from_secs(60) {
            self.writes = (Instant::now(), 0);
        }
        self.writes.1 += 1;
        if self.writes.1 > QUICK_WRITES {
            sleep(Duration::from_secs(1)).await;
        }
    }

    /// Injects the bundle, and returns for how long every target has had it.
    async fn inject(
        &mut self,
        targets: Vec<Result<Option<Object>>>,
        bundle: &[u8],
    ) -> Result<Duration> {
        let (mut problems, mut failure, mut is_changed) = (Vec::new(), None, false);
        let remedy = "apply what `manifests` prints for this build, namespace and webhook URL";
        for ((_, key), found) in self.targets.iter().zip(targets) {
            match found {
                Ok(None) => problems.push(format!("{key} is missing; {remedy}")),
                Ok(Some(live)) if leads_elsewhere(&live, self.endpoint) => {
                    problems.push(format!("{key} does not lead to these webhooks; {remedy}"));
                }
                Ok(Some(live)) => {
                    match inject(&self.env.cluster, self.endpoint, &self.manager, live, bundle)
                        .await
                    {
                        Ok(changed) => is_changed |= changed,
                        Err(error) => failure = Some(error),
                    }
                }
                Err(error) => {
                    let namespace = &self.endpoint.installation.namespace;
                    failure =
                        Some(error.context(format_args!(
                            "for an installation in the namespace {namespace}"
                        )));
                }
            }
        }
        self.problems.report(problems);
        if is_changed || failure.is_some() {
            self.trusted_since = None;
        }
        if is_changed {
            self.count_write().await;
        }
        failure
            .map_or_else(|| Ok(self.trusted_since.get_or_insert_with(Instant::now).elapsed()), Err)
    }
}

impl Round for Keeper<'_> {
    async fn run(&mut self) -> Result<Duration> {
        // The targets are read first. A bundle that is newer than the Secret as we then read it
        // makes our patch fail, so no replica can put an older one back.
        let targets = join_all(self.targets.iter().map(|(kind, key)| self.read(kind, key))).await;
        let key = self.secret_key();
        let secret = self.read(&Kind::of::<Secret>(), &key).await?;
        if secret.as_ref().is_some_and(|it| it.label(LABEL) != Some(&key.name)) {
            return Err(Error::retry(format!(
                "{key} was not made by this operator; delete it, or serve it with `manifests --webhook-certificate {}`",
                key.name
            )));
        }
        let data = secret.as_ref().map(Object::parse::<Secret>).transpose()?.and_then(|it| it.data);
        let stored = data.as_ref().and_then(Certificates::decode);
        let facts = Facts {
            hosts: &self.endpoint.hosts(),
            now: SystemTime::now(),
            lifetime: self.webhooks.lifetime,
            delay: self.webhooks.delay,
            rotation: secret.as_ref().and_then(|it| it.annotation(names::ROTATION)),
        };
        // A process with the wrong URL or namespace must not replace the certificate of the right one.
        let is_installed =
            targets.iter().flatten().flatten().any(|it| !leads_elsewhere(it, self.endpoint));
        let Some(stored) = stored.clone().filter(|it| it.can_be_served(facts)) else {
            if !is_installed {
                return self.inject(targets, &[]).await.map(|_| Duration::MAX);
            }
            let new = Certificates::in_place_of(stored.as_ref(), self.last.as_ref(), facts)?;
            let why = if stored.is_some() {
                "is malformed, expired or for another host"
            } else {
                "is missing"
            };
            return self
                .store(secret.as_ref(), &new, &format!("storing a certificate, as it {why}"))
                .await;
        };

        if self.last.as_ref() != Some(&stored) {
            self.current.set(&stored.current.certificate, &stored.current.key)?;
            (self.last, self.trusted_since) = (Some(stored.clone()), None);
        }
        let trusted_for = self.inject(targets, &stored.bundle()).await?;
        self.env.mark_ready();
        match stored.advance(trusted_for, facts)? {
            _ if !is_installed => Ok(Duration::MAX),
            Step::Store(new, what) => self.store(secret.as_ref(), &new, what).await,
            Step::Wait(pause) => Ok(pause),
        }
    }
}
