use std::{error::Error as _, fmt, path::Path, sync::Arc, time::Duration};

use kube::{
    Client, Config,
    client::Body,
    config::{KubeConfigOptions, Kubeconfig, KubeconfigError},
    core::Status,
};
use serde::de::DeserializeOwned;
use trimtab_core::printable;

use crate::{
    Error, Result,
    discovery::Discovery,
    refusal::{Purpose, interpret},
};

/// The server gives up on a request after 60 seconds.
pub(crate) const REQUEST_TIMEOUT: Duration = Duration::from_secs(70);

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
    pub(crate) discovery: Arc<Discovery>,
    warn: Arc<dyn Fn(&str) + Send + Sync>,
}

impl Kubernetes {
    /// Uses the caller's client.
    pub fn new(client: Client) -> Self {
        Self {
            client,
            server: "the API server".into(),
            discovery: Arc::default(),
            warn: Arc::new(|warning| tracing::warn!("{warning}")),
        }
    }

    /// Uses the current kubeconfig, or the Pod's service account.
    ///
    /// # Errors
    ///
    /// If there is neither.
    pub async fn infer() -> Result<Self> {
        let config = Config::infer().await;
        Self::from_config(
            config.map_err(|error| {
                Error::Unconfigured(first_line(error.source().unwrap_or(&error)))
            })?,
        )
    }

    /// Uses this kubeconfig file in place of the usual ones, and this context in place of the
    /// current one. With neither it is [`infer`](Self::infer).
    ///
    /// # Errors
    ///
    /// If the file cannot be read, or lacks the context.
    pub async fn from_kubeconfig(file: Option<&Path>, context: Option<&str>) -> Result<Self> {
        if file.is_none() && context.is_none() {
            return Self::infer().await;
        }
        let options =
            KubeConfigOptions { context: context.map(str::to_owned), ..Default::default() };
        let config = match file.map_or_else(Kubeconfig::read, Kubeconfig::read_from) {
            Ok(kubeconfig) => Config::from_custom_kubeconfig(kubeconfig, &options).await,
            Err(error) => Err(error),
        };
        Self::from_config(config.map_err(|error| {
            Error::Usage(match error {
                KubeconfigError::LoadContext(name) => format!(
                    "the kubeconfig has no context {name:?}; `kubectl config get-contexts` lists them"
                ),
                error => format!("cannot use the kubeconfig: {}", first_line(&error)),
            })
        })?)
    }

    /// Uses this configuration.
    ///
    /// # Errors
    ///
    /// If its certificates or credentials cannot be loaded.
    pub fn from_config(config: Config) -> Result<Self> {
        let server = format!("the API server at {}", config.cluster_url).into();
        let client =
            Client::try_from(config).map_err(|error| Error::Unconfigured(error.to_string()))?;
        Ok(Self { server, ..Self::new(client) })
    }

    /// The same cluster through another client, such as one with a layer added.
    #[must_use]
    #[doc(hidden)]
    pub fn with_client(self, client: Client) -> Self {
        Self { client, ..self }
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
        request: Result<http::Request<Vec<u8>>, kube::core::request::Error>,
    ) -> Result<T> {
        let request =
            request.map_err(|error| self.failure(purpose, kube::Error::BuildRequest(error)))?;
        let exchange = async {
            let (head, body) = self.client.send(request.map(Body::from)).await?.into_parts();
            Ok((head, body.collect_bytes().await?))
        };
        let (head, body) = tokio::time::timeout(REQUEST_TIMEOUT, exchange)
            .await
            .map_err(|_| self.unreachable("it did not answer in time"))?
            .map_err(|error| self.failure(purpose, error))?;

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
            return serde_json::from_slice(&body)
                .map_err(|_| self.unreachable("its answer is not Kubernetes JSON"));
        }
        let status = serde_json::from_slice(&body)
            .unwrap_or_else(|_| Status::failure(&String::from_utf8_lossy(&body), ""))
            .with_code(head.status.as_u16());
        let retry_after = head.headers.get(http::header::RETRY_AFTER);
        let retry_after = retry_after.and_then(|seconds| seconds.to_str().ok()?.parse().ok());
        Err(interpret(purpose, &status, retry_after.map(Duration::from_secs)))
    }

    /// Explains an error of a direct call to the client. `request` says what it was for, as in
    /// "renew the Lease".
    #[doc(hidden)]
    pub fn explain(&self, request: &str, error: kube::Error) -> Error {
        self.failure(Purpose::Other(request), error)
    }

    pub(crate) fn failure(&self, purpose: Purpose<'_>, error: kube::Error) -> Error {
        match error {
            kube::Error::Api(status) => interpret(purpose, &status, None),
            kube::Error::BuildRequest(error) => {
                Error::Usage(format!("cannot {}: {error}", purpose.describe()))
            }
            kube::Error::SerdeError(_) => self.unreachable("its answer is not Kubernetes JSON"),
            error => Error::Unreachable {
                server: self.server.to_string(),
                cause: innermost(&error),
                source: Some(error.into()),
            },
        }
    }

    pub(crate) fn unreachable(&self, cause: &str) -> Error {
        Error::Unreachable { server: self.server.to_string(), cause: cause.into(), source: None }
    }
}

fn innermost(error: &dyn std::error::Error) -> String {
    error.source().map_or_else(|| error.to_string(), innermost)
}

/// The first line only: a YAML error goes on to quote the file, tokens included.
fn first_line(error: &dyn std::error::Error) -> String {
    error.to_string().lines().next().unwrap_or_default().to_owned()
}

impl fmt::Debug for Kubernetes {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Kubernetes").field("server", &self.server).finish_non_exhaustive()
    }
}
