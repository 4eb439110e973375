//! Requests to Caddy, for which kube's client serves as well as another.

use anyhow::Result;
use http::Request;
use kube::{Client, Config};

/// Returns the body of a successful answer.
pub(crate) async fn send(server: &str, method: &str, path: &str, body: &str) -> Result<String> {
    let client = Client::try_from(Config::new(server.parse()?))?;
    let request = Request::builder().method(method).uri(path).body(body.into())?;
    Ok(client.request_text(request).await?)
}
