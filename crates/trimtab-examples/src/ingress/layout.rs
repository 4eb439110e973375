//! Where one instance's things are in Caddy's configuration.
//!
//! It has the servers `MARK-http` and `MARK-https`. A backend is a named route, `MARK/NAME`. The
//! routes, TLS policies and certificates of an Ingress have the id `MARK/PLACE/UID/RANK`. Whatever
//! has no such name is someone else's, and is written back as it was read.

use std::{collections::BTreeMap, net::SocketAddr};

use serde_json::{Value, json};

use super::routes::respond;

pub(super) type Entries = BTreeMap<String, Value>;

/// What belongs to one Ingress, by rank.
#[derive(Clone, Default, PartialEq)]
pub(super) struct Balancer {
    pub(super) routes: Entries,
    pub(super) policies: Entries,
    pub(super) certificates: Entries,
}

#[derive(Clone, PartialEq)]
pub(super) struct Site {
    pub(super) mark: String,
    pub(super) http: SocketAddr,
    pub(super) https: SocketAddr,
}

#[derive(Default)]
pub(super) struct Layout {
    pub(super) backends: Entries,
    /// By the uid of the Ingress.
    pub(super) balancers: BTreeMap<String, Balancer>,
    /// What others have put into our servers, as text.
    foreign: String,
}

const CERTIFICATES: &str = "/apps/tls/certificates/load_pem";

impl Site {
    fn server(&self, scheme: &str) -> String {
        format!("/apps/http/servers/{}-{scheme}", self.mark)
    }

