use std::{
    fs::File,
    io::{self, Read},
    path::PathBuf,
};

use kube::{Client, Config, config::Kubeconfig};
use serde_json::json;

use super::{flags, process::Workdir};
use crate::{Result, error::Action};

/// One user's way into the API server, in memory and as a file.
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
        let contents = json!({
            "apiVersion": "v1",
            "kind": "Config",
            "current-context": "test",
            "contexts": [{
                "name": "test",
                "context": {"cluster": "test", "user": "test", "namespace": namespace},
            }],
            "clusters": [{"name": "test", "cluster": {
                "server": format!("https://127.0.0.1:{port}"),
                "certificate-authority": dir.join(flags::CERTIFICATE).to_string_lossy(),
            }}],
            "users": [{"name": "test", "user": {"token": token}}],
        });
        let kubeconfig = dir.write(file, &format!("{contents:#}\n"))?;
        let mut config = serde_json::from_value::<Kubeconfig>(contents)
            .map_err(io::Error::other)
            .and_then(|parsed| Config::try_from(parsed).map_err(io::Error::other))
            .action(format_args!("load {}", kubeconfig.display()))?;
        config.proxy_url = None;
        // A retry would hide faults from tests.
        config.default_retry = false;
        Client::try_from(config.clone()).action("build a client")?;
        Ok(Self { config, kubeconfig })
    }

    /// A client's tasks and connections belong to one runtime, so clients are made on demand.
    pub(crate) fn client(&self) -> Client {
        Client::try_from(self.config.clone()).expect("`write` built a client from this config")
    }
}

pub(super) fn random_token() -> Result<String> {
    let mut bytes = [0; 16];
    File::open("/dev/urandom")
        .and_then(|mut random| random.read_exact(&mut bytes))
        .action("read /dev/urandom")?;
    Ok(format!("{:032x}", u128::from_ne_bytes(bytes)))
}
