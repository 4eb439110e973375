//! Which server is the primary, and how the servers get from one state to the next.

use std::time::Duration;

use k8s_openapi::api::{
    apps::v1::StatefulSet,
    core::v1::{Pod, Secret, Service},
};
use kube::ResourceExt;
use trimtab::{Error, Metric, Result, prelude::*};

use super::{
    objects::{self, Valkey},
    rules::minor_version,
    server::{self, Role, Server},
};

type Cx = Context<Valkey, Group>;

const PROMOTIONS: Metric = Metric::counter("valkey_promotions_total", "Servers made the primary");

/// The servers, as the step `service` has found them in this pass.
#[derive(Clone, Default)]
pub struct Group {
    primary: Server,
    others: Vec<Server>,
}

pub fn reconciler() -> Reconciler<Valkey, Group> {
    let mut kv = Reconciler::new();
    // The volumes outlive their Valkey, so its password does too.
    let login = kv.add(step("password", objects::secret).generate(objects::password).keep());
    let config = kv.add(step("config", objects::config));
    kv.add(step("peers", objects::peers));
    kv.add(step("budget", objects::budget));
    let monitors = Kind::new("monitoring.coreos.com/v1", "ServiceMonitor");
    kv.add(step("monitor", objects::monitor).kinds([monitors]).if_served());

    // Failover comes first, so that it works whatever is wrong with the rest of the spec.
    let service = step("service", move |cx: Cx| service(cx, login));
    let service = kv.add(service.after(login).reads::<Pod>().reads::<StatefulSet>());
    let replication = kv.add(action("replication", replicate).after(service));
    let servers = step("servers", objects::servers).after(config).after_applied(replication);
    let servers = servers.grow_claims().scale_down_with(PrimaryLast);
    let servers = kv.add(servers.set_status(objects::report));
    kv.add(restart_pods("restart", servers, PrimaryLast));
    kv
}

async fn service(cx: Cx, login: Handle<Secret>) -> Result<Service> {
    let (kv, servers) = (cx.parent(), server::observe(&cx, &cx.child(login).await?).await?);
    let selected = Group::new(&servers, &objects::selected_pod(kv, &cx.own_children().await?));
    let name = selected.successor().unwrap_or(&selected.primary).name.clone();
    cx.data(|group| *group = Group::new(&servers, &name));
    cx.set_status(|status| {
        let versions = servers.iter().map(|it| &it.version).chain(&status.version);
        let newest = versions.filter_map(|it| minor_version(it)).max();
        status.version = newest.map(|(major, minor)| format!("{major}.{minor}"));
        status.primary = Some(name.clone());
    })?;
    cx.requeue_after(Duration::from_secs(5));
    objects::service(kv, &name)
}

impl Group {
    fn new(servers: &[Server], primary: &str) -> Self {
        let (mut primaries, others): (Vec<_>, _) =
            servers.iter().cloned().partition(|it| it.name == primary);
        Self { primary: primaries.pop().unwrap_or_else(|| Server::missing(primary)), others }
    }

    /// The server that takes the primary's place, if that is safe.
    fn successor(&self) -> Option<&Server> {
        let Self { primary, others } = self;
        let leads =
            |it| primary.follows(it) || others.iter().any(|o| o.follows(it) && o.is_linked());
        let switched = others.iter().find(|it| it.role == Role::Primary && leads(it));
        // Any replica may be the only one with a write that it has confirmed. So all must answer,
        // remember their offset, and have lost their link, which makes that offset final.
        let is_final = others.iter().all(|it| it.offset.is_some() && !it.is_linked());
        let furthest = others.iter().rev().max_by_key(|it| it.offset);
        let next = switched.or(furthest.filter(|it| is_final && it.offset > primary.offset));
        next.filter(|_| !matches!(primary.role, Role::Primary | Role::SwitchingOver))
    }
}

async fn replicate(cx: Cx) -> Result<()> {
    let Group { primary, others } = cx.data(|group| group.clone());
    let name = &primary.name;
    if primary.role != Role::Primary {
        if !matches!(primary.role, Role::Replica { is_linked: false, .. }) {
            let delay = if primary.role == Role::SwitchingOver { 20 } else { 500 };
            return Err(wait(format!("{name} is not the primary: {}", primary.state()), delay));
        }
        // Replicas copy their primary, even one that has come back with an empty volume.
        let may_have_keys = |it: &Server| it.has_keys || it.role == Role::Unknown;
        if primary.offset.is_none() && !primary.has_keys && others.iter().any(may_have_keys) {
            return Err(wait(format!("{name} is empty, and the others may not be"), 500));
        }
        cx.perform(&format!("promote {name}"), primary.promote()).await?;
        cx.record(PROMOTIONS, &[], 1.0);
    }
    for server in others.iter().filter(|it| it.role != Role::Unknown && !it.follows(&primary)) {
        let description = format!("make {} a replica of {name}", server.name);
        cx.perform(&description, server.follow(&primary)).await?;
    }
    Ok(())
}

struct PrimaryLast;

impl PodHooks<Valkey, Group> for PrimaryLast {
    async fn rank(&self, cx: &Cx, pod: &Pod) -> Result<i32> {
        Ok(cx.data(|group| group.primary.name == pod.name_any()).into())
    }

    async fn health(&self, cx: &Cx, pod: &Pod) -> Result<Readiness> {
        let Group { primary, others } = cx.data(|group| group.clone());
        let server = others.iter().find(|it| it.name == pod.name_any()).unwrap_or(&primary);
        let is_primary = primary.name == pod.name_any() && primary.role == Role::Primary;
        let is_healthy = is_primary || (server.follows(&primary) && server.is_linked());
        Ok(if is_healthy { Readiness::Ready } else { Readiness::Progressing(server.state()) })
    }

    async fn before_stop(&self, cx: &Cx, pod: &Pod) -> Result<()> {
        let Group { primary, others } = cx.data(|group| group.clone());
        if primary.name != pod.name_any() || others.is_empty() {
            return Ok(());
        }
        // The lowest ordinal is the one that a scale-down leaves.
        let next = others.iter().find(|it| it.follows(&primary) && it.is_linked());
        let next = next.filter(|_| primary.role == Role::Primary);
        let next = next.ok_or_else(|| wait("no replica can take over now".into(), 500))?;
        let description = format!("switch over from {} to {}", primary.name, next.name);
        cx.perform(&description, primary.switch_over(next)).await?;
        Err(wait(format!("{} takes over", next.name), 0))
    }

    async fn before_removal(&self, cx: &Cx, pod: &Pod) -> Result<()> {
        let Group { primary, others } = cx.data(|group| group.clone());
        let has_data = primary.role == Role::Unknown || others.iter().any(|it| it.has_keys);
        if primary.role != Role::Primary && has_data {
            return Err(wait(
                "without a primary, it may have the only copy of a write".into(),
                500,
            ));
        }
        self.before_stop(cx, pod).await
    }
}

fn wait(reason: String, milliseconds: u64) -> Error {
    Error::wait(reason).with_reason("Progressing").after(Duration::from_millis(milliseconds))
}