    fn own<'a>(&self, id: &'a str) -> Option<&'a str> {
        id.strip_prefix(&self.mark)?.strip_prefix('/')
    }

    fn foreign(&self, config: &Value, list: &str) -> Vec<Value> {
        let is_foreign = |item: &&Value| item["@id"].as_str().and_then(|id| self.own(id)).is_none();
        items(config, list).filter(is_foreign).cloned().collect()
    }

    fn foreign_names(&self, config: &Value, server: &str) -> Entries {
        let named = config.pointer(&format!("{server}/named_routes")).and_then(Value::as_object);
        let foreign = named.into_iter().flatten().filter(|(name, _)| self.own(name).is_none());
        foreign.map(|(name, route)| (name.clone(), route.clone())).collect()
    }

    pub(super) fn read(&self, config: &Value) -> Layout {
        let (mut layout, http, https) =
            (Layout::default(), self.server("http"), self.server("https"));
        let named = config.pointer(&format!("{http}/named_routes")).and_then(Value::as_object);
        for (name, route) in named.into_iter().flatten() {
            layout.backends.extend(self.own(name).map(|name| (name.to_owned(), route.clone())));
        }
        let mut gather = |list: &str, entries: fn(&mut Balancer) -> &mut Entries, derived: &str| {
            for item in items(config, list) {
                let id = item["@id"].as_str().and_then(|id| self.own(id)).unwrap_or_default();
                if let ([_, uid, rank], Some(item)) =
                    (&id.split('/').collect::<Vec<_>>()[..], item.as_object())
                {
                    let mut item = item.clone();
                    item.retain(|name, _| name != "@id" && name != derived);
                    let balancer = layout.balancers.entry((*uid).to_owned()).or_default();
                    entries(balancer).insert((*rank).to_owned(), item.into());
                }
            }
        };
        gather(&format!("{http}/routes"), |it| &mut it.routes, "");
        gather(
            &format!("{https}/tls_connection_policies"),
            |it| &mut it.policies,
            "certificate_selection",
        );
        gather(CERTIFICATES, |it| &mut it.certificates, "tags");
        let foreign = |server: &str| {
            json!([
                self.foreign(config, &format!("{server}/routes")),
                self.foreign_names(config, server)
            ])
        };
        layout.foreign = json!([foreign(&http), foreign(&https)]).to_string();
        layout
    }

    pub(super) fn write(&self, layout: &Layout, config: &mut Value) {
        let mark = &self.mark;
        let ranked =
            |place: &str, entries: fn(&Balancer) -> &Entries, finish: fn(&mut Value, String)| {
                let all = layout.balancers.iter().flat_map(|(uid, balancer)| {
                    entries(balancer).iter().map(move |(rank, item)| ((rank, uid), item))
                });
                let item = |((rank, uid), item): ((&String, &String), &Value)| {
                    let mut item = item.clone();
                    item["@id"] = format!("{mark}/{place}/{uid}/{rank}").into();
                    finish(&mut item, format!("{mark}/{uid}/{rank}"));
                    item
                };
                all.collect::<BTreeMap<_, _>>().into_iter().map(item).collect::<Vec<_>>()
            };

        for (scheme, address) in [("http", self.http), ("https", self.https)] {
            let server = self.server(scheme);
            let policies = format!("{server}/tls_connection_policies");
            let mut routes = self.foreign(config, &format!("{server}/routes"));
            let (mut named, mut tls) =
                (self.foreign_names(config, &server), self.foreign(config, &policies));
            let is_shared = !(routes.is_empty() && named.is_empty() && tls.is_empty());
            if layout.backends.is_empty() && layout.balancers.is_empty() && !is_shared {
                remove(config, &server);
                continue;
            }
            routes.extend(ranked(scheme, |it| &it.routes, |_, _| ()));
            routes.push(json!({"@id": format!("{mark}/{scheme}"), "handle": [respond(404)]}));
            named.extend(
                layout.backends.iter().map(|(name, it)| (format!("{mark}/{name}"), it.clone())),
            );
            for (field, value) in [
                ("listen", json!([address.to_string()])),
                ("protocols", if scheme == "https" { json!(["h1", "h2"]) } else { json!(["h1"]) }),
                ("automatic_https", json!({"disable": true})),
                ("routes", routes.into()),
                ("named_routes", json!(named)),
            ] {
                set(config, &format!("{server}/{field}"), value);
            }
            if scheme == "https" {
                tls.extend(ranked(
                    "tls",
                    |it| &it.policies,
                    |it, tag| {
                        it["certificate_selection"] = json!({"any_tag": [tag]});
                    },
                ));
                // Caddy would otherwise offer any certificate in the process that fits the name.
                tls.push(json!({"@id": format!("{mark}/tls"), "drop": true}));
                set(config, &policies, tls.into());
            }
        }

        let mut certificates = self.foreign(config, CERTIFICATES);
        let foreign = certificates.len();
        certificates.extend(ranked(
            "pem",
            |it| &it.certificates,
            |it, tag| it["tags"] = json!([tag]),
        ));
        // Instances that share the list would otherwise reorder it in turn, for ever.
        let ours = items(config, CERTIFICATES).filter(|it| !certificates[..foreign].contains(it));
        if !ours.eq(&certificates[foreign..]) {
            set(config, CERTIFICATES, certificates.into());
        }
    }
}

impl Layout {
    /// Drops the backends that no route invokes, be it ours or not.
    pub(super) fn drop_unused_backends(&mut self, mark: &str) {
        let routes = self.balancers.values().flat_map(|balancer| balancer.routes.values());
        let used: std::collections::HashSet<_> =
            routes.filter_map(|route| route["handle"][0]["name"].as_str()).collect();
        self.backends.retain(|name, _| {
            let name = format!("{mark}/{name}");
            used.contains(name.as_str()) || self.foreign.contains(&format!("\"{name}\""))
        });
    }
}

fn items<'a>(config: &'a Value, list: &str) -> impl Iterator<Item = &'a Value> + use<'a> {
    config.pointer(list).and_then(Value::as_array).into_iter().flatten()
}

fn set(config: &mut Value, pointer: &str, value: Value) {
    let place = pointer.split('/').skip(1).fold(config, |parent, name| {
        if !parent.is_object() {
            *parent = json!({});
        }
        &mut parent[name]
    });
    *place = value;
}

fn remove(config: &mut Value, pointer: &str) {
    if let Some((parent, name)) = pointer.rsplit_once('/')
        && let Some(Value::Object(parent)) = config.pointer_mut(parent)
    {
        parent.remove(name);
    }
}
