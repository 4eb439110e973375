//! The five stages, on Caddy.

use std::{collections::BTreeSet, net::IpAddr, sync::Arc};

use k8s_openapi::api::networking::v1::{
    IngressLoadBalancerIngress, IngressLoadBalancerStatus, IngressStatus,
};
use parking_lot::Mutex;
use trimtab::{
    Error, Result,
    syncer::{Backends, Keep, SyncController},
};

use super::{
    admin::Caddy,
    desired::Desired,
    endpoints::EndpointFiles,
    layout::{Entries, Site},
    routes,
    settings::Settings,
};

pub struct Stages {
    pub(super) caddy: Caddy,
    pub(super) files: Option<EndpointFiles>,
    pub(super) settings: Settings,
}

impl Stages {
    fn site(&self, mark: &str) -> Site {
        Site { mark: mark.to_owned(), http: self.settings.http, https: self.settings.https }
    }
}

impl SyncController for Stages {
    type State = Desired;
    type GcState = Keep;
    type Error = Error;

    async fn sync_backends(&self, desired: &mut Desired) -> Result<Backends> {
        let (mut backends, mut moved) = (Entries::new(), false);
        for (name, endpoints) in &desired.backends {
            let (route, changed) = match &self.files {
                Some(files) => files.write(desired.cx.mark(), name, endpoints)?,
                None => (routes::backend(endpoints), false),
            };
            backends.insert(name.clone(), route);
            moved |= changed;
        }
        let edit = self.caddy.edit(self.site(desired.cx.mark()), move |layout| {
            let changed = backends.iter().any(|(name, it)| layout.backends.get(name) != Some(it));
            layout.backends.extend(backends.clone());
            changed
        });
        if desired.cx.call("backends", edit).await? || moved {
            desired.cx.changed("updated backends");
        }
        Ok(Backends::Synced)
    }

    // ANCHOR: sync
    async fn sync_load_balancer(&self, desired: &mut Desired) -> Result<()> {
        let (uid, balancer) = (desired.cx.uid().to_owned(), std::mem::take(&mut desired.balancer));
        let edit = self.caddy.edit(self.site(desired.cx.mark()), move |layout| {
            layout.balancers.insert(uid.clone(), balancer.clone()).unwrap_or_default() != balancer
        });
        if desired.cx.call("routes", edit).await? {
            desired.cx.changed("updated routes");
        }
        Ok(())
    }
    // ANCHOR_END: sync

    async fn post_process(&self, desired: &mut Desired) -> Result<()> {
        let address = Some(self.settings.address.clone());
        let is_ip = self.settings.address.parse::<IpAddr>().is_ok();
        let (ip, hostname) = if is_ip { (address, None) } else { (None, address) };
        let ingress = Some(vec![IngressLoadBalancerIngress { ip, hostname, ports: None }]);
        desired.cx.set_status(|status: &mut IngressStatus| {
            status.load_balancer = Some(IngressLoadBalancerStatus { ingress });
        })?;
        let problems = desired.problems.iter().map(|problem| Error::permanent(problem.clone()));
        Error::join(problems).map_or(Ok(()), |error| Err(error.with_reason("Invalid")))
    }

    // ANCHOR: preview
    async fn preview(&self, desired: &mut Desired) -> Result<Vec<String>> {
        let mut layout = self.caddy.read(&self.site(desired.cx.mark())).await?;
        let (live, wanted) =
            (layout.balancers.remove(desired.cx.uid()).unwrap_or_default(), &desired.balancer);
        let describe = |it: &Entries| BTreeSet::from_iter(it.values().map(routes::describe));
        let (before, after) = (describe(&live.routes), describe(&wanted.routes));
        let mut lines =
            Vec::from_iter(before.difference(&after).map(|it| format!("stop routing {it}")));
        lines.extend(after.difference(&before).map(|it| format!("route {it}")));
        if (&live.certificates, &live.policies) != (&wanted.certificates, &wanted.policies) {
            lines.push("update its certificates".into());
        }
        Ok(lines)
    }
    // ANCHOR_END: preview

    // ANCHOR: gc
    async fn gc_load_balancers(&self, keep: &mut Keep) -> Result<()> {
        let kept = keep.clone();
        let edit = self.caddy.edit(self.site(keep.mark()), move |layout| {
            layout.balancers.extract_if(.., |uid, _| !kept.contains(uid)).count() > 0
        });
        keep.call("collect routes", edit).await.map(drop)
    }
    // ANCHOR_END: gc

    async fn gc_backends(&self, keep: &mut Keep) -> Result<()> {
        let (mark, kept) = (keep.mark().to_owned(), Arc::new(Mutex::new(Vec::new())));
        let left = kept.clone();
        let edit = self.caddy.edit(self.site(keep.mark()), move |layout| {
            let before = layout.backends.len();
            layout.drop_unused_backends(&mark);
            *left.lock() = layout.backends.keys().cloned().collect();
            layout.backends.len() < before
        });
        keep.call("collect backends", edit).await?;
        self.files.as_ref().map_or(Ok(()), |files| files.retain(keep.mark(), &kept.lock()))
    }
}
