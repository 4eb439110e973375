//! Gets a user's credentials: from the kubeconfig, a file, an exec plugin or an auth-provider.

mod exec;
mod oidc;

use std::time::Duration;

use futures::FutureExt;
use http::{HeaderValue, Request, Response, header::AUTHORIZATION};
use k8s_openapi::jiff::Timestamp;
use kube::{
    Config,
    client::{Body, ConfigExt},
    config::{AuthInfo, ExecConfig},
};
use secrecy::ExposeSecret;
use tower::{BoxError, Layer, ServiceExt};

use self::oidc::Oidc;
use crate::{
    credentials::{Credentials, basic, bearer},
    load::UserEntry,
    pem, tls,
};

/// How often a token or a certificate is read from its file again.
const RELOAD: Duration = Duration::from_secs(60);

/// Where a user's credentials come from.
pub(crate) struct Source {
    user: AuthInfo,
    /// What the user's fields and files held when they were last readable.
    stored: Credentials,
    issuer: Option<Issuer>,
}

enum Issuer {
    Exec(Box<ExecConfig>),
    Oidc(Oidc),
    /// Another `auth-provider`, which is left to kube.
    Kube,
}

impl Source {
    pub(crate) fn new(user: AuthInfo, entry: Option<UserEntry>) -> Result<Self, String> {
        let impersonates_more = user.impersonate_uid.is_some()
            || user.impersonate_groups.as_ref().is_some_and(|it| !it.is_empty())
            || user.impersonate_user_extra.as_ref().is_some_and(|it| !it.is_empty());
        if impersonates_more && user.impersonate.is_none() {
            return Err("as-uid, as-groups and as-user-extra need a user name; add `as`".into());
        }
        let stored = read_stored(&user)?;
        let issuer = match (&user.auth_provider, &user.exec) {
            (Some(_), Some(_)) => {
                return Err("it has both auth-provider and exec; remove one".into());
            }
            (Some(provider), _) if provider.name == "oidc" => {
                Some(Issuer::Oidc(Oidc::new(provider.config.clone(), entry)))
            }
            (Some(_), _) => Some(Issuer::Kube),
            (_, Some(exec)) if stored.authorization.is_none() && stored.certificate.is_none() => {
                Some(Issuer::Exec(exec.clone().into()))
            }
            _ => None,
        };
        Ok(Self { user, stored, issuer })
    }

    /// What is known without asking a plugin or an issuer.
    pub(crate) fn stored(&self) -> &Credentials {
        &self.stored
    }

    pub(crate) async fn fetch(&mut self) -> Result<Credentials, String> {
        // A file can be missing or half written while it is rotated.
        if let Ok(stored) = read_stored(&self.user) {
            self.stored = stored;
        }
        let (authorization, expiry) = match &mut self.issuer {
            Some(Issuer::Exec(plugin)) => return exec::run(plugin).await,
            Some(Issuer::Oidc(oidc)) => {
                let (token, expiry) = oidc.id_token().await?;
                (Some(bearer(&token)?), expiry)
            }
            Some(Issuer::Kube) => (ask_kube(&self.user).await?, None),
            None => (self.stored.authorization.clone(), Some(Timestamp::now() + RELOAD)),
        };
        Ok(Credentials { authorization, expiry, certificate: self.stored.certificate.clone() })
    }
}

fn read_stored(user: &AuthInfo) -> Result<Credentials, String> {
    let inline = user.token.as_ref().map(|token| token.expose_secret().to_owned());
    let token = match user.token_file.as_deref().map(read_token) {
        Some(read) => Some(read.or_else(|fault| inline.ok_or(fault))?),
        None => inline,
    };
    let authorization = match (token, &user.username) {
        (Some(_), Some(_)) if user.password.is_some() => {
            return Err("it has both a token and a password; remove one".into());
        }
        (Some(token), _) => Some(bearer(&token)?),
        (None, Some(name)) => {
            user.password.as_ref().map(|it| basic(name, it.expose_secret())).transpose()?
        }
        (None, None) => None,
    };

    let (data, file) = (&user.client_certificate_data, &user.client_certificate);
    let certificate = pem::read("client-certificate", data.as_deref(), file.as_deref())?;
    let certificate = certificate.map(|chain| {
        let data = user.client_key_data.as_ref().map(|it| it.expose_secret());
        let key = pem::read("client-key", data, user.client_key.as_deref())?;
        tls::client_certificate(&chain, &key.ok_or("it has no client-key; add the key")?)
    });
    Ok(Credentials { authorization, certificate: certificate.transpose()?, expiry: None })
}

fn read_token(file: &str) -> Result<String, String> {
    let bytes = std::fs::read(file)
        .map_err(|error| format!("cannot read tokenFile {file:?}: {error}; correct the path"))?;
    match encoding_rs::UTF_8.decode(&bytes).0.trim() {
        "" => Err(format!("tokenFile {file:?} is empty; put a token in it")),
        token => Ok(token.to_owned()),
    }
}

/// kube does not expose an auth-provider's token, so this reads it from a request that is passed
/// through kube's auth layer and never sent.
async fn ask_kube(user: &AuthInfo) -> Result<Option<HeaderValue>, String> {
    let mut config = Config::new(http::Uri::default());
    config.auth_info = user.clone();
    let ask = async {
        let layer = tokio::task::spawn_blocking(move || config.auth_layer().ok().flatten());
        let echo = tower::service_fn(|request: Request<Body>| async move {
            Ok::<_, BoxError>(Response::new(request.headers().get(AUTHORIZATION).cloned()))
        });
        let service = layer.await.ok()??.layer(echo);
        Some(service.oneshot(Request::new(Body::empty())).boxed().await.ok()?.into_body())
    };
    // kube's error quotes the output of the provider's command.
    ask.await.ok_or_else(|| {
        "the auth-provider failed or is not supported; use your cloud's exec plugin instead".into()
    })
}
