//! Addresses, names and Services for the Pods that run programs, all on loopback.

mod addresses;
mod endpoints;
mod hosts;
mod proxy;

use std::{
    collections::{BTreeMap, BTreeSet, btree_map::Entry},
    io,
    net::{Ipv4Addr, SocketAddr},
    sync::Arc,
};

use k8s_openapi::api::core::v1::{Pod, Service};
use kube::ResourceExt;
use parking_lot::Mutex;
use tokio::sync::watch;

use self::{
    addresses::Addresses,
    endpoints::{Endpoint, tcp_ports},
    hosts::Record,
    proxy::Proxy,
};
pub(super) use self::{endpoints::port_number, hosts::HostsFile};

/// A Service's namespace and name.
type Key = (String, String);

#[derive(Default)]
pub(super) struct Network {
    addresses: Mutex<Addresses>,
    /// Cluster IPs repeat between clusters, so each Service has another address here. It is kept
    /// for a later Service of that name.
    service_ips: Mutex<BTreeMap<Key, Ipv4Addr>>,
    proxies: Mutex<BTreeMap<(Key, u16), Proxy>>,
    routes: Arc<Mutex<Routes>>,
    records: watch::Sender<BTreeSet<Record>>,
}

/// The Pods behind each TCP port of each Service with a cluster IP.
type Routes = BTreeMap<(Key, u16), Vec<SocketAddr>>;

impl Network {
    pub(super) fn new_address(&self) -> io::Result<Ipv4Addr> {
        self.addresses.lock().next()
    }

    pub(super) fn records(&self) -> watch::Receiver<BTreeSet<Record>> {
        self.records.subscribe()
    }

    pub(super) fn service_address(&self, service: Key, port: u16) -> Option<SocketAddr> {
        Some(self.proxies.lock().get(&(service, port))?.address)
    }

    /// Brings names and forwarded ports in line with all the cluster's Pods and Services.
    pub(super) fn update(&self, pods: &[Arc<Pod>], services: &[Arc<Service>]) -> io::Result<()> {
        // Anyone can write a Pod's status, and the node dials only addresses of its own.
        let ours = |endpoint: &Endpoint| self.addresses.lock().contains(endpoint.ip);
        let endpoints: Vec<_> = pods.iter().filter_map(Endpoint::of).filter(ours).collect();
        let (mut records, mut routes) = (BTreeSet::new(), Routes::new());
        for service in services {
            let key = (service.namespace().unwrap_or_default(), service.name_any());
            let mut record =
                |name, ip| records.insert(Record { namespace: key.0.clone(), name, ip });
            let serving = || endpoints.iter().filter(|endpoint| endpoint.serves(service));
            match service.spec.as_ref().and_then(|spec| spec.cluster_ip.as_deref()) {
                None | Some("") => {}
                Some("None") => {
                    for endpoint in serving() {
                        record(key.1.clone(), endpoint.ip);
                        if let Some(hostname) = endpoint.hostname_in(service) {
                            record(format!("{hostname}.{}", key.1), endpoint.ip);
                        }
                    }
                }
                // Without a selector no Pod is behind it, as with the Service `kubernetes`.
                Some(_) if service.spec.iter().all(|spec| spec.selector.is_none()) => {}
                Some(_) => {
                    record(key.1.clone(), self.service_ip(&key)?);
                    for (number, port) in tcp_ports(service) {
                        let backends = serving().filter_map(|endpoint| endpoint.target(port));
                        routes.insert((key.clone(), number), backends.collect());
                    }
                }
            }
        }
        let forwarded = self.forward(routes);
        if records != *self.records.borrow() {
            self.records.send_replace(records);
        }
        forwarded
    }

    fn service_ip(&self, service: &Key) -> io::Result<Ipv4Addr> {
        match self.service_ips.lock().entry(service.clone()) {
            Entry::Occupied(known) => Ok(*known.get()),
            Entry::Vacant(new) => Ok(*new.insert(self.new_address()?)),
        }
    }

    fn forward(&self, routes: Routes) -> io::Result<()> {
        let mut proxies = self.proxies.lock();
        proxies.retain(|route, _| routes.contains_key(route));
        let new: Vec<_> = routes.keys().filter(|it| !proxies.contains_key(it)).cloned().collect();
        *self.routes.lock() = routes;
        for route in new {
            let (((namespace, name), port), ip) = (&route, self.service_ip(&route.0)?);
            let (routes, key) = (self.routes.clone(), route.clone());
            let backend = move || fastrand::choice(routes.lock().get(&key)?).copied();
            let proxy = Proxy::start(ip, *port, backend)?;
            if proxy.address.port() != *port {
                eprintln!(
                    "the stand-in node cannot listen on port {port} for the Service \
                     {namespace}/{name}; only `service_address` reaches it"
                );
            }
            proxies.insert(route, proxy);
        }
        Ok(())
    }
}
