//! An ingress controller that programs a Caddy server through its admin API.
//!
//! `source` reads what an Ingress needs, and `stages` makes it in Caddy.

mod admin;
mod certificate;
mod desired;
mod endpoints;
mod layout;
mod routes;
mod settings;
mod source;
mod stages;

use std::net::IpAddr;

use k8s_openapi::api::{
    core::v1::{Secret, Service},
    discovery::v1::EndpointSlice,
    networking::v1::IngressClass,
};
use trimtab::{
    Error, Result,
    core::names::is_domain,
    syncer::{Driver, IngressSyncer},
};

pub use self::{admin::Caddy, settings::Settings};
use self::{endpoints::EndpointFiles, source::Ingresses, stages::Stages};

pub type IngressDriver = Driver<IngressSyncer<Stages>, Ingresses>;

pub fn driver(instance: &str, caddy: Caddy, settings: Settings) -> Result<IngressDriver> {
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
        .reads::<Secret>()
        .previews())
    // ANCHOR_END: driver
}
