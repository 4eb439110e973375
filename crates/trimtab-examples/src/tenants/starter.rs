//! Turns a ProviderConfig into its two controllers.

use std::{
    net::{IpAddr, SocketAddr},
    time::Duration,
};

use k8s_openapi::api::core::v1::Secret;
use trimtab::{
    Error, Result,
    provider::{ControllerSet, Provider, ProviderConfig, Starter, Tenant},
};

use super::site::{self, CLASS};
use crate::ingress::{self, Caddy, Settings};

const INSTANCE: &str = "caddy";

pub struct Caddies {
    dial: fn(IpAddr) -> IpAddr,
}

// ANCHOR: provider
/// `dial` gives the address at which a Caddy reaches an endpoint.
pub fn provider(dial: fn(IpAddr) -> IpAddr) -> Result<Provider<Caddies>> {
    // These two are never run: they show the provider what every tenant will need.
    let settings = Settings::new(CLASS, ([127, 0, 0, 1], 80).into(), ([127, 0, 0, 1], 443).into());
    let syncer = ingress::driver(INSTANCE, Caddy::new("http://caddy.invalid", None)?, settings)?;
    Ok(Provider::new(Caddies { dial }).reads::<Secret>().runs(syncer).runs(site::reconciler("")))
}
// ANCHOR_END: provider

// ANCHOR: starter
impl Starter for Caddies {
    type Config = ProviderConfig;

    async fn start(&self, config: &ProviderConfig, tenant: &Tenant) -> Result<ControllerSet> {
        let spec = &config.spec;
        let (Some(url), Some(login)) = (&spec.endpoint, &spec.credentials) else {
            return Err(Error::permanent("set spec.endpoint and spec.credentials"));
        };
        let mut settings =
            Settings::new(CLASS, address(config, "listen")?, address(config, "listenTls")?);
        settings.address = spec.parameters.get("address").cloned().unwrap_or(settings.address);
        settings.dial = self.dial;

        let secret = tenant.get_in::<Secret>(&login.namespace, &login.name).await?;
        let token = secret.data.as_ref().and_then(|data| data.get("token")).ok_or_else(|| {
            Error::permanent(format!("the Secret {} has no key `token`; add it", login.name))
        })?;
        let caddy = Caddy::new(url, Some(&token.0))?;
        if !tenant.is_preview() {
            caddy.check().await?;
        }

        let syncer = ingress::driver(INSTANCE, caddy, settings)?.resync(Duration::from_secs(30));
        Ok(tenant.controllers().with(syncer).with(site::reconciler(tenant.name())))
    }
}
// ANCHOR_END: starter

fn address(config: &ProviderConfig, name: &str) -> Result<SocketAddr> {
    let address = config.spec.parameters.get(name).and_then(|text| text.parse().ok());
    address.ok_or_else(|| Error::permanent(format!("set spec.parameters.{name} to an IP:PORT")))
}
