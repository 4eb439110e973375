//! The ingress controller: `source` reads what an Ingress needs, and `stages` makes it in Caddy.

mod admin;
mod certificate;
mod endpoints;
mod layout;
mod routes;
mod source;
mod stages;

use std::{
    net::{IpAddr, SocketAddr},
    path::PathBuf,
};

use k8s_openapi::api::{
    core::v1::{Secret, Service},
    discovery::v1::EndpointSlice,
    networking::v1::IngressClass,
};
use trimtab::{
    Error, Result,
    core::internal::text::is_domain,
    syncer::{Driver, IngressSyncer},
};

pub(crate) use self::admin::Caddy;
use self::{endpoints::EndpointFiles, source::Ingresses, stages::Stages};

#[derive(Clone)]
pub(crate) struct Settings {
    pub(crate) class: String,
    pub(crate) http: SocketAddr,
    pub(crate) https: SocketAddr,
    /// For the Ingresses' status.
    pub(crate) address: String,
    /// A directory that Caddy sees under the same path. Without one, the endpoints are in its
    /// configuration, and it reloads when they change.
    pub(crate) endpoints: Option<PathBuf>,
    /// The address at which Caddy reaches an endpoint.
    pub(crate) dial: fn(IpAddr) -> IpAddr,
}

impl Settings {
    pub(crate) fn new(class: &str, http: SocketAddr, https: SocketAddr) -> Self {
        let (class, address) = (class.to_owned(), http.ip().to_string());
        Self { class, http, https, address, endpoints: None, dial: |ip| ip }
    }
}

pub(crate) type IngressDriver = Driver<IngressSyncer<Stages>, Ingresses>;

pub(crate) fn driver(instance: &str, caddy: Caddy, settings: Settings) -> Result<IngressDriver> {
    let Settings { class, address, http, https, .. } = &settings;
    if !is_domain(class) {
        return Err(Error::permanent(format!("{class:?} is not the name of an IngressClass")));
    }
    if !address.parse().map_or(is_domain(address), |ip: IpAddr| !ip.is_unspecified()) {
        return Err(Error::permanent(format!(
            "clients cannot reach {address:?}; give an IP address or a host name as the address"
        )));
    }
    if http == https {
        return Err(Error::permanent(format!(
            "HTTP and HTTPS cannot share {http}; give each a port"
        )));
    }
    let files = settings.endpoints.as_deref().map(EndpointFiles::new).transpose()?;
    // ANCHOR: driver
    let stages = Stages { caddy, files, settings: settings.clone() };
    Ok(Driver::new(instance, IngressSyncer::new(stages), Ingresses(settings))
        .reads::<IngressClass>()
        .reads::<Service>()
        .reads::<EndpointSlice>()
        .reads::<Secret>())
    // ANCHOR_END: driver
}
