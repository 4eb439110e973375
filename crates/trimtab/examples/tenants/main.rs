//! Each ProviderConfig names a Caddy server, and gets its own ingress controller and its own
//! reconciler of Sites, for the objects that are labelled with its name.

#[path = "../ingress/controller/mod.rs"]
mod ingress;
#[cfg(test)]
#[path = "../ingress/rig/mod.rs"]
mod rig;
mod site;
mod starter;
#[cfg(test)]
mod sweep;
#[cfg(test)]
mod tests;
#[cfg(test)]
mod world;

use std::process::ExitCode;

use trimtab::Operator;

#[tokio::main]
async fn main() -> trimtab::Result<ExitCode> {
    Ok(Operator::new("tenants").with(starter::provider(|ip| ip)?).main().await)
}
