//! Leader election on a Lease, by client-go's protocol.
//!
//! Every write carries the `resourceVersion` that was read. Clocks are never compared: a standby
//! counts the duration from when it saw the record change, and the leader gives up after two
//! thirds of it, counted from before it sent its renewal.

use std::{pin::pin, time::Duration};

use futures::StreamExt;
use k8s_openapi::{
    api::coordination::v1::{Lease, LeaseSpec},
    apimachinery::pkg::apis::meta::v1::MicroTime,
    jiff::Timestamp,
};
use kube::{
    Api,
    api::PostParams,
    runtime::{WatchStreamExt, watcher::watch_object},
};
use prometheus_client::metrics::gauge::Gauge;
use tokio::time::{Instant, sleep_until, timeout, timeout_at};
use tokio_util::sync::CancellationToken;
use trimtab_runtime::{Kubernetes, Scope, internal::explain};

use super::Operator;
use crate::{Error, env::Env, gate::Gate, lease_marks::LeaseScope, metrics::LEADER};

/// Each scope has a Lease of its own, so that replicas can share a fleet.
pub(super) fn lease_name(operator: &str, scope: &Scope, selector: &kube::core::Selector) -> String {
    let mut terms: Vec<_> = selector.clone().into_iter().map(|term| term.to_string()).collect();
    terms.sort();
    // The Deployment that `manifests` prints repeats the program's own selector as a flag.
    terms.dedup();
    let namespaces: Vec<_> = scope.names().collect();
    if namespaces.is_empty() && terms.is_empty() {
        return operator.to_owned();
    }
    format!(
        "{operator}-{}",
        &trimtab_core::internal::applying::fingerprint(
            None,
            "",
            &serde_json::json!([namespaces, terms])
        )[..10]
    )
}

pub(super) struct Election {
    cluster: Kubernetes,
    leases: Api<Lease>,
    name: String,
    operator: String,
    scope: LeaseScope,
    identity: String,
    duration: Duration,
    gauge: Gauge,
    /// The Lease as we last wrote it.
    held: Option<Lease>,
    /// Somebody else's record, and when we first saw it.
    observed: Option<(LeaseSpec, Instant)>,
}

/// The outcome of one attempt.
enum Attempt {
    Held,
    TakenUntil(Instant),
}

impl Election {
    pub(super) fn new(operator: &Operator, cluster: Kubernetes, env: &Env) -> Self {
        let client = cluster.client().clone();
        let namespace = operator
            .lease_namespace
            .clone()
            .unwrap_or_else(|| client.default_namespace().to_owned());
        let name = env.installation.name.clone();
        Self {
            leases: Api::namespaced(client, &namespace),
            identity: env.instance.to_string(),
            duration: Duration::from_secs(operator.lease_duration.as_secs()),
            gauge: env.metrics.gauge(LEADER, &[("name", &name)]),
            operator: operator.name.to_string(),
            scope: LeaseScope::new(&operator.scope, &operator.selector),
            held: None,
            observed: None,
            cluster,
            name,
        }
    }

    /// Waits for the Lease, fires `leading`, and keeps `gate` open until the Lease is lost.
    pub(super) async fn hold(&mut self, gate: &Gate, leading: &CancellationToken) -> Error {
        let (pause, authority) = (self.duration * 2 / 15, self.duration * 2 / 3);
        let mut deadline = self.acquire(pause).await + authority;
        gate.open(Some(deadline));
        tracing::info!("leading, with the Lease {}", self.name);
        self.gauge.set(1);
        leading.cancel();

        let mut cause = "the server did not answer".to_owned();
        while Instant::now() + pause < deadline {
            tokio::time::sleep(pause).await;
            let sent = Instant::now();
            match timeout_at(deadline.min(sent + authority / 2), self.attempt()).await {
                Ok(Ok(Attempt::Held)) => {
                    deadline = sent + authority;
                    gate.open(Some(deadline));
                }
                Ok(Ok(Attempt::TakenUntil(_))) => {
                    cause = "another process holds it".to_owned();
                    break;
                }
                Ok(Err(error)) => cause = explain(&self.cluster, "renew it", error).to_string(),
                Err(_) => {}
            }
        }
        gate.close();
        self.gauge.set(0);
        Error::retry(format!(
            "lost the Lease {}: {cause}; stopping, so that another replica can lead",
            self.name
        ))
    }

