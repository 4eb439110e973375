//! Caddy's admin API.

use std::time::Duration;

use bytes::Bytes;
use http::{HeaderValue, Method, Request, Response, StatusCode, Uri, header};
use http_body_util::{BodyExt, Full, Limited};
use hyper_util::{
    client::legacy::{Client, connect::HttpConnector},
    rt::TokioExecutor,
};
use parking_lot::Mutex;
use serde_json::Value;
use tokio::sync::oneshot;
use trimtab::{Error, Result};

use super::layout::{Layout, Site};

const TIMEOUT: Duration = Duration::from_secs(10);
const LARGEST_CONFIG: usize = 256 << 20;
const ATTEMPTS: usize = 8;

/// Every write reloads Caddy, so edits that wait at the same time are made in one.
pub struct Caddy {
    config: Uri,
    authorization: Option<HeaderValue>,
    client: Client<HttpConnector, Full<Bytes>>,
    waiting: Mutex<Vec<Edit>>,
    writing: tokio::sync::Mutex<()>,
}

struct Edit {
    site: Site,
    /// Returns whether it changed anything.
    apply: Box<dyn Fn(&mut Layout) -> bool + Send + Sync>,
    answer: oneshot::Sender<Result<bool, Fault>>,
}

#[derive(Clone)]
enum Fault {
    /// Someone else wrote first, or a reload took the connection with it.
    Race(String),
    Refused(String),
    Failed(String),
}

impl Caddy {
    /// `token` is sent as a bearer token, for an admin API behind an authenticating proxy.
    pub fn new(url: &str, token: Option<&[u8]>) -> Result<Self> {
        let config = format!("{}/config/", url.trim_end_matches('/')).parse::<Uri>().ok();
        let is_plain =
            |uri: &Uri| uri.scheme_str() == Some("http") && !url.contains(['@', '?', '#']);
        // Not quoted, as it may hold a password.
        let config = config.filter(is_plain).ok_or_else(|| {
            Error::permanent("the URL of Caddy's admin API is malformed; write http://HOST:PORT")
        })?;
        let bearer =
            |token: &[u8]| HeaderValue::from_bytes(&[b"Bearer ", token.trim_ascii()].concat());
        let mut authorization = token.map(bearer).transpose().map_err(|_| {
            Error::permanent("the token for Caddy has control characters; store it as one line")
        })?;
        authorization.iter_mut().for_each(|value| value.set_sensitive(true));
        // A reload closes the admin API's connections.
        let client = Client::builder(TokioExecutor::new()).pool_max_idle_per_host(0).build_http();
        Ok(Self {
            config,
            authorization,
            client,
            waiting: Mutex::default(),
            writing: Default::default(),
        })
    }

    /// Edits the site's things, and writes only if the configuration then differs.
    pub(super) async fn edit(
        &self,
        site: Site,
        apply: impl Fn(&mut Layout) -> bool + Send + Sync + 'static,
    ) -> Result<bool> {
        let (answer, mut answered) = oneshot::channel();
        self.waiting.lock().push(Edit { site, apply: Box::new(apply), answer });
        let answer = loop {
            tokio::select! {
                biased;
                answer = &mut answered => break answer,
                _turn = self.writing.lock() => self.flush().await,
            }
        };
        let cut_off = || Fault::Failed("was being written to by a sync that was cut off".into());
        answer.unwrap_or_else(|_| Err(cut_off())).map_err(|fault| self.explain(fault))
    }

    /// Fails unless the configuration can be read.
    pub async fn check(&self) -> Result<()> {
        self.commit(&[]).await.map(drop).map_err(|fault| self.explain(fault))
    }

    /// The site's things as they are.
    pub(super) async fn read(&self, site: &Site) -> Result<Layout> {
        Ok(site.read(&self.current().await.map_err(|fault| self.explain(fault))?.0))
    }

    fn explain(&self, fault: Fault) -> Error {
        let (Fault::Race(fault) | Fault::Refused(fault) | Fault::Failed(fault)) = fault;
        Error::retry(format!("Caddy at {} {fault}", self.config))
    }

