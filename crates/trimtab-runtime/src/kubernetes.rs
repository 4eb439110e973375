use std::{fmt, path::Path, sync::Arc, time::Duration};

use backon::{ConstantBuilder, Retryable};
use bytes::Bytes;
use futures::FutureExt;
use http::Request;
use http_body_util::BodyExt;
use kube::{Client, Config, client::Body, core::Status};
use serde::de::DeserializeOwned;
use tokio::time::Instant;
use trimtab_client::Connection;
use trimtab_core::internal::text::printable;

use crate::{
    Error, Result,
    refusal::{Purpose, interpret},
    served::Discovery,
};

/// The server gives up on a request after 60 seconds.
const REQUEST_TIMEOUT: Duration = Duration::from_secs(70);

/// How often a request is repeated after a `Retry-After`, as in client-go.
const MAX_RETRIES: usize = 10;

/// The bound on those pauses together. client-go has none, and can be silent for minutes.
const MAX_WAIT: Duration = Duration::from_secs(10);

/// A cluster, reached through a kube `Client`. Clones share what they have discovered.
///
/// ```no_run
/// # use trimtab_runtime::{Kind, Kubernetes, Runtime};
/// # async fn run() -> trimtab_runtime::Result<()> {
/// let cluster = Kubernetes::infer().await?;
/// let web = cluster.read(&Kind::new("apps/v1", "Deployment"), Some("shop"), "web").await?;
/// # Ok(()) }
/// ```
#[derive(Clone)]
pub struct Kubernetes {
    client: Client,
    server: Arc<str>,
    retries: bool,
    pub(crate) discovery: Arc<Discovery>,
    warn: Arc<dyn Fn(&str) + Send + Sync>,
}

/// The body of a success, which has yet to be read.
pub(crate) struct Answer {
    body: Body,
    deadline: Instant,
}

impl Kubernetes {
    /// Uses the caller's client.
    pub fn new(client: Client) -> Self {
        Self {
            client,
            server: "the API server".into(),
            retries: true,
            discovery: Arc::default(),
            warn: Arc::new(|warning| tracing::warn!("{warning}")),
        }
    }

    /// Uses the current kubeconfig or, where there is none, the Pod's service account.
    ///
    /// # Errors
    ///
    /// If there is neither, the kubeconfig is faulty, or the login fails.
    pub async fn infer() -> Result<Self> {
        Self::from_kubeconfig(None, None).await
    }

    /// Uses this kubeconfig file in place of the usual ones, and this context in place of the
    /// current one. With neither it is [`infer`](Self::infer).
    ///
    /// # Errors
    ///
    /// If the file cannot be read or lacks the context, or the login fails.
    pub async fn from_kubeconfig(file: Option<&Path>, context: Option<&str>) -> Result<Self> {
        Ok(Self::connected(&Connection::load(file, context).await.map_err(from_client)?))
    }

    /// Uses this configuration. If its `default_retry` is off, the result is
    /// [`without_retries`](Self::without_retries).
    ///
    /// # Errors
    ///
    /// If its certificates or credentials cannot be loaded.
    pub fn from_config(config: Config) -> Result<Self> {
        let retries = config.default_retry;
        Ok(Self { retries, ..Self::connected(&Connection::new(config).map_err(from_client)?) })
    }

    fn connected(connection: &Connection) -> Self {
        let server = format!("the API server at {}", connection.server()).into();
        Self { server, ..Self::new(connection.client()) }
    }

    /// Fails at once where the server asks us to wait, for a caller with a queue of its own; see
    /// [`Error::retry_after`]. Otherwise a 429 or 5xx with `Retry-After` is retried up to ten
    /// times, for up to ten seconds.
    #[must_use]
    pub fn without_retries(self) -> Self {
        Self { retries: false, ..self }
    }

    pub(crate) fn with_retries(&self) -> Self {
        Self { retries: true, ..self.clone() }
    }

    pub(crate) fn with_client(&self, client: Client) -> Self {
        Self { client, ..self.clone() }
    }

    /// Hands the server's warnings to `show` instead of the log.
    #[must_use]
    pub fn on_warning(self, show: impl Fn(&str) + Send + Sync + 'static) -> Self {
        Self { warn: Arc::new(show), ..self }
    }

    /// The client.
    pub fn client(&self) -> &Client {
        &self.client
    }

    pub(crate) fn warn(&self, warning: &str) {
        (self.warn)(warning);
    }

    /// Sends one request. kube's typed calls would log an undecodable body, Secret or not, and
    /// drop the warnings and `Retry-After`.
    pub(crate) async fn send<T: DeserializeOwned>(
        &self,
        purpose: Purpose<'_>,
        request: Result<Request<Vec<u8>>, kube::core::request::Error>,
    ) -> Result<T> {
        let Answer { body, deadline } = self.open(purpose, request).await?;
        let body = self.in_time(purpose, deadline, body.collect_bytes()).await?;
        serde_json::from_slice(&body).map_err(|_| self.not_json())
    }

