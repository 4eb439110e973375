use std::{fmt, path::Path, sync::Arc};

use http::Uri;
use kube::{Client, Config, client::ConfigExt};
use tokio_util::task::AbortOnDropHandle;
use tower::ServiceBuilder;

use crate::{
    authenticate::Authenticator,
    environment::Environment,
    error::{Error, Result},
    load::{Settings, load},
    proxy::Proxy,
    url::without_login,
};

/// A client for one API server, and that server's URL.
///
/// # Guarantees
///
/// The client hands on every answer of the server, a 429 or a 503 too, so the caller decides
/// whether to wait. It repeats a request only with renewed credentials after a 401, or where an
/// idle connection had died. At most 64 requests are in flight, apart from watches, followed logs
/// and requests for a Lease. Watches share connections wherever the server speaks HTTP/2.
///
/// ```no_run
/// # async fn run() -> Result<(), Box<dyn std::error::Error>> {
/// let connection = trimtab_client::Connection::load(None, None).await?;
/// let version = connection.client().apiserver_version().await?;
/// println!("{} runs {}", connection.server(), version.git_version);
/// # Ok(()) }
/// ```
#[derive(Clone)]
pub struct Connection {
    client: Client,
    server: Uri,
}

impl Connection {
    /// Uses `file`, or else the files in `KUBECONFIG`, or else `~/.kube/config`, or else the Pod's
    /// service account. `context` replaces the current one. An exec plugin is run at once.
    ///
    /// # Errors
    ///
    /// If there is no cluster, a kubeconfig is faulty, or the login fails. A faulty kubeconfig
    /// never leads to the service account.
    pub async fn load(file: Option<&Path>, context: Option<&str>) -> Result<Self> {
        let context = context.filter(|name| !name.is_empty());
        let mut settings = load(file, context, &Environment::of_process())?;
        if file.is_none() && context.is_none() {
            settings.config.apply_debug_overrides();
        }
        let (connection, authenticator) = Self::build(settings)?;
        // Before any request's deadline starts, since a person may have to log in.
        authenticator.login().await?;
        Ok(connection)
    }

    /// Uses `config`, apart from its `default_retry`. An exec plugin is run by the first request.
    ///
    /// # Errors
    ///
    /// If its proxy URL, certificates or credentials cannot be used.
    ///
    /// # Panics
    ///
    /// Outside a Tokio runtime. The client works as long as that runtime runs.
    pub fn new(mut config: Config) -> Result<Self> {
        let proxy = config.proxy_url.take().map(|url| Proxy::parse("proxy_url", &url.to_string()));
        let proxy = proxy.transpose().map_err(Error::Invalid)?;
        Ok(Self::build(Settings { config, proxy, user: None })?.0)
    }

    fn build(mut settings: Settings) -> Result<(Self, Arc<Authenticator>)> {
        let config = &mut settings.config;
        config.cluster_url = without_login(&config.cluster_url);
        let headers = config.extra_headers_layer().map_err(|_| {
            Error::Invalid(
                "a name to impersonate has a control character in it; remove that".into(),
            )
        })?;
        let layers = ServiceBuilder::new().layer(config.base_uri_layer()).layer(headers);
        let (server, namespace) = (config.cluster_url.clone(), config.default_namespace.clone());
        let authenticator = Arc::new(Authenticator::new(settings)?);
        let sender = authenticator.clone();
        // On a task, since a request that its caller has stopped polling, as in a stream that is
        // not being read, would otherwise keep its locks and block all others.
        let service = layers.service_fn(move |request| {
            let task = AbortOnDropHandle::new(tokio::spawn(sender.clone().send(request)));
            async move { task.await? }
        });
        Ok((Self { client: Client::new(service, namespace), server }, authenticator))
    }

    /// The client. Its clones share their connections and credentials.
    pub fn client(&self) -> Client {
        self.client.clone()
    }

    /// The server's URL, without any user name or password.
    pub fn server(&self) -> impl fmt::Display {
        &self.server
    }
}

impl fmt::Debug for Connection {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Connection").field("server", &self.server).finish_non_exhaustive()
    }
}
