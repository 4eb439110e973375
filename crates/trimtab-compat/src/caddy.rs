//! The Caddy server that an ingress controller programs. No request is sent through it.

use std::net::{Ipv4Addr, SocketAddr, TcpListener};

use anyhow::{Context, Result};
use serde_json::json;
use trimtab_testkit::{Daemon, eventually};

use crate::plain_http;

pub(crate) struct Caddy {
    daemon: Daemon,
    /// Those of the admin API, HTTP and HTTPS.
    addresses: [SocketAddr; 3],
}

impl Caddy {
    pub(crate) async fn start() -> Result<Self> {
        let mut daemon = Daemon::install("caddy").await?;
        // All are bound at once, so that they differ.
        let free = [(); 3].map(|()| TcpListener::bind((Ipv4Addr::LOCALHOST, 0)));
        let [admin, http, https] = free.map(|listener| listener?.local_addr());
        let addresses = [admin?, http?, https?];
        // It keeps nothing, and asks no certificate authority.
        let config = json!({
            "admin": {"listen": addresses[0], "config": {"persist": false}},
            "apps": {"tls": {"disable_ocsp_stapling": true, "disable_storage_clean": true}},
            "storage": {"module": "file_system", "root": "data"},
        });
        daemon.write("config.json", &config.to_string())?;
        daemon.start(&["run", "--config", "config.json"])?;
        let caddy = Self { daemon, addresses };
        caddy.config().await;
        Ok(caddy)
    }

    /// Puts its addresses in place of their placeholders.
    pub(crate) fn fill_in(&self, text: &str) -> String {
        let places = ["$ADMIN", "$PLAIN", "$TLS"].into_iter().zip(self.addresses);
        places.fold(text.to_owned(), |text, (place, it)| text.replace(place, &it.to_string()))
    }

    pub(crate) async fn config(&self) -> String {
        let url = format!("http://{}", self.addresses[0]);
        // The admin API restarts with each change.
        eventually("Caddy's configuration", || async {
            let config = plain_http::send(&url, "GET", "/config/", "").await;
            config.with_context(|| self.daemon.log())
        })
        .await
    }
}
