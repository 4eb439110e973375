use std::{fs, io, path::PathBuf};

use kube::{Client, Config};
use serde_json::json;
use trimtab_client::Connection;

use super::flags;
use crate::{Result, error::Action, process::Workdir};

/// The user of the controller manager and the stand-in node.
pub(super) const SYSTEM_USER: &str = "testkit:system";

/// One user's access to the API server, in memory and as a file.
#[derive(Clone, Debug)]
pub(crate) struct Credentials {
    pub(crate) config: Config,
    pub(super) kubeconfig: PathBuf,
}

impl Credentials {
    pub(super) fn write(
        dir: &Workdir,
        file: &str,
        port: u16,
        token: &str,
        namespace: &str,
    ) -> Result<Self> {
        let (server, authority) =
            (format!("https://127.0.0.1:{port}"), dir.join(flags::CERTIFICATE));
        let contents = json!({
            "apiVersion": "v1",
            "kind": "Config",
            "current-context": "test",
            "contexts": [{
                "name": "test",
                "context": {"cluster": "test", "user": "test", "namespace": namespace},
            }],
            "clusters": [{"name": "test", "cluster": {
                "server": server,
                "certificate-authority": authority.to_string_lossy(),
            }}],
            "users": [{"name": "test", "user": {"token": token}}],
        });
        let kubeconfig = dir.write(file, &format!("{contents:#}\n"))?;
        // Not loaded from that file, so that no variable such as HTTPS_PROXY has a say.
        let mut config =
            Config::new(server.parse().map_err(io::Error::other).action("parse a URL")?);
        let bundle =
            fs::read(&authority).and_then(|it| pem::parse_many(it).map_err(io::Error::other));
        let bundle = bundle.action(format_args!("read {}", authority.display()))?;
        config.root_cert = Some(bundle.into_iter().map(pem::Pem::into_contents).collect());
        config.auth_info.token = Some(token.into());
        config.default_namespace = namespace.into();
        Connection::new(config.clone()).map_err(io::Error::other).action("build a client")?;
        Ok(Self { config, kubeconfig })
    }

    pub(crate) fn client(&self) -> Client {
        self.client_in(&self.config.default_namespace)
    }

    /// A client's tasks and connections belong to one runtime, so clients are made on demand.
    pub(crate) fn client_in(&self, namespace: &str) -> Client {
        let mut config = self.config.clone();
        config.default_namespace = namespace.into();
        Connection::new(config).expect("`write` built a client from this config").client()
    }
}

pub(super) fn random_token() -> Result<String> {
    let mut bytes = [0; 16];
    getrandom::fill(&mut bytes).map_err(io::Error::other).action("make a random token")?;
    Ok(format!("{:032x}", u128::from_ne_bytes(bytes)))
}
