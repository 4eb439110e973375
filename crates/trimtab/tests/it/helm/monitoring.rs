//! The chart's dashboard and alerts on a real Prometheus, and the operator's traces.

use std::{convert::Infallible, net::SocketAddr, sync::Arc};

use http_body_util::BodyExt;
use hyper::{Request, Response, body::Incoming, server::conn::http1, service::service_fn};
use hyper_util::rt::TokioIo;
use k8s_openapi::api::core::v1::Secret;
use opentelemetry_proto::tonic::{
    collector::trace::v1::ExportTraceServiceRequest,
    trace::v1::{Span, status::StatusCode},
};
use parking_lot::Mutex;
use percent_encoding::{NON_ALPHANUMERIC, utf8_percent_encode};
use prost::Message;
use serde_json::{Value, json};
use trimtab_examples::valkey::Valkey;
use trimtab_testkit::{Daemon, eventually, probe};

use super::{Desk, free_address};
use crate::world::{map, typed};

type Exports = Arc<Mutex<Vec<ExportTraceServiceRequest>>>;

async fn receive_traces() -> (SocketAddr, Exports) {
    let listener = tokio::net::TcpListener::bind("127.0.0.1:0").await.unwrap();
    let (address, exports) = (listener.local_addr().unwrap(), Exports::default());
    let all = exports.clone();
    let receive = service_fn(move |request: Request<Incoming>| {
        let all = all.clone();
        async move {
            assert_eq!(request.uri().path(), "/v1/traces");
            let body = request.collect().await.unwrap().to_bytes();
            all.lock().push(Message::decode(body).unwrap());
            Ok::<_, Infallible>(Response::new(String::new()))
        }
    });
    tokio::spawn(async move {
        while let Ok((stream, _)) = listener.accept().await {
            tokio::spawn(
                http1::Builder::new().serve_connection(TokioIo::new(stream), receive.clone()),
            );
        }
    });
    (address, exports)
}

/// Waits until the query has a result.
async fn has_series(prometheus: SocketAddr, query: &str) {
    let path = format!("/api/v1/query?query={}", utf8_percent_encode(query, NON_ALPHANUMERIC));
    let check = || async {
        let (_, body) = probe(prometheus, &path).await.map_err(|error| error.to_string())?;
        if body.contains("\"result\":[{") { Ok(()) } else { Err(body) }
    };
    eventually(query, check).await;
}

#[tokio::test(flavor = "multi_thread")]
async fn prometheus_has_each_series_and_a_receiver_each_span_without_the_password() {
    let ((desk, webhooks), (receiver, exports)) =
        (Desk::for_valkey().await, receive_traces().await);
    let endpoint =
        json!({"name": "OTEL_EXPORTER_OTLP_ENDPOINT", "value": format!("http://{receiver}")});
    let pacing = json!({"name": "TRIMTAB_MAX_RESTARTING", "value": "1"});
    desk.write("values.json", json!({"env": [endpoint, pacing]}).to_string());
    desk.helm("install valkey chart -f values.json").await.unwrap();
    let (world, operator) = (&desk.world, desk.run_operator(webhooks).await);
    let probes = operator.probes().await;

    let (mut daemon, prometheus) = (Daemon::install("prometheus").await.unwrap(), free_address());
    let config = json!({
        "global": {"scrape_interval": "500ms", "evaluation_interval": "500ms"},
        "rule_files": [desk.folder.path().join("chart/files/alerts.yaml")],
        "scrape_configs": [{"job_name": "valkey-metrics", "static_configs": [{"targets": [probes.0]}]}],
    });
    daemon.write("prometheus.yml", &config.to_string()).unwrap();
    daemon.start(&[&format!("--web.listen-address={prometheus}")]).unwrap();

    world.create(&map("taken", "someone else's")).await;
    for name in ["kv", "taken"] {
        world.create(&Valkey::new(name, typed(json!({"replicas": 1, "storage": "1Gi"})))).await;
    }
    world.ready::<Valkey>("kv").await;
    has_series(prometheus, "valkey_promotions_total > 0").await;
    has_series(prometheus, r#"ALERTS{alertname="OperatorParentsNotReady",controller="valkey"}"#)
        .await;
    has_series(prometheus, r#"absent(ALERTS{alertname!="OperatorParentsNotReady"})"#).await;
    let dashboard: Value = serde_json::from_str(&desk.read("chart/files/dashboard.json")).unwrap();
    for panel in dashboard["panels"].as_array().unwrap() {
        let query = panel["targets"][0]["expr"].as_str().unwrap();
        has_series(
            prometheus,
            &query.replace("$job", "valkey-metrics").replace("$__rate_interval", "1m"),
        )
        .await;
    }
    let alerts = desk.read("chart/files/alerts.yaml");
    let selectors = alerts.split([' ', '(', ')', '[']).filter(|word| word.contains("{job="));
    assert_eq!(selectors.clone().count(), alerts.matches("- alert:").count());
    for selector in selectors {
        has_series(prometheus, selector).await;
    }

    let metrics = probes.get("/metrics").await.1;
    operator.terminate().await;
    let password = world.get::<Secret>("kv").await.data.unwrap().remove("password").unwrap().0;
    let exports = exports.lock();
    let all = format!("{metrics} {exports:?}");
    assert!(
        all.contains("StringValue(\"valkey\")")
            && !all.contains(str::from_utf8(&password).unwrap())
    );

    let scopes = exports.iter().flat_map(|it| &it.resource_spans).flat_map(|it| &it.scope_spans);
    let spans = Vec::from_iter(scopes.flat_map(|it| &it.spans));
    let path = |span: &Span| {
        let parent =
            |span: &&Span| spans.iter().copied().find(|it| it.span_id == span.parent_span_id);
        let names =
            Vec::from_iter(std::iter::successors(Some(span), parent).map(|it| it.name.as_str()));
        let has_failed = span.status.as_ref().is_some_and(|it| it.code() == StatusCode::Error);
        names.join(" < ") + if has_failed { " failed" } else { "" }
    };
    let paths = std::collections::BTreeSet::from_iter(spans.iter().map(|span| path(span)));
    for expected in [
        "pass Valkey",
        "pass Valkey failed",
        "step config < pass Valkey failed",
        "PATCH < step password < pass Valkey",
        "replication perform < step replication < pass Valkey",
    ] {
        assert!(paths.contains(expected), "{expected}: {paths:#?}");
    }
    assert!(!paths.contains("step servers < pass Valkey failed"), "a wait is no failure");
}
