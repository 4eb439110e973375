//! The `oidc` auth-provider. kube's own does not trust `idp-certificate-authority`, takes no proxy,
//! and does not save a new refresh token, without which the next command could not log in.

use std::{collections::HashMap, time::Duration};

use base64::{Engine, engine::general_purpose::URL_SAFE_NO_PAD};
use futures::FutureExt;
use http::{
    Request, StatusCode,
    header::{ACCEPT, AUTHORIZATION, CONTENT_TYPE},
};
use http_body_util::{BodyExt, Limited};
use k8s_openapi::jiff::Timestamp;
use kube::{Config, client::Body};
use serde_json::Value;
use tower::BoxError;

use crate::{
    credentials::basic, dial::Dialer, environment::Environment, error::innermost, kubeconfig::File,
    load::UserEntry, pem, pool::Pool, proxy::Proxy, url::without_login,
};

/// A token is replaced this long before it expires.
const MARGIN: Duration = Duration::from_secs(10);
const TIMEOUT: Duration = Duration::from_secs(30);
const MAX_ANSWER: usize = 1 << 20;

const ID_TOKEN: &str = "id-token";
const REFRESH_TOKEN: &str = "refresh-token";

pub(super) struct Oidc {
    config: HashMap<String, String>,
    /// Where the tokens are saved; `None` once that has failed.
    entry: Option<UserEntry>,
}

impl Oidc {
    pub(super) fn new(config: HashMap<String, String>, entry: Option<UserEntry>) -> Self {
        Self { config, entry }
    }

    /// The token, and when to ask again.
    pub(super) async fn id_token(&mut self) -> Result<(String, Option<Timestamp>), String> {
        self.reload();
        let is_due = |token| refresh_time(token).is_some_and(|due| due <= Timestamp::now());
        if self.get(ID_TOKEN).is_none_or(is_due) && self.get(REFRESH_TOKEN).is_some() {
            let refreshed = tokio::time::timeout(TIMEOUT, self.refresh()).await;
            refreshed.unwrap_or_else(|_| Err("it did not answer in time".into())).map_err(
                |error| {
                    format!(
                        "cannot refresh the OIDC token at the idp-issuer-url: {}; log in again, or \
                     correct the auth-provider",
                        innermost(&*error)
                    )
                },
            )?;
            self.save();
        }
        let token = self.get(ID_TOKEN).ok_or("there is no id-token or refresh-token; log in")?;
        Ok((token.to_owned(), refresh_time(token)))
    }

    fn get(&self, key: &str) -> Option<&str> {
        self.config.get(key).map(String::as_str).filter(|value| !value.is_empty())
    }

    /// Another program may have used up the refresh token, and saved a new one.
    fn reload(&mut self) {
        let saved = |it: &UserEntry| File::read(&it.file).ok()??.user(&it.name)?.auth_provider;
        if let Some(provider) = self.entry.as_ref().and_then(saved) {
            self.config = provider.config;
        }
    }

    fn save(&mut self) {
        let Some(UserEntry { file, name }) = &self.entry else { return };
        let tokens = [ID_TOKEN, REFRESH_TOKEN].into_iter();
        let tokens = tokens.filter_map(|key| Some((key.to_owned(), self.get(key)?.to_owned())));
        let saved = File::edit_user(file, name, |user| {
            if let Some(provider) = &mut user.auth_provider {
                provider.config.extend(tokens);
            }
        });
        if let Err(error) = saved {
            tracing::warn!("cannot save the new OIDC tokens in {}: {error}", file.display());
            self.entry = None;
        }
    }

    async fn refresh(&mut self) -> Result<(), BoxError> {
        let issuer = self.get("idp-issuer-url").ok_or("it is not set")?.trim_end_matches('/');
        let discovery = Request::get(format!("{issuer}/.well-known/openid-configuration"));
        let (status, metadata) = self.send(discovery.body(Body::empty())?).await?;
        let endpoint = metadata["token_endpoint"].as_str();
        let endpoint =
            endpoint.ok_or_else(|| format!("it names no token endpoint (HTTP {status})"))?;

        // An issuer takes the client's login either in a header or in the form, and does not say.
        let (mut status, mut answer) = self.send(self.grant(endpoint, true)?).await?;
        if status.is_client_error() {
            (status, answer) = self.send(self.grant(endpoint, false)?).await?;
        }
        if answer["id_token"].as_str().is_none_or(str::is_empty) {
            return Err(format!("it gave no ID token (HTTP {status})").into());
        }
        for (key, field) in [(ID_TOKEN, "id_token"), (REFRESH_TOKEN, "refresh_token")] {
            let token = answer[field].as_str().filter(|token| !token.is_empty());
            self.config.extend(token.map(|token| (key.to_owned(), token.to_owned())));
        }
        Ok(())
    }

    fn grant(&self, endpoint: &str, login_in_header: bool) -> Result<Request<Body>, BoxError> {
        let (id, secret) =
            (self.get("client-id").ok_or("client-id is not set")?, self.get("client-secret"));
        let mut request = Request::post(endpoint)
            .header(CONTENT_TYPE, "application/x-www-form-urlencoded")
            .header(ACCEPT, "application/json");
        let mut form = form_urlencoded::Serializer::new(String::new());
        form.append_pair("grant_type", "refresh_token");
        form.append_pair("refresh_token", self.get(REFRESH_TOKEN).unwrap_or_default());
        if login_in_header {
            let [id, secret] = [id, secret.unwrap_or_default()]
                .map(|text| form_urlencoded::byte_serialize(text.as_bytes()).collect::<String>());
            request = request.header(AUTHORIZATION, basic(&id, &secret)?);
        } else {
            form.append_pair("client_id", id).extend_pairs(secret.map(|it| ("client_secret", it)));
        }
        Ok(request.body(form.finish().into_bytes().into())?)
    }

    /// An answer that is not JSON reads as `null`.
    async fn send(&self, request: Request<Body>) -> Result<(StatusCode, Value), BoxError> {
        let mut config = Config::new(without_login(request.uri()));
        config.root_cert = pem::authorities(
            "idp-certificate-authority",
            self.get("idp-certificate-authority-data"),
            self.get("idp-certificate-authority"),
        )?;
        let proxy = Proxy::from_environment(&config.cluster_url, &Environment::of_process())?;
        let pool = Pool::new(Dialer::new(&config, proxy, None)?);
        let (head, body) = pool.send(request).await?.into_parts();
        let body = Limited::new(body, MAX_ANSWER).collect().boxed().await?.to_bytes();
        Ok((head.status, serde_json::from_slice(&body).unwrap_or_default()))
    }
}

/// `None` for a token that does not say when it expires. The server judges it.
fn refresh_time(token: &str) -> Option<Timestamp> {
    let claims = URL_SAFE_NO_PAD.decode(token.split('.').nth(1)?).ok()?;
    let expiry = serde_json::from_slice::<Value>(&claims).ok()?["exp"].as_f64()?;
    Timestamp::from_second(expiry as i64).ok()?.checked_sub(MARGIN).ok()
}
