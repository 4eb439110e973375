//! The spans of a pass. `tracing-opentelemetry` reads the fields that start with `otel.`.

use std::fmt::Display;

use http::{Method, StatusCode};
use tracing::{Span, debug_span, field::Empty, info_span, level_filters::LevelFilter};
use trimtab_core::ObjectKey;

use crate::Error;

pub(crate) fn pass(parent: &ObjectKey) -> Span {
    info_span!("pass", %parent, otel.status_description = Empty)
}

pub(crate) fn step(step: &str) -> Span {
    info_span!("step", step, otel.status_description = Empty)
}

pub(crate) fn outside_call(caller: &str, call: &str) -> Span {
    within_a_span(|| {
        debug_span!("outside", caller, call, otel.kind = "client", otel.status_description = Empty,)
    })
}

/// The query is left out, and the bodies too.
pub(crate) fn request(method: &Method, path: &str) -> Span {
    within_a_span(|| {
        debug_span!(
            "request",
            http.request.method = method.as_str(),
            url.path = path,
            http.response.status_code = Empty,
            otel.kind = "client",
            otel.name = method.as_str(),
            otel.status_description = Empty,
        )
    })
}

/// Each watch and each collection would otherwise be a trace of its own.
fn within_a_span(new: impl FnOnce() -> Span) -> Span {
    if is_traced() && !Span::current().is_none() { new() } else { Span::none() }
}

/// Whether any subscriber wants more than the log's usual level, as that of the traces does.
fn is_traced() -> bool {
    LevelFilter::current() >= LevelFilter::DEBUG
}

/// Names a span that is about to end, and marks a failure.
pub(crate) fn end(span: &Span, name: impl Display, error: Option<&Error>) {
    if is_traced() {
        rename(span, name);
        if let Some(failure) = error.filter(|it| !it.is_wait() && !it.is_stale()) {
            span.record("otel.status_description", failure.to_string());
        }
    }
}

/// The field `otel.name` would be in front of each line of the log.
#[cfg(feature = "otlp")]
fn rename(span: &Span, name: impl Display) {
    use opentelemetry::trace::TraceContextExt;
    use tracing_opentelemetry::OpenTelemetrySpanExt;
    span.context().span().update_name(name.to_string());
}

#[cfg(not(feature = "otlp"))]
fn rename(_: &Span, _: impl Display) {}

/// An object that is not found is an answer, and no failure.
pub(crate) fn end_request(span: &Span, status: Option<StatusCode>) {
    span.record("http.response.status_code", status.map(|status| i64::from(status.as_u16())));
    let failure = match status {
        None => Some("no answer"),
        Some(StatusCode::NOT_FOUND) => None,
        Some(status) => status.canonical_reason().filter(|_| status.as_u16() >= 400),
    };
    span.record("otel.status_description", failure);
}