    async fn flush(&self) {
        let mut edits = std::mem::take(&mut *self.waiting.lock());
        // The caller has been cut off, so nothing keeps a collection away from its edit any more.
        edits.retain(|edit| !edit.answer.is_closed());
        let result = self.commit(&edits).await;
        let is_shared = edits.len() > 1;
        for (at, edit) in edits.into_iter().enumerate() {
            let answer = match &result {
                Ok(changed) => Ok(changed[at]),
                // One Ingress that Caddy refuses must not fail the others.
                Err(Fault::Refused(_)) if is_shared && !edit.answer.is_closed() => {
                    self.commit(std::slice::from_ref(&edit)).await.map(|changed| changed[0])
                }
                Err(fault) => Err(fault.clone()),
            };
            let _ = edit.answer.send(answer);
        }
    }

    async fn commit(&self, edits: &[Edit]) -> Result<Vec<bool>, Fault> {
        for _ in 1..ATTEMPTS {
            match self.attempt(edits).await {
                Err(Fault::Race(_)) => {}
                result => return result,
            }
        }
        self.attempt(edits).await
    }

    /// The configuration, and its ETag.
    async fn current(&self) -> Result<(Value, HeaderValue), Fault> {
        let current = self.send(Method::GET, None, Bytes::new()).await?;
        let live = serde_json::from_slice::<Value>(current.body()).ok();
        let (Some(live), Some(etag)) = (live, current.headers().get(header::ETAG)) else {
            return Err(Fault::Failed("is not the admin API of Caddy 2.8 or later".into()));
        };
        Ok((live, etag.clone()))
    }

    async fn attempt(&self, edits: &[Edit]) -> Result<Vec<bool>, Fault> {
        let (live, etag) = self.current().await?;
        let (mut desired, mut changed) = (live.clone(), Vec::new());
        for edits in edits.chunk_by(|one, other| one.site == other.site) {
            let mut layout = edits[0].site.read(&desired);
            changed.extend(edits.iter().map(|edit| (edit.apply)(&mut layout)));
            edits[0].site.write(&layout, &mut desired);
        }
        if desired != live {
            self.send(Method::POST, Some(&etag), desired.to_string().into()).await?;
        }
        Ok(changed)
    }

    async fn send(
        &self,
        method: Method,
        etag: Option<&HeaderValue>,
        body: Bytes,
    ) -> Result<Response<Bytes>, Fault> {
        let mut request = Request::new(Full::new(body));
        (*request.method_mut(), *request.uri_mut()) = (method, self.config.clone());
        let headers = request.headers_mut();
        headers.insert(header::CONTENT_TYPE, HeaderValue::from_static("application/json"));
        headers.extend(etag.map(|etag| (header::IF_MATCH, etag.clone())));
        headers.extend(self.authorization.clone().map(|value| (header::AUTHORIZATION, value)));
        let exchange = async {
            let (head, body) = self.client.request(request).await?.into_parts();
            let body = Limited::new(body, LARGEST_CONFIG).collect().await?.to_bytes();
            Ok::<_, Box<dyn std::error::Error + Send + Sync>>(Response::from_parts(head, body))
        };
        let response = tokio::time::timeout(TIMEOUT, exchange)
            .await
            .map_err(|_| Fault::Failed(format!("did not answer within {TIMEOUT:?}")))?
            .map_err(|error| Fault::Race(format!("cannot be reached: {}", Error::retry(error))))?;
        match response.status() {
            status if status.is_success() => Ok(response),
            StatusCode::PRECONDITION_FAILED => {
                Err(Fault::Race("keeps being changed by others".into()))
            }
            status if etag.is_some() => Err(Fault::Refused(format!(
                "refused the change ({status}): {}",
                complaint(response.body())
            ))),
            status => Err(Fault::Failed(format!("answered {status}; check the URL and the token"))),
        }
    }
}

/// Caddy's message, up to where it quotes any configuration, in which there are private keys.
fn complaint(body: &[u8]) -> String {
    let answer = serde_json::from_slice::<Value>(body).unwrap_or_default();
    let message = answer["error"].as_str().unwrap_or("no reason given");
    let quote = [message.find('{'), message.find("-----")].into_iter().flatten().min();
    message[..quote.unwrap_or(message.len())].to_owned()
}
