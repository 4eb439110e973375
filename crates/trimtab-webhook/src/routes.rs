//! One request: its bounds, the thread for users' code, and its metrics. Nothing from a request's
//! body is logged.

use std::{collections::HashMap, sync::Arc, time::Duration};

use bytes::Bytes;
use http::{HeaderValue, Method, Request, Response, StatusCode, header::CONTENT_TYPE};
use http_body_util::{BodyExt, Full};
use hyper::body::{Body, Incoming};
use tokio::{
    sync::{OwnedSemaphorePermit, Semaphore},
    time::{Instant, timeout_at},
};
use trimtab_controller::internal::{Env, GaugeShare, Meter, Metrics, Tasks};

use crate::{
    Webhooks,
    admission::{self, Phase, Restarts, Rules},
    versions::{self, Versions},
};

pub(crate) const CONVERT: &str = "/convert";

/// An old and a new object, each as large as the API server accepts.
const LARGEST_ADMISSION: usize = 7 << 20;
/// The API server converts a whole list in one request.
const LARGEST_CONVERSION: usize = 128 << 20;
/// The bodies of all requests that are under way.
const MOST_BYTES: usize = 256 << 20;
/// For each path. A function that never returns keeps its thread.
const MOST_THREADS: usize = 128;

const REQUESTS: Meter = ("controller_runtime_webhook_requests", "Requests, by HTTP status");
const IN_FLIGHT: Meter = ("controller_runtime_webhook_requests_in_flight", "Requests under way");
const LATENCY: Meter = ("controller_runtime_webhook_latency_seconds", "Length of a request");
const PANICS: Meter = ("controller_runtime_webhook_panics", "Requests that panicked");

pub(crate) struct Routes {
    by_path: HashMap<String, Route>,
    bytes: Arc<Semaphore>,
    tasks: Tasks,
    metrics: Arc<Metrics>,
    pub(crate) timeout: Duration,
}

struct Route {
    handler: Handler,
    threads: Arc<Semaphore>,
}

enum Handler {
    Admit(Arc<Rules>, Phase),
    Warn(Box<Restarts>),
    Convert(Arc<[Versions]>),
}

/// Why a request gets no review for an answer. The API server then follows its `failurePolicy`.
struct Failure(StatusCode, String);

impl Routes {
    pub(crate) fn new(webhooks: &Webhooks, env: &Env) -> Self {
        let mut handlers = Vec::new();
        for rules in webhooks.rules.iter().cloned().map(Arc::new) {
            let phases = Phase::ALL.into_iter().filter(|phase| rules.has(*phase));
            handlers.extend(phases.map(|it| (rules.path(it), Handler::Admit(rules.clone(), it))));
            handlers.extend(
                rules.restarts_path().map(|it| (it, Handler::Warn(Restarts::new(env).into()))),
            );
        }
        if !webhooks.versions.is_empty() {
            handlers.push((CONVERT.to_owned(), Handler::Convert(webhooks.versions.clone().into())));
        }
        env.metrics.counter(PANICS, &[]);
        let route = |(path, handler): (String, _)| {
            for code in ["200", "500"] {
                env.metrics.counter(REQUESTS, &[("code", code), ("webhook", &path)]);
            }
            (path, Route { handler, threads: Semaphore::new(MOST_THREADS).into() })
        };
        Self {
            by_path: handlers.into_iter().map(route).collect(),
            bytes: Semaphore::new(MOST_BYTES).into(),
            tasks: env.tasks.clone(),
            metrics: env.metrics.clone(),
            timeout: webhooks.timeout,
        }
    }

    pub(crate) async fn answer(&self, request: Request<Incoming>) -> Response<Full<Bytes>> {
        let Some((path, route)) = self.by_path.get_key_value(request.uri().path()) else {
            let text = "this build of the operator has no such webhook; apply its manifests";
            return respond(Err(Failure(StatusCode::NOT_FOUND, text.into())));
        };
        let (start, labels) = (Instant::now(), [("webhook", path.as_str())]);
        let in_flight = self.metrics.gauge(IN_FLIGHT, &labels);
        let _share = GaugeShare::new(&in_flight, 1);
        // A little early, so that the API server hears why.
        let response =
            respond(self.call(path, route, request, start + self.timeout * 9 / 10).await);
        self.metrics.histogram(LATENCY, &labels).observe(start.elapsed().as_secs_f64());
        self.metrics.counter(REQUESTS, &[("code", response.status().as_str()), labels[0]]).inc();
        response
    }

