//! What one run of a crash sweep has in a Caddy that it shares with the others.

use std::{collections::HashMap, net::SocketAddr};

use k8s_openapi::api::networking::v1::Ingress;
use kube::{Api, ResourceExt};
use parking_lot::Mutex;
use serde_json::{Value, json};
use trimtab_testkit::Run;

use super::caddy::{CaddyServer, free_address};

pub struct SharedCaddy {
    pub caddy: CaddyServer,
    addresses: Mutex<HashMap<String, [SocketAddr; 4]>>,
}

impl SharedCaddy {
    pub async fn start() -> anyhow::Result<Self> {
        Ok(Self { caddy: CaddyServer::start().await?, addresses: Mutex::default() })
    }

    /// Where the run in this namespace may listen.
    pub fn addresses(&self, namespace: &str) -> [SocketAddr; 4] {
        let draw = || [(); 4].map(|()| free_address().unwrap());
        *self.addresses.lock().entry(namespace.to_owned()).or_insert_with(draw)
    }

    /// The servers on the run's addresses, and the certificates of an instance that is named after
    /// its namespace. Marks, ages and the uids of Ingresses that exist are masked.
    pub async fn snapshot(&self, run: &Run) -> Value {
        let apps = self.caddy.config().await["apps"].take();
        let (mut masks, mut servers) = (Vec::new(), Vec::new());
        for (at, address) in self.addresses(run.namespace()).into_iter().enumerate() {
            let mut all = apps["http"]["servers"].as_object().into_iter().flatten();
            let found = all.find(|(_, server)| server["listen"][0] == address.to_string());
            let mark = found.and_then(|(name, _)| name.rsplit_once('-'));
            masks.extend(mark.map(|(mark, _)| (mark.to_owned(), format!("<mark {}>", at / 2))));
            masks.push((format!("\"{address}\""), format!("\"<address {at}>\"")));
            servers.push(found.map(|(_, server)| server));
        }
        let ingresses = Api::<Ingress>::default_namespaced(run.client());
        for ingress in ingresses.list(&Default::default()).await.unwrap() {
            let age = ingress.creation_timestamp().unwrap().0.as_second();
            masks.push((ingress.uid().unwrap(), ingress.name_any()));
            masks.push((format!("{age:012}"), "<age>".into()));
        }
        let certificates = apps["tls"]["certificates"]["load_pem"].as_array().into_iter().flatten();
        let certificates: Vec<_> = certificates
            .filter(|it| it["@id"].as_str().is_some_and(|id| id.starts_with(run.namespace())))
            .collect();
        let text = json!({"servers": servers, "certificates": certificates}).to_string();
        let text = masks.iter().fold(text, |text, (from, to)| text.replace(from, to));
        serde_json::from_str(&text).unwrap()
    }
}
