//! Fetches references of the type `url`. A URL may hold a token, so messages name only its host.

use std::{
    collections::HashMap,
    error::Error as StdError,
    time::{Duration, Instant},
};

use http_body_util::{BodyExt, LengthLimitError, Limited};
use hyper::{StatusCode, Uri};
use hyper_rustls::HttpsConnectorBuilder;
use hyper_util::{
    client::legacy::{
        Client,
        connect::{Connect, HttpConnector},
    },
    rt::TokioExecutor,
};
use kube::ResourceExt;
use parking_lot::Mutex;
use trimtab_controller::{Error, Result};

use super::BOSHDeployment;
use crate::error::{invalid, quoted};

/// How long a file is used before it is fetched again.
pub(super) const REFETCH: Duration = Duration::from_secs(60);
const TIMEOUT: Duration = Duration::from_secs(10);
const MAX_BYTES: usize = 4 << 20;

/// A deployment's uid and generation, and a URL. An edit of the spec so fetches its files again.
type Key = (Option<String>, Option<i64>, String);

#[derive(Default)]
pub(super) struct Urls {
    /// Each is `HOST` or `HOST:PORT`.
    pub(super) hosts: Vec<String>,
    /// A rollout makes many passes.
    recent: Mutex<HashMap<Key, (Instant, Vec<u8>)>>,
}

impl Urls {
    pub(super) async fn get(&self, deployment: &BOSHDeployment, url: &str) -> Result<Vec<u8>> {
        let key = (deployment.uid(), deployment.metadata.generation, url.to_owned());
        self.recent.lock().retain(|_, (fetched, _)| fetched.elapsed() < REFETCH);
        if let Some((_, bytes)) = self.recent.lock().get(&key) {
            return Ok(bytes.clone());
        }
        let (uri, started) = (self.allowed(url).map_err(invalid)?, Instant::now());
        let place = format!("host {}", uri.host().unwrap_or_default());
        let late = |_| {
            Error::retry(format!(
                "no whole answer within {} s; check the server",
                TIMEOUT.as_secs()
            ))
        };
        let fetched = tokio::time::timeout(TIMEOUT, fetch(uri)).await.map_err(late);
        let bytes = fetched.flatten().map_err(|error| error.context(place))?;
        self.recent.lock().insert(key, (started, bytes.clone()));
        Ok(bytes)
    }

    fn allowed(&self, url: &str) -> Result<Uri, String> {
        let malformed = || "it is no http or https URL; correct it".to_owned();
        let uri: Uri = url.parse().map_err(|_| malformed())?;
        let (authority, usual_port) = match (uri.authority(), uri.scheme_str()) {
            (Some(authority), Some("http")) => (authority, 80),
            (Some(authority), Some("https")) => (authority, 443),
            _ => return Err(malformed()),
        };
        if authority.as_str().contains('@') {
            return Err("the URL has a user name; put the file in a Secret instead".into());
        }
        let host = authority.host();
        let with_port = format!("{host}:{}", authority.port_u16().unwrap_or(usual_port));
        let is_listed =
            |it: &String| it.eq_ignore_ascii_case(host) || it.eq_ignore_ascii_case(&with_port);
        if !self.hosts.iter().any(is_listed) {
            return Err(format!(
                "the host {with_port} is not allowed (the operator allows {}); put the file in a \
                 ConfigMap, or start the operator with --allow-url-host",
                quoted(&self.hosts)
            ));
        }
        Ok(uri)
    }
}

async fn fetch(uri: Uri) -> Result<Vec<u8>> {
    // A machine without root certificates can still use http.
    if uri.scheme_str() == Some("http") {
        return fetch_over(HttpConnector::new(), uri).await;
    }
    #[allow(deprecated, reason = "kube builds rustls with ring")]
    let provider = rustls::crypto::ring::default_provider();
    let tls = HttpsConnectorBuilder::new().with_provider_and_platform_verifier(provider)?;
    fetch_over(tls.https_only().enable_http1().build(), uri).await
}

async fn fetch_over(
    connector: impl Connect + Clone + Send + Sync + 'static,
    uri: Uri,
) -> Result<Vec<u8>> {
    let client = Client::builder(TokioExecutor::new()).build::<_, String>(connector);
    let response = client.get(uri).await.map_err(|error| failed(&error))?;
    match response.status() {
        StatusCode::OK => {}
        // It could lead to a host that is not allowed.
        status if status.is_redirection() => {
            return Err(invalid(format!("it answers {status}; give the URL that it redirects to")));
        }
        status => return Err(Error::retry(format!("it answers {status}; check the URL"))),
    }
    match Limited::new(response.into_body(), MAX_BYTES).collect().await {
        Ok(body) => Ok(body.to_bytes().into()),
        Err(error) if error.is::<LengthLimitError>() => {
            Err(invalid(format!("the file is larger than {} MiB; split it", MAX_BYTES >> 20)))
        }
        Err(error) => Err(failed(&*error)),
    }
}

fn failed(error: &(dyn StdError + 'static)) -> Error {
    let cause = std::iter::successors(Some(error), |&error| error.source()).last().unwrap_or(error);
    Error::retry(format!("{cause}; check the URL and the server"))
}

#[cfg(test)]
mod tests {
    use super::Urls;

    #[test]
    fn only_the_listed_hosts_are_allowed() {
        let hosts = ["files.example", "git.example:443", "[::1]:81"].map(String::from).into();
        let urls = Urls { hosts, ..Urls::default() };
        for (url, refusal) in [
            ("https://FILES.example:8443/m.yml?token=plum", ""),
            ("https://git.example/m.yml", ""),
            ("http://[::1]:81/", ""),
            ("http://git.example/plum", "git.example:80 is not allowed"),
            ("https://files.example.other.example/plum", "is not allowed"),
            ("https://sub.files.example/plum", "is not allowed"),
            ("https://files.example:plum@other.example/", "has a user name"),
            ("file:///plum", "no http or https URL"),
            ("files.example/plum", "no http or https URL"),
        ] {
            let problem = urls.allowed(url).err().unwrap_or_default();
            assert_eq!(problem.is_empty(), refusal.is_empty(), "{url}: {problem}");
            assert!(problem.contains(refusal) && !problem.contains("plum"), "{url}: {problem}");
        }
    }
}
