//! What `source` hands to `stages`.

use std::{
    collections::{BTreeMap, BTreeSet},
    net::SocketAddr,
};

use trimtab::syncer::Context;

use super::layout::Balancer;

/// What one Ingress needs in Caddy.
pub struct Desired {
    pub(super) cx: Context,
    /// The endpoints of each backend.
    pub(super) backends: BTreeMap<String, BTreeSet<SocketAddr>>,
    pub(super) balancer: Balancer,
    /// What is wrong with parts of the Ingress. The other parts are served.
    pub(super) problems: BTreeSet<String>,
}
