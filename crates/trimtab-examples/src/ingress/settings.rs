//! What the controller serves, and where.

use std::{
    net::{IpAddr, SocketAddr},
    path::PathBuf,
};

#[derive(Clone)]
pub struct Settings {
    pub class: String,
    pub http: SocketAddr,
    pub https: SocketAddr,
    /// For the Ingresses' status.
    pub address: String,
    /// A directory that Caddy sees under the same path. Without one, the endpoints are in its
    /// configuration, and it reloads when they change.
    pub endpoints: Option<PathBuf>,
    /// The address at which Caddy reaches an endpoint.
    pub dial: fn(IpAddr) -> IpAddr,
}

impl Settings {
    pub fn new(class: &str, http: SocketAddr, https: SocketAddr) -> Self {
        let (class, address) = (class.to_owned(), http.ip().to_string());
        Self { class, http, https, address, endpoints: None, dial: |ip| ip }
    }
}
