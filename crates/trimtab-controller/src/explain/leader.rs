//! Whether any operator works on a parent, by the Leases of its installations.

use k8s_openapi::{
    api::{apps::v1::Deployment, coordination::v1::Lease},
    jiff::{SignedDuration, Timestamp},
};
use kube::core::Expression;
use trimtab_core::{
    Object,
    internal::workloads::{items, replicas},
    names,
};
use trimtab_runtime::{Error, Kind, Result};

use super::{Inquiry, explanation::Cause, text_of};
use crate::lease_marks::{LEASE_OF, LeaseScope};

impl Inquiry<'_> {
    pub(super) async fn scope_and_leader(&self, parent: &Object) -> Option<Cause> {
        let own = LeaseScope::new(&self.installation.scope, &self.installation.selector);
        if let Some(why) = own.excludes(parent) {
            return Some(Cause::new(
                "OutOfScope",
                format!("it is out of scope: the operator {why}"),
            ));
        }
        let leases = match self.leases(self.lease_namespace?).await {
            Ok(leases) => leases,
            Err(error) => return Some(Cause::unreadable(&error)),
        };
        let why_not = |lease: &Object| LeaseScope::of(lease)?.excludes(parent);
        let (covering, others): (Vec<_>, Vec<_>) =
            leases.iter().partition(|it| why_not(it).is_none());
        let now = Timestamp::now();
        if covering.iter().any(|lease| vacancy(lease, now).is_none()) {
            return None;
        }

        let held = others.iter().filter(|lease| vacancy(lease, now).is_none());
        let elsewhere = Vec::from_iter(held.filter_map(|lease| {
            Some(
                Cause::new("OutOfScope", format!("its holder {}", why_not(lease)?))
                    .about(lease.key()),
            )
        }));
        if covering.is_empty() && !elsewhere.is_empty() {
            let message = "it is out of the scope of each operator that runs";
            return Some(Cause::new("OutOfScope", message).below(elsewhere));
        }
        let vacant = covering.iter().filter_map(|it| Some(vacancy(it, now)?.about(it.key())));
        let below = vacant.chain(elsewhere).chain(self.own_deployments().await);
        let cause = Cause::new("NoLeader", "no operator holds the Lease").below(below);
        Some(match leases.is_empty() {
            true => cause.remedy("install the operator, unless it runs with --leader-elect=false"),
            false => cause,
        })
    }

    async fn leases(&self, home: &str) -> Result<Vec<Object>> {
        let kind = Kind::of::<Lease>();
        let label = Expression::Equal(LEASE_OF.into(), self.installation.operator.clone());
        match self.cluster.list(&kind, None, &label.into()).await {
            Ok(labelled) if !labelled.is_empty() => Ok(labelled),
            // An earlier release sets no label.
            Ok(_) => self.named(&kind, &self.installation.name, home).await,
            Err(refused @ Error::Forbidden { .. }) => {
                let own = self.named(&kind, &self.installation.name, home).await;
                own.ok().filter(|own| !own.is_empty()).ok_or(refused)
            }
            Err(error) => Err(error),
        }
    }

    /// What keeps the Deployments that `manifests` prints from running.
    async fn own_deployments(&self) -> Vec<Cause> {
        let label =
            Expression::Equal("app.kubernetes.io/name".into(), self.installation.operator.clone());
        let all = self.cluster.list(&Kind::of::<Deployment>(), None, &label.into()).await;
        let mut all = all.unwrap_or_default();
        all.retain(|it| {
            let containers = items(&it.value()["spec"]["template"]["spec"]["containers"]);
            it.label(names::OWNER).is_none() && containers.iter().any(|it| it["name"] == "operator")
        });
        let stopped = all.iter().filter(|it| replicas(it) == 0);
        let stopped = stopped.map(|it| Cause::new("ScaledDown", "has no replicas").about(it.key()));
        Vec::from_iter(stopped).into_iter().chain(self.unready(&all).await).collect()
    }
}

/// Why nobody holds the Lease. It gets twice its duration, since our clock is not its holder's.
fn vacancy(lease: &Object, now: Timestamp) -> Option<Cause> {
    let spec = &lease.value()["spec"];
    let (holder, renewed) = (text_of(&spec["holderIdentity"]), spec["renewTime"].as_str());
    let Some(renewed) =
        renewed.and_then(|it| it.parse::<Timestamp>().ok()).filter(|_| !holder.is_empty())
    else {
        return Some(Cause::new("Released", "its last holder has stopped"));
    };
    let allowed = spec["leaseDurationSeconds"].as_i64().unwrap_or_default().saturating_mul(2);
    let message = format!("{holder} last renewed it at {}", renewed.strftime("%Y-%m-%dT%H:%M:%SZ"));
    (now.duration_since(renewed) > SignedDuration::from_secs(allowed))
        .then(|| Cause::new("Expired", message))
}
