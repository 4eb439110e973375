//! Where the API server finds the webhooks, and what their objects are called.

use std::{
    net::{Ipv4Addr, SocketAddr, TcpListener},
    path::PathBuf,
};

use http::Uri;
use rustls::pki_types::ServerName;
use serde_json::{Value, json};
use trimtab_controller::{Error, Result, internal::Installation};
use trimtab_core::internal::applying::fingerprint;

use crate::Webhooks;

/// The port of the Service and of the Pods.
pub(crate) const PORT: u16 = 9443;

/// The label of the operator's own Pods and of what leads to them. Its value is the Service's name.
pub(crate) const LABEL: &str = "trimtab.dev/webhook";

pub(crate) const REGISTRATION: &str = "admissionregistration.k8s.io/v1";

/// The program's settings, with the command line's in their place.
pub(crate) struct Endpoint<'a> {
    pub(crate) installation: &'a Installation,
    /// The name of the Service and of the Secret.
    pub(crate) service: String,
    /// The name of both webhook configurations.
    pub(crate) configuration: String,
    pub(crate) url: Option<Url>,
    pub(crate) cert_dir: Option<PathBuf>,
}

pub(crate) struct Url {
    /// Without a slash at its end.
    pub(crate) text: String,
    host: String,
    port: u16,
}

impl Url {
    fn parse(text: &str) -> Option<Self> {
        let uri = text.parse::<Uri>().ok()?;
        let (authority, host) = (uri.authority()?, uri.host()?.trim_matches(['[', ']']));
        let bare = format!("https://{authority}");
        let has_valid_port =
            uri.port_u16().is_some_and(|port| port > 0) || uri.host()? == authority;
        (text.trim_end_matches('/') == bare && has_valid_port && !bare.contains('@'))
            .then_some(())?;
        ServerName::try_from(host).ok()?;
        Some(Self { text: bare, host: host.to_owned(), port: uri.port_u16().unwrap_or(443) })
    }
}

impl<'a> Endpoint<'a> {
    pub(crate) fn new(webhooks: &Webhooks, installation: &'a Installation) -> Result<Self> {
        let Installation { name, namespace, flags, .. } = installation;
        let url = flags.url.as_ref().or(webhooks.url.as_ref()).map(|text| {
            Url::parse(text).ok_or_else(|| {
                Error::permanent(format!(
                    "{text:?} cannot be the webhooks' URL; write it like https://127.0.0.1:9443"
                ))
            })
        });
        Ok(Self {
            installation,
            service: service_name(name),
            configuration: format!("{name}-{namespace}"),
            url: url.transpose()?,
            cert_dir: flags.cert_dir.clone().or_else(|| webhooks.cert_dir.clone()),
        })
    }

    /// The names that the certificate must have, with the one in use last. The Service's is always among them, so that a
    /// process outside the cluster can share the Secret with those inside.
    pub(crate) fn hosts(&self) -> Vec<String> {
        let service = format!("{}.{}.svc", self.service, self.installation.namespace);
        [service].into_iter().chain(self.url.iter().map(|url| url.host.clone())).collect()
    }

    pub(crate) fn client_config(&self, path: &str) -> Value {
        let (name, namespace) = (&self.service, &self.installation.namespace);
        match &self.url {
            Some(url) => json!({"url": format!("{}{path}", url.text)}),
            None => {
                json!({"service": {"name": name, "namespace": namespace, "port": PORT, "path": path}})
            }
        }
    }

    /// Whether a stored `clientConfig` leads here.
    pub(crate) fn is_target_of(&self, config: &Value) -> bool {
        let (service, url) = (&config["service"], config["url"].as_str().unwrap_or_default());
        match &self.url {
            Some(ours) => url.strip_prefix(&ours.text).is_some_and(|path| path.starts_with('/')),
            None => {
                service["name"] == self.service
                    && service["namespace"] == self.installation.namespace
            }
        }
    }

    pub(crate) fn listen(&self, webhooks: &Webhooks) -> Result<tokio::net::TcpListener> {
        let port = self.url.as_ref().map_or(PORT, |url| url.port);
        let listener = match (self.installation.flags.listen, &webhooks.listener) {
            (None, Some(listener)) => listener.try_clone()?,
            (address, _) => {
                let address = address.unwrap_or(SocketAddr::from((Ipv4Addr::LOCALHOST, port)));
                TcpListener::bind(address).map_err(|error| {
                    Error::permanent(format!(
                        "cannot listen on {address}: {error}; choose another --webhook-listen"
                    ))
                })?
            }
        };
        let address = listener.local_addr()?;
        tracing::info!("serving webhooks on {address}");
        if self.url.is_none() && address.ip().is_loopback() {
            tracing::warn!(
                "no Service can reach {address}; in a Pod pass --webhook-listen=0.0.0.0:{PORT}, and \
                 elsewhere pass the same --webhook-url to `manifests` and `run`"
            );
        }
        if let Some(url) = self.url.as_ref().filter(|url| url.port != address.port()) {
            tracing::warn!(
                "{} names another port; something must forward it to {address}",
                url.text
            );
        }
        listener.set_nonblocking(true)?;
        Ok(tokio::net::TcpListener::from_std(listener)?)
    }
}

/// A Service's name starts with a letter, and has at most 63 characters.
fn service_name(installation: &str) -> String {
    let name = format!("{installation}-webhook");
    if name.len() <= 63 && name.starts_with(|c: char| c.is_ascii_lowercase()) {
        return name;
    }
    format!("webhook-{}", &fingerprint(None, "", &installation.into())[..16])
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_url_has_a_host_and_perhaps_a_port() {
        let parts =
            |text| Url::parse(text).map(|url| format!("{} {} {}", url.text, url.host, url.port));
        assert_eq!(parts("https://[::1]:9443/").unwrap(), "https://[::1]:9443 ::1 9443");
        assert_eq!(parts("https://hooks.test").unwrap(), "https://hooks.test hooks.test 443");
        for bad in [
            "",
            "a:1",
            "http://a:1",
            "https://a/b",
            "https://a?b",
            "https://u@a:1",
            "https://a:99999",
        ] {
            assert_eq!(parts(bad), None, "{bad}");
        }
    }

    #[test]
    fn every_operator_gets_a_valid_service_name() {
        assert_eq!(service_name("kilns"), "kilns-webhook");
        let odd = ["9lives".to_owned(), "k".repeat(63), "k".repeat(74)].map(|it| service_name(&it));
        assert!(odd.iter().all(|name| name.starts_with("webhook-") && name.len() == 24), "{odd:?}");
        assert_ne!(odd[1], odd[2]);
    }
}