    /// Sends one request, and returns as soon as the server begins to answer it with a success.
    pub(crate) async fn open(
        &self,
        purpose: Purpose<'_>,
        request: Result<Request<Vec<u8>>, kube::core::request::Error>,
    ) -> Result<Answer> {
        let request =
            request.map_err(|error| self.failure(purpose, kube::Error::BuildRequest(error)))?;
        let request = request.map(Bytes::from);
        let (mut waited, mut has_warned) = (Duration::ZERO, false);
        (|| self.exchange(purpose, request.clone()))
            .retry(ConstantBuilder::new().with_max_times(MAX_RETRIES))
            .when(|error| self.retries && matches!(error, Error::Refused { code: 429 | 500.., .. }))
            .adjust(|error, next| {
                let pause = next.and(error.retry_after())?;
                waited = waited.saturating_add(pause);
                (waited <= MAX_WAIT).then_some(pause)
            })
            .notify(|error, _| {
                if let Error::Refused { message, code, .. } = error
                    && !std::mem::replace(&mut has_warned, true)
                {
                    self.warn(&format!("{} asks us to wait: {message} (HTTP {code})", self.server));
                }
            })
            .await
    }

    /// The next bytes of an answer; `None` at its end.
    pub(crate) async fn chunk(
        &self,
        purpose: Purpose<'_>,
        of: &mut Answer,
    ) -> Result<Option<Bytes>> {
        let frame = self.in_time(purpose, of.deadline, of.body.frame().map(Option::transpose));
        Ok(frame.await?.map(|frame| frame.into_data().unwrap_or_default()))
    }

    async fn in_time<T>(
        &self,
        purpose: Purpose<'_>,
        deadline: Instant,
        part: impl Future<Output = kube::Result<T>>,
    ) -> Result<T> {
        tokio::time::timeout_at(deadline, part)
            .await
            .map_err(|_| self.unreachable("it did not answer in time"))?
            .map_err(|error| self.failure(purpose, error))
    }

    /// One attempt at a request, whose warnings are passed on.
    async fn exchange(&self, purpose: Purpose<'_>, request: Request<Bytes>) -> Result<Answer> {
        let deadline = Instant::now() + REQUEST_TIMEOUT;
        let response = self.in_time(purpose, deadline, self.client.send(request.map(Body::from)));
        let (head, body) = response.await?.into_parts();

        for warning in head.headers.get_all(http::header::WARNING) {
            let text = String::from_utf8_lossy(warning.as_bytes());
            let text = text
                .split_once('"')
                .map_or(&*text, |(_, text)| text.strip_suffix('"').unwrap_or(text));
            let text =
                if purpose.is_secret() { "the server sent a warning, withheld here" } else { text };
            self.warn(&format!(
                "{}: {}",
                purpose.describe(),
                printable(&text.replace("\\\"", "\""))
            ));
        }
        if head.status.is_success() {
            return Ok(Answer { body, deadline });
        }
        let body = self.in_time(purpose, deadline, body.collect_bytes()).await?;
        let status = serde_json::from_slice(&body)
            .unwrap_or_else(|_| Status::failure(&String::from_utf8_lossy(&body), ""))
            .with_code(head.status.as_u16());
        let retry_after = head.headers.get(http::header::RETRY_AFTER);
        let retry_after = retry_after.and_then(|seconds| seconds.to_str().ok()?.parse().ok());
        Err(interpret(purpose, &status, retry_after.map(Duration::from_secs)))
    }

    pub(crate) fn failure(&self, purpose: Purpose<'_>, error: kube::Error) -> Error {
        match error {
            kube::Error::Api(status) => interpret(purpose, &status, None),
            kube::Error::BuildRequest(error) => {
                Error::Usage(format!("cannot {}: {error}", purpose.describe()))
            }
            kube::Error::SerdeError(_) => self.not_json(),
            error => match trimtab_client::Error::behind(&error) {
                Some(fault) => Error::Connect(fault.to_string()),
                None => Error::Unreachable {
                    server: self.server.to_string(),
                    cause: innermost(&error),
                    source: Some(error.into()),
                },
            },
        }
    }

    pub(crate) fn not_json(&self) -> Error {
        self.unreachable("its answer is not Kubernetes JSON")
    }

    pub(crate) fn unreachable(&self, cause: &str) -> Error {
        Error::Unreachable { server: self.server.to_string(), cause: cause.into(), source: None }
    }
}

fn innermost(error: &dyn std::error::Error) -> String {
    error.source().map_or_else(|| error.to_string(), innermost)
}

fn from_client(error: trimtab_client::Error) -> Error {
    match error {
        trimtab_client::Error::Unconfigured(text) => Error::Unconfigured(text),
        trimtab_client::Error::Invalid(text) => Error::Usage(text),
        error => Error::Connect(error.to_string()),
    }
}

impl fmt::Debug for Kubernetes {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Kubernetes").field("server", &self.server).finish_non_exhaustive()
    }
}