    async fn call(
        &self,
        path: &str,
        route: &Route,
        request: Request<Incoming>,
        deadline: Instant,
    ) -> Result<Vec<u8>, Failure> {
        if request.method() != Method::POST {
            return Err(Failure(StatusCode::METHOD_NOT_ALLOWED, "send a POST".into()));
        }
        let is_conversion = matches!(route.handler, Handler::Convert(_));
        let limit = if is_conversion { LARGEST_CONVERSION } else { LARGEST_ADMISSION };
        let late = |_| Failure(StatusCode::REQUEST_TIMEOUT, "the body came too slowly".into());
        let (body, bytes) =
            timeout_at(deadline, self.read(request.into_body(), limit)).await.map_err(late)??;
        let malformed = |_| Failure(StatusCode::BAD_REQUEST, "the body is not a v1 review".into());
        let call = Call { routes: self, path, threads: &route.threads, deadline, bytes };
        match &route.handler {
            Handler::Admit(rules, phase) => {
                let (rules, phase) = (rules.clone(), *phase);
                let request = Arc::new(admission::Request::parse(&body).map_err(malformed)?);
                let given = request.clone();
                match call.run(move || request.answer(&rules.admit(phase, &request))).await {
                    Err(Failure(_, why)) if given.keeps_spec() => Ok(given.answer_unchecked(&why)),
                    answered => answered,
                }
            }
            Handler::Warn(restarts) => {
                Ok(restarts.answer(&admission::Request::parse(&body).map_err(malformed)?).await)
            }
            Handler::Convert(all) => {
                let all = all.clone();
                call.run(move || versions::answer(&all, &body)).await?.map_err(malformed)
            }
        }
    }

    /// The body, and its share of [`MOST_BYTES`].
    async fn read(
        &self,
        mut body: Incoming,
        limit: usize,
    ) -> Result<(Vec<u8>, OwnedSemaphorePermit), Failure> {
        let take = |bytes: usize| {
            let permit =
                self.bytes.clone().try_acquire_many_owned(u32::try_from(bytes).unwrap_or(u32::MAX));
            permit.map_err(|_| {
                Failure(StatusCode::SERVICE_UNAVAILABLE, "too many large requests at once".into())
            })
        };
        let (mut all, mut share) = (Vec::new(), take(0)?);
        loop {
            if body.size_hint().lower().saturating_add(all.len() as u64) > limit as u64 {
                let text = format!("the body is larger than {} MiB", limit >> 20);
                return Err(Failure(StatusCode::PAYLOAD_TOO_LARGE, text));
            }
            let Some(frame) = body.frame().await else { return Ok((all, share)) };
            let frame = frame
                .map_err(|_| Failure(StatusCode::BAD_REQUEST, "the body was cut off".into()))?;
            let data = frame.into_data().unwrap_or_default();
            share.merge(take(data.len())?);
            all.extend_from_slice(&data);
        }
    }
}

/// One call of users' code.
struct Call<'a> {
    routes: &'a Routes,
    path: &'a str,
    threads: &'a Arc<Semaphore>,
    deadline: Instant,
    bytes: OwnedSemaphorePermit,
}

impl Call<'_> {
    async fn run<T: Send + 'static>(
        self,
        work: impl FnOnce() -> T + Send + 'static,
    ) -> Result<T, Failure> {
        let Self { routes, path, threads, deadline, bytes } = self;
        let isolated = async {
            let held = (threads.clone().acquire_owned().await, bytes);
            let work = async move {
                let _held = held;
                Ok(work())
            };
            routes.tasks.isolate(work, routes.timeout).await
        };
        let what = match timeout_at(deadline, isolated).await {
            Ok(Ok(answer)) => return Ok(answer),
            // Its message may quote the object.
            Ok(Err(error)) if error.reason() == "Panicked" => {
                routes.metrics.counter(PANICS, &[]).inc();
                "panicked"
            }
            _ => "did not return in time",
        };
        tracing::warn!("a function of the webhook {path} {what}");
        Err(Failure(
            StatusCode::INTERNAL_SERVER_ERROR,
            format!("a function of the operator {what}"),
        ))
    }
}

fn respond(answer: Result<Vec<u8>, Failure>) -> Response<Full<Bytes>> {
    let (status, type_, body) = match answer {
        Ok(json) => (StatusCode::OK, "application/json", json),
        Err(Failure(status, text)) => (status, "text/plain", text.into_bytes()),
    };
    let mut response = Response::new(Full::from(body));
    *response.status_mut() = status;
    response.headers_mut().insert(CONTENT_TYPE, HeaderValue::from_static(type_));
    response
}