    /// Returns when the successful request was sent.
    async fn acquire(&mut self, pause: Duration) -> Instant {
        // Only to hear of a release at once; without it the pauses do.
        let mut changes = pin!(watch_object(self.leases.clone(), &self.name).default_backoff());
        let mut said = String::new();
        loop {
            let sent = Instant::now();
            let (next, news) = match timeout(self.duration / 3, self.attempt()).await {
                Ok(Ok(Attempt::Held)) => return sent,
                Ok(Ok(Attempt::TakenUntil(end))) => (
                    end.min(sent + pause),
                    format!("standing by: another process holds the Lease {}", self.name),
                ),
                Ok(Err(kube::Error::Api(status))) if status.code == 409 => {
                    (sent + pause, said.clone())
                }
                Ok(Err(error)) => (
                    sent + pause,
                    explain(&self.cluster, &format!("take the Lease {}", self.name), error)
                        .to_string(),
                ),
                Err(_) => (sent + pause, said.clone()),
            };
            if std::mem::replace(&mut said, news) != said {
                tracing::info!("{said}");
            }
            tokio::select! { () = sleep_until(next) => {}, Some(Ok(_)) = changes.next() => {} }
        }
    }

    async fn attempt(&mut self) -> kube::Result<Attempt> {
        let found = match self.held.take() {
            Some(held) => Some(held),
            None => self.leases.get_opt(&self.name).await?,
        };
        let mut spec = found.as_ref().and_then(|lease| lease.spec.clone()).unwrap_or_default();
        let holder = spec.holder_identity.clone().unwrap_or_default();
        if !holder.is_empty() && holder != self.identity {
            self.observed.take_if(|(observed, _)| *observed != spec);
            self.observed.get_or_insert_with(|| (spec.clone(), Instant::now()));
        } else if found.is_some() {
            self.observed = None;
        }
        // A Lease that was deleted under its holder is waited out too.
        if let Some((theirs, since)) = &self.observed {
            let seconds =
                theirs.lease_duration_seconds.and_then(|seconds| u64::try_from(seconds).ok());
            let end = *since + seconds.map_or(self.duration, Duration::from_secs);
            if Instant::now() < end {
                return Ok(Attempt::TakenUntil(end));
            }
        }

        let now = MicroTime(Timestamp::now());
        if holder != self.identity {
            spec.acquire_time = Some(now.clone());
            spec.lease_transitions =
                Some(spec.lease_transitions.map_or(0, |count| count.saturating_add(1)));
        }
        spec.holder_identity = Some(self.identity.clone());
        spec.lease_duration_seconds = i32::try_from(self.duration.as_secs()).ok();
        spec.renew_time = Some(now);
        let is_new = found.is_none();
        let mut lease = Lease { spec: Some(spec), ..found.unwrap_or_default() };
        lease.metadata.name = Some(self.name.clone());
        self.scope.mark(&self.operator, &mut lease.metadata);
        self.held = Some(match is_new {
            true => self.leases.create(&PostParams::default(), &lease).await?,
            false => self.replace(lease).await?,
        });
        self.observed = None;
        Ok(Attempt::Held)
    }

    async fn replace(&self, lease: Lease) -> kube::Result<Lease> {
        self.leases.replace(&self.name, &PostParams::default(), &lease).await
    }

    /// Lets a standby take over at once.
    pub(super) async fn release(&mut self) {
        let release = async {
            // A renewal that was cut off may have been stored, or may be in a moment.
            for _ in 0..3 {
                let mut lease = self.leases.get_opt(&self.name).await?.unwrap_or_default();
                let Some(spec) = lease
                    .spec
                    .as_mut()
                    .filter(|it| it.holder_identity.as_ref() == Some(&self.identity))
                else {
                    break;
                };
                (spec.holder_identity, spec.lease_duration_seconds) =
                    (Some(String::new()), Some(1));
                match self.replace(lease).await {
                    Err(kube::Error::Api(status)) if status.code == 409 => {}
                    released => return released.map(drop),
                }
            }
            Ok(())
        };
        if let Ok(Err(error)) = timeout(Duration::from_secs(3), release).await {
            tracing::warn!("{}", explain(&self.cluster, "release the Lease", error));
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_selector_names_one_lease_however_often_and_in_whatever_order_it_is_given() {
        let name = |selector| {
            lease_name(
                "kilns",
                &Scope::default(),
                &trimtab_runtime::parse_selector(selector).unwrap(),
            )
        };
        assert_eq!(
            name("fuel=gas,size in (1,2)"),
            name("size in (1,2),fuel=gas,fuel=gas,size in (1,2)")
        );
        assert_ne!(name("fuel=gas"), name("fuel=wood"));
    }

    #[test]
    fn the_name_is_pinned_because_a_change_gives_two_leaders_during_an_upgrade() {
        let name = |namespaces: &[&str], selector| {
            let selector = trimtab_runtime::parse_selector(selector).unwrap();
            lease_name("kilns", &Scope::namespaces(namespaces.to_vec()), &selector)
        };
        assert_eq!(name(&[], ""), "kilns");
        assert_eq!(name(&["b", "a"], "y=2,x=1"), "kilns-2179f3ae30");
        assert_eq!(name(&["a", "b"], "x=1,y=2"), "kilns-2179f3ae30");
        assert_ne!(name(&["a"], ""), name(&["b"], ""));
    }
}
