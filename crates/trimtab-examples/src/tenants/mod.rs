//! Each ProviderConfig names a Caddy server, and gets its own ingress controller and its own
//! reconciler of Sites, for the objects that are labelled with its name.

mod site;
mod starter;

pub use self::{
    site::{Site, SiteSpec},
    starter::provider,
};
