//! Sends requests with the user's current credentials, and renews those.

use std::{sync::Arc, time::Duration};

use http::{Request, StatusCode, header::AUTHORIZATION};
use k8s_openapi::jiff::Timestamp;
use kube::{Config, client::Body};
use parking_lot::Mutex;
use tokio::time::Instant;
use tower::BoxError;

use crate::{
    credentials::Credentials,
    dial::Dialer,
    error::{Error, Result},
    kubeconfig::invalid,
    load::Settings,
    pool::{Pool, PooledResponse, try_clone},
    proxy::Proxy,
    source::Source,
};

/// Within this time, credentials that failed or never worked are not asked for again. Otherwise
/// each of many waiting requests would run the plugin.
const MIN_RENEWAL_INTERVAL: Duration = Duration::from_secs(5);

pub(crate) struct Authenticator {
    config: Config,
    proxy: Option<Proxy>,
    /// Locked for as long as a renewal takes.
    state: Arc<tokio::sync::Mutex<State>>,
}

struct State {
    source: Source,
    login: Arc<Login>,
    failure: Option<(Error, Instant)>,
}

/// Credentials, and the connections that were opened with their certificate.
pub(crate) struct Login {
    credentials: Credentials,
    pool: Arc<Pool>,
    validity: Mutex<Validity>,
}

#[derive(Clone, Copy, PartialEq)]
enum Validity {
    Untried { since: Instant },
    Accepted,
    NeedsRenewal,
}

impl Authenticator {
    pub(crate) fn new(Settings { config, proxy, user }: Settings) -> Result<Self> {
        let source =
            Source::new(config.auth_info.clone(), user.clone()).map_err(|fault| match user {
                Some(user) => invalid(&user.file, format!("user {:?}: {fault}", user.name)),
                None => Error::Invalid(format!("cannot use the user's credentials: {fault}")),
            })?;
        let credentials = source.stored().clone();
        let dialer = Dialer::new(&config, proxy.clone(), credentials.certificate.as_ref());
        let pool = Pool::new(dialer.map_err(Error::Invalid)?).into();
        let login = Login { credentials, pool, validity: Validity::NeedsRenewal.into() }.into();
        Ok(Self { config, proxy, state: Arc::new(State { source, login, failure: None }.into()) })
    }

    pub(crate) async fn send(
        self: Arc<Self>,
        request: Request<Body>,
    ) -> Result<PooledResponse, BoxError> {
        let (login, copy) = (self.login().await?, try_clone(&request));
        let response = login.send(request).await?;
        let Some(copy) = copy.filter(|_| response.status() == StatusCode::UNAUTHORIZED) else {
            return Ok(response);
        };
        // The server has done nothing, so the request can be repeated with other credentials.
        let renewed = self.login().await?;
        let (old, new) = (&login.credentials, &renewed.credentials);
        if new.authorization == old.authorization && new.has_certificate_of(old) {
            return Ok(response);
        }
        drop(response);
        renewed.send(copy).await
    }

    pub(crate) async fn login(self: &Arc<Self>) -> Result<Arc<Login>> {
        let mut state = self.state.clone().lock_owned().await;
        if state.login.is_usable() {
            return Ok(state.login.clone());
        }
        if let Some((error, _)) =
            state.failure.as_ref().filter(|(_, at)| at.elapsed() < MIN_RENEWAL_INTERVAL)
        {
            return Err(error.clone());
        }
        // In a task, since a renewal that is cancelled can lose a refresh token that works once.
        let this = self.clone();
        let renewal = tokio::spawn(async move {
            let renewed = this.renew(&mut state).await;
            let renewed = renewed.map_err(|it| Error::Connect(format!("cannot log in: {it}")));
            state.failure = renewed.as_ref().err().map(|error| (error.clone(), Instant::now()));
            renewed
        });
        renewal.await.map_err(|_| Error::Connect("the login was cut off; try again".into()))?
    }

    async fn renew(&self, state: &mut State) -> Result<Arc<Login>, String> {
        let credentials = state.source.fetch().await?;
        let pool = if credentials.has_certificate_of(&state.login.credentials) {
            state.login.pool.clone()
        } else {
            let certificate = credentials.certificate.as_ref();
            Pool::new(Dialer::new(&self.config, self.proxy.clone(), certificate)?).into()
        };
        let validity = Validity::Untried { since: Instant::now() }.into();
        state.login = Login { credentials, pool, validity }.into();
        Ok(state.login.clone())
    }
}

impl Login {
    fn is_usable(&self) -> bool {
        *self.validity.lock() != Validity::NeedsRenewal
            && self.credentials.expiry.is_none_or(|expiry| Timestamp::now() < expiry)
    }

    async fn send(&self, mut request: Request<Body>) -> Result<PooledResponse, BoxError> {
        if let Some(authorization) = &self.credentials.authorization {
            request.headers_mut().entry(AUTHORIZATION).or_insert_with(|| authorization.clone());
        }
        let (method, url) = (request.method().clone(), request.uri().clone());
        let response = self.pool.send(request).await?;
        tracing::debug!("{method} {url}: {}", response.status());
        let mut validity = self.validity.lock();
        *validity = match (*validity, response.status() == StatusCode::UNAUTHORIZED) {
            (Validity::Untried { since }, true) if since.elapsed() < MIN_RENEWAL_INTERVAL => {
                *validity
            }
            (Validity::NeedsRenewal, _) | (_, true) => Validity::NeedsRenewal,
            (_, false) => Validity::Accepted,
        };
        Ok(response)
    }
}
