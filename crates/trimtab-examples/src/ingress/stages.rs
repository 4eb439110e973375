//! The five stages, on Caddy.

use std::{net::IpAddr, sync::Arc};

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
        if edit.await? || moved {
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
        if edit.await? {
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

    // ANCHOR: gc
    async fn gc_load_balancers(&self, keep: &mut Keep) -> Result<()> {
        let keep = keep.clone();
        let edit = self.caddy.edit(self.site(keep.mark()), move |layout| {
            layout.balancers.extract_if(.., |uid, _| !keep.contains(uid)).count() > 0
        });
        edit.await.map(drop)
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
        edit.await?;
        self.files.as_ref().map_or(Ok(()), |files| files.retain(keep.mark(), &kept.lock()))
    }
}
