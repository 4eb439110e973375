//! Ingress rules in Caddy's terms.

use std::{collections::BTreeSet, net::SocketAddr};

use k8s_openapi::api::networking::v1::{IngressBackend, IngressSpec};
use serde_json::{Value, json};

pub(super) struct Rule<'a> {
    pub(super) host: Option<&'a str>,
    path: Path<'a>,
}

enum Path<'a> {
    Exact(&'a str),
    /// Without its last slash.
    Prefix(&'a str),
    Default,
}

impl<'a> Rule<'a> {
    /// The default backend takes what is left of this Ingress's hosts, and then of any other.
    pub(super) fn all(spec: &'a IngressSpec) -> Vec<(Self, &'a IngressBackend)> {
        let (mut all, mut hosts) = (Vec::new(), BTreeSet::from([None]));
        for rule in spec.rules.iter().flatten() {
            let host = rule.host.as_deref().filter(|host| !host.is_empty());
            hosts.insert(host);
            for entry in rule.http.iter().flat_map(|http| &http.paths) {
                let text = entry.path.as_deref().unwrap_or_default();
                let path = match entry.path_type.as_str() {
                    "Exact" => Path::Exact(text),
                    _ => Path::Prefix(text.trim_end_matches('/')),
                };
                all.push((Self { host, path }, &entry.backend));
            }
        }
        if let Some(backend) = &spec.default_backend {
            all.extend(hosts.into_iter().map(|host| (Self { host, path: Path::Default }, backend)));
        }
        all
    }

    /// Sorts the rules of all Ingresses: by host, then the longest path, then exact ones first.
    pub(super) fn rank(&self) -> String {
        let host = self.host.map_or(2, |host| u8::from(host.starts_with('*')));
        let (group, length, kind) = match self.path {
            Path::Exact(path) => (0, path.len(), 0),
            Path::Prefix(path) => (0, path.len(), 1),
            Path::Default => (1, 0, 0),
        };
        format!("{group}{host}{:07}{kind}", 9_999_999_usize.saturating_sub(length))
    }

    /// Caddy's `path` matcher ignores case and expands globs and placeholders; `path_regexp` does
    /// none of that.
    pub(super) fn route(&self, mark: &str, backend: Option<&str>) -> Value {
        let mut matcher = json!({});
        if let Some(host) = self.host {
            matcher["host"] = json!([host]);
        }
        let pattern = match self.path {
            Path::Exact(path) => format!("^{}$", quote(path)),
            Path::Prefix(path) => format!("^{}(?:/|$)", quote(path)),
            Path::Default => "^".to_owned(),
        };
        matcher["path_regexp"] = json!({"pattern": pattern});
        let invoke = |backend| json!({"handler": "invoke", "name": format!("{mark}/{backend}")});
        json!({"match": [matcher], "handle": [backend.map_or(respond(503), invoke)], "terminal": true})
    }
}

/// A route in words, such as `shop.test/api/* to shop/api/80`.
pub(super) fn describe(route: &Value) -> String {
    let (matcher, name) = (&route["match"][0], route["handle"][0]["name"].as_str());
    let pattern = matcher["path_regexp"]["pattern"].as_str().unwrap_or_default();
    let path = match pattern.trim_start_matches('^') {
        "" => " by default".to_owned(),
        path => path.replace("(?:/|$)", "/*").replace('$', "").replace("\\x2e", "."),
    };
    let backend =
        name.and_then(|name| name.split_once('/')).map_or("a 503", |(_, backend)| backend);
    format!("{}{path} to {backend}", matcher["host"][0].as_str().unwrap_or("*"))
}

/// A pattern for exactly `text`, with no brace or quote left in it.
fn quote(text: &str) -> String {
    let is_plain = |c: char| !c.is_ascii() || c.is_ascii_alphanumeric() || "/-_".contains(c);
    text.chars()
        .map(|c| if is_plain(c) { c.into() } else { format!("\\x{:02x}", u32::from(c)) })
        .collect()
}

/// A backend whose endpoints are part of the configuration.
pub(super) fn backend(endpoints: &BTreeSet<SocketAddr>) -> Value {
    if endpoints.is_empty() {
        return json!({"handle": [respond(503)]});
    }
    json!({"handle": [proxy(endpoints.iter().map(SocketAddr::to_string))]})
}

pub(super) fn proxy(dials: impl Iterator<Item = String>) -> Value {
    let upstreams: Vec<_> = dials.map(|dial| json!({"dial": dial})).collect();
    json!({
        "handler": "reverse_proxy",
        "upstreams": upstreams,
        "load_balancing": {"selection_policy": {"policy": "round_robin"}, "retries": 2},
        // A reload would otherwise cut all WebSockets at once.
        "stream_close_delay": "5m",
    })
}

/// A TLS connection policy for these names, or without any for all.
pub(super) fn policy(hosts: &[&String]) -> Value {
    if hosts.is_empty() { json!({}) } else { json!({"match": {"sni": hosts}}) }
}

pub(super) fn respond(status: u16) -> Value {
    json!({"handler": "static_response", "status_code": status})
}
