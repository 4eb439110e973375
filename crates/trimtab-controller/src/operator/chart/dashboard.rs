//! The Grafana dashboard.

use serde_json::{Value, json};

/// The title, the unit, the legend and the query of each panel. `@` stands for the choice of job.
const PANELS: [[&str; 4]; 10] = [
    [
        "Parents by condition",
        "short",
        "{{controller}} {{condition}}",
        r#"sum by (controller, condition) (trimtab_parents{@,status="true"})"#,
    ],
    ["Replicas that are up", "short", "{{job}}", "sum by (job) (up{@})"],
    [
        "Passes by result",
        "ops",
        "{{controller}} {{result}}",
        "sum by (controller, result) (rate(controller_runtime_reconcile_total{@}[$__rate_interval]))",
    ],
    [
        "Changes by step",
        "ops",
        "{{controller}} {{step}} {{action}}",
        "sum by (controller, step, action) (rate(trimtab_changes_total{@}[$__rate_interval]))",
    ],
    [
        "Length of a pass, 99th percentile",
        "s",
        "{{controller}}",
        "histogram_quantile(0.99, sum by (controller, le) (rate(controller_runtime_reconcile_time_seconds_bucket{@}[$__rate_interval])))",
    ],
    [
        "Length of a step, 99th percentile",
        "s",
        "{{controller}} {{step}}",
        "histogram_quantile(0.99, sum by (controller, step, le) (rate(trimtab_step_time_seconds_bucket{@}[$__rate_interval])))",
    ],
    ["Parents that are due", "short", "{{controller}}", "sum by (controller) (workqueue_depth{@})"],
    [
        "Time in the queue, 99th percentile",
        "s",
        "{{controller}}",
        "histogram_quantile(0.99, sum by (controller, le) (rate(workqueue_queue_duration_seconds_bucket{@}[$__rate_interval])))",
    ],
    [
        "Passes that are running",
        "short",
        "{{controller}}",
        "sum by (controller) (controller_runtime_active_workers{@})",
    ],
    [
        "Requests to the API server",
        "reqps",
        "{{method}} {{code}}",
        "sum by (method, code) (rate(rest_client_requests_total{@}[$__rate_interval]))",
    ],
];

/// `name` is the default name of the chart's objects.
pub(super) fn json(operator: &str, name: &str, notice: &str) -> Value {
    let source = json!({"type": "prometheus", "uid": "${source}"});
    let panel = |(at, [title, unit, legend, query]): (u32, [&str; 4])| {
        json!({
            "id": at + 1, "type": "timeseries", "title": title, "datasource": source,
            "gridPos": {"x": at % 2 * 12, "y": at / 2 * 8, "w": 12, "h": 8},
            "fieldConfig": {"defaults": {"unit": unit, "min": 0}, "overrides": []},
            "targets": [{"refId": "A", "expr": query.replace('@', "job=\"$job\""), "legendFormat": legend}],
        })
    };
    let job = format!("{name}-metrics");
    json!({
        "title": format!("{operator} operator"), "description": notice, "tags": ["trimtab"],
        "schemaVersion": 39, "refresh": "30s", "time": {"from": "now-6h", "to": "now"},
        "templating": {"list": [
            {"name": "source", "label": "Data source", "type": "datasource", "query": "prometheus"},
            {
                "name": "job", "label": "Job", "type": "query", "datasource": source, "refresh": 2,
                "query": "label_values(trimtab_parents, job)", "current": {"text": job, "value": job},
            },
        ]},
        "panels": Vec::from_iter((0..).zip(PANELS).map(panel)),
    })
}
