//! Reads a ConfigMap or a Secret, for a volume or for variables.

use std::{collections::BTreeMap, io};

use k8s_openapi::{
    ByteString,
    api::core::v1::{ConfigMap, Secret},
};
use kube::{Api, Client};

#[derive(Clone, Copy)]
enum Kind {
    ConfigMap,
    Secret,
}

pub(super) type Data = BTreeMap<String, Vec<u8>>;

/// A Pod's reference to a ConfigMap or a Secret. The errors have the kubelet's words.
pub(super) struct Reference<'a> {
    kind: Kind,
    name: &'a str,
    optional: Option<bool>,
}

impl<'a> Reference<'a> {
    pub(super) fn config_map(name: &'a str, optional: Option<bool>) -> Self {
        Self { kind: Kind::ConfigMap, name, optional }
    }

    pub(super) fn secret(name: &'a str, optional: Option<bool>) -> Self {
        Self { kind: Kind::Secret, name, optional }
    }

    /// Asks the server and no cache, so that a new Pod sees what was written just before it.
    pub(super) async fn read(&self, client: &Client, namespace: &str) -> io::Result<Data> {
        let bytes = |data: Option<BTreeMap<String, ByteString>>| {
            data.into_iter().flatten().map(|(key, value)| (key, value.0))
        };
        let data = match self.kind {
            Kind::ConfigMap => {
                let maps = Api::<ConfigMap>::namespaced(client.clone(), namespace);
                maps.get_opt(self.name).await.map_err(io::Error::other)?.map(|map| {
                    let text = map.data.into_iter().flatten().map(|(key, it)| (key, it.into()));
                    text.chain(bytes(map.binary_data)).collect()
                })
            }
            Kind::Secret => {
                let secrets = Api::<Secret>::namespaced(client.clone(), namespace);
                let secret = secrets.get_opt(self.name).await.map_err(io::Error::other)?;
                secret.map(|secret| bytes(secret.data).collect())
            }
        };
        match data {
            None if self.optional != Some(true) => {
                let kind = self.kind().to_lowercase();
                Err(io::Error::other(format!("{kind} {:?} not found", self.name)))
            }
            data => Ok(data.unwrap_or_default()),
        }
    }

    pub(super) fn value<'d>(&self, data: &'d Data, key: &str) -> io::Result<Option<&'d Vec<u8>>> {
        match data.get(key) {
            None if self.optional != Some(true) => {
                let problem = format!("couldn't find key {key} in {} {}", self.kind(), self.name);
                Err(io::Error::other(problem))
            }
            value => Ok(value),
        }
    }

    fn kind(&self) -> &str {
        match self.kind {
            Kind::ConfigMap => "ConfigMap",
            Kind::Secret => "Secret",
        }
    }
}
